//! The `penstock` command, run as its users run it.

mod bench;
mod send_and_recv;
mod shuffle;
mod support;
