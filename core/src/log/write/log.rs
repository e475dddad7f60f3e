//! The state of a log that is open for writing, and appending to it.

use core::fmt;
use core::ops::{Deref, Range};
use core::time::Duration;

use super::config::LogConfig;
use crate::batch::{Batch, BatchHeader, Codecs, NO_TIMESTAMP};
use crate::linking;
use crate::log::error::LogError;
use crate::log::format::{Checkpoint, Indexed, NewEntries, Position, Segment};
use crate::log::read::{Extent, View};
use crate::log::storage::{FileKind, Storage, StorageError, file_size, sealed_segments};
use crate::text::IS_COMPACT;

/// What opening a log found at its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Recovered {
    /// The bytes of a torn tail that were cut off.
    pub cut_bytes: u64,
    /// Bytes that had been synced and were gone, because something else had cut the file.
    pub missing_bytes: u64,
    /// How many offsets those bytes held. The next records get the same ones. After a crash of
    /// version 0.1 this may be too low.
    pub missing_offsets: u64,
}

/// Appends to a log, in a [`Storage`] that no other writes. The module's front page has an example.
///
/// Nothing is durable until it is [synced](Self::sync). Dropping the log without
/// [closing](Self::close) it is like a crash. Each `now` is in milliseconds since 1970.
pub struct Log<S> {
    pub(super) storage: S,
    pub(super) config: LogConfig,
    pub(super) active: Segment,
    /// When the active segment was first appended to, for records that have no time of their own.
    pub(super) active_since: Option<i64>,
    /// Index entries that are held back so that one write takes several, and how far the index
    /// files reach without them.
    pub(super) unwritten: Option<(NewEntries<{ if IS_COMPACT { 1 } else { 4 } }>, Indexed)>,
    /// The size of the segments before the active one, so that retention need not open them all.
    pub(super) sealed_bytes: u64,
    pub(super) leader_epoch: i32,
    pub(super) checkpoint: Checkpoint,
    pub(super) extent: Extent,
    pub(super) durable_offset: u64,
    pub(super) recovered: Recovered,
    pub(super) stopped: Option<StorageError>,
}

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Adds a batch, wholly or not at all, and returns the offsets that it was given.
    ///
    /// Unless it is fresh from a builder, its records are checked, for which `codecs` may be needed.
    #[cfg_attr(not(feature = "std"), inline(never))]
    pub fn append(
        &mut self,
        batch: &Batch<'_>,
        now: i64,
        codecs: &mut dyn Codecs,
    ) -> Result<Range<u64>, LogError> {
        self.check_running()?;
        let append_time = self.config.log_append_time.then_some(now);
        let header =
            batch.stamp(self.active.next_offset, self.leader_epoch, append_time, codecs)?;
        if linking::LOG_METADATA.is_set()
            && header.is_transactional()
            && self.checkpoint.has_no_transactions
        {
            self.set_has_no_transactions(false)?;
        }
        if self.must_roll(&header, now) {
            self.roll()?;
        }
        let name = FileKind::Log.of(self.active.base);
        let size = self.active.size;
        if let Err(error) = self.storage.write(name, size, &[header.as_bytes(), batch.body()]) {
            // Unless the cut is synced, a power cut could bring these bytes back among later ones.
            self.or_stop(|log| {
                Ok(log.storage.cut(name, size).and_then(|()| log.storage.sync(name))?)
            })?;
            return Err(error.into());
        }
        let (entries, _) =
            self.unwritten.get_or_insert((NewEntries::default(), self.active.indexed));
        self.active.add(&header, self.config.index_interval, entries);
        // Each large batch gets an index entry. Writing each entry at once would add a fifth to the
        // cost of the batch.
        if entries.is_full() || header.size() as u64 <= self.config.index_interval.into() {
            self.write_index();
        }
        self.active_since.get_or_insert(now);
        self.extent.end_offset = self.active.next_offset;
        self.extent.last_size = self.active.size;
        Ok(header.base_offset()..header.next_offset())
    }

    /// Starts a new segment, unless the last is empty.
    pub fn roll(&mut self) -> Result<(), LogError> {
        self.check_running()?;
        if self.active.size > 0 {
            self.write_index();
            self.active.seal(&*self.storage)?;
            let next = Segment::create(&*self.storage, self.active.next_offset)?;
            self.sealed_bytes += self.active.size;
            self.active = next;
            self.active_since = None;
            self.extent.last_segment = self.active.base;
            self.extent.last_size = 0;
        }
        Ok(())
    }

    /// Syncs everything, and notes that the next opening has nothing to recover.
    pub fn close(&mut self) -> Result<(), LogError> {
        self.or_stop(|log| {
            log.write_index();
            // If the disk has no space for the last time entry, a lookup by time scans for it
            // instead.
            log.active.seal(&*log.storage).or_else(|_| log.active.trim_indexes(&*log.storage))?;
            log.checkpoint.open = false;
            log.sync_and_checkpoint()
        })?;
        self.stopped = Some(StorageError::new("it was closed"));
        Ok(())
    }

    /// Changes the settings of an open log, except for its identity. They apply from the next call on.
    #[doc(hidden)]
    pub fn reconfigure(&mut self, config: LogConfig) -> Result<(), LogError> {
        config.check()?;
        self.config = LogConfig { identity: self.config.identity, ..config };
        Ok(())
    }

    /// How far the log may be read. Copy it to read on another thread.
    pub fn extent(&self) -> &Extent {
        &self.extent
    }

    /// The log as it is now.
    pub fn view(&self) -> View<'_> {
        View::new(&*self.storage, &self.extent)
    }

    /// What opening the log found.
    pub fn recovered(&self) -> Recovered {
        self.recovered
    }

    /// The offsets beyond the log's end that it has once held durably, and then lost or truncated.
    /// New records get them again.
    #[doc(hidden)]
    pub fn reused_offsets(&self) -> Range<u64> {
        self.active.next_offset..self.checkpoint.furthest_offset.max(self.active.next_offset)
    }

    /// Checks a position, and makes sure that the log's next few crashes do not make it forget that the
    /// position holds. Those of the epochs after it may then be refused sooner.
    #[doc(hidden)]
    pub fn keep_position(&mut self, position: Position) -> Result<(), LogError> {
        self.extent.check(position)?;
        self.or_stop(|log| {
            log.checkpoint.epochs.make_room_after(position.epoch);
            if log.extent.epochs != log.checkpoint.epochs {
                log.extent.epochs = log.checkpoint.epochs;
                log.checkpoint.save_and_mark(&*log.storage)?;
            }
            Ok(())
        })
    }

    /// Saves whether the log is known to have no transactional batch, which spares its readers a scan.
    #[doc(hidden)]
    #[cold]
    pub fn set_has_no_transactions(&mut self, has_none: bool) -> Result<(), LogError> {
        self.or_stop(|log| {
            log.checkpoint.has_no_transactions = has_none;
            log.extent.has_no_transactions = has_none;
            Ok(log.checkpoint.save_and_mark(&*log.storage)?)
        })
    }

    /// The size of all segments together.
    pub(crate) fn bytes(&self) -> u64 {
        self.sealed_bytes + self.active.size
    }

    /// A failure is ignored, because batches are stored whether or not they are indexed. The next
    /// append tries again.
    pub(super) fn write_index(&mut self) {
        if let Some((entries, written)) = &mut self.unwritten
            && self.active.write(&*self.storage, entries).is_err()
        {
            self.active.indexed = *written;
            // Entries that did get written would be left out of order, behind the next ones.
            // If they cannot be removed the log stops, and the next call reports that.
            let _ = self.or_stop(|log| Ok(log.active.trim_indexes(&*log.storage)?));
        }
        self.unwritten = None;
    }

    fn must_roll(&self, header: &BatchHeader, now: i64) -> bool {
        let age = match self.active.first_timestamp {
            ..=NO_TIMESTAMP => now.saturating_sub(self.active_since.unwrap_or(now)),
            first => header.max_timestamp().saturating_sub(first),
        };
        self.active.size + header.size() as u64 > self.config.segment_bytes.into()
            || age > millis(self.config.segment_age)
            || !self.active.can_index(header)
    }

    pub(super) fn check_running(&self) -> Result<(), LogError> {
        self.stopped.map_or(Ok(()), |error| Err(LogError::Stopped(error)))
    }

    /// Runs `steps`, and stops the log if they fail, because the files may then differ from what
    /// the log believes.
    pub(super) fn or_stop(
        &mut self,
        steps: impl FnOnce(&mut Self) -> Result<(), LogError>,
    ) -> Result<(), LogError> {
        self.check_running()?;
        steps(self).or_else(|error| {
            self.stopped = Some(match error {
                LogError::Storage(error) | LogError::Stopped(error) => error,
                other => StorageError::new(other),
            });
            self.check_running()
        })
    }
}

/// Works out a log's extent from its checkpoint and its last segment.
pub(super) fn extent_of(
    storage: &dyn Storage,
    checkpoint: &Checkpoint,
    active: &Segment,
) -> Extent {
    Extent {
        epochs: checkpoint.epochs,
        start_offset: checkpoint.start_offset,
        end_offset: active.next_offset,
        gapless_from: checkpoint.gapless_from,
        first_segment: storage.segment_at_or_after(0).unwrap_or(active.base),
        last_segment: active.base,
        last_size: active.size,
        has_no_transactions: checkpoint.has_no_transactions,
        damage: None,
    }
}

/// The size of the segments before `active`.
pub(super) fn sealed_bytes(storage: &dyn Storage, active: &Segment) -> Result<u64, StorageError> {
    let sealed = sealed_segments(storage, active.base);
    sealed.map(|base| file_size(storage, FileKind::Log.of(base))).sum()
}

pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl<S> fmt::Debug for Log<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offsets = self.extent.start_offset..self.extent.end_offset;
        f.debug_struct("Log").field("offsets", &offsets).finish_non_exhaustive()
    }
}
