//! The changes to groups that are on their way to the disk, and the requests that wait for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{Notify, watch};

use crate::wire::Code;

/// The latest record of each group that has changed. `None` deletes the group.
pub(super) type Changes = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Default)]
pub(super) struct Unsaved {
    changes: Changes,
    /// How many changes there have ever been.
    count: u64,
    noted: Arc<Notify>,
    progress: watch::Sender<Progress>,
}

/// The outcome of the latest attempt to store changes.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// The attempt was for this many changes, counted from the very first.
    pub(super) count: u64,
    pub(super) has_failed: bool,
}

impl Unsaved {
    pub(super) fn note(&mut self, name: &str, record: Option<Vec<u8>>) {
        self.changes.insert(name.to_owned(), record);
        self.count += 1;
        self.noted.notify_one();
    }

    /// The task that stores the changes waits on this for the next one.
    pub(super) fn notifier(&self) -> Arc<Notify> {
        self.noted.clone()
    }

    /// Returns the changes, and the count to [report](Self::report) for them.
    pub(super) fn take(&mut self) -> (Changes, u64) {
        (std::mem::take(&mut self.changes), self.count)
    }

    pub(super) fn report(&self, progress: Progress) {
        self.progress.send_replace(progress);
    }

    pub(super) fn saved(&self) -> impl Future<Output = Result<(), Code>> + use<> {
        let (count, mut progress) = (self.count, self.progress.subscribe());
        async move {
            match progress.wait_for(|it| it.count >= count).await {
                Ok(it) if !it.has_failed => Ok(()),
                _ => Err(Code::CoordinatorNotAvailable),
            }
        }
    }
}
