//! When a log is due for compaction, and how far one may reach.

use core::ops::Deref;

use super::config::CompactionConfig;
use crate::batch::NO_TIMESTAMP;
use crate::log::error::LogError;
use crate::log::storage::{FileKind, Storage, file_size};
use crate::log::write::log::{Log, millis};

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// The time from which [`compact`](Self::compact) is due, as the log is now. It may be in the
    /// past. `None` means that only an append can make it due.
    pub fn compaction_due(&self, config: &CompactionConfig) -> Result<Option<i64>, LogError> {
        let mut due = self.roll_deadline(config);
        let mut sooner = |time: i64| due = Some(due.map_or(time, |due| due.min(time)));
        let size_of = |base| file_size(&*self.storage, FileKind::Log.of(base));
        let unclean_bytes = self.dirty_segments().map(size_of).sum::<Result<u64, _>>()?;
        let clean_bytes = self.sealed_bytes.saturating_sub(unclean_bytes);

        let mut dirty_bytes = 0;
        let mut old_enough = i64::MIN;
        for (index, base) in self.dirty_segments().enumerate() {
            old_enough = old_enough.max(self.old_enough(base, config)?);
            if let (0, Some(max_lag)) = (index, config.max_lag) {
                sooner(old_enough.max(self.first_time(base)?.saturating_add(millis(max_lag))));
            }
            dirty_bytes += size_of(base)?;
            if dirty_bytes as f64 > config.min_dirty_ratio * (clean_bytes + dirty_bytes) as f64 {
                sooner(old_enough);
                break;
            }
        }
        Ok(due)
    }

    /// When the last segment must be rolled, so that its first record is compacted in time.
    pub(super) fn roll_deadline(&self, config: &CompactionConfig) -> Option<i64> {
        let max_lag = config.max_lag.filter(|_| self.active.size > 0)?;
        // Records that come with old times would otherwise each get a segment of their own.
        let since = self.active.first_timestamp.max(self.active_since.unwrap_or(NO_TIMESTAMP));
        Some(since.saturating_add(millis(max_lag)))
    }

    pub(super) fn first_dirty_offset(&self) -> u64 {
        self.checkpoint.compacted_offset.max(self.extent.start_offset)
    }

    /// The base offset of the first segment that is too young, which the last always is.
    pub(super) fn first_uncleanable_offset(
        &self,
        config: &CompactionConfig,
        now: i64,
    ) -> Result<u64, LogError> {
        for base in self.dirty_segments() {
            if self.old_enough(base, config)? > now {
                return Ok(base);
            }
        }
        Ok(self.active.base)
    }

    /// The sealed segments that hold records which no compaction has seen.
    fn dirty_segments(&self) -> impl Iterator<Item = u64> {
        let segments = self.view().segments_from(self.first_dirty_offset());
        segments.take_while(|&base| base < self.active.base)
    }

    /// The time at which the segment has waited out the least lag.
    fn old_enough(&self, base: u64, config: &CompactionConfig) -> Result<i64, LogError> {
        if config.min_lag.is_zero() {
            return Ok(i64::MIN);
        }
        let latest = self.or_file_time(self.view().max_timestamp(base)?, base);
        Ok(latest.saturating_add(millis(config.min_lag)))
    }

    fn first_time(&self, base: u64) -> Result<i64, LogError> {
        let mut first = NO_TIMESTAMP;
        self.view().scan(base, |_, header| {
            first = header.max_timestamp();
            header.count() == 0
        })?;
        Ok(self.or_file_time(first, base))
    }
}
