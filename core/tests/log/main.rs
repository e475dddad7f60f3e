//! Batches and the log through their public API, on a simulated disk and network.
//!
//! A test that names another implementation guards against a fault which that one shipped.

mod batches;
mod compaction;
mod crashes;
mod damage;
mod failed_syncs;
mod logged;
mod lookups;
mod lost_files;
mod ram;
mod served;
mod support;
mod upkeep;
