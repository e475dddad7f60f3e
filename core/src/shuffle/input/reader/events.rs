//! Giving events and marks to the valve and the aligner, and doing what the aligner asks.
//!
//! Only the reader changes a checkpoint's state, and only between buffers. So what it saves is in
//! the order of the stream.

use core::mem;

use super::{Next, Reader};
use crate::linking;
use crate::shuffle::delivery::Item;
use crate::shuffle::event::Event;
use crate::shuffle::input::channels::{Capture, Upstream};
use crate::shuffle::input::valve::Change;
use crate::shuffle::marks::MarkKind;
use crate::shuffle::output::subpartition::Demand;
use crate::shuffle::timers::Timer;

impl Reader {
    /// The caller has come to an event among the records of a buffer, and has finished that buffer.
    pub(in crate::shuffle::input) fn handle_event(&mut self, index: u32, event: Event<'static>) {
        match event {
            Event::Barrier(barrier) => {
                self.handle_mark(index, barrier.checkpoint, MarkKind::Barrier(None), 0)
            }
            Event::Cancel(checkpoint) => self.handle_mark(index, checkpoint, MarkKind::Cancel, 0),
            _ => self.merge_event(index, event),
        }
    }

    pub(in crate::shuffle::input) fn merge_event(&mut self, index: u32, event: Event<'static>) {
        let change = self.channels[index].inflow.apply(event);
        self.merge(change);
    }

    pub(in crate::shuffle::input) fn skip_checkpoints(&mut self, checkpoint: u64) {
        self.aligner.skip(checkpoint);
    }

    pub(super) fn merge(&mut self, change: Change) {
        self.valve.merge(
            change,
            self.channels.iter().map(|channel| channel.inflow),
            &mut self.notices,
        );
    }

    pub(super) fn handle_mark(
        &mut self,
        index: u32,
        checkpoint: u64,
        kind: MarkKind,
        overtaken: u32,
    ) {
        if !linking::gates_get_events() {
            return;
        }
        match kind {
            MarkKind::Cancel => self.aligner.handle_cancel(checkpoint, &mut self.notices),
            MarkKind::Barrier(deadline) => {
                let participant = &mut self.channels[index].participant;
                let now = self.hold.parts.now();
                self.aligner.handle_barrier(
                    participant,
                    checkpoint,
                    deadline,
                    now,
                    &mut self.notices,
                );
                self.update_stopped(index);
            }
            MarkKind::Overtaking => {
                self.aligner.handle_overtaking(checkpoint, &mut self.notices);
                if let Some(capture) =
                    self.capture(index).filter(|it| it.checkpoint == Some(checkpoint))
                {
                    capture.overtaken = Some(0..overtaken);
                }
                self.inspecting = Some(index);
                self.hold.parts.inputs().notify(index, false);
            }
        }
        self.obey_aligner();
    }

    /// Does one step of what must come before the next record. If more may follow, the channel is
    /// left in `inspecting`.
    pub(super) fn inspect(&mut self, index: u32) -> Option<Next> {
        if let Some(next) = self.next_to_save(index) {
            self.inspecting = Some(index);
            return Some(next);
        }
        if self.capture(index).is_some_and(|capture| capture.overtaken.is_some()) {
            let participant = &mut self.channels[index].participant;
            let now = self.hold.parts.now();
            self.aligner.pass(participant, now, &mut self.notices);
            self.obey_aligner();
            self.inspecting = Some(index);
            return None;
        }
        let overtaking = self.aligner.overtaking();
        let inspection =
            self.with_channel(index, |input, offset, _| input.inspect(offset, overtaking));
        if inspection.has_failed {
            self.note_failure(index);
            return None;
        }
        if !linking::gates_get_events() {
            return None;
        }
        let item = match self.channels[index].upstream {
            Upstream::Remote => inspection.overtaking,
            Upstream::Local(_) => Some(self.take(index, Demand::Urgent).item),
        };
        if let Some(Item::Mark { checkpoint, kind, overtaken }) = item {
            self.handle_mark(index, checkpoint, kind, overtaken);
        } else if let Some((checkpoint, deadline)) = inspection.deadline {
            self.aligner.note_deadline(checkpoint, deadline);
            self.aligner.handle_timeout(self.hold.parts.now(), &mut self.notices);
            self.obey_aligner();
        }
        None
    }

    pub(super) fn handle_alarm(&mut self) -> Option<Next> {
        if linking::gates_get_events() {
            // The queue forgets an alarm that has rung, and may since have been given another.
            self.alarm = None;
            self.aligner.handle_timeout(self.hold.parts.now(), &mut self.notices);
            self.obey_aligner();
        }
        None
    }

    /// If a checkpoint is saving the channel's data in flight, returns how far that has got.
    fn capture(&mut self, index: u32) -> Option<&mut Capture> {
        if !linking::gates_get_events() {
            return None;
        }
        let channel = &mut self.channels[index];
        let checkpoint = Some(self.aligner.saves(&channel.participant)?);
        if channel.capture.checkpoint != checkpoint {
            channel.capture = Capture { checkpoint, ..Capture::default() };
        }
        Some(&mut channel.capture)
    }

    /// In the order of the stream, these are the start of a record that is half read, the buffer
    /// that is being read, and the queued buffers that the channel's barrier overtook.
    pub(super) fn next_to_save(&mut self, index: u32) -> Option<Next> {
        self.capture(index)?;
        let channel = &mut self.channels[index];
        if !mem::replace(&mut channel.capture.has_prefix, true)
            && !channel.decoder.is_between_records()
        {
            return Some(Next::HalfRead { channel: index });
        }
        if let Some(front) = &channel.front
            && !mem::replace(&mut channel.capture.has_front, true)
        {
            return Some(Next::InFlight {
                channel: index,
                slice: front.share(0..front.bytes().len()),
            });
        }
        let place = channel.capture.overtaken.as_mut()?.next()?;
        let slice = self.with_channel(index, |input, offset, _| input.peek(offset, place));
        if slice.is_none() {
            // The channel has failed and its buffers are gone, so the checkpoint must not complete.
            self.note_failure(index);
        }
        slice.map(|slice| Next::InFlight { channel: index, slice })
    }

    pub(super) fn obey_aligner(&mut self) {
        if !linking::gates_get_events() {
            return;
        }
        let actions = self.aligner.take_actions();
        let mut cursor = self.channels.cursor();
        while (actions.unblock || actions.inspect_all)
            && let Some(index) = cursor.next(&self.channels)
        {
            self.update_stopped(index);
            if actions.inspect_all {
                self.hold.parts.inputs().notify(index, true);
            }
        }

        let is_aligning = self.aligner.is_aligning();
        let alarm = self.aligner.poll_timeout();
        if is_aligning == self.is_known_aligning && alarm == self.alarm {
            return;
        }
        self.is_known_aligning = is_aligning;
        self.alarm = alarm;
        let parts = &self.hold.parts;
        parts
            .inputs()
            .with_queue(self.hold.id.slot, |queue| queue.note_alignment(is_aligning, alarm));
        if let Some(alarm) = alarm {
            parts.start_timer(Timer::GateAlarms, alarm);
        }
    }
}
