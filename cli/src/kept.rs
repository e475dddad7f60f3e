//! A batch partition whose files are deleted however the command ends, short of being killed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use penstock::Node;
use penstock::batch_edge::{self, BatchPartition};

use crate::shutdown;

/// Another thread's handle on the partition, which is `None` once the files have been deleted.
#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<Option<BatchPartition>>>);

/// Dropping this deletes the files, even while other threads still share them.
pub(crate) struct KeptBatch(Shared);

impl KeptBatch {
    pub(crate) fn new(partition: BatchPartition) -> Self {
        let shared = Shared(Arc::new(Mutex::new(Some(partition))));
        let on_signal = shared.clone();
        shutdown::then(move || on_signal.delete());
        Self(shared)
    }

    pub(crate) fn share(&self) -> Shared {
        self.0.clone()
    }

    pub(crate) fn delete(self) -> Result<()> {
        self.0.delete()
    }
}

impl Drop for KeptBatch {
    fn drop(&mut self) {
        drop(self.0.lock().take());
    }
}

impl Shared {
    /// Also returns when the files have been deleted.
    pub(crate) fn wait_until_acknowledged(&self, node: &Node) -> Result<()> {
        loop {
            let polled = self.lock().as_ref().map(BatchPartition::try_wait_until_acknowledged);
            match polled.transpose()? {
                Some(Poll::Pending) => node.poll(Duration::MAX),
                _ => return Ok(()),
            }
        }
    }

    fn delete(&self) -> Result<()> {
        Ok(self.lock().take().map_or(Ok(()), BatchPartition::delete)?)
    }

    fn lock(&self) -> MutexGuard<'_, Option<BatchPartition>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Says what an error of the library means for someone who runs the command.
pub(crate) fn explain(error: batch_edge::Error) -> Error {
    match error {
        // At least half of the memory is for sorting.
        batch_edge::Error::TooLittleMemory { needed, .. } => {
            let least = (2 * needed).div_ceil(1 << 10);
            anyhow!("the memory is too little for so many consumers; give --memory {least}KiB")
        }
        batch_edge::Error::Locked(path) => {
            anyhow!("{path:?} is in use by another process; give each its own directory")
        }
        other => other.into(),
    }
}
