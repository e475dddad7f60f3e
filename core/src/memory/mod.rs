//! The caller's memory, and everything that is carved from it.
//!
//! `region`, `runs` and `segment` hold all of the core's `unsafe`.

mod budget;
mod buffer;
mod list;
mod pool;
mod region;
mod runs;
mod segment;
mod slots;

pub(crate) use budget::{AccountId, BudgetId, Terms};
pub(crate) use buffer::Recycler;
pub use buffer::{Buffer, ReceiveBuffer};
pub(crate) use list::{Chain, List, Lookup, hash};
pub(crate) use pool::{Pool, PoolShape, Refund};
pub use region::Region;
pub(crate) use region::{Carver, Counted, Table};
pub(crate) use runs::{Run, Runs};
pub use segment::{ALIGNMENT_MAX, SegmentArea};
pub(crate) use segment::{
    BufferBuilder, BufferConsumer, Segment, SegmentQueue, Slice, Spare, capacity,
};
pub(crate) use slots::{Id, Slots, Sparse};
