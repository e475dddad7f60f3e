//! The shuffle: partitions that records are written to, and gates that they are read from.
//!
//! The handles own the path of each record, which takes no lock. Once for each buffer they call the
//! shared half of their own partition or gate. `docs/architecture.md` follows one buffer through
//! these files, and says who may touch what.

pub(crate) mod address;
mod batches;
mod bulk;
mod completion;
pub(crate) mod delivery;
pub(crate) mod directory;
mod effects;
mod error;
mod event;
mod exchange;
mod fetch;
mod fetcher;
pub(crate) mod framing;
mod id;
mod input;
#[cfg(feature = "std")]
mod label;
pub(crate) mod lifecycle;
mod limits;
pub(crate) mod marks;
mod metrics;
mod options;
mod output;
pub(crate) mod parts;
pub(crate) mod peers;
mod receive_pool;
mod route;
mod saved;
pub(crate) mod signals;
mod stopwatch;
pub(crate) mod ticker;
mod timers;
mod watch;

pub use batches::{FetchError, FetchedBatches};
pub use bulk::{Bulk, Column, Keys, Records, RecordsIter, Strided};
pub(crate) use error::Violation;
pub use error::{Cause, ChannelError, EmitError, OpenError, ReadError};
pub use event::{Barrier, EVENT_SIZE_MAX, Event};
pub use exchange::Exchange;
pub use fetch::Fetch;
pub use fetcher::Fetcher;
pub use framing::Fragment;
pub use id::{Attempt, EDGE_NAME_MAX, LOCAL, NODE_NAME_MAX, PartitionId, Source};
pub(crate) use id::{LOG_NAME_MAX, LogName, NodeName};
pub use input::gate::InputGate;
pub(crate) use input::remote::{ConsumerMessage, DataHeader, Wanted};
pub(crate) use input::shared::{DialFailure, Fate};
#[cfg(feature = "std")]
pub use input::side_valve::{SideChannel, SideValve};
pub use input::step::Step;
pub use limits::{Limits, SegmentCost};
pub use metrics::{GateMetrics, InputMetrics, OutputMetrics, Usage};
pub use options::{Flush, GateOptions, PartitionOptions};
pub use output::draft::Draft;
pub use output::partition::ResultPartition;
pub use output::pending::PendingRecord;
pub(crate) use output::subpartition::Demand;
pub(crate) use output::window::SendWindow;
pub use route::{Key, KeyHash, Rescale, Route, RouteShape};
pub use saved::{Saved, SavedStream};
pub use watch::Watch;
