//! The segment pool: the store of segments, and the ledger that says who pays for each.

use super::budget::{Charge, Ledger};
use super::segment::Store;
use super::{AccountId, BufferBuilder, Carver, Segment, Table};

#[derive(Clone, Copy)]
pub(crate) struct PoolShape {
    pub(crate) segment_size: u32,
    pub(crate) segments: u32,
    pub(crate) budgets: u32,
    pub(crate) accounts: u32,
}

pub(crate) struct Pool {
    pub(crate) store: Store,
    pub(crate) ledger: Ledger,
    charges: Table<Option<Charge>>,
}

/// A segment stopped counting against `account`, or against the spare alone.
#[must_use = "whoever waits for a segment must hear of it"]
pub(crate) struct Refund {
    pub(crate) account: Option<AccountId>,
}

impl Pool {
    /// What the pool needs besides the segments themselves.
    pub(crate) const fn table_bytes(shape: PoolShape) -> u64 {
        Store::table_bytes(shape.segments)
            + Ledger::bytes(shape.budgets, shape.accounts)
            + Table::<Option<Charge>>::bytes(shape.segments)
    }

    pub(crate) fn new(carver: &mut Carver, shape: PoolShape) -> Self {
        Self {
            store: Store::new(carver, shape.segments, shape.segment_size),
            ledger: Ledger::new(carver, shape.segments, shape.budgets, shape.accounts),
            charges: carver.table(shape.segments, |_| None),
        }
    }

    pub(crate) fn take(&mut self, account: AccountId) -> Option<BufferBuilder> {
        (self.ledger.reserve(account) || self.ledger.overdraw(account)).then(|| {
            let builder = self.store.allocate();
            self.charges[builder.segment().index()] = Some(self.ledger.charge(account));
            builder
        })
    }

    /// Drops one reference. Only the last brings a refund.
    pub(crate) fn release(&mut self, segment: Segment) -> Option<Refund> {
        let index = segment.index();
        self.store.release(segment).then(|| self.rebook(index, None))
    }

    /// Lets a segment take the place of one that `account` has reserved.
    pub(crate) fn transfer(&mut self, segment: &Segment, account: AccountId) -> Refund {
        self.rebook(segment.index(), Some(self.ledger.charge(account)))
    }

    /// Lets a segment be held for any time without using up its account's guarantee.
    /// Returns `None` if spare segments are too scarce for that.
    pub(crate) fn keep(&mut self, segment: &Segment) -> Option<Refund> {
        let charge = &mut self.charges[segment.index()];
        let account = self.ledger.payer(*charge);
        if account.is_some_and(|account| !self.ledger.orphan(account)) {
            return None;
        }
        *charge = None;
        Some(Refund { account })
    }

    fn rebook(&mut self, index: usize, charge: Option<Charge>) -> Refund {
        let account = self.ledger.payer(core::mem::replace(&mut self.charges[index], charge));
        self.ledger.refund(account);
        Refund { account }
    }
}
