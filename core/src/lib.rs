//! The core of Penstock: a stream processor's shuffle, with no allocator, no I/O and no clock.
//!
//! [`start`] carves a node out of one [`Region`] of memory, and returns its two halves. The
//! [`Exchange`] opens [`ResultPartition`]s to write records to and [`InputGate`]s to read them from.
//! The [`Driver`] runs timers, and moves bytes between nodes over any [`Transport`].
//!
//! Nothing here blocks. A call that cannot go on says so, and the matching `poll_` call arranges
//! for a [`Waker`](core::task::Waker) to be woken. [`ResultPartition::emit`], [`InputGate::advance`]
//! and [`Driver::run`] are futures for any executor. On a host, the `penstock` crate adds memory,
//! threads, a clock and TCP.
//!
//! ```
//! use penstock_core::{Config, GateOptions, Limits, PartitionId, PartitionOptions};
//! use penstock_core::{Region, Route, Source, Step};
//!
//! const LIMITS: Limits = {
//!     let mut limits = Limits::new(4);
//!     limits.segment_size = 256;
//!     limits
//! };
//! # let memory: &'static mut [u8; LIMITS.bytes()] = Box::leak(Box::new([0; LIMITS.bytes()]));
//! // `memory` is a `&'static mut [u8; LIMITS.bytes()]`.
//! let (exchange, _driver) = penstock_core::start(Region::new(memory), &Config::new(LIMITS))?;
//!
//! let readings = PartitionId::new("readings", 0);
//! let mut partition = exchange.partition(readings, Route::forward(), PartitionOptions::new())?;
//! let mut gate = exchange.gate(&[Source::local(readings, 0)], GateOptions::new())?;
//!
//! partition.try_emit(b"21.5")?;
//! partition.finish()?;
//!
//! assert_eq!(gate.try_advance()?, Step::Record);
//! assert_eq!(gate.bytes(), b"21.5");
//! assert_eq!(gate.try_advance()?, Step::End);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Items that these pages hide are for Penstock's other crates, and may change in any version.
//!
//! # Features
//!
//! - `std` guards the node's tables with a mutex, and lets `String` and `Vec<u8>` be keys. Without
//!   it, the program must link an implementation of the `critical-section` crate.
//! - `compact` is for small chips. Errors keep their types and lose their text, and the names of
//!   edges, nodes and logs are shorter. The wire stays the same. It does nothing together with `std`.
//! - `embedded-io` makes a byte stream of a UART, for a [`SerialTransport`](transport::SerialTransport).
//! - `embedded-io-async` adds `Driver::run_link`, which runs a link over an async UART or socket.
//! - `defmt` implements `defmt::Format` for errors, ids, options and the other plain values.

#![no_std]

#[cfg(any(feature = "std", test, loom))]
extern crate std;

mod linking;
mod sync;
mod text;
mod time;
mod trace;

mod table;

mod memory;

pub mod batch;
pub mod log;

mod shuffle;

pub mod logged;
#[doc(hidden)]
pub mod spill;

pub mod transport;

mod link;
mod node;

mod futures;
#[cfg(all(test, not(loom)))]
mod testing;

#[doc(hidden)]
pub use batch::in_flight_checksum;
#[cfg(feature = "embedded-io-async")]
pub use futures::Connect;
pub use futures::Timer;
pub use link::{Driver, Token};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use link::{Outline, Responder, Responders};
pub use memory::{ALIGNMENT_MAX, Buffer, Region};
pub use node::{Config, Footprint, StartError, start};
pub use shuffle::*;
#[cfg(all(feature = "std", debug_assertions, not(loom)))]
#[doc(hidden)]
pub use sync::audit::{LockCounts, take_lock_counts};
pub use text::Detail;
pub use time::Instant;
#[doc(inline)]
pub use transport::Transport;
