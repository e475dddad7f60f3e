//! Penstock is the data plane of a stream processor. It moves records from writers to readers,
//! within a process and between machines: partitioned, in order, under credit-based flow control,
//! and in fixed memory.
//!
//! A [`Node`] owns a pool of segments and the connections to other nodes. A [`Writer`] routes
//! records to the subpartitions of one partition. A [`Gate`] reads one subpartition of each of
//! several partitions, wherever they are.
//!
//! ```
//! use penstock::{Node, PartitionId, Route};
//!
//! let a = Node::builder().memory(16 << 20).listen("tcp://127.0.0.1:0").start()?;
//! let b = Node::builder().memory(16 << 20).start()?;
//! let words = PartitionId::new("words", 0);
//!
//! let mut writer = a.writer(words, Route::forward())?;
//! writer.emit(b"to be")?;
//! let mut delivery = writer.finish()?;
//!
//! let mut gate = b.gate([(a.url(), words)], 0)?;
//! assert_eq!(gate.next_record()?.as_deref(), Some(&b"to be"[..]));
//! assert!(gate.next_record()?.is_none());
//! delivery.wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The [`log`] module has a durable log in Kafka's format, which nodes can serve to each other.
//! [`Writer::emit_event`] and [`Gate::next_item`] add checkpoints and watermarks. [`logged`] and
//! [`batch_edge`] have edges whose producer never waits.
//!
//! # Ways to wait
//!
//! | | Write | Read |
//! | --- | --- | --- |
//! | Block the thread | [`Writer::emit`] | [`Gate::next_record`] |
//! | Await, on any executor | [`Writer::emit_async`] | [`Gate::next_record_async`] |
//! | Return at once, then [`Node::poll`] | [`Writer::try_emit`] | [`Gate::try_next_record`] |
//!
//! [`Writer::emit_bulk`] and [`Gate::next_records`] move many records in one call, and have the same forms.
//!
//! A thread that both writes and reads must not block in either. A `try_` call that could not write
//! is an error, so that `?` never drops a record. One with nothing to give yet is `Pending`.
//!
//! The pools, queues and credit are all in [`penstock_core`], which needs neither an allocator nor
//! an operating system. This crate adds memory, threads, a clock, files and TCP.
//!
//! # Features
//!
//! None is on by default.
//!
//! - `gzip`, `snappy`, `lz4` and `zstd` each add that codec for a log's batches.
//! - `metrics` adds `Node::record_metrics`, which reports through the `metrics` crate.
//! - `serial` adds `serial://`, for the serial ports of a host.
//! - `tls` adds `NodeBuilder::tls`, for mutual TLS on `tcp://`.
//! - `rdma` adds `rdma://`, and links the RDMA libraries. `rdma-mummy` loads them if they are there.

mod acknowledgement;
mod aligned;
pub mod batch_edge;
mod builder;
mod catalog;
mod disk;
mod error;
mod gate;
mod in_flight;
mod io;
pub mod log;
pub mod logged;
mod memory;
mod metrics;
mod node;
mod retry;
mod sizing;
mod transports;
mod upkeep;
mod watch;
mod writer;

pub use acknowledgement::Acknowledgement;
pub use builder::NodeBuilder;
pub use bytes::Bytes;
pub use error::{ReadError, SerializeError, StartError};
pub use gate::{Gate, Item, Record, Records};
pub use in_flight::{InFlight, RescaleError, SavedEdge};
pub use node::Node;
pub use penstock_core::{
    ALIGNMENT_MAX, Attempt, Barrier, Buffer, Bulk, Cause, ChannelError, Column, Detail,
    EDGE_NAME_MAX, EVENT_SIZE_MAX, EmitError, Event, Flush, Footprint, GateMetrics, GateOptions,
    InputMetrics, Instant, Key, KeyHash, Keys, LOCAL, Limits, NODE_NAME_MAX, OpenError,
    OutputMetrics, PartitionId, PartitionOptions, PendingRecord, RecordsIter, Rescale, Route,
    Source, StartError as ConfigError, Strided, Token, Transport, Usage, batch, transport,
};
#[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
pub use penstock_rdma as rdma;
#[cfg(target_os = "linux")]
pub use penstock_shm as shm;
pub use penstock_tcp::SocketTransport;
#[cfg(feature = "tls")]
pub use penstock_tcp::Tls;
pub use retry::retry_for;
pub use watch::Watch;
pub use writer::{Serializer, Writer};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
