//! A network and a clock that exist only in memory, for deterministic tests of Penstock nodes.
//!
//! A [`Network`] hands out transports for `sim://HOST`. A [`Cluster`] runs core nodes on one, under
//! a clock that moves only when it is told to.
//!
//! ```
//! use penstock_core::*;
//! use penstock_simulator::Cluster;
//!
//! let mut cluster = Cluster::new();
//! let (a, b) = (cluster.start("a", Cluster::config(8)), cluster.start("b", Cluster::config(8)));
//! let words = PartitionId::new("words", 0);
//! let _partition = a.partition(words, Route::forward(), PartitionOptions::new())?;
//! let mut gate = b.gate(&[Source::new("sim://a", words, 0)], GateOptions::new())?;
//! cluster.settle();
//!
//! cluster.network().cut("a", "b");
//! cluster.settle();
//! assert!(matches!(gate.try_advance().unwrap_err().failure().cause, Cause::ConnectionLost(_)));
//! # Ok::<(), OpenError>(())
//! ```

mod cluster;
mod network;
mod transport;

pub use cluster::Cluster;
pub use network::{Network, Stream};
pub use transport::SimTransport;
