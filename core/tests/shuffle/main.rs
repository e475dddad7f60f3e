//! The shuffle through its public API, on a simulated network and clock.

mod connections;
mod credit;
mod failures;
mod memory;
mod queues;
mod records;
mod routes;
mod support;
mod wire;
