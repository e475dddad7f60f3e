//! The caller's memory, and everything that is carved from it.
//!
//! `region`, `runs`, `cells`, `critical`, `prefetch`, `vectors` and `segment` hold all of the
//! core's `unsafe`. Each is sound by itself, whatever the rest of the core does with it.

mod budget;
mod buffer;
mod cells;
mod count;
#[cfg(not(any(loom, feature = "std")))]
pub(crate) mod critical;
mod loan;
mod pool;
mod prefetch;
mod region;
mod runs;
mod segment;
mod vectors;

pub(crate) use budget::{Account, Budget, BudgetEvent, BudgetUsage, Room, Terms};
pub(crate) use buffer::Owner;
pub use buffer::{Buffer, ReceiveBuffer};
pub(crate) use cells::{Cells, Holder};
pub(crate) use loan::{LoanRequest, PoolRequests, Repayment};
pub(crate) use pool::{Answer, Pool};
pub(crate) use prefetch::prefetch_for_writing;
pub use region::Region;
pub(crate) use region::{Carver, Counted, Recycler, Slots, Table, slots_bytes};
pub(crate) use runs::{Run, Runs, Vacancy};
pub use segment::{ALIGNMENT_MAX, SegmentArea};
pub(crate) use segment::{
    BufferBuilder, Charge, FreeList, FreeSegment, FreeStack, Segment, SegmentQueue, Slice, Spare,
    capacity,
};
pub(crate) use vectors::with_wide_vectors;
