//! Checkpoints at a gate: pausing channels for an aligned barrier, and handing over what is in
//! flight for an unaligned one.
//!
//! Only the reader changes a checkpoint's state, between buffers, so what is saved is in stream order.

use core::mem;
use core::ops::Range;

use super::channel::{Phase, Upstream};
use super::marks::{Kind, Mark};
use super::meters::Stopwatch;
use super::{Channel, Gate, Next, Notice, Notices, Owner, State, Waiter};
use crate::memory::{Id, List};
use crate::shuffle::{Barrier, Event};
use crate::time::{Instant, sooner};

#[derive(Default)]
pub(super) struct Alignment {
    pending: Option<Pending>,
    /// The newest checkpoint that has begun or been cancelled.
    newest: Option<u64>,
    /// When the newest barrier that has arrived starts to overtake.
    pub(super) deadline: Option<(u64, Instant)>,
    /// The newest checkpoint whose barriers overtake.
    overtaking: Option<u64>,
    /// Channels with a barrier that overtakes, or with data to save. They go before any record.
    pub(super) urgent: List<Channel>,
    /// No checkpoint can complete once a channel has failed, for what it had queued is gone.
    pub(super) broken: bool,
    pub(super) time: Stopwatch,
}

#[derive(Clone, Copy)]
struct Pending {
    checkpoint: u64,
    deadline: Option<Instant>,
    /// Channels whose barrier has yet to come, or whose data has yet to be saved.
    missing: u32,
    unaligned: bool,
}

/// A channel's part in its gate's checkpoint.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum Part {
    #[default]
    None,
    Awaited,
    /// Paused at the barrier.
    Aligned,
    /// Whatever is read is saved first.
    Saving {
        /// Whether the start of a record that is half read has been.
        has_prefix: bool,
        /// The queued buffers that its barrier overtook, once that has come.
        overtaken: Option<Range<u32>>,
    },
}

impl Alignment {
    pub(super) fn has_urgent_work(&self) -> bool {
        !self.urgent.is_empty() || self.must_turn_unaligned() || self.must_abort()
    }

    fn must_abort(&self) -> bool {
        self.broken && self.pending.is_some()
    }

    fn must_turn_unaligned(&self) -> bool {
        self.pending.is_some_and(|it| !it.unaligned && Some(it.checkpoint) == self.overtaking)
    }
}

impl State {
    pub(super) fn mark_urgent(&mut self, id: Id<Channel>) {
        let reader = self.gates[self.channels[id].gate].reader;
        if self.urgent_chain.push_back(&mut self.gates[reader].alignment.urgent, id) {
            self.wakers.wake(Waiter::Handle(Owner::Gate(reader)));
        }
    }

    /// A remote channel's mark has arrived behind `mark.after` buffers.
    pub(super) fn queue_mark(&mut self, id: Id<Channel>, mark: Mark) {
        let reader = self.gates[self.channels[id].gate].reader;
        self.channels[id].remote_mut().marks.push(mark);
        self.note_deadline(reader, mark);
        if mark.kind == Kind::Overtaking
            || self.gates[reader].alignment.overtaking == Some(mark.checkpoint)
        {
            self.mark_urgent(id);
        }
        self.mark_ready(id);
    }

    /// The gate's barrier has waited for long enough.
    pub(super) fn let_overtake(&mut self, slot: Id<Gate>, checkpoint: u64) {
        let alignment = &mut self.gates[slot].alignment;
        alignment.overtaking = alignment.overtaking.max(Some(checkpoint));
        alignment.deadline.take_if(|(timed, _)| *timed <= checkpoint);
        self.each_channel(slot, Self::mark_urgent);
    }

    /// Does what must come before the next record, until that yields something.
    pub(super) fn next_urgent(&mut self, slot: Id<Gate>, notices: &mut Notices) -> Option<Next> {
        while notices.is_empty() {
            if self.gates[slot].alignment.must_abort() {
                self.abort(slot, notices);
                break;
            } else if self.gates[slot].alignment.must_turn_unaligned() {
                self.turn_unaligned(slot, notices);
                break;
            }
            let id = self.gates[slot].alignment.urgent.front()?;
            if let Some(next) = self.next_to_save(id) {
                return Some(next);
            } else if matches!(self.channels[id].part, Part::Saving { overtaken: Some(_), .. }) {
                self.pass_barrier(slot, id, notices);
            } else if let Some((checkpoint, ahead)) = self.take_overtaking(slot, id) {
                self.begin(slot, checkpoint, None, notices);
                self.gates[slot].alignment.overtaking =
                    self.gates[slot].alignment.overtaking.max(Some(checkpoint));
                if self.gates[slot].alignment.must_turn_unaligned() {
                    self.turn_unaligned(slot, notices);
                }
                let is_current = self.gates[slot]
                    .alignment
                    .pending
                    .is_some_and(|it| it.checkpoint == checkpoint);
                if let (true, Part::Saving { overtaken, .. }) =
                    (is_current, &mut self.channels[id].part)
                {
                    *overtaken = Some(0..ahead);
                }
                self.mark_ready(id);
            } else {
                self.urgent_chain.remove(&mut self.gates[slot].alignment.urgent, id);
            }
        }
        Some(Next::Notice)
    }

    /// The reader has come to a mark in its place among the records.
    pub(super) fn reach_mark(
        &mut self,
        slot: Id<Gate>,
        id: Id<Channel>,
        mark: Mark,
        notices: &mut Notices,
    ) {
        let Kind::Barrier(deadline) = mark.kind else {
            let alignment = &mut self.gates[slot].alignment;
            let is_new = alignment.newest < Some(mark.checkpoint);
            alignment.newest = alignment.newest.max(Some(mark.checkpoint));
            if alignment.pending.is_some_and(|it| it.checkpoint <= mark.checkpoint) {
                self.abort(slot, notices);
            }
            notices.extend(is_new.then_some(Notice::Event(Event::Cancel(mark.checkpoint))));
            return;
        };
        self.begin(slot, mark.checkpoint, deadline, notices);
        if self.gates[slot].alignment.pending.is_some_and(|it| it.checkpoint == mark.checkpoint) {
            self.note_deadline(slot, mark);
            self.pass_barrier(slot, id, notices);
        }
    }

    /// The channel has nothing more before the pending barrier. Its end counts for that too.
    pub(super) fn pass_barrier(&mut self, slot: Id<Gate>, id: Id<Channel>, notices: &mut Notices) {
        let (now, part) = (self.now(), &mut self.channels[id].part);
        let Some(pending) = self.gates[slot]
            .alignment
            .pending
            .as_mut()
            .filter(|_| !matches!(part, Part::None | Part::Aligned))
        else {
            return;
        };
        *part = if pending.unaligned { Part::None } else { Part::Aligned };
        pending.missing -= 1;
        let Pending { checkpoint, deadline, missing: 0, unaligned } = *pending else { return };
        let barrier = Barrier { checkpoint, overtake_after: deadline.map(|it| it.since(now)) };
        notices.extend((!unaligned).then_some(Notice::Event(Event::Barrier(barrier))));
        notices.extend([Notice::Saved(checkpoint)]);
        self.end_checkpoint(slot);
    }

    pub(in crate::shuffle) fn skip_checkpoints(&mut self, slot: Id<Gate>, checkpoint: u64) {
        let newest = &mut self.gates[slot].alignment.newest;
        *newest = Some(checkpoint).max(*newest);
    }

    /// Starts the checkpoint if it is new, in place of any that is pending.
    fn begin(
        &mut self,
        slot: Id<Gate>,
        checkpoint: u64,
        deadline: Option<Instant>,
        notices: &mut Notices,
    ) {
        let alignment = &mut self.gates[slot].alignment;
        if alignment.newest >= Some(checkpoint) {
            return;
        }
        alignment.newest = Some(checkpoint);
        if alignment.broken {
            return notices.extend([Notice::Event(Event::Cancel(checkpoint))]);
        }
        self.abort(slot, notices);
        let mut missing = 0;
        self.each_channel(slot, |state, id| {
            if !matches!(state.channels[id].phase, Phase::Ended | Phase::Settled(Ok(()))) {
                state.channels[id].part = Part::Awaited;
                missing += 1;
            }
        });
        let alignment = &mut self.gates[slot].alignment;
        alignment.pending = Some(Pending { checkpoint, deadline, missing, unaligned: false });
        alignment.time.run(true, self.clock);
    }

    fn turn_unaligned(&mut self, slot: Id<Gate>, notices: &mut Notices) {
        let alignment = &mut self.gates[slot].alignment;
        let Some(pending) = &mut alignment.pending else { return };
        pending.unaligned = true;
        alignment.time.run(false, self.clock);
        notices.extend([Notice::Event(Event::Barrier(Barrier::unaligned(pending.checkpoint)))]);
        self.each_channel(slot, |state, id| {
            let channel = &mut state.channels[id];
            if mem::take(&mut channel.part) == Part::Awaited {
                (channel.part, channel.front_is_saved) =
                    (Part::Saving { has_prefix: false, overtaken: None }, false);
                state.mark_urgent(id);
            }
            state.resume(id);
        });
    }

    fn abort(&mut self, slot: Id<Gate>, notices: &mut Notices) {
        if let Some(pending) = self.gates[slot].alignment.pending {
            notices.extend([Notice::Event(Event::Cancel(pending.checkpoint))]);
            self.end_checkpoint(slot);
        }
    }

    fn end_checkpoint(&mut self, slot: Id<Gate>) {
        self.gates[slot].alignment.pending = None;
        self.gates[slot].alignment.time.run(false, self.clock);
        self.each_channel(slot, |state, id| {
            if mem::take(&mut state.channels[id].part) == Part::Aligned {
                state.resume(id);
            }
        });
    }

    fn note_deadline(&mut self, slot: Id<Gate>, mark: Mark) {
        let Kind::Barrier(Some(deadline)) = mark.kind else { return };
        let timed = &mut self.gates[slot].alignment.deadline;
        if timed.is_none_or(|(checkpoint, _)| checkpoint <= mark.checkpoint) {
            let earlier =
                timed.filter(|(checkpoint, _)| *checkpoint == mark.checkpoint).map(|(_, it)| it);
            *timed = sooner(earlier, Some(deadline)).map(|it| (mark.checkpoint, it));
            self.start_barrier_timer(deadline);
        }
    }

    /// The checkpoint of a barrier that overtakes, and how many queued buffers it passes.
    fn take_overtaking(&mut self, slot: Id<Gate>, id: Id<Channel>) -> Option<(u64, u32)> {
        let overtaking = self.gates[slot].alignment.overtaking;
        let Upstream::Remote(remote) = &mut self.channels[id].upstream else {
            let subpartition = self
                .local_subpartition(id)
                .filter(|&it| self.subpartitions[it].marks.overtakes())?;
            return self.take_mark(subpartition).map(|mark| (mark.checkpoint, 0));
        };
        overtaking.and_then(|checkpoint| remote.marks.promote(checkpoint));
        let mark = remote.marks.overtakes().then(|| remote.marks.take_due(0))??;
        Some((mark.checkpoint, mark.after.wrapping_sub(remote.buffers_read())))
    }

    /// In stream order: the start of a half-read record, the buffer in hand, and those overtaken.
    pub(super) fn next_to_save(&mut self, id: Id<Channel>) -> Option<Next> {
        let number = self.channel_number(id);
        let Channel {
            part: Part::Saving { has_prefix, overtaken },
            decoder,
            front,
            front_is_saved,
            upstream,
            ..
        } = &mut self.channels[id]
        else {
            return None;
        };
        if !mem::replace(has_prefix, true) && !decoder.is_between_records() {
            return Some(Next::HalfRead { number, decoder: *decoder });
        }
        let slice = match (front.as_ref().filter(|_| !mem::replace(front_is_saved, true)), upstream)
        {
            (Some(front), _) => self.pool.store.share(front, 0..front.bytes().len()),
            (None, Upstream::Remote(remote)) => {
                self.pool.store.peek(&remote.queue, overtaken.as_mut()?.next()?)?
            }
            (None, Upstream::Local(_)) => return None,
        };
        Some(Next::InFlight { number, slice })
    }
}
