//! How long a call waits.

use std::task::Poll;
use std::time::Duration;

use penstock::Node;

use crate::error::{Failure, Result};

/// A `timeout_ms` that never passes, as any negative one.
pub const PENSTOCK_FOREVER: i32 = -1;

pub(crate) fn duration(timeout_ms: i32) -> Duration {
    u64::try_from(timeout_ms).map_or(Duration::MAX, Duration::from_millis)
}

/// Takes the value of a `try_` call.
#[inline(always)]
pub(crate) fn ready<T>(polled: Poll<T>) -> Result<T> {
    match polled {
        Poll::Ready(value) => Ok(value),
        Poll::Pending => Err(Failure::AGAIN),
    }
}

/// Repeats `attempt` while it is pending and there is time. The first try reads no clock.
#[inline(always)]
pub(crate) fn wait<'a, T>(
    node: impl Into<Option<&'a Node>>,
    timeout_ms: i32,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    match attempt() {
        Err(failure) if failure.is_pending() && timeout_ms != 0 => {
            retry(node.into(), duration(timeout_ms), attempt)
        }
        outcome => outcome,
    }
}

#[cold]
#[inline(never)]
fn retry<T>(
    node: Option<&Node>,
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut pending = Failure::AGAIN;
    let poll = || match attempt() {
        Err(failure) if failure.is_pending() => {
            pending = failure;
            Ok(Poll::Pending)
        }
        outcome => outcome.map(Poll::Ready),
    };
    let polled = match node {
        Some(node) => node.retry_for(timeout, poll),
        None => penstock::retry_for(timeout, poll),
    };
    ready(polled?).or(Err(pending))
}
