//! Noticing that a full channel keeps the other partitions of its task from being produced.
//!
//! An operator that feeds several partitions through bounded queues stops when one is not read. If
//! that one's consumer is waiting for another of them, nothing would ever move again.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// A shorter wait is ordinary backpressure.
const PATIENCE: Duration = Duration::from_millis(500);
/// A sibling that is read within the worker starves unseen, so this long a wait is enough alone.
const PATIENCE_ALONE: Duration = Duration::from_secs(5);

/// How many partitions of a task have long had room, and no batch.
#[derive(Default)]
pub(crate) struct Siblings(watch::Sender<usize>);

struct Starving<'a>(&'a Siblings);

impl Drop for Starving<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

impl Siblings {
    /// Awaits a partition's next batch.
    pub(super) async fn hungry_for<T>(&self, batch: impl Future<Output = T>) -> T {
        let mut batch = pin!(batch);
        if let Ok(batch) = timeout(PATIENCE, &mut batch).await {
            return batch;
        }
        self.0.send_modify(|count| *count += 1);
        let _counted = Starving(self);
        batch.await
    }

    /// Completes if the caller has waited long for room, and another partition may be starving.
    pub(super) async fn held_up(&self) {
        sleep(PATIENCE).await;
        let mut starving = self.0.subscribe();
        // The caller goes on in the same way whether a partition starves or the time runs out.
        let _ = timeout(PATIENCE_ALONE, starving.wait_for(|&count| count > 0)).await;
    }
}
