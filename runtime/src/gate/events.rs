//! Reading events along with the records, and taking part in checkpoints.

use std::future::poll_fn;
use std::task::{Context, Poll};

use penstock_core::{Event, OpenError, Step};

use super::find::{Found, Wanted};
use super::inputs::Report;
use super::{Gate, Origin, Record, Records};
use crate::in_flight::{Input, Shape, edge_id};
use crate::io::with_thread_waker;
use crate::{InFlight, ReadError};

/// What a gate yields to a reader that wants its events too.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Item<'a> {
    /// A record.
    Record(Record<'a>),
    /// The records of one buffer. Only [`Gate::next_bulk`] and its other forms yield this, in place
    /// of [`Record`](Self::Record).
    Records(Records<'a>),
    /// A barrier, a cancel marker, a watermark, a change of idleness or the end of data, merged from
    /// all channels. Pass it on to the task's writers.
    Event(Event<'static>),
    /// The bytes of an [`Event::Custom`], with the channel that it came on.
    Custom(Record<'a>),
    /// The gate's part in the checkpoint is complete. It follows the barrier: at once if that was
    /// aligned, and else when every channel has reached it.
    #[non_exhaustive]
    Saved {
        /// The checkpoint.
        checkpoint: u64,
        /// What its barrier overtook here. Those records are still yielded as usual.
        in_flight: &'a InFlight,
    },
    /// A watermark, a change of idleness or the end of data, merged from the channels of one input.
    /// Only a gate that [reports its inputs](Gate::report_inputs) yields it.
    #[non_exhaustive]
    InputEvent {
        /// Which gate of the union, counted from 0.
        input: usize,
        /// What that gate would have yielded by itself.
        event: Event<'static>,
    },
    /// Every channel of one input has ended, and none has failed. Only a gate that
    /// [reports its inputs](Gate::report_inputs) yields it.
    #[non_exhaustive]
    InputEnded {
        /// Which gate of the union, counted from 0.
        input: usize,
    },
}

impl Gate {
    /// The next record or event, waiting for one if need be.
    ///
    /// ```
    /// # use penstock::*;
    /// # let node = Node::builder().start()?;
    /// let ids = [0, 1].map(|producer| PartitionId::new("clicks", producer));
    /// let mut gate = node.gate(ids.map(|id| (LOCAL, id)), 0)?;
    /// let mut writers = [node.writer(ids[0], Route::forward())?, node.writer(ids[1], Route::forward())?];
    /// for (writer, time) in writers.iter_mut().zip([70, 50]) {
    ///     writer.emit_event(Event::Watermark(time))?;
    ///     writer.flush()?;
    /// }
    /// assert!(matches!(gate.next_item()?, Some(Item::Event(Event::Watermark(50)))));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn next_item(&mut self) -> Result<Option<Item<'_>>, ReadError> {
        match self.input.try_advance() {
            Ok(Step::Record) => Ok(self.item(Found::InSegment)),
            step => self.wait_after(&step, Wanted::Items).map(|found| self.item(found)),
        }
    }

    /// As [`next_item`](Self::next_item), for async code. Cancelling it loses nothing.
    pub async fn next_item_async(&mut self) -> Result<Option<Item<'_>>, ReadError> {
        let found = poll_fn(|cx| self.poll_for_task(cx, None, Wanted::Items)).await?;
        Ok(self.item(found))
    }

    /// The next item, if one has arrived. If not, [`Node::poll`](crate::Node::poll) returns when
    /// one may have.
    #[inline(always)]
    pub fn try_next_item(&mut self) -> Result<Poll<Option<Item<'_>>>, ReadError> {
        Ok(self.try_find(Wanted::Items)?.map(|found| self.item(found)))
    }

    /// The next item, for a future or stream that is written by hand.
    #[inline]
    pub fn poll_next_item(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Item<'_>>, ReadError>> {
        let found = match self.input.try_advance() {
            Ok(Step::Record) => Poll::Ready(Ok(Found::InSegment)),
            step => self.poll_for_task(cx, Some(step), Wanted::Items),
        };
        found.map_ok(|found| self.item(found))
    }

    /// The next item that overtakes records, if there is one: an unaligned barrier, and what
    /// completes or cancels its checkpoint. Other calls find those only between buffers.
    ///
    /// It is for a reader that takes no more records while its writer is not
    /// [available](crate::Writer::is_available). [`Node::poll`](crate::Node::poll) returns when
    /// there may be another.
    pub fn try_next_urgent(&mut self) -> Result<Poll<Item<'_>>, ReadError> {
        let found = with_thread_waker(|cx| self.poll_find(cx, None, Wanted::Urgent))?;
        Ok(found.map(|found| self.item(found).expect("the end is not urgent")))
    }

    /// As [`try_next_urgent`](Self::try_next_urgent), for async code.
    pub fn poll_next_urgent(&mut self, cx: &mut Context<'_>) -> Poll<Result<Item<'_>, ReadError>> {
        let found = self.poll_for_task(cx, None, Wanted::Urgent);
        found.map_ok(|found| self.item(found).expect("the end is not urgent"))
    }

    /// Stops reading one channel, and what has been [restored](Self::restore) to it. It then takes no
    /// more than its credit, and its failure is still reported.
    ///
    /// # Panics
    ///
    /// If the gate has no such channel.
    pub fn pause(&mut self, channel: usize) {
        self.set_paused(channel, true);
    }

    /// Undoes [`pause`](Self::pause).
    ///
    /// # Panics
    ///
    /// If the gate has no such channel.
    pub fn resume(&mut self, channel: usize) {
        self.set_paused(channel, false);
    }

    fn set_paused(&mut self, channel: usize, is_paused: bool) {
        self.input.set_paused(channel, is_paused);
        self.sources[channel].is_paused = is_paused;
        if let Some((feeder, index)) = self.sources[channel].fed {
            self.feeders[feeder].set_paused(index, is_paused);
        }
    }

    /// Makes the gate yield what was in flight before anything else. Call it before reading, and
    /// after forming the union that the data was saved from.
    ///
    /// It refuses what a writer saved, or a gate with other channels. After a
    /// [rescaling](crate::SavedEdge), call it once for each of its edges.
    pub fn restore(&mut self, in_flight: &InFlight) -> Result<(), OpenError> {
        let shape = self.shape();
        in_flight.check_fits(&shape).map_err(OpenError::Invalid)?;
        let first = in_flight.first_channel(&shape);
        if in_flight.channels().any(|channel| first + channel >= self.sources.len()) {
            return Err(OpenError::Invalid("the in-flight data is of a gate with more channels"));
        }
        self.restored.extend(in_flight.pieces().map(|(channel, piece)| (first + channel, piece)));
        if in_flight.is_dealt() && !in_flight.is_empty() {
            self.sources[first].has_dealt = true;
        }
        self.restored.make_contiguous().sort_by_key(|&(channel, _)| channel);
        // After an unaligned checkpoint, a log's position may be before its barrier.
        if !self.feeders.is_empty() {
            self.ignore_repeated_barrier(in_flight.checkpoint());
        }
        self.input.stop_at_next_buffer();
        Ok(())
    }

    pub(super) fn ignore_repeated_barrier(&mut self, checkpoint: Option<u64>) {
        self.repeated_barrier = self.repeated_barrier.max(checkpoint);
        if let Some(checkpoint) = self.repeated_barrier {
            self.input.ignore_barriers_up_to(checkpoint);
        }
    }

    pub(super) fn shape(&self) -> Shape {
        let input = |origin: &Origin| Input {
            edge: edge_id(&origin.partition),
            producer: origin.partition.producer(),
            subpartition: origin.subpartition as u32,
            is_stored: origin.fed.is_some(),
        };
        Shape::Gate(self.sources.iter().map(input).collect())
    }

    #[inline]
    pub(super) fn item(&self, found: Found) -> Option<Item<'_>> {
        let record = |bytes| Record { bytes, gate: self };
        Some(match found {
            Found::InSegment => Item::Record(record(self.input.bytes())),
            Found::Joined => Item::Record(record(&self.joined)),
            Found::Custom => Item::Custom(record(&self.joined)),
            Found::Event => Item::Event(self.input.event().without_bytes().expect("not custom")),
            Found::Saved => Item::Saved { checkpoint: self.saved, in_flight: &self.in_flight },
            Found::Input(Report { input, event: Some(event) }) => Item::InputEvent { input, event },
            Found::Input(Report { input, event: None }) => Item::InputEnded { input },
            Found::End => return None,
        })
    }
}
