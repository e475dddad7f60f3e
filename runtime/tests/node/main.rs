//! Nodes on real threads and real loopback sockets.

mod addresses;
mod large_records;
mod lifecycle;
mod support;
mod threads;
