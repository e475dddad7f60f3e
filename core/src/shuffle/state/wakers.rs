//! Who waits for what. Wake-ups are noted under the lock and delivered after it.

use core::task::Waker;

use super::Owner;
use crate::memory::{Carver, Chain, Id, List, Table};
use crate::shuffle::Limits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiter {
    Driver,
    /// The writer of a partition, or the reader of a gate.
    Handle(Owner),
    Watch(Owner),
}

pub(crate) struct Wakers {
    slots: Table<Option<Waker>>,
    partitions: u32,
    due: List<Waker>,
    due_chain: Chain<Waker>,
}

/// A few wakers on their way out of the lock.
pub(crate) struct Due {
    wakers: [Option<Waker>; 4],
    more: bool,
}

impl Due {
    /// Returns whether more are due.
    pub(crate) fn wake_all(&mut self) -> bool {
        self.wakers.iter_mut().filter_map(Option::take).for_each(Waker::wake);
        self.more
    }
}

impl Wakers {
    const fn count(limits: &Limits) -> u32 {
        limits.partitions.saturating_add(limits.gates).saturating_mul(2).saturating_add(1)
    }

    pub(super) const fn bytes(limits: &Limits) -> u64 {
        Table::<Option<Waker>>::bytes(Self::count(limits))
            + Chain::<Waker>::bytes(Self::count(limits))
    }

    pub(super) fn new(carver: &mut Carver, limits: &Limits) -> Self {
        Self {
            slots: carver.table(Self::count(limits), |_| None),
            partitions: limits.partitions,
            due: List::default(),
            due_chain: Chain::new(carver, Self::count(limits)),
        }
    }

    /// Registers `waker`, and leaves in its place the one that it replaces.
    pub(crate) fn swap(&mut self, waiter: Waiter, waker: &mut Option<Waker>) {
        let slot = self.slot(waiter);
        core::mem::swap(&mut self.slots[slot.index()], waker);
    }

    pub(super) fn wake(&mut self, waiter: Waiter) {
        let slot = self.slot(waiter);
        if self.slots[slot.index()].is_some() {
            self.due_chain.push_back(&mut self.due, slot);
        }
    }

    pub(crate) fn take_due(&mut self) -> Due {
        let mut wakers = [const { None }; 4];
        for waker in &mut wakers {
            let Some(slot) = self.due_chain.pop_front(&mut self.due) else { break };
            *waker = self.slots[slot.index()].take();
        }
        Due { wakers, more: !self.due.is_empty() }
    }

    fn slot(&self, waiter: Waiter) -> Id<Waker> {
        let pair = |owner| match owner {
            Owner::Partition(slot) => 2 * Id::get(slot),
            Owner::Gate(slot) => 2 * (self.partitions + Id::get(slot)),
        };
        Id::new(match waiter {
            Waiter::Driver => 0,
            Waiter::Handle(owner) => pair(owner) + 1,
            Waiter::Watch(owner) => pair(owner) + 2,
        })
    }
}
