//! Loom models of the core, through its public API. `run` builds them with `--cfg loom`.
//!
//! Loom fails a model on a data race in a segment, on a deadlock, and so on a lost wake-up.

#![cfg(test)]

mod cursors;
mod pool;
mod support;
mod wake_ups;
