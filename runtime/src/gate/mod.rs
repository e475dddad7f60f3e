//! Blocking, async and non-blocking covers over an input gate, which yield whole records.

mod join;
mod record;

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
pub(crate) use join::JoinSpace;
use join::Joiner;
use penstock_core::{ChannelError, InputGate, OpenError, PartitionId, Source, Step};
pub use record::Record;

use crate::error::ReadFailure;
use crate::io::with_thread_waker;
use crate::{Node, ReadError, Watch};

/// Reads records from any number of local and remote channels, a buffer from each in turn.
///
/// Each channel's records come in the order they were written. `None` is the end of all of them;
/// a channel that was cut is an error instead. Dropping the gate before the end cancels its channels.
pub struct Gate {
    input: InputGate,
    joiner: Joiner,
    /// The current record, if it came in fragments.
    joined: Bytes,
    sources: Vec<Origin>,
    gates: usize,
    copied: AtomicU64,
    node: Node,
}

struct Origin {
    node: String,
    partition: PartitionId,
    gate: usize,
}

/// Where the next record is.
#[derive(Clone, Copy)]
enum Found {
    InSegment,
    Joined,
    End,
}

type Advance = Result<Step, penstock_core::ReadError>;

impl Gate {
    pub(crate) fn new(
        input: InputGate,
        sources: &[Source<'_>],
        space: Arc<JoinSpace>,
        node: Node,
    ) -> Self {
        let origin = |source: &Source<'_>| Origin {
            node: source.node.into(),
            partition: source.partition,
            gate: 0,
        };
        let sources = sources.iter().map(origin).collect();
        Self {
            input,
            joiner: Joiner::new(space),
            joined: Bytes::new(),
            sources,
            gates: 1,
            copied: 0.into(),
            node,
        }
    }

    /// The next record, waiting for one if need be.
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        match self.input.try_advance() {
            Ok(Step::Record) => Ok(self.record(Found::InSegment)),
            step => self.wait_after(&step).map(|found| self.record(found)),
        }
    }

    /// As [`next_record`](Self::next_record), for async code. Cancelling it loses nothing.
    pub async fn next_record_async(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        let found = poll_fn(|cx| self.poll_find(cx, None)).await?;
        Ok(self.record(found))
    }

    /// The next record, if one has arrived. If not, [`Node::poll`] returns when one may have.
    #[inline(always)]
    pub fn try_next_record(&mut self) -> Result<Poll<Option<Record<'_>>>, ReadError> {
        let found = match self.input.try_advance() {
            Ok(Step::Record) => Poll::Ready(Found::InSegment),
            step => with_thread_waker(|cx| self.poll_find(cx, Some(step)))?,
        };
        Ok(found.map(|found| self.record(found)))
    }

    /// The next record, for a future or stream that is written by hand.
    pub fn poll_next_record(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Record<'_>>, ReadError>> {
        self.poll_find(cx, None).map_ok(|found| self.record(found))
    }

    /// Adds the channels of `other` after this gate's, so that one reader waits on both.
    /// Each keeps its own budget and options.
    ///
    /// Both must be of the same node, and `other` must be neither read from nor watched yet.
    ///
    /// ```
    /// # use penstock::*;
    /// # let node = Node::builder().start()?;
    /// let (orders, prices) = (PartitionId::new("orders", 0), PartitionId::new("prices", 0));
    /// let mut both = node.gate([(LOCAL, orders)], 0)?.union(node.gate([(LOCAL, prices)], 0)?)?;
    ///
    /// let mut writer = node.writer(prices, Route::forward())?;
    /// writer.emit(b"9.99")?;
    /// writer.flush()?;
    /// assert_eq!(both.next_record()?.map(|record| record.gate()), Some(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn union(mut self, other: Self) -> Result<Self, OpenError> {
        self.input = self.input.union(other.input)?;
        let renumber = |origin: Origin| Origin { gate: self.gates + origin.gate, ..origin };
        self.sources.extend(other.sources.into_iter().map(renumber));
        self.gates += other.gates;
        Ok(self)
    }

    /// Tells the producer of each channel that has ended that its records are safe. Needed only
    /// with [`manual_acknowledgement`](crate::GateOptions::manual_acknowledgement).
    ///
    /// Fails if any channel of the gate has.
    pub fn acknowledge(&mut self) -> Result<(), ReadError> {
        let acknowledged = self.input.acknowledge();
        self.node.push();
        acknowledged.map_err(|error| self.explain(error, false))
    }

    /// Fails every channel, and tells the producers why.
    pub fn fail(self, reason: impl fmt::Display) {
        self.input.fail(reason);
        self.node.push();
    }

    /// A way to learn of a failure while the reader is busy. There is one at a time.
    pub fn watch(&self) -> Option<Watch> {
        Some(Watch::new(self.input.watch()?, self.node.clone()))
    }

    /// How often [`Record::to_bytes`] has had to copy.
    pub fn records_copied(&self) -> u64 {
        self.copied.load(Ordering::Relaxed)
    }

    #[inline]
    fn record(&self, found: Found) -> Option<Record<'_>> {
        match found {
            Found::InSegment => Some(Record { bytes: self.input.bytes(), gate: self }),
            Found::Joined => Some(Record { bytes: &self.joined, gate: self }),
            Found::End => None,
        }
    }

    #[cold]
    fn wait_after(&mut self, step: &Advance) -> Result<Found, ReadError> {
        let mut step = Some(*step);
        self.node.clone().block_on(|cx| self.poll_find(cx, step.take()))
    }

    /// Goes on from the `first` step, if one has been taken already.
    fn poll_find(
        &mut self,
        cx: &mut Context<'_>,
        mut first: Option<Advance>,
    ) -> Poll<Result<Found, ReadError>> {
        self.joined = Bytes::new();
        loop {
            match first.take().unwrap_or_else(|| self.input.try_advance()) {
                Ok(Step::Record) => return Poll::Ready(Ok(Found::InSegment)),
                Ok(Step::Fragment(fragment)) => {
                    match self.joiner.push(self.input.channel(), fragment, self.input.bytes()) {
                        Ok(None) => {}
                        Ok(Some(record)) => {
                            self.joined = record;
                            return Poll::Ready(Ok(Found::Joined));
                        }
                        Err(error) => self
                            .input
                            .fail_channel(format_args!("cannot spill a record to a file: {error}")),
                    }
                }
                Ok(Step::End) => {
                    // The acknowledgements must leave even if nobody polls the node again.
                    self.node.push();
                    return Poll::Ready(Ok(Found::End));
                }
                Ok(_) => ready!(self.input.poll_ready(cx)),
                Err(error) => {
                    let is_final = matches!(error, penstock_core::ReadError::Incomplete(_));
                    self.joiner.forget(error.failure().channel);
                    return Poll::Ready(Err(self.explain(error.failure(), is_final)));
                }
            }
        }
    }

    fn explain(
        &self,
        ChannelError { channel, cause, .. }: ChannelError,
        is_final: bool,
    ) -> ReadError {
        let Origin { node, partition, .. } = &self.sources[channel];
        ReadError(Box::new(ReadFailure {
            channel,
            node: node.clone(),
            partition: *partition,
            cause,
            is_final,
        }))
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("channels", &self.sources.len()).finish_non_exhaustive()
    }
}
