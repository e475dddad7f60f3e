//! A network, a disk and a clock that exist only in memory, for deterministic tests of Penstock nodes.
//!
//! A [`Network`] hands out transports for `sim://HOST`. A [`Cluster`] runs core nodes on one, under
//! a clock that moves only when it is told to. A [`Disk`] holds a log, and can lose power,
//! and so can a [`Flash`].
//! [`simulate`] puts them together in a random run, and [`Faults`] disturb a real transport.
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
mod disk;
mod faulty;
mod flag;
mod flash;
mod network;
mod run;
mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cluster::{Cluster, heap_region};
pub use disk::Disk;
pub use faulty::{Faults, Faulty};
pub use flash::{Flash, PowerCut};
pub use network::{Network, Stream};
pub use run::{Tally, simulate};
pub use transport::SimTransport;

/// A test that has panicked still drops its handles.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
