//! The life of a gate, and of a union of gates.

use super::alignment::Alignment;
use super::channel::{Phase, Upstream};
use super::credit::RemoteChannel;
use super::meters::{Debloater, Stopwatch};
use super::valve::Valve;
use super::view::Consumer;
use super::{Channel, Owner, Standing, State, Waiter, Wanted, out_of_slots, saturate};
use crate::memory::{Id, List, Run, Terms};
use crate::shuffle::{Cause, ChannelError, GateOptions, OpenError};

pub(crate) struct Gate {
    pub(super) options: GateOptions,
    pub(super) run: Run<()>,
    /// Remote channels that want floating segments, in turn.
    pub(super) starved: List<Channel>,
    /// Channels whose peer may still need to hear from them.
    pub(super) attached: u32,

    /// The gate that reads this one's channels: itself, unless it has joined a union.
    pub(super) reader: Id<Gate>,
    /// The next gate of the union.
    pub(super) next: Option<Id<Gate>>,
    /// What the reader calls this gate's first channel.
    pub(super) first_number: u32,

    // The rest matters only in a reader, where it covers the whole union.
    pub(super) standing: Standing,
    /// Channels with something to say. Each is here at most once, which makes reading fair.
    pub(super) ready: List<Channel>,
    /// Channels whose end or failure the reader has not seen.
    pub(super) unread: u32,
    last: Id<Gate>,
    pub(super) started: bool,
    pub(super) alignment: Alignment,
    pub(super) valve: Valve,
    pub(super) idle: Stopwatch,
    pub(super) debloater: Option<Debloater>,
}

impl Gate {
    pub(super) fn channels(&self) -> impl Iterator<Item = Id<Channel>> + use<> {
        Id::each(self.run.range())
    }
}

impl State {
    pub(in crate::shuffle) fn open_gate<'a>(
        &mut self,
        sources: impl ExactSizeIterator<Item = (&'a str, Wanted)> + Clone,
        is_local: impl Fn(&str) -> bool,
        options: GateOptions,
    ) -> Result<Id<Gate>, OpenError> {
        self.check_open()?;
        let remote_sources = || sources.clone().filter(|(node, _)| !is_local(node));
        self.check_guarantee(remote_sources().count(), options.exclusive, 0)?;
        if options.debloat_target.is_some() && self.clock.is_none() {
            return Err(OpenError::Invalid("debloating needs a clock in the node's configuration"));
        }
        let slot = self.gates.vacancy().ok_or(out_of_slots("gates", 1, 0))?;
        // If opening fails after this, the driver finds these peers unwanted and frees them.
        remote_sources().try_for_each(|(node, _)| self.want_peer(node).map(drop))?;
        let run = self.channel_runs.take(saturate(sources.len()));
        let run = run.map_err(|longest| out_of_slots("channels", sources.len(), longest))?;

        self.gates.insert(Gate {
            options,
            run,
            starved: List::default(),
            attached: 0,
            reader: slot,
            next: None,
            first_number: 0,
            standing: Standing::new(sources.len() as u32),
            ready: List::default(),
            unread: sources.len() as u32,
            last: slot,
            started: false,
            alignment: Alignment::default(),
            valve: Valve::NEW,
            idle: Stopwatch::default(),
            debloater: None,
        });
        self.gates[slot].valve.add_channels(sources.len() as u32);
        let floating = if remote_sources().next().is_some() { options.floating } else { 0 };
        let terms = Terms { guarantee: options.exclusive, cap: u32::MAX, floating, overdraft: 0 };
        self.pool.ledger.open_budget(self.budget(Owner::Gate(slot)), terms);
        // Every guarantee is set aside before any channel can borrow.
        for (id, (node, wanted)) in self.gates[slot].channels().zip(sources) {
            let upstream = if is_local(node) {
                Upstream::Local(None)
            } else {
                let (account, budget) = (self.channel_account(id), self.budget(Owner::Gate(slot)));
                self.pool.ledger.open_account(account, budget);
                self.gates[slot].attached += 1;
                let peer = self.want_peer(node).expect("found or added above");
                self.peers[peer].users += 1;
                Upstream::Remote(RemoteChannel::new(peer, self.next_serial()))
            };
            self.channels.set(id, Some(Channel::new(slot, wanted, upstream)));
        }
        self.gates[slot].channels().for_each(|id| self.request(id));
        if options.debloat_target.is_some() {
            self.start_debloating(slot);
        }
        Ok(slot)
    }

    fn request(&mut self, id: Id<Channel>) {
        let Channel {
            gate,
            wanted: Wanted::Subpartition(partition, subpartition),
            upstream: Upstream::Local(_),
            ..
        } = self.channels[id]
        else {
            return self.grant_credit(id);
        };
        let wait = self.gates[gate].options.partition_timeout;
        let view = self.open_view(Consumer::Local(id), partition, subpartition, wait);
        self.channels[id].upstream = Upstream::Local(Some(view));
        self.attach_view(view);
    }

    /// Makes `reader` read the channels of `other`, whose handle then counts for nothing.
    pub(in crate::shuffle) fn merge_gates(
        &mut self,
        reader: Id<Gate>,
        other: Id<Gate>,
    ) -> Result<(), OpenError> {
        let Gate { started, unread, last, ref standing, .. } = self.gates[other];
        let Standing { watched, unsettled, first_failure, .. } = *standing;
        if started || watched {
            return Err(OpenError::Invalid(
                "a gate must join a union before it is read or watched",
            ));
        }
        let joint = self.gates[reader].last;
        let offset = self.gates[joint].first_number + self.gates[joint].run.len() as u32;
        self.gates[joint].next = Some(other);
        self.each_member(other, |state, member| {
            state.gates[member].reader = reader;
            state.gates[member].first_number += offset;
        });
        while let Some(channel) = self.ready_chain.pop_front(&mut self.gates[other].ready) {
            self.mark_ready(channel);
        }
        while let Some(channel) =
            self.urgent_chain.pop_front(&mut self.gates[other].alignment.urgent)
        {
            self.mark_urgent(channel);
        }
        let deadline = self.gates[other].alignment.deadline.take();
        let gate = &mut self.gates[reader];
        gate.alignment.deadline = gate.alignment.deadline.max(deadline);
        gate.alignment.broken |= first_failure.is_some();
        gate.valve.add_channels(unread);
        let renumber = |error: ChannelError| ChannelError {
            channel: error.channel + offset as usize,
            ..error
        };
        gate.standing.first_failure = gate.standing.first_failure.or(first_failure.map(renumber));
        gate.standing.unsettled += unsettled;
        gate.unread += unread;
        gate.last = last;
        self.wakers.wake(Waiter::Watch(Owner::Gate(reader)));
        Ok(())
    }

    pub(in crate::shuffle) fn acknowledge(&mut self, slot: Id<Gate>) -> Result<(), ChannelError> {
        self.each_channel(slot, |state, channel| {
            if let Phase::Ended = state.channels[channel].phase {
                state.settle_channel(channel, Ok(()));
            }
        });
        self.gates[slot].standing.first_failure.map_or(Ok(()), Err)
    }

    pub(in crate::shuffle) fn fail_gate(&mut self, slot: Id<Gate>, cause: Cause) {
        self.each_channel(slot, |state, channel| state.settle_channel(channel, Err(cause)));
    }

    /// The reader's handle was dropped.
    pub(in crate::shuffle) fn close_gate(&mut self, slot: Id<Gate>) {
        if self.gates[slot].reader != slot {
            return;
        }
        self.fail_gate(slot, Cause::ConsumerDropped);
        while self.ready_chain.pop_front(&mut self.gates[slot].ready).is_some() {}
        while self.urgent_chain.pop_front(&mut self.gates[slot].alignment.urgent).is_some() {}
        self.gates[slot].alignment.deadline = None;
        self.each_member(slot, |state, member| {
            let owner = Owner::Gate(member);
            state.close_budget(owner);
            state.drop_handle(owner, Waiter::Handle(owner));
        });
    }

    /// Frees the gate's slots if nobody needs them any more.
    pub(super) fn retire_gate(&mut self, slot: Id<Gate>) {
        if self.gates[slot].standing.handles == 0 && self.gates[slot].attached == 0 {
            let gate = self.gates.remove(slot);
            for channel in gate.channels() {
                if let Wanted::Fetch(asked) = self.channels[channel].wanted {
                    self.fetches.remove(asked);
                }
                self.channels.set(channel, None);
            }
            self.channel_runs.give_back(gate.run);
        }
    }

    fn each_member(&mut self, first: Id<Gate>, mut visit: impl FnMut(&mut Self, Id<Gate>)) {
        let mut next = Some(first);
        while let Some(member) = next {
            next = self.gates[member].next;
            visit(self, member);
        }
    }

    pub(super) fn each_channel(
        &mut self,
        reader: Id<Gate>,
        mut visit: impl FnMut(&mut Self, Id<Channel>),
    ) {
        self.each_member(reader, |state, member| {
            state.gates[member].channels().for_each(|channel| visit(state, channel));
        });
    }
}
