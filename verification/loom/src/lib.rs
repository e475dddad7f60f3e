//! Loom models of the core, through its public API, and of the runtime's threads, from their own
//! source files. `run` builds them with `--cfg loom`.
//!
//! Loom fails a model on a data race in a segment, on a deadlock, and so on a lost wake-up.

#![cfg(test)]

mod cursors;
mod events;
mod io;
mod pool;
mod support;
mod wake_ups;
