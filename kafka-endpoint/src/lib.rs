//! Lets stock Kafka clients produce to and fetch from Penstock's logs.
//!
//! **This is one node, with no replication and no transactional producers.** It has topics with
//! their own retention and compaction, idempotent producers, durable committed offsets and classic
//! consumer groups, which is what Kafka Streams needs. Consumers can read only committed records.
//!
//! ```
//! use penstock::batch::NewRecord;
//! use penstock::log::{Durability, Log};
//! use penstock_kafka::Endpoint;
//!
//! # let (root, elsewhere) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! // Clients make and use topics in `root`.
//! let endpoint = Endpoint::builder(&root).partitions(4).open()?;
//!
//! // They also read and write this log, to which the program appends itself.
//! let log = Log::builder(Durability::EachAppend).open(elsewhere.path().join("readings-0"))?;
//! endpoint.serve("readings", [log.clone()])?;
//! log.append(&[NewRecord::new(b"21.5")])?;
//!
//! println!("bootstrap.servers={}", endpoint.listen("127.0.0.1:0")?);
//! endpoint.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Clients give a topic its settings, such as `cleanup.policy=compact`, and those outlive a restart.
//! Where it has none, it follows [`EndpointBuilder::logs`].
//!
//! An endpoint runs on a few threads of its own, however many partitions it has, and whether or not
//! its program is async.
//!
//! # Features
//!
//! `tls` adds `EndpointBuilder::tls`, for mutual TLS.

/// A warning that clients can cause at will, and could fill the operator's log with. After the
/// first 16 from one place, only the 32nd, the 64th and so on are warnings. The rest are logged at
/// the debug level.
macro_rules! warn {
    ($($message:tt)*) => {{
        static COUNT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        match COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            count if count <= 16 || count.is_power_of_two() => tracing::warn!($($message)*),
            _ => tracing::debug!($($message)*),
        }
    }};
}

mod api;
mod broker_root;
mod builder;
mod endpoint;
mod error;
mod groups;
mod net;
mod topics;
mod wire;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

pub use builder::EndpointBuilder;
pub use endpoint::Endpoint;
pub use error::Error;

/// A connection that panics takes no other with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells the operator if a log that has just been opened has lost its end. Returns whether it has.
fn warn_of_loss(log: &penstock::log::Log) -> bool {
    let missing = log.recovered().missing_bytes;
    if missing > 0 {
        let end = log.durable_offset();
        tracing::warn!(
            "{:?} has been cut: {missing} bytes that were synced are missing, and with them the \
             records from offset {end} on. New records will get those offsets",
            log.path()
        );
    }
    missing > 0
}

/// The time in milliseconds since 1970.
fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// For ids that must differ from those of every earlier run, with nothing stored.
fn random() -> u64 {
    RandomState::new().hash_one(())
}
