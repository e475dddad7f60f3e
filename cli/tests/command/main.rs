//! The `penstock` command, run as its users run it.

mod access;
mod batch;
mod bench;
mod collect;
mod formats;
mod log;
mod logged;
mod lost_files;
mod rdma;
mod send_and_recv;
mod serial;
mod shuffle;
mod signals;
mod stdio;
mod support;
mod top;
