//! The endpoint on loopback. Requests are written, and responses read, by the `kafka-protocol` crate.
//! `verification/kafka` has the real clients.

mod batches;
mod commits;
mod embedding;
mod groups;
mod idempotence;
mod isolation;
mod limits;
mod pinned;
mod settings;
mod support;
mod topics;
mod versions;
