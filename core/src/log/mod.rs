//! A log in Kafka's on-disk format, over any [`Storage`].
//!
//! A [`Log`] is the one writer: it appends, rolls, syncs, compacts, truncates and recovers. Its [`Extent`]
//! says how far the files may be read, and with that a [`View`] plans fetches on any thread.
//! A node serves them to its peers through [`Logs`].
//!
//! ```
//! use penstock_core::batch::{Batch, BatchBuilder, NewRecord, NoCodecs};
//! use penstock_core::log::{FetchRequest, Log, LogConfig, RamFile, RamStorage, Start};
//!
//! static FILES: [RamFile<1024>; 4] = [const { RamFile::new() }; 4];
//! let storage = RamStorage::new(&FILES);
//! let mut config = LogConfig::new(1);
//! config.segment_bytes = 1024;
//! config.retention_bytes = Some(1024);
//! let (now, mut buffer) = (1_700_000_000_000, [0; 128]);
//! let mut log = Log::open(&storage, config, &mut buffer)?;
//!
//! let mut builder = BatchBuilder::new([0; 96]);
//! builder.push(&NewRecord::new(b"21.5").timestamp(now))?;
//! assert_eq!(log.append(&builder.finish()?, now, &mut NoCodecs)?, 0..1);
//! log.apply_retention(now)?;
//!
//! let range = log.view().plan(&FetchRequest::new(Start::First))?.range.expect("a record");
//! let len = range.read(&mut buffer)?;
//! assert_eq!(Batch::parse(&buffer[..len])?.map(|batch| batch.header().count()), Some(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod fetch;
mod format;
mod join;
mod read;
mod served;
mod storage;
mod write;

pub use error::{Damage, Fault, LogError};
pub use fetch::{FetchInfo, FetchPlan, FetchRequest, Start};
pub use format::Position;
#[doc(hidden)]
pub use join::{BatchJoiner, Joined};
pub use read::{Extent, Verified, View};
pub use served::Logs;
pub use storage::{File, FileKind, FileName, FileRange, Foreign, ReadAt, Storage, StorageError};
#[cfg(not(loom))]
pub use storage::{RamFile, RamStorage};
#[doc(hidden)]
pub use write::{Cleaned, Compaction};
pub use write::{
    Compacted, CompactionConfig, Log, LogConfig, Loss, PendingSync, Recovered, repair,
};
