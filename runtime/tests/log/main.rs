//! Logs in real files, with real threads, processes and sockets.
//!
//! A test that names another implementation guards against a fault which that one shipped.

mod acknowledging;
#[cfg(all(feature = "gzip", feature = "lz4", feature = "snappy", feature = "zstd"))]
mod codecs;
mod collecting;
mod compacting;
mod kills;
mod reading;
mod refreshing;
mod sinking;
mod small_device;
mod support;
mod writing;
