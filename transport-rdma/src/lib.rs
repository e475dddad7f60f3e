//! Penstock's transport for `rdma://HOST:PORT`: reliable connections over InfiniBand, RoCE or iWARP.
//!
//! The node's segments are registered once. A buffer is sent from its segment and lands in one of
//! the receiver's, and no peer is given a key to any memory. A node of the `penstock` crate that is
//! built with its `rdma` or `rdma-mummy` feature has such a transport already.
//!
//! The crate is empty unless one of its features chooses the bindings.

#![cfg(any(feature = "rdma-sys", feature = "rdma-mummy-sys"))]

mod causes;
mod connection;
mod counters;
mod devices;
mod files;
mod manager;
mod options;
mod setup;
mod sleep;
mod transport;
mod verbs;
mod window;

pub use counters::{Counters, Counts};
pub use options::RdmaOptions;
pub use transport::RdmaTransport;
