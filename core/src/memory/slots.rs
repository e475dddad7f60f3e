//! Fixed tables whose entries are taken and returned for ever.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut, Range};
use core::{fmt, mem};

use super::{Carver, Table};

/// The index of a `T` in its table.
pub(crate) struct Id<T>(u32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    pub(crate) const fn new(index: u32) -> Self {
        Self(index, PhantomData)
    }

    pub(crate) const fn get(self) -> u32 {
        self.0
    }

    pub(crate) const fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn each(range: Range<u32>) -> impl ExactSizeIterator<Item = Self> {
        (range.start as usize..range.end as usize).map(|index| Self::new(index as u32))
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

enum Slot<T> {
    Free { next: u32 },
    Used(T),
}

/// A slab of fixed capacity.
pub(crate) struct Slots<T> {
    slots: Table<Slot<T>>,
    first_free: u32,
    used: u32,
    /// One past the highest slot ever used, which bounds scans in a mostly empty table.
    reach: u32,
}

impl<T> Slots<T> {
    pub(crate) const fn bytes(len: u32) -> u64 {
        Table::<Slot<T>>::bytes(len)
    }

    pub(crate) fn new(carver: &mut Carver, len: u32) -> Self {
        let slots = carver.table(len, |index| Slot::Free { next: index + 1 });
        Self { slots, first_free: 0, used: 0, reach: 0 }
    }

    pub(crate) fn used(&self) -> u32 {
        self.used
    }

    pub(crate) fn free(&self) -> u32 {
        self.slots.len() as u32 - self.used
    }

    /// The slot that the next `insert` will take.
    pub(crate) fn vacancy(&self) -> Option<Id<T>> {
        (self.free() > 0).then_some(Id::new(self.first_free))
    }

    /// Panics if the table is full.
    pub(crate) fn insert(&mut self, value: T) -> Id<T> {
        let id = Id::new(self.first_free);
        let Slot::Free { next } = mem::replace(&mut self.slots[id.index()], Slot::Used(value))
        else {
            unreachable!("the free list holds free slots")
        };
        self.first_free = next;
        self.used += 1;
        self.reach = self.reach.max(id.get() + 1);
        id
    }

    pub(crate) fn remove(&mut self, id: Id<T>) -> T {
        let free = Slot::Free { next: self.first_free };
        let Slot::Used(value) = mem::replace(&mut self.slots[id.index()], free) else {
            unreachable!("a slot is removed once")
        };
        self.first_free = id.get();
        self.used -= 1;
        value
    }

    pub(crate) fn get(&self, id: Id<T>) -> Option<&T> {
        match self.slots.get(id.index())? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(crate) fn get_mut(&mut self, id: Id<T>) -> Option<&mut T> {
        match self.slots.get_mut(id.index())? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    /// Every id that may be in use, without borrowing the table. Look each up with `get`.
    pub(crate) fn ids(&self) -> impl Iterator<Item = Id<T>> + use<T> {
        Id::each(0..self.reach)
    }
}

impl<T> Index<Id<T>> for Slots<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        self.get(id).expect("a slot in use")
    }
}

impl<T> IndexMut<Id<T>> for Slots<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        self.get_mut(id).expect("a slot in use")
    }
}

/// A table whose places are chosen from outside, by a [`Runs`](super::Runs).
pub(crate) struct Sparse<T>(Table<Option<T>>);

impl<T> Sparse<T> {
    pub(crate) const fn bytes(len: u32) -> u64 {
        Table::<Option<T>>::bytes(len)
    }

    pub(crate) fn new(carver: &mut Carver, len: u32) -> Self {
        Self(carver.table(len, |_| None))
    }

    pub(crate) fn get(&self, id: Id<T>) -> Option<&T> {
        self.0.get(id.index())?.as_ref()
    }

    pub(crate) fn set(&mut self, id: Id<T>, value: Option<T>) {
        self.0[id.index()] = value;
    }
}

impl<T> Index<Id<T>> for Sparse<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        self.get(id).expect("an entry in use")
    }
}

impl<T> IndexMut<Id<T>> for Sparse<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        self.0[id.index()].as_mut().expect("an entry in use")
    }
}
