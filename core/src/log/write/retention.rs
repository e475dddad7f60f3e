//! Deleting old records. Files are only ever unlinked, so a fetch under way keeps its bytes.

use core::ops::Deref;

use super::{Log, millis};
use crate::batch::NO_TIMESTAMP;
use crate::log::format::Segment;
use crate::log::storage::{open_existing, segments_from};
use crate::log::{FileKind, LogError, Storage};

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Deletes the oldest segments, as far as the retention settings allow.
    pub fn apply_retention(&mut self, now: i64) -> Result<(), LogError> {
        self.delete_before(self.retention_limit(now)?)
    }

    /// The offset below which [`apply_retention`](Self::apply_retention) would delete.
    pub fn retention_limit(&self, now: i64) -> Result<u64, LogError> {
        let storage = &*self.storage;
        let size_of = |base| open_existing(storage, FileKind::Log.of(base))?.size();
        let mut surplus = match self.config.retention_bytes {
            Some(kept) => self.view().bytes()?.checked_sub(kept),
            None => None,
        };
        if surplus.is_none() && self.config.retention_age.is_none() {
            return Ok(0);
        }
        for base in segments_from(storage, 0) {
            surplus =
                surplus.map_or(Ok(None), |it| size_of(base).map(|size| it.checked_sub(size)))?;
            if surplus.is_none() && !self.has_expired(base, now)? {
                return Ok(base);
            }
        }
        Ok(self.active.next_offset)
    }

    /// Makes `offset` the log's first, and deletes the segments that lie wholly below it.
    pub fn delete_before(&mut self, offset: u64) -> Result<(), LogError> {
        self.hide_before(offset)?;
        self.remove_hidden()
    }

    /// The first half of [`delete_before`](Self::delete_before), which removes no file. Give readers
    /// on other threads the new extent before the second.
    pub fn hide_before(&mut self, offset: u64) -> Result<(), LogError> {
        let (start, end) = (self.extent.start_offset, self.extent.end_offset);
        if offset > end {
            return Err(LogError::OutOfRange { start, end });
        }
        if offset > start {
            // An empty segment keeps the offsets from going back. On a full disk the old one does.
            if offset == end {
                self.roll().or_else(|_| self.check_running())?;
            }
            self.sync()?;
            // With the new start saved first, it does not matter which removals a crash undoes.
            self.or_stop(|log| {
                log.checkpoint.start_offset = offset;
                log.checkpoint.save(&*log.storage)?;
                Ok(log.checkpoint.mark(&*log.storage, log.active.size)?)
            })?;
            self.extent.start_offset = offset;
        }
        Ok(())
    }

    /// Deletes the segments that lie wholly below the log's first offset.
    pub fn remove_hidden(&mut self) -> Result<(), LogError> {
        self.check_running()?;
        let first_kept = self.storage.segment_at_or_before(self.extent.start_offset);
        while let Some(base) =
            self.storage.segment_at_or_after(0).filter(|&base| Some(base) < first_kept)
        {
            Segment::remove(&*self.storage, base)?;
        }
        Ok(())
    }

    fn has_expired(&self, base: u64, now: i64) -> Result<bool, LogError> {
        let Some(age) = self.config.retention_age else { return Ok(false) };
        let latest = match self.view().max_timestamp(base)? {
            NO_TIMESTAMP => self.storage.modified(FileKind::Log.of(base)),
            latest => Some(latest),
        };
        Ok(latest.is_some_and(|latest| now.saturating_sub(latest) > millis(age)))
    }
}
