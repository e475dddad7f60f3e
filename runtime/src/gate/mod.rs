//! Blocking, async and non-blocking covers over an input gate, which yield whole records.

mod bulk;
mod events;
mod feeder;
mod find;
mod inputs;
mod join;
mod record;

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

pub use bulk::Records;
use bytes::Bytes;
pub use events::Item;
use feeder::Feeder;
pub(crate) use feeder::{Supply, cause_of, lack_of};
use find::{Found, Wanted};
use inputs::Inputs;
pub(crate) use join::JoinSpace;
use join::Joiner;
use penstock_core::{Cause, ChannelError, InputGate, OpenError, PartitionId, Source, Step};
pub use record::Record;

use crate::error::ReadFailure;
use crate::in_flight::Collector;
use crate::log::Position;
use crate::{InFlight, Node, ReadError, Watch};

/// Reads records from any number of local and remote channels, a buffer from each in turn.
///
/// Each channel's records come in the order they were written. `None` is the end of all of them;
/// a channel that was cut is an error instead. Dropping the gate before the end cancels its channels.
///
/// The calls that yield records skip events. [`next_item`](Self::next_item) yields both.
pub struct Gate {
    input: InputGate,
    joiner: Joiner,
    /// The current record, if it came in fragments.
    joined: Bytes,
    /// Saved pieces that are still to be read, with their channels. A channel's pieces are together,
    /// so one that is paused with some left is between records.
    restored: VecDeque<(usize, Bytes)>,
    /// The checkpoint that was restored, if its barrier may come again.
    repeated_barrier: Option<u64>,
    /// What the barrier of the pending checkpoint has overtaken so far.
    saving: Option<Collector>,
    /// The last checkpoint that was complete here, and what its barrier overtook.
    saved: u64,
    in_flight: InFlight,
    feeders: Vec<Feeder>,
    /// The feeder that was served first last time.
    first_feeder: usize,
    sources: Vec<Origin>,
    /// How many gates the union has. It is 1 for a gate by itself.
    gates: usize,
    inputs: Option<Inputs>,
    /// How often [`Record::to_bytes`] has had to copy.
    copied: AtomicU64,
    node: Node,
}

/// What one channel reads, and what the reader has asked of it.
struct Origin {
    node: String,
    partition: PartitionId,
    subpartition: usize,
    /// Which gate of the union the channel came with.
    gate: usize,
    /// For a logged or batch channel, this is the index of its feeder and its index in that feeder.
    fed: Option<(usize, usize)>,
    is_paused: bool,
    /// Whether what was restored to the channel was dealt to its whole edge.
    has_dealt: bool,
}

impl Gate {
    pub(crate) fn new(input: InputGate, sources: &[Source<'_>], node: Node) -> Self {
        let origin = |source: &Source<'_>| Origin {
            node: source.node.into(),
            partition: source.partition,
            subpartition: source.subpartition,
            gate: 0,
            fed: None,
            is_paused: false,
            has_dealt: false,
        };
        Self {
            input,
            joiner: Joiner::new(node.join_space()),
            joined: Bytes::new(),
            restored: VecDeque::new(),
            repeated_barrier: None,
            saving: None,
            saved: 0,
            in_flight: InFlight::default(),
            feeders: Vec::new(),
            first_feeder: 0,
            sources: sources.iter().map(origin).collect(),
            gates: 1,
            inputs: None,
            copied: 0.into(),
            node,
        }
    }

    /// A gate whose channels get their records from what `open_supply` makes of each one's index.
    pub(crate) fn fed(
        node: &Node,
        sources: &[Source<'_>],
        open_supply: impl FnMut(usize) -> Result<Box<dyn Supply>, OpenError>,
    ) -> Result<Self, OpenError> {
        let (feeder, input) = Feeder::open(node, sources, open_supply)?;
        let mut gate = Self { feeders: vec![feeder], ..Self::new(input, sources, node.clone()) };
        for (index, origin) in gate.sources.iter_mut().enumerate() {
            origin.fed = Some((0, index));
        }
        Ok(gate)
    }

    pub(crate) fn unmerged(mut self) -> Self {
        self.input.leave_events_unmerged();
        self
    }

    /// The channel of the last record or unmerged event.
    pub(crate) fn channel(&self) -> usize {
        self.input.channel()
    }

    pub(crate) fn fail_with(self, cause: Cause) {
        self.input.fail_with(cause);
    }

    /// The next record, waiting for one if need be.
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        match self.input.try_advance() {
            Ok(Step::Record) => Ok(self.record(Found::InSegment)),
            step => self.wait_after(&step, Wanted::Records).map(|found| self.record(found)),
        }
    }

    /// As [`next_record`](Self::next_record), for async code. Cancelling it loses nothing.
    pub async fn next_record_async(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        let found = poll_fn(|cx| self.poll_for_task(cx, None, Wanted::Records)).await?;
        Ok(self.record(found))
    }

    /// The next record, if one has arrived. If not, [`Node::poll`] returns when one may have.
    #[inline(always)]
    pub fn try_next_record(&mut self) -> Result<Poll<Option<Record<'_>>>, ReadError> {
        Ok(self.try_find(Wanted::Records)?.map(|found| self.record(found)))
    }

    /// The next record, for a future or stream that is written by hand.
    pub fn poll_next_record(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Record<'_>>, ReadError>> {
        self.poll_for_task(cx, None, Wanted::Records).map_ok(|found| self.record(found))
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
        if self.inputs.is_some() || other.inputs.is_some() {
            return Err(OpenError::Invalid("form a union before asking for reports of its inputs"));
        }
        self.input = self.input.union(other.input)?;
        let first = self.sources.len();
        let restored = other.restored.into_iter();
        self.restored.extend(restored.map(|(channel, piece)| (first + channel, piece)));
        self.ignore_repeated_barrier(other.repeated_barrier);
        let renumber = |origin: Origin| Origin {
            gate: self.gates + origin.gate,
            fed: origin.fed.map(|(feeder, index)| (self.feeders.len() + feeder, index)),
            ..origin
        };
        self.sources.extend(other.sources.into_iter().map(renumber));
        self.gates += other.gates;
        self.feeders.extend(other.feeders);
        self.input.stop_at_next_buffer();
        Ok(self)
    }

    /// Where a channel of a [logged edge](crate::logged) is: after the last record or event that
    /// was yielded from it. `None` for any other channel.
    pub fn position(&self, channel: usize) -> Option<Position> {
        let (feeder, index) = self.sources.get(channel)?.fed?;
        self.feeders[feeder].position(index, self.input.items_read(channel)?)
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
            _ => None,
        }
    }

    fn explain(
        &self,
        ChannelError { channel, cause, .. }: ChannelError,
        is_final: bool,
    ) -> ReadError {
        let Origin { node, partition, .. } = &self.sources[channel];
        let error = ReadError(Box::new(ReadFailure {
            channel,
            node: node.clone(),
            partition: *partition,
            cause,
            is_final,
        }));
        if !is_final {
            tracing::info!("failed {error}");
        }
        error
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("channels", &self.sources.len()).finish_non_exhaustive()
    }
}
