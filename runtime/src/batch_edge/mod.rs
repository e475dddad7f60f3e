//! Batch edges: the same writer and gate, with two files in between, however many consumers there are.
//!
//! The producer never waits for a consumer. A consumer may start before it or after it, read again,
//! or read a range of subpartitions through one channel.
//!
//! ```
//! use penstock::batch_edge::{BatchOptions, BatchSource};
//! use penstock::{GateOptions, Node, PartitionId, Route};
//!
//! # let directory = tempfile::tempdir()?;
//! let a = Node::builder().listen("tcp://127.0.0.1:0").start()?;
//! let words = PartitionId::new("words", 0);
//! let options = BatchOptions::new(directory.path());
//! let (mut writer, files) = a.batch_writer(words, Route::by_key(1000), options)?;
//! writer.emit_to(7, b"to")?;
//! writer.emit_to(8, b"be")?;
//! writer.finish()?.wait()?;
//! assert_eq!(files.size(7).map(|size| (size.records, size.bytes)), Some((1, 2)));
//!
//! let b = Node::builder().start()?;
//! let mut gate = b.batch_gate(&[BatchSource::range(a.url(), words, 0..500)], GateOptions::new())?;
//! assert_eq!(gate.next_record()?.as_deref(), Some(&b"to"[..]));
//! assert_eq!(gate.next_record()?.as_deref(), Some(&b"be"[..]));
//! assert!(gate.next_record()?.is_none());
//! files.delete()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Output that is missing, cut or damaged fails its channel with
//! [`Cause::OutputLost`](crate::Cause::OutputLost), and the producer must then be run again.

mod error;
mod fetches;
mod files;
mod options;
mod partition;
mod registry;
mod served;
mod sorting;
mod source;
mod spiller;
mod supply;

pub use error::Error;
pub use files::delete;
pub use options::BatchOptions;
pub use partition::BatchPartition;
pub use penstock_core::spill::Size;
pub(crate) use registry::Partitions;
use served::Served;
pub(crate) use sorting::SortHandle;
pub use source::BatchSource;
