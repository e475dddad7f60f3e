//! Nodes on real threads and real loopback sockets.

mod addresses;
mod checkpoints;
mod faults;
mod large_records;
mod lifecycle;
mod logged;
mod support;
mod threads;
