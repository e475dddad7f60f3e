//! The shuffle through its public API, on a simulated network and clock.

mod checkpoints;
mod connections;
mod consumer;
mod credit;
mod events;
mod failures;
mod futures;
mod memory;
mod peer;
mod pinned;
mod pressure;
mod queues;
mod records;
mod routes;
mod serial;
mod support;
mod wire;
