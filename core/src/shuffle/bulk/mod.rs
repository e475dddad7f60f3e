//! Many records in one call: those that a writer is given, and those that a reader is lent.
//!
//! They lie in segments and on the wire just as single records do, so either end may use either call.

mod column;
mod outgoing;
mod records;

pub use column::Column;
pub use outgoing::{Bulk, Keys};
pub use records::{Records, RecordsIter, Strided};
