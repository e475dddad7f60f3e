//! A table that is lent out in contiguous runs, each to one owner.

#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;

use super::{Carver, Table};

/// A first-fit allocator of adjacent items.
pub(crate) struct Runs<T> {
    /// Never borrowed as a whole, because runs point into it.
    items: Table<T>,
    /// The free ranges, sorted and never touching. Only the first `gap_count` are meaningful.
    gaps: Table<Range<u32>>,
    gap_count: usize,
    used: u32,
}

/// Sole access to some adjacent items of a [`Runs`]. Dropping one only leaks them.
pub(crate) struct Run<T> {
    items: NonNull<[T]>,
    start: u32,
}

// SAFETY: a run is a `&mut [T]`.
unsafe impl<T: Send> Send for Run<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Run<T> {}

impl<T> Runs<T> {
    pub(crate) const fn bytes(len: u32, runs_max: u32) -> u64 {
        Table::<T>::bytes(len) + Table::<Range<u32>>::bytes(runs_max.saturating_add(1))
    }

    pub(crate) fn new(carver: &mut Carver, len: u32, runs_max: u32) -> Self
    where
        T: Default,
    {
        Self {
            items: carver.table(len, |_| T::default()),
            gaps: carver.table(runs_max + 1, |_| 0..len),
            gap_count: usize::from(len > 0),
            used: 0,
        }
    }

    pub(crate) fn used(&self) -> u32 {
        self.used
    }

    /// Takes `len` items, or returns the longest run that could be taken.
    pub(crate) fn take(&mut self, len: u32) -> Result<Run<T>, u32> {
        if len == 0 {
            return Ok(Run::default());
        }
        let gaps = &mut self.gaps[..self.gap_count];
        let Some(at) = gaps.iter().position(|gap| gap.end - gap.start >= len) else {
            return Err(gaps.iter().map(|gap| gap.end - gap.start).max().unwrap_or(0));
        };
        let start = gaps[at].start;
        gaps[at].start += len;
        if gaps[at].is_empty() {
            self.remove_gap(at);
        }
        self.used += len;
        let items = NonNull::slice_from_raw_parts(self.items.pointer(start), len as usize);
        Ok(Run { items, start })
    }

    pub(crate) fn give_back(&mut self, run: Run<T>) {
        let mut freed = run.range();
        if freed.is_empty() {
            return;
        }
        assert!(self.items.pointer(freed.start) == run.items.cast(), "a run of another table");
        self.used -= freed.end - freed.start;
        let mut at = self.gaps[..self.gap_count].partition_point(|gap| gap.start < freed.start);
        if at < self.gap_count && self.gaps[at].start == freed.end {
            freed.end = self.remove_gap(at).end;
        }
        if at > 0 && self.gaps[at - 1].end == freed.start {
            at -= 1;
            freed.start = self.remove_gap(at).start;
        }
        self.gaps[self.gap_count] = freed;
        self.gaps[at..=self.gap_count].rotate_right(1);
        self.gap_count += 1;
    }

    fn remove_gap(&mut self, at: usize) -> Range<u32> {
        self.gaps[at..self.gap_count].rotate_left(1);
        self.gap_count -= 1;
        self.gaps[self.gap_count].clone()
    }
}

impl<T> Run<T> {
    /// Where the items are in their table.
    pub(crate) fn range(&self) -> Range<u32> {
        self.start..self.start + self.items.len() as u32
    }
}

impl<T> Default for Run<T> {
    fn default() -> Self {
        Self { items: NonNull::slice_from_raw_parts(NonNull::dangling(), 0), start: 0 }
    }
}

impl<T> Deref for Run<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the range left the gaps when the run was made, and returns only when the run is
        // consumed. Whoever holds a run also holds the region.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Run<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.items.as_mut() }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{carve, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn runs_never_overlap_and_merge_when_given_back(
            steps in prop::collection::vec((0u32..12, any::<prop::sample::Index>()), 0..200),
        ) {
            let (_region, mut runs) = carve(|carver| Runs::<u8>::new(carver, 40, 8));
            let mut held: Vec<Run<u8>> = Vec::new();
            for (len, victim) in steps {
                match (held.len() < 8).then(|| runs.take(len)) {
                    Some(Ok(mut run)) => {
                        prop_assert!(run.len() == len as usize && run.iter().all(|&b| b == 0));
                        run.fill(1);
                        held.push(run);
                    }
                    refused => {
                        prop_assert!(!matches!(refused, Some(Err(longest)) if longest >= len));
                        let mut run = held.swap_remove(victim.index(held.len()));
                        run.fill(0);
                        runs.give_back(run);
                    }
                }
            }
            held.into_iter().for_each(|run| runs.give_back(run));
            prop_assert_eq!(runs.used(), 0);
            prop_assert!(runs.take(40).is_ok());
        }
    }
}
