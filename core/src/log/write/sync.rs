//! Making appends durable.

use core::ops::Deref;

use super::log::{Log, extent_of};
use crate::log::error::LogError;
use crate::log::format::{Checkpoint, Position, Segment};
use crate::log::storage::{FileKind, Storage, StorageError, segments_from};

/// A sync that can run while the log is appended to, so that many appends share one.
/// Only one may be under way at a time.
#[derive(Debug)]
#[must_use = "nothing is durable until the sync is run and finished"]
pub struct PendingSync {
    first_segment: u64,
    last_segment: u64,
    last_size: u64,
    end: Position,
    outcome: Option<Result<(), StorageError>>,
}

impl PendingSync {
    /// Does the slow part. Pass the result to [`Log::finish_sync`].
    pub fn run(mut self, storage: &dyn Storage) -> Self {
        let mut sealed =
            segments_from(storage, self.first_segment).take_while(|&base| base < self.last_segment);
        let rolled = self.first_segment < self.last_segment;
        self.outcome = Some(
            sealed
                .try_for_each(|base| Segment::sync(storage, base))
                .and_then(|()| storage.sync(FileKind::Log.of(self.last_segment)))
                .and_then(|()| if rolled { storage.sync_directory() } else { Ok(()) }),
        );
        self
    }
}

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Records below this offset survive a power cut.
    pub fn durable_offset(&self) -> u64 {
        self.durable_offset
    }

    /// Makes everything durable. If that fails, the log stops: a storage may drop what it could not
    /// write, and report success the next time.
    pub fn sync(&mut self) -> Result<(), LogError> {
        let pending = self.begin_sync()?.map(|pending| pending.run(&*self.storage));
        pending.map_or(Ok(()), |pending| self.finish_sync(pending))
    }

    /// The first of three steps that make up [`sync`](Self::sync), unless there is nothing to do.
    pub fn begin_sync(&self) -> Result<Option<PendingSync>, LogError> {
        self.check_running()?;
        let first_segment = self.checkpoint.synced.base;
        let last_segment = self.active.base;
        let needed = self.durable_offset < self.active.next_offset || first_segment < last_segment;
        let last_size = self.active.size;
        let end = self.extent.end();
        Ok(needed.then_some(PendingSync {
            first_segment,
            last_segment,
            last_size,
            end,
            outcome: None,
        }))
    }

    /// The last step, after [`PendingSync::run`].
    pub fn finish_sync(&mut self, pending: PendingSync) -> Result<(), LogError> {
        let outcome =
            pending.outcome.ok_or(LogError::invalid("a sync must be run before it is finished"))?;
        self.or_stop(|log| {
            outcome?;
            // A truncation or a later sync may have overtaken this one.
            let overtaken = pending.end.offset < log.durable_offset
                || pending.last_segment < log.checkpoint.synced.base;
            if overtaken || pending.end.epoch != log.extent.end().epoch {
                return Ok(());
            }
            if pending.last_segment > log.checkpoint.synced.base {
                log.checkpoint.synced = Segment::empty(pending.last_segment);
                log.checkpoint.save(&*log.storage)?;
            }
            log.checkpoint.mark(&*log.storage, pending.last_size, pending.end.offset)?;
            log.durable_offset = pending.end.offset;
            Ok(())
        })
    }

    /// Syncs every file, and saves a checkpoint of the log as it is.
    pub(super) fn sync_and_checkpoint(&mut self) -> Result<(), LogError> {
        sync_all(&*self.storage, &mut self.checkpoint, &self.active)?;
        self.extent = extent_of(&*self.storage, &self.checkpoint, &self.active);
        self.durable_offset = self.active.next_offset;
        Ok(())
    }
}

/// Syncs every file of a log that ends with `active`, and then saves a checkpoint that says so.
#[cfg_attr(not(feature = "std"), inline(never))]
pub(super) fn sync_all(
    storage: &dyn Storage,
    checkpoint: &mut Checkpoint,
    active: &Segment,
) -> Result<(), StorageError> {
    let first = checkpoint.synced.base.min(active.base);
    segments_from(storage, first).try_for_each(|base| Segment::sync(storage, base))?;
    storage.sync_directory()?;
    checkpoint.start_offset = checkpoint.start_offset.min(active.next_offset);
    checkpoint.gapless_from = checkpoint.gapless_from.min(active.next_offset);
    checkpoint.compacted_offset = checkpoint.compacted_offset.min(active.base);
    checkpoint.synced = *active;
    checkpoint.save(storage)
}
