//! How far the readers of a served log have acknowledged it.

use std::future::poll_fn;
use std::mem;
use std::sync::Mutex;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{LogError, Position, ReadOnlyLog};
use crate::io::{Waiters, block_on_with, lock};

/// This has a lock of its own, which is never held while the disk is read, because a driver takes it.
#[derive(Default)]
pub(crate) struct Acknowledged(Mutex<State>);

#[derive(Default)]
struct State {
    furthest: Option<Position>,
    waiters: Waiters,
}

impl Acknowledged {
    /// `position` must have been checked, and be of the epoch in which it was.
    pub(crate) fn note(&self, position: Position) {
        let mut state = lock(&self.0);
        let is_further = |known: Position| {
            known.log != position.log
                || (known.epoch, known.offset) < (position.epoch, position.offset)
        };
        if state.furthest.is_none_or(is_further) {
            state.furthest = Some(position);
            let waiters = mem::take(&mut state.waiters);
            drop(state);
            waiters.wake();
        }
    }
}

impl ReadOnlyLog {
    /// The furthest position that a reader has [acknowledged](crate::Node::acknowledge_log) while
    /// this log was [served](crate::Node::serve_log). It moves back if the log is cut below it.
    ///
    /// The log deletes nothing by itself, and keeps this only in memory.
    pub fn acknowledged(&self) -> Option<Position> {
        let position = lock(&self.acknowledgements().0).furthest?;
        let extent = self.shown();
        match extent.check(position) {
            Ok(()) => Some(position),
            Err(LogError::Truncated { offset }) => Some(Position { offset, ..extent.end() }),
            Err(_) => None,
        }
    }

    /// Waits until the records below `end_offset` are [acknowledged](Self::acknowledged), and returns
    /// the furthest position. It is `None` if `timeout` passes first.
    ///
    /// This does none of the node's I/O, so a caller-driven node must be polled on another thread.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use penstock::{LOCAL, Node, batch::NewRecord, log::*};
    /// # let directory = tempfile::tempdir()?;
    /// let log = Log::builder(Durability::EachAppend).open(&directory)?;
    /// let end = log.append(&[NewRecord::new(b"21.5")])?.end;
    /// let node = Node::builder().start()?;
    /// node.serve_log("readings-0", &log);
    /// assert_eq!(log.wait_acknowledged(end, Duration::from_millis(1)), None);
    ///
    /// node.acknowledge_log(LOCAL, "readings-0", log.extent()?.end()).wait()?;
    /// assert!(log.wait_acknowledged(end, Duration::from_secs(60)).is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_acknowledged(&self, end_offset: u64, timeout: Duration) -> Option<Position> {
        let deadline = Instant::now().checked_add(timeout);
        let poll = |(): &mut (), cx: &mut Context<'_>| match self.poll_acknowledged(cx, end_offset)
        {
            Poll::Pending if deadline.is_some_and(|it| it <= Instant::now()) => Poll::Ready(None),
            polled => polled.map(Some),
        };
        block_on_with(&mut (), poll, |(), parker| parker.park(deadline))
    }

    /// As [`wait_acknowledged`](Self::wait_acknowledged), for async code and without a timeout.
    pub async fn wait_acknowledged_async(&self, end_offset: u64) -> Position {
        poll_fn(|cx| self.poll_acknowledged(cx, end_offset)).await
    }

    fn poll_acknowledged(&self, cx: &mut Context<'_>, end_offset: u64) -> Poll<Position> {
        lock(&self.acknowledgements().0).waiters.add(cx.waker());
        let reached = self.acknowledged().filter(|position| position.offset >= end_offset);
        reached.map_or(Poll::Pending, Poll::Ready)
    }
}
