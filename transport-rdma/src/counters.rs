//! What a transport has done.

use std::sync::{Arc, Mutex, PoisonError};

/// A view of a transport's counts that outlives handing the transport to a node.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<Counts>>);

/// Totals since the transport was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Payloads that were sent from the segment they were written in.
    pub sent_from_segments: u64,
    /// Payloads that were sent from a registered mapping of their file.
    pub sent_from_files: u64,
    /// Payloads that were first copied from their file to a segment.
    pub sent_from_copies: u64,
    /// Payloads that arrived, each in the segment that it is read from.
    pub received: u64,
    /// Calls that posted a chain of sends.
    pub send_doorbells: u64,
    /// Calls that posted a chain of receives.
    pub receive_doorbells: u64,
}

impl Counters {
    /// The counts at this moment.
    pub fn get(&self) -> Counts {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}
