//! Waking the fetches that wait for a log. A log is watched only while one does.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Poll, ready};
use std::time::Duration;

use penstock::log::{FetchRequest, ReadOnlyLog, Start};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

/// The shortest and the longest pause between two looks at a log that another program writes.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// Each log that is being polled adds this to the pause that a quiet one may reach. Polling
/// thousands at the shortest pause would take a whole core.
const PAUSE_PER_LOG: Duration = Duration::from_millis(4);

/// How many logs the process is polling.
static POLLED: AtomicU32 = AtomicU32::new(0);

/// How the endpoint learns that a log has changed.
#[derive(Clone, Copy)]
pub(super) enum Watch {
    /// The log wakes whoever has asked it to.
    Listen,
    /// Another program writes the log, so its files are looked at.
    Poll,
}

/// One partition's changes. It outlasts the reopening of the log.
#[derive(Default)]
pub(super) struct News {
    /// Nothing but a waiting fetch holds another reference to this.
    changed: Arc<Notify>,
    is_wanted: Notify,
}

/// Counts one log in [`POLLED`] while it lives.
struct Polling;

impl News {
    /// Ready once the log has changed after this call.
    pub(super) fn next(&self) -> OwnedNotified {
        let next = self.changed.clone().notified_owned();
        self.is_wanted.notify_one();
        next
    }

    pub(super) fn announce(&self) {
        self.changed.notify_waiters();
    }

    /// The log's one waiter, however many fetches wait for it.
    pub(super) async fn watch(self: Arc<Self>, log: ReadOnlyLog, how: Watch) {
        match how {
            Watch::Listen => self.listen(&log).await,
            Watch::Poll => self.poll(&log).await,
        }
    }

    fn has_waiters(&self) -> bool {
        Arc::strong_count(&self.changed) > 1
    }

    async fn until_wanted(&self) {
        while !self.has_waiters() {
            self.is_wanted.notified().await;
        }
    }

    async fn listen(&self, log: &ReadOnlyLog) {
        let mut seen = None;
        loop {
            self.until_wanted().await;
            let while_wanted = poll_fn(|cx| {
                let plan = ready!(log.poll_plan(cx, &FetchRequest::new(Start::End)));
                let end = plan.ok().map(|plan| plan.info.position);
                if std::mem::replace(&mut seen, end) != end {
                    self.announce();
                }
                if end.is_some() && self.has_waiters() { Poll::Pending } else { Poll::Ready(()) }
            });
            while_wanted.await;
            if seen.is_none() {
                // The log cannot be read just now.
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn poll(&self, log: &ReadOnlyLog) {
        let mut seen = None;
        let mut pause = PAUSE_MIN;
        loop {
            self.until_wanted().await;
            let polling = Polling::begin();
            while self.has_waiters() {
                let end = log.extent().ok().map(|extent| extent.end());
                if std::mem::replace(&mut seen, end) == end {
                    pause = (pause * 5 / 4).min(polling.pause_max());
                } else {
                    self.announce();
                    pause = PAUSE_MIN;
                }
                tokio::time::sleep(pause).await;
            }
        }
    }
}

impl Polling {
    fn begin() -> Self {
        POLLED.fetch_add(1, Ordering::Relaxed);
        Self
    }

    fn pause_max(&self) -> Duration {
        (PAUSE_PER_LOG * POLLED.load(Ordering::Relaxed)).clamp(PAUSE_MIN, PAUSE_MAX)
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        POLLED.fetch_sub(1, Ordering::Relaxed);
    }
}
