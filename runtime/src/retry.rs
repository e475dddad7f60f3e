//! Giving any `try_` call a timeout.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::Node;
use crate::io::{Parker, block_on_with};

impl Node {
    /// Repeats `attempt`, which makes `try_` calls on this node's handles, until it is ready or
    /// `timeout` has passed. In between, the thread waits as a blocking call does.
    ///
    /// Unlike a loop around [`poll`](Self::poll), it does not use up the wake-ups of this thread's
    /// other `try_` calls.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use penstock::*;
    /// # let (node, id) = (Node::builder().start()?, PartitionId::new("words", 0));
    /// let mut delivery = node.writer(id, Route::forward())?.finish()?;
    /// let outcome = node.retry_for(Duration::from_millis(5), || delivery.try_wait())?;
    /// assert!(outcome.is_pending(), "nobody has read it");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retry_for<T, E>(
        &self,
        timeout: Duration,
        attempt: impl FnMut() -> Result<Poll<T>, E>,
    ) -> Result<Poll<T>, E> {
        retry(timeout, attempt, |parker, deadline| self.wait_until(parker, deadline))
    }
}

/// As [`Node::retry_for`], for a handle that has no node, such as the reader of a local log.
pub fn retry_for<T, E>(
    timeout: Duration,
    attempt: impl FnMut() -> Result<Poll<T>, E>,
) -> Result<Poll<T>, E> {
    retry(timeout, attempt, |parker, deadline| parker.park(deadline))
}

fn retry<T, E>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<Poll<T>, E>,
    wait: impl Fn(&Arc<Parker>, Option<Instant>),
) -> Result<Poll<T>, E> {
    let deadline = Instant::now().checked_add(timeout);
    let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
    block_on_with(
        &mut (),
        |(), _| match attempt() {
            Ok(Poll::Pending) if has_time() => Poll::Pending,
            outcome => Poll::Ready(outcome),
        },
        |(), parker| wait(parker, deadline),
    )
}
