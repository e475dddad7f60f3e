//! The order in which a gate's reader gets buffers, marks, ends and failures.

use super::alignment::Part;
use super::channel::Phase;
use super::marks::{Kind, Mark};
use super::{Channel, Gate, State};
use crate::memory::{Id, Slice};
use crate::shuffle::framing::Decoder;
use crate::shuffle::{Cause, ChannelError, Event, ReadError};
use crate::text::Detail;

/// What the reader is to be told before it reads on.
#[derive(Clone, Copy)]
pub(in crate::shuffle) enum Notice {
    Event(Event<'static>),
    Saved(u64),
}

/// The most come from a channel's end: a barrier, its completion, and three merged events.
pub(in crate::shuffle) type Notices = heapless::Deque<Notice, 5>;

pub(in crate::shuffle) enum Next {
    Data { channel: Id<Channel>, number: usize, decoder: Decoder, slice: Slice },
    InFlight { number: usize, slice: Slice },
    HalfRead { number: usize, decoder: Decoder },
    Notice,
    Empty,
    End,
}

/// How far the reader got in a buffer.
pub(in crate::shuffle) struct Progress {
    pub(in crate::shuffle) decoder: Decoder,
    pub(in crate::shuffle) bytes: usize,
    pub(in crate::shuffle) records: usize,
    pub(in crate::shuffle) events: usize,
}

impl State {
    pub(in crate::shuffle) fn gate_is_ready(&self, slot: Id<Gate>, urgent_only: bool) -> bool {
        let gate = &self.gates[slot];
        gate.alignment.has_urgent_work()
            || (!urgent_only && (!gate.ready.is_empty() || gate.unread == 0))
    }

    /// Whatever is urgent, or else one buffer from the channel whose turn it is.
    pub(in crate::shuffle) fn next_slice(
        &mut self,
        slot: Id<Gate>,
        urgent_only: bool,
        notices: &mut Notices,
    ) -> Result<Next, ReadError> {
        self.gates[slot].started = true;
        let next = loop {
            if let Some(next) = self.next_urgent(slot, notices) {
                break next;
            } else if urgent_only {
                return Ok(Next::Empty);
            }
            let gate = &mut self.gates[slot];
            match (
                self.ready_chain.pop_front(&mut gate.ready),
                gate.unread,
                gate.standing.first_failure,
            ) {
                (Some(channel), ..) => match self.visit(slot, channel, notices)? {
                    Some(next) => break next,
                    None => continue,
                },
                (None, 1.., _) => break Next::Empty,
                (None, 0, None) => break Next::End,
                (None, 0, Some(failure)) => return Err(ReadError::Incomplete(failure)),
            }
        };
        self.gates[slot].idle.run(matches!(next, Next::Empty), self.clock);
        Ok(next)
    }

    /// Takes back a buffer that `next_slice` gave. What is left of it is read first next time.
    pub(in crate::shuffle) fn finish_slice(
        &mut self,
        id: Id<Channel>,
        slice: Slice,
        progress: Progress,
    ) {
        let (channel, len) = (&mut self.channels[id], slice.bytes().len());
        channel.decoder = progress.decoder;
        channel.bytes += progress.bytes as u64;
        channel.records += progress.records as u64;
        channel.events += progress.events as u64;
        let reader = self.gates[channel.gate].reader;
        self.gates[reader].debloater.iter_mut().for_each(|it| it.bytes += progress.bytes as u64);
        if progress.bytes < len && !channel.is_settled() {
            channel.front = Some(self.pool.store.share(&slice, progress.bytes..len));
            self.ready_chain.remove(&mut self.gates[reader].ready, id);
            self.ready_chain.push_front(&mut self.gates[reader].ready, id);
        }
        self.release_slice(slice);
        self.announce_waiting_credit(id);
    }

    pub(in crate::shuffle) fn set_paused(&mut self, id: Id<Channel>, paused: bool) {
        self.channels[id].paused = paused;
        self.resume(id);
    }

    pub(super) fn resume(&mut self, id: Id<Channel>) {
        if matches!(self.channels[id].phase, Phase::Open) && !self.channels[id].is_held() {
            self.mark_ready(id);
            self.grant_credit(id);
        }
    }

    pub(in crate::shuffle) fn channel_by_number(
        &self,
        reader: Id<Gate>,
        number: usize,
    ) -> Option<Id<Channel>> {
        let mut members = core::iter::successors(Some(reader), |&gate| self.gates[gate].next);
        members.find_map(|gate| {
            self.gates[gate]
                .channels()
                .nth(number.checked_sub(self.gates[gate].first_number as usize)?)
        })
    }

    pub(in crate::shuffle) fn decoder(&mut self, id: Id<Channel>) -> &mut Decoder {
        &mut self.channels[id].decoder
    }

    pub(in crate::shuffle) fn items_read(&self, id: Id<Channel>) -> u64 {
        let Channel { records, events, phase, .. } = self.channels[id];
        records + events + u64::from(matches!(phase, Phase::Ended | Phase::Settled(Ok(()))))
    }

    /// The reader has come to an event among the records of a buffer.
    pub(in crate::shuffle) fn reach_event(
        &mut self,
        id: Id<Channel>,
        event: Event<'static>,
        notices: &mut Notices,
    ) {
        let (checkpoint, kind) = match event {
            Event::Barrier(barrier) => (barrier.checkpoint, Kind::Barrier(None)),
            Event::Cancel(checkpoint) => (checkpoint, Kind::Cancel),
            _ => return self.merge_event(id, Some(event), notices),
        };
        let slot = self.gates[self.channels[id].gate].reader;
        self.reach_mark(slot, id, Mark { checkpoint, kind, after: 0 }, notices);
    }

    /// `None` means that the channel had nothing that the reader must see.
    fn visit(
        &mut self,
        slot: Id<Gate>,
        id: Id<Channel>,
        notices: &mut Notices,
    ) -> Result<Option<Next>, ReadError> {
        let number = self.channel_number(id);
        let Channel { phase, decoder, gate, .. } = self.channels[id];
        match phase {
            Phase::Open if !self.channels[id].is_held() => {}
            Phase::Open | Phase::Ended | Phase::Settled(Ok(())) => return Ok(None),
            Phase::Settled(Err(cause)) => {
                self.gates[slot].unread -= 1;
                return Err(ReadError::Failed(ChannelError { channel: number, cause }));
            }
        }
        if self.channels[id].front.is_none() {
            if let Some(mark) = self.take_mark_from_upstream(id) {
                self.ready_chain.push_back(&mut self.gates[slot].ready, id);
                self.reach_mark(slot, id, mark, notices);
                return Ok(None);
            }
            (self.channels[id].front, self.channels[id].front_is_saved) =
                (self.take_from_upstream(id), false);
        }
        if matches!(self.channels[id].part, Part::Saving { .. })
            && let Some(next) = self.next_to_save(id)
        {
            self.ready_chain.push_front(&mut self.gates[slot].ready, id);
            return Ok(Some(next));
        }
        let drained = self.upstream_is_drained(id);
        if let Some(slice) = self.channels[id].front.take() {
            if drained || self.upstream_has_backlog(id) {
                self.ready_chain.push_back(&mut self.gates[slot].ready, id);
            }
            return Ok(Some(Next::Data { channel: id, number, decoder, slice }));
        }
        if drained && !decoder.is_between_records() {
            self.settle_channel(
                id,
                Err(Cause::Protocol(Detail::new("the stream ended inside a record"))),
            );
        } else if drained {
            self.channels[id].phase = Phase::Ended;
            self.gates[slot].unread -= 1;
            self.pass_barrier(slot, id, notices);
            self.merge_event(id, None, notices);
            if !self.gates[gate].options.manual_acknowledgement {
                self.settle_channel(id, Ok(()));
            }
        }
        Ok(None)
    }
}
