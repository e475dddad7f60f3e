//! Acknowledging many sources at once.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::io::with_thread_waker;
use crate::log::{Error, Feed, FetchRequest, Origin, Position, Start, wake_soon};
use crate::{Cause, Node, OpenError};

/// The most acknowledgements that are under way at once. Each takes a fetch's slot at both ends.
const AT_ONCE_MAX: usize = 64;

/// A slot is free again soon after its answer has come. If none is free for this long, other
/// fetches hold them all, and the acknowledgement fails.
const SLOT_WAIT_MAX: Duration = Duration::from_secs(1);

/// Acknowledgements on their way to the owner of a log, or to the producers of logged or batch edges.
/// It is a future, and can also be waited for.
///
/// It is over when every producer has answered, and gives the first failure if there was one. It goes
/// on only while it is polled or waited for. Dropping it cancels those that have not been sent.
#[must_use = "the producers hear nothing unless this is waited for"]
pub struct Acknowledgement {
    node: Node,
    unsent: VecDeque<Entry>,
    under_way: Vec<(Entry, Feed)>,
    /// When a slot was first missing, since the last answer.
    short_since: Option<Instant>,
    failure: Option<Error>,
}

struct Entry {
    origin: Origin,
    position: Position,
}

impl Acknowledgement {
    pub(crate) fn new(node: Node) -> Self {
        let unsent = VecDeque::new();
        Self { node, unsent, under_way: Vec::new(), short_since: None, failure: None }
    }

    pub(crate) fn add(&mut self, origin: Origin, position: Position) {
        self.unsent.push_back(Entry { origin, position });
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Blocks until it is over.
    pub fn wait(mut self) -> Result<(), Error> {
        self.node.clone().block_on(|cx| self.poll_all(cx))
    }

    /// The outcome, once, if it is over. If not, [`Node::poll`] returns when it is worth asking again.
    pub fn try_wait(&mut self) -> Result<Poll<()>, Error> {
        Ok(with_thread_waker(|cx| self.poll_all(cx))?)
    }

    fn poll_all(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut polled = 0;
        let mut at_once = AT_ONCE_MAX;
        loop {
            if polled == self.under_way.len() {
                let Some(entry) = self.unsent.pop_front_if(|_| polled < at_once) else { break };
                let feed = Feed::new(entry.origin.clone());
                self.under_way.push((entry, feed));
            }
            let (entry, feed) = &mut self.under_way[polled];
            let start = Start::Acknowledge(entry.position);
            let mut request = FetchRequest::new(start);
            request.min_bytes = 0;
            request.max_bytes = 0;
            let Poll::Ready(outcome) = feed.poll_fetch(cx, &request) else {
                polled += 1;
                continue;
            };
            let (entry, _) = self.under_way.remove(polled);
            match outcome {
                Err(error) if lacks_slots(&error) && self.may_wait_for_slot() => {
                    self.unsent.push_front(entry);
                    at_once = 0;
                    wake_soon(cx.waker());
                }
                Err(error) => self.fail(error),
                Ok(_) => self.short_since = None,
            }
        }
        match self.under_way.is_empty() && self.unsent.is_empty() {
            true => Poll::Ready(self.failure.take().map_or(Ok(()), Err)),
            false => Poll::Pending,
        }
    }

    fn may_wait_for_slot(&mut self) -> bool {
        let waited = self.short_since.get_or_insert_with(Instant::now).elapsed();
        waited < SLOT_WAIT_MAX || !self.under_way.is_empty()
    }
}

fn lacks_slots(error: &Error) -> bool {
    matches!(error, Error::Open(OpenError::OutOfSlots { .. }))
        || error.cause() == Cause::TooManyRequests
}

impl Future for Acknowledgement {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let polled = self.poll_all(cx);
        self.node.for_task(polled)
    }
}

impl fmt::Debug for Acknowledgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left = self.unsent.len() + self.under_way.len();
        f.debug_struct("Acknowledgement").field("left", &left).finish_non_exhaustive()
    }
}
