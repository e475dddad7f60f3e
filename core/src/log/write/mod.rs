//! The one writer of a log. `log` has the type and appending, and the other files add to it.

mod compaction;
mod config;
mod log;
mod recovery;
mod repair;
mod resync;
mod retention;
mod rewrite;
mod staging;
mod sync;
mod truncation;

pub use compaction::{Cleaned, Compacted, Compaction, CompactionConfig};
pub use config::LogConfig;
pub use log::{Log, Recovered};
pub use repair::{Loss, repair};
pub use sync::PendingSync;
