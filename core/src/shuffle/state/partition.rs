//! The life of a partition, and the lanes through which its writer fills the subpartitions.

use core::mem;
use core::ops::Range;

use super::marks::Outgoing;
use super::{Owner, Standing, State, Subpartition, out_of_slots, saturate};
use crate::memory::{ALIGNMENT_MAX, BufferBuilder, Id, Run, Terms, capacity};
use crate::shuffle::{
    Cause, ChannelError, EmitError, Flush, OpenError, PartitionId, PartitionOptions, Route,
};

pub(crate) struct Partition {
    pub(super) id: PartitionId,
    pub(super) standing: Standing,
    pub(super) flush: Flush,
    pub(super) alignment: u32,
    pub(super) broadcast: bool,
    /// Empty in a tombstone.
    pub(super) subpartitions: Range<u32>,
    /// The writer gives these back when it has written its last record.
    pub(super) lanes: Option<Run<Lane>>,
    pub(super) outgoing: Option<Outgoing>,
    serial: u32,
}

impl Partition {
    /// The subpartitions that see what is written to `lane`.
    fn fed_by(&self, lane: usize) -> impl Iterator<Item = Id<Subpartition>> + use<> {
        let own = self.subpartitions.start + lane as u32;
        Id::each(if self.broadcast { self.subpartitions.clone() } else { own..own + 1 })
    }

    /// The subpartitions that have an account.
    pub(super) fn payers(&self) -> impl Iterator<Item = Id<Subpartition>> + use<> {
        Id::each(self.subpartitions.clone()).take(if self.broadcast { 1 } else { usize::MAX })
    }

    fn first_of(&self, lane: usize) -> Id<Subpartition> {
        Id::new(self.subpartitions.start + lane as u32)
    }
}

/// The writer's place in a subpartition. Only the writer touches it, so it needs no lock.
#[derive(Default)]
pub(in crate::shuffle) enum Lane {
    #[default]
    Empty,
    Open(BufferBuilder),
    /// A record has been begun, and nothing else may be written until it is complete.
    MidRecord(Option<BufferBuilder>),
}

impl Lane {
    pub(in crate::shuffle) fn between_records(&mut self) -> Option<&mut BufferBuilder> {
        match self {
            Self::Open(builder) => Some(builder),
            _ => None,
        }
    }

    pub(in crate::shuffle) fn take_builder(&mut self) -> Option<BufferBuilder> {
        match mem::take(self) {
            Self::Empty => None,
            Self::Open(builder) => Some(builder),
            Self::MidRecord(builder) => {
                *self = Self::MidRecord(None);
                builder
            }
        }
    }
}

pub(in crate::shuffle) struct OpenedPartition {
    pub(in crate::shuffle) slot: Id<Partition>,
    pub(in crate::shuffle) serial: u32,
    pub(in crate::shuffle) lanes: Run<Lane>,
}

impl State {
    pub(in crate::shuffle) fn open_partition(
        &mut self,
        id: PartitionId,
        route: &Route,
        options: PartitionOptions,
    ) -> Result<OpenedPartition, OpenError> {
        self.check_open()?;
        let (count, broadcast) = (route.subpartitions(), route.is_broadcast());
        let accounts = if broadcast { 1 } else { count };
        self.check_guarantee(accounts, options.guarantee, options.overdraft)?;
        self.make_room_for_partition(&id)?;
        let lanes = self.lanes.take(saturate(count));
        let lanes = lanes.map_err(|longest| out_of_slots("subpartitions", count, longest))?;

        let serial = self.next_serial();
        let slot = self.partitions.insert(Partition {
            id,
            standing: Standing::new(count as u32),
            flush: options.flush,
            alignment: options.alignment as u32,
            broadcast,
            subpartitions: lanes.range(),
            lanes: None,
            outgoing: None,
            serial,
        });
        self.partitions_by_id.insert(id.digest(), slot);
        let budget = self.budget(Owner::Partition(slot));
        let floating = options.floating.unwrap_or(accounts.min(64) as u32 + 64);
        let terms = Terms {
            guarantee: options.guarantee,
            cap: options.cap,
            floating,
            overdraft: options.overdraft,
        };
        self.pool.ledger.open_budget(budget, terms);
        for subpartition in Id::each(lanes.range()) {
            self.subpartitions.set(subpartition, Some(Subpartition::new(slot)));
        }
        for subpartition in Id::each(lanes.range()).take(accounts) {
            self.pool.ledger.open_account(self.subpartition_account(subpartition), budget);
        }
        if let Flush::Every(interval) = options.flush {
            self.start_flush_timer(interval);
        }
        self.unpark_views(slot);
        Ok(OpenedPartition { slot, serial, lanes })
    }

    /// Leaves a tombstone.
    pub(in crate::shuffle) fn refuse_partition(
        &mut self,
        id: PartitionId,
        cause: Cause,
    ) -> Result<(), OpenError> {
        self.make_room_for_partition(&id)?;
        let first_failure = Some(ChannelError { channel: 0, cause });
        let slot = self.partitions.insert(Partition {
            id,
            standing: Standing { handles: 0, first_failure, ..Standing::new(0) },
            flush: Flush::OnDemand,
            alignment: 1,
            broadcast: false,
            subpartitions: 0..0,
            lanes: None,
            outgoing: None,
            serial: 0,
        });
        self.partitions_by_id.insert(id.digest(), slot);
        self.tombstone_chain.push_back(&mut self.tombstones, slot);
        self.tombstone_count += 1;
        self.unpark_views(slot);
        Ok(())
    }

    pub(super) fn find_partition(&self, id: &PartitionId) -> Option<Id<Partition>> {
        self.partitions_by_id.candidates(id.digest()).find(|&slot| self.partitions[slot].id == *id)
    }

    /// Closes the lane's segment, so that its consumers get all of it.
    pub(in crate::shuffle) fn seal_lane(
        &mut self,
        slot: Id<Partition>,
        index: usize,
        lane: &mut Lane,
    ) {
        let Some(builder) = lane.take_builder() else { return };
        for subpartition in self.partitions[slot].fed_by(index) {
            self.seal_tail(subpartition);
        }
        self.release(builder.into_segment());
    }

    /// Seals the lane's segment, and gives it an empty one with room for a record of `len` bytes.
    pub(in crate::shuffle) fn renew_lane(
        &mut self,
        slot: Id<Partition>,
        index: usize,
        lane: &mut Lane,
        len: usize,
    ) -> Result<(), EmitError> {
        self.seal_lane(slot, index, lane);
        // Giving up in mid-record would fail the consumers of a broadcast that are left.
        let Partition { broadcast, standing, .. } = &self.partitions[slot];
        if !(matches!(lane, Lane::MidRecord(_)) && *broadcast && standing.unsettled > 0) {
            self.check_lane(slot, index)?;
        }
        let account = self.subpartition_account(self.partitions[slot].first_of(index));
        let Some(mut builder) = self.pool.take(account) else {
            let partition = &self.partitions[slot];
            let slowest = partition.fed_by(index).max_by_key(|&id| self.subpartitions[id].queued());
            let slowest = slowest.unwrap_or(partition.first_of(index));
            self.subpartitions[slowest].full.run(true, self.clock);
            return Err(EmitError::Full {
                subpartition: (slowest.get() - partition.subpartitions.start) as usize,
            });
        };
        let partition = &self.partitions[slot];
        if !mem::replace(&mut self.subpartitions[partition.first_of(index)].written, true) {
            // Lanes that are filled evenly would all be full at once, and the writer and the reader
            // would take turns. First segments of different lengths put them out of step for good.
            let lanes = partition.subpartitions.len() as u64;
            let full = u64::from(capacity(self.limits.segment_size));
            let share = full - full * index as u64 / lanes;
            builder.shorten((share as usize).max(len.saturating_add(ALIGNMENT_MAX)));
        }
        for subpartition in self.partitions[slot].fed_by(index) {
            self.subpartitions[subpartition].full.run(false, self.clock);
            if let Some(view) = self.subpartitions[subpartition].view {
                builder.shorten(
                    (self.views[view].buffer_size as usize).max(len).saturating_add(ALIGNMENT_MAX),
                );
            }
            self.open_tail(subpartition, &builder);
        }
        *lane = match lane {
            Lane::MidRecord(_) => Lane::MidRecord(Some(builder)),
            _ => Lane::Open(builder),
        };
        Ok(())
    }

    /// Puts as much of `piece` as fits into a segment of its own, at the same alignment.
    pub(in crate::shuffle) fn restore_lane(
        &mut self,
        slot: Id<Partition>,
        index: usize,
        lane: &mut Lane,
        piece: &[u8],
    ) -> Result<usize, EmitError> {
        let start = piece.as_ptr().addr() % ALIGNMENT_MAX;
        if !lane
            .between_records()
            .is_some_and(|it| it.position() == 0 && it.spare().bytes().len() > start)
        {
            self.renew_lane(slot, index, lane, start + piece.len())?;
        }
        let mut spare =
            lane.between_records().ok_or(EmitError::MidRecord { subpartition: index })?.spare();
        let len = piece.len().min(spare.bytes().len() - start);
        spare.bytes_mut()[..start].fill(0);
        spare.bytes_mut()[start..][..len].copy_from_slice(&piece[..len]);
        spare.publish(start + len);
        for id in self.partitions[slot].fed_by(index) {
            self.pool.store.start_tail_at(&mut self.subpartitions[id].queue, start as u32);
        }
        self.seal_lane(slot, index, lane);
        Ok(len)
    }

    pub(in crate::shuffle) fn lane_is_alive(&self, slot: Id<Partition>, index: usize) -> bool {
        self.partitions[slot].fed_by(index).any(|id| self.subpartitions[id].outcome.is_none())
    }

    /// Fails once for each failed subpartition of the lane, and always if none is left.
    pub(in crate::shuffle) fn check_lane(
        &mut self,
        slot: Id<Partition>,
        index: usize,
    ) -> Result<(), EmitError> {
        let partition = &self.partitions[slot];
        if partition.standing.first_failure.is_none() {
            return Ok(());
        }
        let none_left = !partition.broadcast || partition.standing.unsettled == 0;
        for id in partition.fed_by(index) {
            let subpartition = &mut self.subpartitions[id];
            if let Some(Err(cause)) = subpartition.outcome
                && (!mem::replace(&mut subpartition.reported, true) || none_left)
            {
                let channel = (id.get() - partition.subpartitions.start) as usize;
                return Err(EmitError::Failed(ChannelError { channel, cause }));
            }
        }
        Ok(())
    }

    pub(in crate::shuffle) fn flush_lane(&mut self, slot: Id<Partition>, index: usize) {
        for subpartition in self.partitions[slot].fed_by(index) {
            self.flush_tail(subpartition);
        }
    }

    pub(in crate::shuffle) fn flush_partition(
        &mut self,
        slot: Id<Partition>,
    ) -> Result<(), ChannelError> {
        for subpartition in Id::each(self.partitions[slot].subpartitions.clone()) {
            if self.subpartitions[subpartition].may_have_unread() {
                self.flush_tail(subpartition);
            }
        }
        self.partitions[slot].standing.first_failure.map_or(Ok(()), Err)
    }

    pub(in crate::shuffle) fn abandon_record(
        &mut self,
        slot: Id<Partition>,
        serial: u32,
        lane: usize,
    ) {
        // A closed partition has already failed the lanes that were in mid-record.
        let open = |partition: &Partition| partition.serial == serial && partition.lanes.is_none();
        if self.partitions.get(slot).is_some_and(|it| open(it) && !it.subpartitions.is_empty()) {
            self.fail_lane(slot, lane, Cause::RecordAbandoned);
        }
    }

    /// Takes the lanes back. Without a `cause`, each consumer sees the end after its last record.
    pub(in crate::shuffle) fn close_partition(
        &mut self,
        slot: Id<Partition>,
        mut lanes: Run<Lane>,
        cause: Option<Cause>,
    ) -> Option<ChannelError> {
        if let Some(cause) = cause {
            self.fail_partition(slot, cause);
        }
        self.forget_outgoing(slot);
        for (index, lane) in lanes.iter_mut().enumerate() {
            self.seal_lane(slot, index, lane);
            if let Lane::MidRecord(_) = mem::take(lane) {
                self.fail_lane(slot, index, Cause::RecordAbandoned);
            }
        }
        let subpartitions = lanes.range();
        self.partitions[slot].lanes = Some(lanes);
        Id::each(subpartitions).for_each(|subpartition| self.notify_consumer(subpartition));
        self.partitions[slot].standing.first_failure
    }

    pub(in crate::shuffle) fn fail_partition(&mut self, slot: Id<Partition>, cause: Cause) {
        for subpartition in Id::each(self.partitions[slot].subpartitions.clone()) {
            // Settling the last one may retire them all.
            if self.subpartitions.get(subpartition).is_some() {
                self.settle_subpartition(subpartition, Err(cause));
            }
        }
    }

    /// Frees the partition's slots if nobody needs them any more.
    pub(super) fn retire_partition(&mut self, slot: Id<Partition>) {
        let partition = &mut self.partitions[slot];
        if partition.standing.handles > 0 || partition.standing.unsettled > 0 {
            return;
        }
        let lanes = partition.lanes.take().expect("the writer has closed");
        let mut unheard = None;
        for id in Id::each(mem::take(&mut partition.subpartitions)) {
            unheard = unheard.or(self.subpartitions[id].unheard_failure());
            self.subpartitions.set(id, None);
        }
        self.lanes.give_back(lanes);
        match unheard {
            Some(cause) => {
                partition.standing.first_failure = Some(ChannelError { channel: 0, cause });
                self.tombstone_chain.push_back(&mut self.tombstones, slot);
                self.tombstone_count += 1;
            }
            None => self.forget_partition(slot),
        }
    }

    fn fail_lane(&mut self, slot: Id<Partition>, index: usize, cause: Cause) {
        for subpartition in self.partitions[slot].fed_by(index) {
            self.settle_subpartition(subpartition, Err(cause));
        }
    }

    fn make_room_for_partition(&mut self, id: &PartitionId) -> Result<(), OpenError> {
        let tombstone = match self.find_partition(id) {
            Some(slot) if self.tombstone_chain.contains(slot) => slot,
            Some(_) => return Err(OpenError::Duplicate),
            None if self.partitions.free() > 0 => return Ok(()),
            None => self.tombstones.front().ok_or(out_of_slots("partitions", 1, 0))?,
        };
        self.tombstone_chain.remove(&mut self.tombstones, tombstone);
        self.tombstone_count -= 1;
        self.forget_partition(tombstone);
        Ok(())
    }

    fn forget_partition(&mut self, slot: Id<Partition>) {
        let digest = self.partitions.remove(slot).id.digest();
        self.partitions_by_id.remove(digest, slot);
    }
}
