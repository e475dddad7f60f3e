//! A consumer's claim on a subpartition, as the producer's node sees it.

use core::time::Duration;

use super::marks::{Kind, Mark};
use super::subpartition::Taken;
use super::{Channel, MarkOnWire, Message, Partition, Peer, State, Subpartition};
use crate::memory::{Id, Slice, capacity, hash};
use crate::shuffle::{Cause, PartitionId};
use crate::time::Instant;

pub(crate) struct View {
    consumer: Consumer,
    phase: Phase,
    /// How far the consumer wants segments filled.
    pub(super) buffer_size: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Consumer {
    Local(Id<Channel>),
    Remote(RemoteConsumer),
}

#[derive(Clone, Copy)]
pub(super) struct RemoteConsumer {
    pub(super) peer: Id<Peer>,
    /// The consumer's name for the channel.
    pub(super) channel: u64,
    pub(super) credit: u32,
    pub(super) sequence: u32,
}

enum Phase {
    /// Waits for its partition to be opened.
    Parked {
        partition: PartitionId,
        subpartition: u32,
        wait: Wait,
    },
    Reading(Id<Subpartition>),
    /// The end has been sent to a remote consumer, which has yet to acknowledge it.
    Ended(Id<Subpartition>),
    /// The failure has yet to be sent to a remote consumer.
    Failed(Cause),
}

/// Only the driver knows the time, so it turns the first form into the second.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    For(Duration),
    Until(Instant),
}

impl View {
    pub(super) fn awaited(&self) -> Option<&PartitionId> {
        match &self.phase {
            Phase::Parked { partition, .. } => Some(partition),
            _ => None,
        }
    }

    pub(super) fn wait_mut(&mut self) -> &mut Wait {
        match &mut self.phase {
            Phase::Parked { wait, .. } => wait,
            _ => unreachable!("only parked views are timed"),
        }
    }

    pub(super) fn subpartition(&self) -> Option<Id<Subpartition>> {
        match self.phase {
            Phase::Reading(id) | Phase::Ended(id) => Some(id),
            _ => None,
        }
    }

    pub(super) fn peer(&self) -> Option<Id<Peer>> {
        match self.consumer {
            Consumer::Local(_) => None,
            Consumer::Remote(remote) => Some(remote.peer),
        }
    }

    pub(super) fn credit(&self) -> Option<u32> {
        if let Consumer::Remote(remote) = self.consumer { Some(remote.credit) } else { None }
    }

    fn remote_mut(&mut self) -> &mut RemoteConsumer {
        match &mut self.consumer {
            Consumer::Remote(remote) => remote,
            Consumer::Local(_) => unreachable!("only remote views have a peer"),
        }
    }
}

pub(crate) fn channel_digest(peer: Id<Peer>, channel: u64) -> u32 {
    hash(&[&peer.get().to_le_bytes(), &channel.to_le_bytes()])
}

impl State {
    /// The view must then be [attached](Self::attach_view).
    pub(super) fn open_view(
        &mut self,
        consumer: Consumer,
        partition: PartitionId,
        subpartition: u32,
        wait: Duration,
    ) -> Id<View> {
        let phase = Phase::Parked { partition, subpartition, wait: Wait::For(wait) };
        let id = self.views.insert(View { consumer, phase, buffer_size: u32::MAX });
        if let Consumer::Remote(remote) = consumer {
            self.remote_view_count += 1;
            self.peers[remote.peer].users += 1;
            self.remote_views_by_channel.insert(channel_digest(remote.peer, remote.channel), id);
        }
        id
    }

    /// Claims the view's subpartition, or parks the view until there is one.
    pub(super) fn attach_view(&mut self, id: Id<View>) {
        let partition = *self.views[id].awaited().expect("a new view");
        match self.find_partition(&partition) {
            Some(slot) => self.claim(id, slot),
            None if self.closed => self.fail_view(id, Cause::NodeClosed),
            None => {
                self.parked_by_id.insert(partition.digest(), id);
                self.parked_chain.push_front(&mut self.parked, id);
                self.start_request_timer();
            }
        }
    }

    /// Serves the views that waited for this partition, oldest first: the first claim wins.
    pub(super) fn unpark_views(&mut self, slot: Id<Partition>) {
        let partition = self.partitions[slot].id;
        let mut next = self.parked_by_id.candidates(partition.digest()).last();
        while let Some(id) = next {
            next = self.parked_by_id.newer(id);
            if self.views[id].awaited() == Some(&partition) {
                self.claim(id, slot);
            }
        }
    }

    pub(super) fn find_view(&self, peer: Id<Peer>, channel: u64) -> Option<Id<View>> {
        self.remote_views_by_channel.candidates(channel_digest(peer, channel)).find(|&id| {
            matches!(self.views[id].consumer, Consumer::Remote(remote)
                if (remote.peer, remote.channel) == (peer, channel))
        })
    }

    /// Tells the subpartition's consumer, if it has one, that there may be something to take.
    pub(super) fn notify_consumer(&mut self, id: Id<Subpartition>) {
        let subpartition = &self.subpartitions[id];
        let Some(view) = subpartition.view else { return };
        let (has_backlog, marks) = (subpartition.backlog() > 0, &subpartition.marks);
        let (overtakes, needs_no_credit) =
            (marks.overtakes(), marks.is_due(subpartition.segments_read) || self.is_drained(id));
        match self.views[view] {
            View { consumer: Consumer::Local(channel), .. } if has_backlog || needs_no_credit => {
                if overtakes {
                    self.mark_urgent(channel);
                }
                self.mark_ready(channel);
            }
            View { consumer: Consumer::Remote(remote), phase: Phase::Reading(_), .. }
                if (has_backlog && remote.credit > 0) || needs_no_credit =>
            {
                self.schedule_view(remote.peer, view);
            }
            _ => {}
        }
    }

    pub(super) fn add_credit(&mut self, id: Id<View>, credit: u32) {
        let remote = self.views[id].remote_mut();
        remote.credit = remote.credit.saturating_add(credit);
        if let Some(subpartition) = self.views[id].subpartition() {
            self.notify_consumer(subpartition);
        }
    }

    /// What a scheduled remote view has to say, if anything.
    pub(super) fn view_message(&mut self, id: Id<View>) -> Option<(Message, Option<Slice>)> {
        let RemoteConsumer { peer, channel, credit, sequence } = *self.views[id].remote_mut();
        let subpartition = match self.views[id].phase {
            Phase::Reading(subpartition) => subpartition,
            Phase::Failed(cause) => {
                self.remove_view(id);
                return Some((Message::Fail { channel, cause }, None));
            }
            Phase::Parked { .. } | Phase::Ended(_) => return None,
        };
        if let Some(Mark { checkpoint, kind, .. }) = self.take_mark(subpartition) {
            let mark = match kind {
                Kind::Cancel => MarkOnWire::Cancel,
                Kind::Barrier(deadline) => {
                    MarkOnWire::Barrier(deadline.map(|it| it.since(self.now())))
                }
                Kind::Overtaking => MarkOnWire::Overtaking,
            };
            self.notify_consumer(subpartition);
            return Some((Message::Mark { channel, sequence, checkpoint, mark }, None));
        }
        if self.is_drained(subpartition) {
            self.views[id].phase = Phase::Ended(subpartition);
            return Some((Message::End { channel, sequence }, None));
        }
        if credit == 0 {
            return None;
        }
        let alignment = self.partitions[self.subpartitions[subpartition].partition].alignment;
        let len_max = capacity(self.peers[peer].segment_size);
        let Taken { slice, skip } = self.take(subpartition, alignment, len_max)?;
        let remote = self.views[id].remote_mut();
        (remote.credit, remote.sequence) = (credit - 1, sequence.wrapping_add(1));
        self.notify_consumer(subpartition);
        // Credit counts the consumer's segments, which may be smaller than ours.
        let slices_each = capacity(self.limits.segment_size).div_ceil(len_max);
        let backlog = self.subpartitions[subpartition].backlog().saturating_mul(slices_each);
        Some((Message::Data { channel, sequence, backlog, skip: skip as u8 }, Some(slice)))
    }

    /// The producer's side ends the view, and the consumer is to be told why.
    pub(super) fn fail_view(&mut self, id: Id<View>, cause: Cause) {
        self.unpark(id);
        match self.views[id] {
            View { consumer: Consumer::Local(channel), .. } => {
                self.remove_view(id);
                self.lose_producer(channel, cause);
            }
            // The consumer has everything, and losing the link is all that it needs to hear.
            View { phase: Phase::Ended(_), .. } if self.closed => self.remove_view(id),
            View { consumer: Consumer::Remote(remote), .. } => {
                self.views[id].phase = Phase::Failed(cause);
                self.schedule_view(remote.peer, id);
            }
        }
    }

    /// The consumer's side ends the view: it acknowledged the end, or it is gone.
    pub(super) fn close_view(&mut self, id: Id<View>, outcome: Result<(), Cause>) {
        let subpartition = self.views[id].subpartition();
        self.unpark(id);
        self.remove_view(id);
        if let Some(subpartition) = subpartition {
            self.subpartitions[subpartition].view = None;
            self.settle_subpartition(subpartition, outcome);
        }
    }

    pub(super) fn awaits_end(&self, id: Id<View>) -> bool {
        matches!(self.views[id].phase, Phase::Parked { .. } | Phase::Reading(_))
    }

    fn claim(&mut self, id: Id<View>, slot: Id<Partition>) {
        let Phase::Parked { subpartition: index, .. } = self.views[id].phase else {
            unreachable!("a view claims once")
        };
        let Partition { subpartitions, standing, .. } = &self.partitions[slot];
        let count = subpartitions.end - subpartitions.start;
        if index >= count {
            let tombstone = standing.first_failure.filter(|_| count == 0).map(|error| error.cause);
            return self.fail_view(
                id,
                tombstone.unwrap_or(Cause::NoSuchSubpartition { subpartitions: count }),
            );
        }
        let claimed = Id::new(subpartitions.start + index);
        let subpartition = &mut self.subpartitions[claimed];
        if core::mem::replace(&mut subpartition.claimed, true) {
            return self.fail_view(id, Cause::AlreadyClaimed);
        }
        if let Some(Err(cause)) = subpartition.outcome {
            return self.fail_view(id, cause);
        }
        subpartition.view = Some(id);
        self.unpark(id);
        self.views[id].phase = Phase::Reading(claimed);
        self.notify_consumer(claimed);
    }

    fn unpark(&mut self, id: Id<View>) {
        if let Some(partition) = self.views[id].awaited() {
            self.parked_by_id.remove(partition.digest(), id);
            self.parked_chain.remove(&mut self.parked, id);
        }
    }

    fn remove_view(&mut self, id: Id<View>) {
        if let Consumer::Remote(remote) = self.views.remove(id).consumer {
            self.remote_view_count -= 1;
            self.peers[remote.peer].users -= 1;
            self.remote_views_by_channel.remove(channel_digest(remote.peer, remote.channel), id);
            self.sending_chain.remove(&mut self.peers[remote.peer].sending, id);
        }
    }
}
