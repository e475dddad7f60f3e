//! The `penstock` command, run as its users run it.

mod bench;
mod log;
mod logged;
mod send_and_recv;
mod shuffle;
mod support;
mod top;
