//! The queue of segments between a writer and one consumer.

use core::mem;

use super::marks::Marks;
use super::meters::Stopwatch;
use super::{Owner, Partition, State, View};
use crate::memory::{BufferBuilder, BufferConsumer, Id, SegmentQueue, Slice};
use crate::shuffle::Cause;

pub(super) struct Subpartition {
    pub(super) partition: Id<Partition>,
    /// A segment joins when it is opened. A sealed one leaves as soon as it has been read.
    pub(super) queue: SegmentQueue,
    /// How many segments have left the queue.
    pub(super) segments_read: u32,
    pub(super) marks: Marks,
    /// Whether the writer's barrier may still come to overtake something here.
    pub(super) undecided: bool,
    /// What it did overtake, until the writer has collected that.
    pub(super) overtaken: SegmentQueue,
    /// Records in sealed segments, bytes taken, and time without room.
    pub(super) records: u64,
    pub(super) bytes: u64,
    pub(super) full: Stopwatch,
    /// Whether the writer may still add to the last segment.
    tail_open: bool,
    /// Whether the consumer should read the open segment without waiting for it to fill.
    flushed: bool,
    /// Whether the writer has had a segment for it.
    pub(super) written: bool,
    pub(super) view: Option<Id<View>>,
    /// Stays set after the view has gone: a subpartition is read once.
    pub(super) claimed: bool,
    pub(super) outcome: Option<Result<(), Cause>>,
    /// Whether the writer has been told of the failure.
    pub(super) reported: bool,
}

/// Bytes for the consumer. The first `skip` were sent before, and only restore the alignment.
pub(super) struct Taken {
    pub(super) slice: Slice,
    pub(super) skip: u32,
}

impl Subpartition {
    pub(super) fn new(partition: Id<Partition>) -> Self {
        Self {
            partition,
            queue: SegmentQueue::default(),
            segments_read: 0,
            marks: Marks::default(),
            undecided: false,
            overtaken: SegmentQueue::default(),
            records: 0,
            bytes: 0,
            full: Stopwatch::default(),
            tail_open: false,
            flushed: false,
            written: false,
            view: None,
            claimed: false,
            outcome: None,
            reported: false,
        }
    }

    pub(super) fn queued(&self) -> u32 {
        self.queue.len()
    }

    /// The segments that the consumer should read now.
    pub(super) fn backlog(&self) -> u32 {
        self.sealed() + u32::from(self.flushed)
    }

    pub(super) fn has_room_or_is_over(&self) -> bool {
        self.tail_open || self.outcome.is_some()
    }

    pub(super) fn has_news(&self) -> bool {
        self.backlog() > 0 || !self.marks.is_empty()
    }

    /// Only the first segment has a cursor to ask.
    pub(super) fn may_have_unread(&self) -> bool {
        self.sealed() > 0 || self.queue.head().is_some_and(BufferConsumer::has_unread)
    }

    /// The failure, if no consumer has come to hear of it.
    pub(super) fn unheard_failure(&self) -> Option<Cause> {
        self.outcome?.err().filter(|_| !self.claimed)
    }

    fn sealed(&self) -> u32 {
        self.queue.len() - u32::from(self.tail_open)
    }
}

impl State {
    pub(super) fn open_tail(&mut self, id: Id<Subpartition>, builder: &BufferBuilder) {
        let subpartition = &mut self.subpartitions[id];
        if subpartition.outcome.is_none() {
            let consumer = self.pool.store.consumer(builder);
            self.pool.store.push(&mut subpartition.queue, consumer);
            subpartition.tail_open = true;
        }
    }

    pub(super) fn records_in_tail(&self, subpartition: &Subpartition) -> u32 {
        if subpartition.tail_open {
            self.pool.store.records_in_tail(&subpartition.queue)
        } else {
            0
        }
    }

    pub(super) fn seal_tail(&mut self, id: Id<Subpartition>) {
        let records = self.records_in_tail(&self.subpartitions[id]);
        let subpartition = &mut self.subpartitions[id];
        subpartition.records += u64::from(records);
        (subpartition.tail_open, subpartition.flushed) = (false, false);
        self.drop_read_segments(id);
        self.notify_consumer(id);
    }

    /// Calls the consumer even if it has read everything, since its visit re-arms the flush flag.
    pub(super) fn flush_tail(&mut self, id: Id<Subpartition>) {
        let subpartition = &mut self.subpartitions[id];
        if subpartition.tail_open && !mem::replace(&mut subpartition.flushed, true) {
            self.notify_consumer(id);
        }
    }

    /// Whether the consumer has been given everything that there will ever be.
    pub(super) fn is_drained(&self, id: Id<Subpartition>) -> bool {
        let subpartition = &self.subpartitions[id];
        subpartition.queued() == 0
            && subpartition.marks.is_empty()
            && self.partitions[subpartition.partition].lanes.is_some()
    }

    /// Takes up to `len_max` bytes of backlog, starting at a multiple of `alignment` in the segment.
    pub(super) fn take(
        &mut self,
        id: Id<Subpartition>,
        alignment: u32,
        len_max: u32,
    ) -> Option<Taken> {
        let subpartition = &mut self.subpartitions[id];
        let reads_tail = subpartition.sealed() == 0;
        let head = subpartition.queue.head().filter(|_| subpartition.backlog() > 0)?;
        let skip = head.position() & (alignment - 1);
        if reads_tail {
            head.accept_flush();
        }
        let slice = self.pool.store.read(&mut subpartition.queue, skip, len_max);
        let len = slice.as_ref().map_or(0, |slice| slice.bytes().len());
        subpartition.bytes += len.saturating_sub(skip as usize) as u64;
        if reads_tail {
            subpartition.flushed = len == len_max as usize;
        }
        self.drop_read_segments(id);
        Some(Taken { slice: slice?, skip })
    }

    /// Ends the subpartition for good: it was acknowledged, or it failed. The first outcome counts.
    pub(super) fn settle_subpartition(&mut self, id: Id<Subpartition>, outcome: Result<(), Cause>) {
        let subpartition = &mut self.subpartitions[id];
        if subpartition.outcome.is_some() {
            return;
        }
        subpartition.outcome = Some(outcome);
        let (slot, view) = (subpartition.partition, subpartition.view.take());
        let queue = mem::take(&mut subpartition.queue);
        (subpartition.flushed, subpartition.marks) = (false, Marks::default());
        if mem::take(&mut subpartition.tail_open) {
            self.pool.store.interrupt_builder(&queue);
        }
        self.release_queue(queue);
        self.decide(id);
        if let (Some(view), Err(cause)) = (view, outcome) {
            self.fail_view(view, cause);
        }

        let first = self.partitions[slot].subpartitions.start;
        self.settle(Owner::Partition(slot), (id.get() - first) as usize, outcome);
        let partition = &self.partitions[slot];
        let was_last = partition.standing.unsettled == 0;
        if was_last || !partition.broadcast {
            let payer = if partition.broadcast { Id::new(first) } else { id };
            self.pool.ledger.close_account(self.subpartition_account(payer));
        }
        if was_last {
            self.close_budget(Owner::Partition(slot));
            self.retire_partition(slot);
        }
    }

    /// A segment that was sealed empty counts as read, but must not be counted before a mark ahead of it.
    pub(super) fn drop_read_segments(&mut self, id: Id<Subpartition>) {
        loop {
            let subpartition = &mut self.subpartitions[id];
            let unread = subpartition.queue.head().is_some_and(BufferConsumer::has_unread);
            if unread
                || subpartition.sealed() == 0
                || subpartition.marks.stands_after(subpartition.segments_read)
            {
                return;
            }
            let read = self.pool.store.pop(&mut subpartition.queue).expect("a sealed segment");
            subpartition.segments_read = subpartition.segments_read.wrapping_add(1);
            self.release(read.into_segment());
        }
    }
}
