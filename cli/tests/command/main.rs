//! The `penstock` command, run as its users run it.

mod bench;
mod log;
mod send_and_recv;
mod shuffle;
mod support;
