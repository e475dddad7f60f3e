//! Segments that leave the pool other than as a budget's loans: guarantees, replacements for those
//! that a reader keeps, and the windows of links.

use core::mem;

use super::Parts;
use crate::linking;
use crate::memory::{BufferBuilder, FreeList, FreeSegment, Pool, Recycler, Repayment, Segment};
use crate::shuffle::effects::Effects;
use crate::shuffle::error::OpenError;
use crate::shuffle::limits::SegmentCost;
use crate::sync::Ordering;

/// How many segments move from the pool to a new budget under one hold of the pool's lock.
const WITHDRAWAL: u32 = 8;

impl Parts {
    pub(in crate::shuffle) fn set_segment_cost(&self, cost: SegmentCost) {
        self.segment_cost.with(|place| *place = cost);
    }

    /// Sets `needed` segments aside for a budget that may also borrow `floating`.
    pub(in crate::shuffle) fn guarantee(
        &self,
        needed: u64,
        floating: u32,
    ) -> Result<Guarantee<'_>, OpenError> {
        let count = u32::try_from(needed).unwrap_or(u32::MAX);
        self.recall_loans(|pool| pool.unclaimed() < count);
        let floating = floating.min(self.limits().segments_of_links() + self.limits().segments);
        let refusal = self.with_pool(|pool| {
            (!pool.guarantee(count, floating)).then(|| (pool.unclaimed(), pool.unmet_demand()))
        });
        if let Some((available, unmet_demand)) = refusal {
            let missing_bytes = self.bytes_to_add(needed - u64::from(available), unmet_demand);
            return Err(OpenError::OutOfSegments { needed, available, missing_bytes });
        }
        // The shares of the other budgets have shrunk, so they must borrow anew.
        self.recall_loans(Pool::is_scarce);
        Ok(Guarantee { parts: self, promised: count, floating, segments: FreeList::default() })
    }

    /// Sets as many segments aside as there are, up to `count`.
    pub(in crate::shuffle) fn guarantee_up_to(
        &self,
        mut count: u32,
        floating: u32,
    ) -> Guarantee<'_> {
        loop {
            match self.guarantee(count.into(), floating) {
                Ok(guarantee) => return guarantee,
                Err(OpenError::OutOfSegments { available, .. }) => count = available,
                Err(_) => count = 0,
            }
        }
    }

    /// Gives back guaranteed segments that belong to no budget.
    pub(in crate::shuffle) fn return_guaranteed(&self, segments: FreeList, floating: u32) {
        let repayment = Repayment { guarantee: segments.len(), segments, loans: 0, floating };
        self.with_effects(|effects| effects.pool.repayment = repayment);
    }

    /// Lets a reader hold a segment for any time without using up its account. The account gets
    /// another in its place. Returns false if spare segments are too scarce for that.
    pub(in crate::shuffle) fn keep(&self, segment: &Segment) -> bool {
        if segment.is_orphan() {
            return true;
        }
        let may_keep = self.can_keep.load(Ordering::Relaxed);
        let Some(replacement) = may_keep.then(|| self.with_pool(Pool::replace_kept)).flatten()
        else {
            return false;
        };
        self.recycle(replacement.with_charge(segment.make_orphan()));
        true
    }

    /// A segment for a link to receive into.
    pub(crate) fn take_for_link(&self, link: u32, borrower: Option<u8>) -> Option<BufferBuilder> {
        if let Some(segment) = self.receive_pool.take_guaranteed(link) {
            return Some(BufferBuilder::new(segment));
        }
        let borrower = borrower?;
        let take_loan = || {
            self.with_effects(|effects| self.receive_pool.take_loan(borrower, &mut effects.pool))
        };
        // A try that finds no loan asks the pool for one, which the second try then finds.
        take_loan().or_else(take_loan).map(BufferBuilder::new)
    }

    /// Raises a link's guarantee toward `most`, or with 0 puts it back. All the links that are raised
    /// share a quarter of the pool, and each takes up to a third of what is left of that.
    pub(crate) fn set_link_window(&self, link: u32, most: u32) {
        let Some(before) = self.receive_pool.take_window(link) else { return };
        self.return_guaranteed(before, 0);
        let wanted = most.saturating_sub(self.limits().link_segments);
        if wanted > 0 {
            let left = (self.limits().segments / 4).saturating_sub(self.receive_pool.windows());
            self.recall_loans(|pool| pool.unclaimed() < left);
            let left = left.min(self.pool.with(|pool| pool.unclaimed()));
            self.receive_pool.widen(link, self.guarantee_up_to(wanted.min(left / 3), 0).withdraw());
        }
    }

    /// Takes back the loans that budgets are not using, and the others as they come free.
    fn recall_loans(&self, is_needed: impl FnOnce(&Pool) -> bool) {
        let recalls = self.pool.with(|pool| if is_needed(pool) { pool.indebted() } else { 0 });
        self.carry_out(&mut Effects::new(), recalls);
    }

    /// How much more memory the node needs for `missing` more segments to be unclaimed at this point.
    /// Borrowers take up to half of what is added, and the windows of links up to a quarter.
    fn bytes_to_add(&self, missing: u64, unmet_demand: u64) -> u64 {
        let with_loans = missing.saturating_add(unmet_demand.min(missing));
        // No pool has more segments than this, and the limit keeps the arithmetic short on a chip.
        let with_loans = with_loans.min(1 << 30) as u32;
        let has_windows = linking::DRIVER.is_set() && self.receive_pool.windows() > 0;
        let segments = with_loans + if has_windows { with_loans.div_ceil(3) } else { 0 };
        let SegmentCost { each, once } = self.segment_cost.with(|cost| *cost);
        u64::from(segments) * each.min(u32::MAX.into()) + once
    }
}

/// Segments that are set aside for something that is being opened. If they are not withdrawn, they
/// go back to the pool.
pub(in crate::shuffle) struct Guarantee<'a> {
    parts: &'a Parts,
    /// The segments that are still in the pool, and those that are here.
    promised: u32,
    segments: FreeList,
    floating: u32,
}

impl Guarantee<'_> {
    pub(in crate::shuffle) fn count(&self) -> u32 {
        self.promised + self.segments.len()
    }

    /// What the budget may borrow, which is never more than the pool has.
    pub(in crate::shuffle) fn floating(&self) -> u32 {
        self.floating
    }

    /// Adds a segment that is guaranteed already.
    pub(in crate::shuffle) fn add(&mut self, segment: FreeSegment) {
        self.segments.push(segment);
    }

    /// Takes the segments for no budget in particular.
    pub(in crate::shuffle) fn withdraw(&mut self) -> FreeList {
        self.withdraw_for(0)
    }

    /// Takes the segments. Their new owner must repay them, and the right to borrow.
    pub(in crate::shuffle) fn withdraw_for(&mut self, budget: u32) -> FreeList {
        while self.promised > 0 {
            let count = self.promised.min(WITHDRAWAL);
            self.segments.append(self.parts.pool.with(|pool| pool.withdraw(count, budget)));
            self.promised -= count;
        }
        self.floating = 0;
        mem::take(&mut self.segments)
    }
}

impl Drop for Guarantee<'_> {
    fn drop(&mut self) {
        let floating = self.floating;
        let segments = self.withdraw();
        self.parts.return_guaranteed(segments, floating);
    }
}
