//! Barriers and cancel markers on their way from a producer. They need no segment and no credit.
//!
//! A mark stands between two segments of its queue. One that overtakes leaves the queue, and the
//! segments that were ahead of it are handed to the writer to be saved.

use core::mem;

use super::{Owner, Partition, State, Subpartition, Waiter};
use crate::memory::{Id, Slice};
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub(super) checkpoint: u64,
    pub(super) kind: Kind,
    /// How many buffers of the channel come before it.
    pub(super) after: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::shuffle) enum Kind {
    Cancel,
    /// With the time at which it starts to overtake.
    Barrier(Option<Instant>),
    Overtaking,
}

/// A channel's room for marks. The oldest stays, so that one checkpoint can always complete, and of
/// the later ones the newest does, which displaces the others at the gate anyway.
#[derive(Default)]
pub(super) struct Marks(heapless::Vec<Mark, 2>);

impl Marks {
    pub(super) fn push(&mut self, mark: Mark) {
        if self.0.last().is_some_and(|last| last.checkpoint > mark.checkpoint) {
            return;
        }
        self.0.truncate(usize::from(mark.kind != Kind::Overtaking));
        self.0.extend([mark]);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_due(&self, buffers: u32) -> bool {
        self.0.first().is_some_and(|mark| mark.after == buffers || mark.kind == Kind::Overtaking)
    }

    /// The first mark, if it overtakes or that many buffers were before it.
    pub(super) fn take_due(&mut self, buffers: u32) -> Option<Mark> {
        self.is_due(buffers).then(|| self.0.remove(0))
    }

    /// Whether a mark stands right after that many buffers.
    pub(super) fn stands_after(&self, buffers: u32) -> bool {
        self.0.iter().any(|mark| mark.after == buffers && mark.kind != Kind::Overtaking)
    }

    pub(super) fn overtakes(&self) -> bool {
        self.0.first().is_some_and(|mark| mark.kind == Kind::Overtaking)
    }

    /// Makes the barrier of `checkpoint` overtake, if it is here and may.
    pub(super) fn promote(&mut self, checkpoint: u64) -> Option<Mark> {
        let at = self.0.iter().position(|it| {
            it.checkpoint == checkpoint && matches!(it.kind, Kind::Barrier(Some(_)))
        })?;
        self.0[at].kind = Kind::Overtaking;
        self.0.retain(|mark| mark.checkpoint >= checkpoint);
        self.0.first().copied()
    }
}

/// The barrier whose in-flight data a writer has yet to collect.
#[derive(Clone, Copy)]
pub(super) struct Outgoing {
    checkpoint: u64,
    pub(super) deadline: Option<Instant>,
    /// Subpartitions in which it may still come to overtake something.
    undecided: u32,
    /// Subpartitions before this one have nothing more to collect.
    collected: u32,
}

impl State {
    /// The writer has sealed its lanes.
    pub(in crate::shuffle) fn emit_mark(
        &mut self,
        slot: Id<Partition>,
        checkpoint: u64,
        kind: impl FnOnce(Instant) -> Kind,
    ) {
        let kind = kind(self.now());
        if kind != Kind::Cancel
            || self.partitions[slot].outgoing.is_some_and(|it| it.checkpoint == checkpoint)
        {
            self.forget_outgoing(slot);
        }
        let Partition { subpartitions, broadcast, .. } = &self.partitions[slot];
        let deadline =
            if let (Kind::Barrier(deadline), false) = (kind, *broadcast) { deadline } else { None };
        let mut outgoing =
            Outgoing { checkpoint, deadline, undecided: 0, collected: subpartitions.start };
        for id in Id::each(subpartitions.clone()) {
            let subpartition = &mut self.subpartitions[id];
            if subpartition.outcome.is_none() {
                let after = subpartition.segments_read.wrapping_add(subpartition.queued());
                subpartition.marks.push(Mark { checkpoint, kind, after });
                subpartition.undecided |= deadline.is_some();
                outgoing.undecided += u32::from(deadline.is_some());
                self.drop_read_segments(id);
                self.notify_consumer(id);
            }
        }
        if let Some(deadline) = deadline {
            self.partitions[slot].outgoing = Some(outgoing);
            if deadline <= self.now() {
                self.overtake(slot)
            } else {
                self.start_barrier_timer(deadline)
            }
        }
    }

    /// Lets the partition's barrier pass whatever is still ahead of it.
    pub(super) fn overtake(&mut self, slot: Id<Partition>) {
        let Some(outgoing) = &mut self.partitions[slot].outgoing else { return };
        outgoing.deadline = None;
        let checkpoint = outgoing.checkpoint;
        for id in Id::each(self.partitions[slot].subpartitions.clone()) {
            let subpartition = &mut self.subpartitions[id];
            if let Some(mark) = subpartition.marks.promote(checkpoint) {
                let ahead = mark.after.wrapping_sub(subpartition.segments_read);
                subpartition.overtaken = self.pool.store.share_front(&subpartition.queue, ahead);
                self.drop_read_segments(id);
                self.notify_consumer(id);
            }
            self.decide(id);
        }
    }

    /// The mark that the consumer is to get before any more data.
    pub(super) fn take_mark(&mut self, id: Id<Subpartition>) -> Option<Mark> {
        let subpartition = &mut self.subpartitions[id];
        let (slot, mark) =
            (subpartition.partition, subpartition.marks.take_due(subpartition.segments_read)?);
        if self.partitions[slot].outgoing.is_some_and(|it| it.checkpoint == mark.checkpoint) {
            self.decide(id);
        }
        self.drop_read_segments(id);
        Some(mark)
    }

    /// The outer `None` means that the barrier may still overtake something.
    pub(in crate::shuffle) fn next_overtaken(
        &mut self,
        slot: Id<Partition>,
    ) -> Option<Option<(usize, Slice)>> {
        let Partition { outgoing: Some(outgoing), subpartitions, .. } = &mut self.partitions[slot]
        else {
            return Some(None);
        };
        if outgoing.undecided > 0 {
            return None;
        }
        while outgoing.collected < subpartitions.end {
            let overtaken = &mut self.subpartitions[Id::new(outgoing.collected)].overtaken;
            if let Some(slice) = self.pool.store.read(overtaken, 0, u32::MAX) {
                let (index, read) =
                    (outgoing.collected - subpartitions.start, self.pool.store.pop(overtaken));
                read.into_iter().for_each(|read| self.release(read.into_segment()));
                return Some(Some((index as usize, slice)));
            }
            // A segment that was sealed empty has nothing to save.
            match self.pool.store.pop(overtaken) {
                Some(empty) => {
                    self.release(empty.into_segment());
                    return self.next_overtaken(slot);
                }
                None => outgoing.collected += 1,
            }
        }
        Some(None)
    }

    pub(super) fn forget_outgoing(&mut self, slot: Id<Partition>) {
        if self.partitions[slot].outgoing.take().is_some() {
            for id in Id::each(self.partitions[slot].subpartitions.clone()) {
                self.subpartitions[id].undecided = false;
                let overtaken = mem::take(&mut self.subpartitions[id].overtaken);
                self.release_queue(overtaken);
            }
        }
    }

    pub(super) fn decide(&mut self, id: Id<Subpartition>) {
        let subpartition = &mut self.subpartitions[id];
        let (slot, was_undecided) =
            (subpartition.partition, mem::take(&mut subpartition.undecided));
        if let Some(outgoing) = self.partitions[slot].outgoing.as_mut().filter(|_| was_undecided) {
            outgoing.undecided -= 1;
            if outgoing.undecided == 0 {
                self.wakers.wake(Waiter::Handle(Owner::Partition(slot)));
            }
        }
    }
}
