//! A durable log whose files are those of a Kafka partition.
//!
//! A [`Log`] appends. A [`ReadOnlyLog`] changes no file, whoever else is writing. A [`Reader`] reads
//! either, or a log that another [`Node`](crate::Node) serves. A [`Collector`] copies the logs of the
//! nodes that dial in. [`Log::compact`] keeps the last record of each key, and a [`Sink`] appends in
//! transactions that follow a job's checkpoints.
//!
//! ```
//! use penstock::Node;
//! use penstock::batch::NewRecord;
//! use penstock::log::{Durability, Log, ReadOptions, Start};
//!
//! # let root = tempfile::tempdir()?;
//! let log = Log::builder(Durability::EachAppend).open(root.path().join("readings-0"))?;
//! assert_eq!(log.append(&[NewRecord::new(b"21.5"), NewRecord::new(b"21.7")])?, 0..2);
//!
//! let server = Node::builder().listen("tcp://127.0.0.1:0").start()?;
//! server.serve_log("readings-0", &log);
//!
//! let client = Node::builder().start()?;
//! let from_one = ReadOptions::new().start(Start::Offset(1));
//! let mut reader = client.log_reader(server.url(), "readings-0", from_one);
//! assert_eq!(reader.next_record()?.and_then(|record| record.value), Some(&b"21.7"[..]));
//! assert!(reader.next_record()?.is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acknowledged;
mod codecs;
mod collector;
mod error;
mod files;
mod read_only;
mod reader;
mod root;
mod ticker;
mod transactions;
mod writer;

pub use codecs::StandardCodecs;
pub use collector::{Collector, CollectorBuilder};
pub use error::Error;
pub(crate) use files::{Directory, Handle, WriterLock, explain};
#[doc(hidden)]
pub use penstock_core::log::LogConfig;
pub use penstock_core::log::{
    Compacted, Damage, Extent, Fault, FetchInfo, FetchPlan, FetchRequest, File, FileKind, FileName,
    FileRange, LogError, Loss, Position, ReadAt, Recovered, Start, StorageError, Verified,
};
pub use read_only::{ReadOnlyLog, SegmentInfo};
pub(crate) use reader::{Entry, Feed, Origin};
pub use reader::{ReadOptions, Reader};
pub(crate) use root::Root;
pub(crate) use ticker::wake_soon;
#[doc(hidden)]
pub use transactions::Stable;
#[doc(hidden)]
pub use writer::Reservation;
pub use writer::{CompactionOptions, Durability, Log, LogBuilder, Producer, ProducerOptions, Sink};
pub(crate) use writer::{Encoder, SCAN_BYTES, now, open_bare};

/// Makes a buffer that holds any batch. Only the pages that are used cost memory.
fn batch_buffer() -> Vec<u8> {
    vec![0; penstock_core::batch::BATCH_SIZE_MAX]
}
