//! Nodes on real threads and real loopback sockets.

mod addresses;
mod auto_traits;
mod awaiting;
mod batch;
mod batch_losses;
mod bulk;
mod checkpoints;
mod faults;
mod in_flight;
mod io_threads;
mod large_records;
mod lifecycle;
#[cfg(debug_assertions)]
mod locks;
mod logged;
mod logged_losses;
mod logged_neighbours;
mod memory;
mod not_waiting;
mod options;
mod rescaling;
mod reserving;
mod retrying;
mod slow_disks;
mod support;
mod threads;
mod unions;
