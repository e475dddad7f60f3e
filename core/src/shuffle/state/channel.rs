//! One input of a gate, and what local and remote ones have in common.

use super::alignment::Part;
use super::credit::RemoteChannel;
use super::marks::Mark;
use super::valve::Inflow;
use super::{Asked, Gate, Owner, State, Subpartition, View, Waiter, saturate};
use crate::memory::{Id, Slice};
use crate::shuffle::framing::Decoder;
use crate::shuffle::{Cause, PartitionId, Source};

pub(crate) struct Channel {
    pub(super) gate: Id<Gate>,
    pub(super) wanted: Wanted,
    pub(super) phase: Phase,
    pub(super) decoder: Decoder,
    pub(super) upstream: Upstream,
    /// A buffer that was taken and not finished. It comes before anything upstream.
    pub(super) front: Option<Slice>,
    /// Whether that one, or the one in the reader's hand, is saved for the pending checkpoint.
    pub(super) front_is_saved: bool,
    pub(super) paused: bool,
    pub(super) part: Part,
    pub(super) inflow: Inflow,
    pub(super) records: u64,
    pub(super) events: u64,
    pub(super) bytes: u64,
}

/// What a channel reads.
#[derive(Clone, Copy)]
pub(in crate::shuffle) enum Wanted {
    Subpartition(PartitionId, u32),
    Fetch(Id<Asked>),
}

impl From<&Source<'_>> for Wanted {
    fn from(source: &Source<'_>) -> Self {
        Self::Subpartition(source.partition, saturate(source.subpartition))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    Open,
    /// The reader has seen the end, and has yet to acknowledge it.
    Ended,
    Settled(Result<(), Cause>),
}

pub(super) enum Upstream {
    /// Reads the producer's own segments, through a view that it has until it is settled.
    Local(Option<Id<View>>),
    Remote(RemoteChannel),
}

impl Channel {
    pub(super) fn new(gate: Id<Gate>, wanted: Wanted, upstream: Upstream) -> Self {
        Self {
            gate,
            wanted,
            phase: Phase::Open,
            decoder: Decoder::default(),
            upstream,
            front: None,
            front_is_saved: false,
            paused: false,
            part: Part::None,
            inflow: Inflow::NEW,
            records: 0,
            events: 0,
            bytes: 0,
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.paused || self.part == Part::Aligned
    }

    pub(super) fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Settled(_))
    }
}

impl State {
    /// The channel's index among its reader's sources.
    pub(super) fn channel_number(&self, id: Id<Channel>) -> usize {
        let gate = &self.gates[self.channels[id].gate];
        (gate.first_number + id.get() - gate.run.range().start) as usize
    }

    pub(super) fn mark_ready(&mut self, id: Id<Channel>) {
        let reader = self.gates[self.channels[id].gate].reader;
        if self.ready_chain.push_back(&mut self.gates[reader].ready, id) {
            self.gates[reader].idle.run(false, self.clock);
            self.wakers.wake(Waiter::Handle(Owner::Gate(reader)));
        }
    }

    pub(super) fn take_from_upstream(&mut self, id: Id<Channel>) -> Option<Slice> {
        if let Upstream::Remote(remote) = &mut self.channels[id].upstream {
            let slice = self.pool.store.read(&mut remote.queue, 0, u32::MAX);
            let read = self.pool.store.pop(&mut remote.queue)?;
            self.release(read.into_segment());
            return slice;
        }
        Some(self.take(self.local_subpartition(id)?, 1, u32::MAX)?.slice)
    }

    pub(super) fn take_mark_from_upstream(&mut self, id: Id<Channel>) -> Option<Mark> {
        match &mut self.channels[id].upstream {
            Upstream::Remote(remote) => remote.marks.take_due(remote.buffers_read()),
            Upstream::Local(_) => self.take_mark(self.local_subpartition(id)?),
        }
    }

    pub(super) fn upstream_has_backlog(&self, id: Id<Channel>) -> bool {
        match &self.channels[id].upstream {
            Upstream::Remote(remote) => remote.queue.len() > 0 || !remote.marks.is_empty(),
            Upstream::Local(_) => {
                self.local_subpartition(id).is_some_and(|id| self.subpartitions[id].has_news())
            }
        }
    }

    pub(super) fn upstream_is_drained(&self, id: Id<Channel>) -> bool {
        match &self.channels[id].upstream {
            Upstream::Remote(remote) => remote.ended && !self.upstream_has_backlog(id),
            Upstream::Local(_) => self.local_subpartition(id).is_some_and(|id| self.is_drained(id)),
        }
    }

    /// Fails the channel without telling its producer, which knows or cannot be reached.
    pub(super) fn lose_producer(&mut self, id: Id<Channel>, cause: Cause) {
        let gate = self.channels[id].gate;
        match &mut self.channels[id].upstream {
            Upstream::Local(view) => *view = None,
            Upstream::Remote(_) => self.detach_from_peer(id),
        }
        self.settle_channel(id, Err(cause));
        self.retire_gate(gate);
    }

    /// Ends the channel for good, and tells both its producer and its reader. The first outcome
    /// counts.
    pub(in crate::shuffle) fn settle_channel(
        &mut self,
        id: Id<Channel>,
        outcome: Result<(), Cause>,
    ) {
        let channel = &mut self.channels[id];
        if channel.is_settled() {
            return;
        }
        let seen_to_end = matches!(channel.phase, Phase::Ended);
        channel.phase = Phase::Settled(outcome);
        let (reader, front) = (self.gates[channel.gate].reader, channel.front.take());
        match &mut channel.upstream {
            Upstream::Local(view) => {
                view.take().into_iter().for_each(|view| self.close_view(view, outcome))
            }
            Upstream::Remote(_) => self.close_remote(id),
        }
        front.into_iter().for_each(|front| self.release_slice(front));
        self.settle(Owner::Gate(reader), self.channel_number(id), outcome);
        if outcome.is_err() {
            self.gates[reader].alignment.broken = true;
            self.gates[reader].unread += u32::from(seen_to_end);
            self.mark_ready(id);
        }
    }

    pub(super) fn local_subpartition(&self, id: Id<Channel>) -> Option<Id<Subpartition>> {
        let Upstream::Local(view) = self.channels[id].upstream else { return None };
        self.views[view?].subpartition()
    }
}
