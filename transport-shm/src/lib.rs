//! Penstock's transport for `shm:///PATH`: shared memory between two processes on one Linux host.
//!
//! The two meet on a Unix socket at the path, and each passes the other a sealed piece of memory
//! with a ring of bytes in it. While both are awake, frames cross without a system call. The socket
//! stays open to wake a side that sleeps, and to show at once when a process has died.
//!
//! A node of the `penstock` crate has such a transport already. With the core alone, pass one to
//! the driver:
//!
//! ```
//! use penstock_core::Transport;
//! use penstock_shm::{ShmOptions, ShmTransport};
//!
//! let path = std::env::temp_dir().join(format!("job-{}.sock", std::process::id()));
//! let mut shm = ShmTransport::new(ShmOptions::new())?;
//! let mut url = String::from("shm://");
//! shm.listen(&path.to_string_lossy(), &mut url)?;
//! // driver.poll(cx, now, &mut [&mut shm])
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate is empty on other systems.

#![cfg(target_os = "linux")]

mod connection;
mod greeting;
mod memory;
mod options;
mod rings;
mod socket;
mod transport;

// `rings` takes its atomics from here, so that the loom models can swap in their own.
use std::sync::atomic;

pub use options::ShmOptions;
pub use transport::ShmTransport;
