//! Keeping the disk away from the threads that do a node's I/O.
//!
//! A fetch is planned by one of the node's disk threads, which then brings the answer into memory a
//! window at a time. The driver sends only what is there, and other channels go on meanwhile.

mod answer;
mod changes;
mod serving;
mod threads;
mod window;

pub(crate) use answer::{Answer, Disk, Planned};
pub(crate) use serving::Serving;
pub(crate) use window::in_memory;
