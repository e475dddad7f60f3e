//! Deleting old records. Files are only ever unlinked, so a fetch under way keeps its bytes.

use core::ops::Deref;

use super::log::{Log, millis};
use crate::batch::NO_TIMESTAMP;
use crate::log::error::LogError;
use crate::log::format::Segment;
use crate::log::storage::{
    FileKind, Storage, StorageError, file_size, open_existing, segments_from,
};

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Deletes the oldest segments, as far as the retention settings allow.
    pub fn apply_retention(&mut self, now: i64) -> Result<(), LogError> {
        self.delete_before(self.retention_limit(now)?)
    }

    /// The offset below which [`apply_retention`](Self::apply_retention) would delete.
    pub fn retention_limit(&self, now: i64) -> Result<u64, LogError> {
        let storage = &*self.storage;
        let mut surplus =
            self.config.retention_bytes.and_then(|kept| self.bytes().checked_sub(kept));
        if surplus.is_none() && self.config.retention_age.is_none() {
            return Ok(0);
        }
        // With nothing to delete the start must stay, or it would hide segments that vanished.
        let mut limit = self.extent.start_offset.min(storage.segment_at_or_after(0).unwrap_or(0));
        for base in segments_from(storage, 0) {
            if let Some(bytes) = surplus {
                surplus =
                    bytes.checked_sub(open_existing(storage, FileKind::Log.of(base))?.size()?);
            }
            if surplus.is_some() || self.has_expired(base, now)? {
                limit = self.view().end_of(base);
            } else if !self.has_only_placeholders(base) {
                break;
            }
        }
        Ok(limit)
    }

    /// When the oldest segment will expire if nothing is added to it. `None` if the log is empty, or
    /// nothing expires.
    #[doc(hidden)]
    pub fn next_expiry(&self) -> Result<Option<i64>, LogError> {
        let view = self.view();
        let oldest = view.segments().find(|&base| !self.has_only_placeholders(base));
        let Some((base, age)) = oldest.zip(self.config.retention_age) else { return Ok(None) };
        let latest = self.or_file_time(view.max_timestamp(base)?, base);
        Ok(Some(latest.saturating_add(millis(age)).saturating_add(1)))
    }

    /// Makes `offset` the log's first, and deletes the segments that lie wholly below it.
    pub fn delete_before(&mut self, offset: u64) -> Result<(), LogError> {
        self.hide_before(offset)?;
        self.remove_hidden()
    }

    /// The first half of [`delete_before`](Self::delete_before), which removes no file. Give readers
    /// on other threads the new extent before the second.
    pub fn hide_before(&mut self, offset: u64) -> Result<(), LogError> {
        let start = self.extent.start_offset;
        let end = self.extent.end_offset;
        if offset > end {
            return Err(LogError::OutOfRange { start, end });
        }
        if offset > start {
            // Deleting every record leaves an empty segment, which keeps the offsets from going
            // back. If the disk is too full to make one, the old segment stays.
            if offset == end {
                self.roll().or_else(|_| self.check_running())?;
            }
            self.sync()?;
            // With the new start saved first, it does not matter which removals a crash undoes.
            self.or_stop(|log| {
                log.checkpoint.start_offset = offset;
                Ok(log.checkpoint.save_and_mark(&*log.storage)?)
            })?;
            self.extent.start_offset = offset;
        }
        Ok(())
    }

    /// Deletes the segments that lie wholly below the log's first offset.
    pub fn remove_hidden(&mut self) -> Result<(), LogError> {
        self.check_running()?;
        let start = self.extent.start_offset;
        Ok(remove_segments_before(&*self.storage, start, &mut self.sealed_bytes)?)
    }

    /// A segment whose records have no time goes by that of its file.
    pub(super) fn or_file_time(&self, timestamp: i64, base: u64) -> i64 {
        match timestamp {
            NO_TIMESTAMP => self.storage.modified(FileKind::Log.of(base)).unwrap_or(timestamp),
            _ => timestamp,
        }
    }

    /// A segment in which compaction has left no time has no age either, so it goes with the next one.
    fn has_only_placeholders(&self, base: u64) -> bool {
        let mut has_only_those = true;
        let scanned = self.view().scan(base, |_, header| {
            has_only_those = header.count() == 0 && header.max_timestamp() == NO_TIMESTAMP;
            has_only_those
        });
        has_only_those && scanned.is_ok()
    }

    fn has_expired(&self, base: u64, now: i64) -> Result<bool, LogError> {
        let Some(age) = self.config.retention_age else { return Ok(false) };
        let is_old = |timestamp| {
            let latest = match timestamp {
                // A damaged segment goes by its file's time, or it would stop retention for good.
                Ok(NO_TIMESTAMP) | Err(LogError::Damaged(_)) => {
                    self.storage.modified(FileKind::Log.of(base))
                }
                Ok(latest) => Some(latest),
                Err(error) => return Err(error),
            };
            Ok(latest.is_some_and(|latest| now.saturating_sub(latest) > millis(age)))
        };
        // The time index has no checksum. So it is trusted when it says to keep a segment, and
        // checked when it says to delete one.
        let view = self.view();
        Ok(is_old(view.max_timestamp(base))? && is_old(view.scan_max_timestamp(base))?)
    }
}

/// Removes the segments that lie wholly below `offset`, and takes their size off `sealed_bytes`.
pub(super) fn remove_segments_before(
    storage: &dyn Storage,
    offset: u64,
    sealed_bytes: &mut u64,
) -> Result<(), StorageError> {
    let first_kept = storage.segment_at_or_before(offset);
    while let Some(base) = storage.segment_at_or_after(0).filter(|&base| Some(base) < first_kept) {
        let size = file_size(storage, FileKind::Log.of(base))?;
        Segment::remove(storage, base)?;
        *sealed_bytes = sealed_bytes.saturating_sub(size);
    }
    Ok(())
}
