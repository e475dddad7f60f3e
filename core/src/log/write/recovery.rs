//! Opening a log: cutting what a crash left unfinished, and rebuilding indexes.

use core::mem;
use core::ops::Deref;

use super::config::LogConfig;
use super::log::{Log, Recovered, extent_of, sealed_bytes};
use super::resync::resync;
use super::retention::remove_segments_before;
use super::staging;
use super::sync::sync_all;
use crate::linking;
use crate::log::error::{Fault, LogError};
use crate::log::format::{Check, Checkpoint, NewEntries, Scanner, Segment};
use crate::log::storage::{FileKind, Storage, StorageError, file_size, sealed_segments};
use crate::sync::Ordering;
use crate::text::IS_COMPACT;

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Opens the log in `storage`, or starts one if it is empty.
    ///
    /// Whatever is not known to be synced is read through `buffer`, which needs at least 61 bytes.
    /// A torn tail is cut. Any other damage that is met is an error, and no record is deleted.
    #[cfg_attr(not(feature = "std"), inline(never))]
    pub fn open(storage: S, config: LogConfig, buffer: &mut [u8]) -> Result<Self, LogError> {
        config.check()?;
        if !storage.keeps_only_segments() {
            linking::LOG_METADATA.set();
        }
        // A log is large for a small stack, so it is put together only at the end.
        let mut loaded = Checkpoint::load(&*storage);
        let checkpoint = loaded.as_mut().map_err(|error| *error)?;
        let mut active = Segment::empty(0);
        let (leader_epoch, recovered) =
            recover(&*storage, &config, checkpoint, &mut active, buffer)?;
        Self::assemble(storage, &config, checkpoint, &active, leader_epoch, &recovered)
    }

    /// Makes a recovered log durable, and ready to be appended to.
    #[inline(never)]
    fn assemble(
        storage: S,
        config: &LogConfig,
        checkpoint: &mut Checkpoint,
        active: &Segment,
        leader_epoch: i32,
        recovered: &Recovered,
    ) -> Result<Self, LogError> {
        sync_all(&*storage, checkpoint, active)?;
        // The checkpoint file may have just been made, and its name must be durable too.
        storage.sync_directory()?;
        let mut sealed_bytes = sealed_bytes(&*storage, active)?;
        remove_segments_before(&*storage, checkpoint.start_offset, &mut sealed_bytes)?;
        Ok(Self {
            extent: extent_of(&*storage, checkpoint, active),
            sealed_bytes,
            storage,
            config: *config,
            active: *active,
            active_since: None,
            unwritten: None,
            leader_epoch,
            checkpoint: *checkpoint,
            durable_offset: active.next_offset,
            recovered: *recovered,
            stopped: None,
        })
    }
}

/// Brings the files to a sound end, which it puts in `active`, and marks `checkpoint` as open.
/// Returns the leader epoch for new batches, and what was found.
#[inline(never)]
fn recover(
    storage: &dyn Storage,
    config: &LogConfig,
    checkpoint: &mut Checkpoint,
    active: &mut Segment,
    buffer: &mut [u8],
) -> Result<(i32, Recovered), LogError> {
    if let Some(damage) = checkpoint.lost_segment(storage)? {
        return Err(LogError::Damaged(damage));
    }
    let is_new = storage.segment_at_or_after(0).is_none();
    if is_new {
        Segment::create(storage, 0)?;
    }
    if linking::LOG_METADATA.is_set() {
        resync(storage, checkpoint, buffer)?;
    }
    let recovery = Recovery { storage, interval: config.index_interval, checkpoint };
    let cut_bytes = recovery.run(active, buffer)?;
    let synced_size = checkpoint.synced_size(active.base).unwrap_or(0);
    let recovered = Recovered {
        cut_bytes,
        missing_bytes: synced_size.saturating_sub(active.size),
        missing_offsets: checkpoint.synced_offset.saturating_sub(active.next_offset),
    };
    if cut_bytes > 0 || checkpoint.foreign_end > active.next_offset {
        storage.forget_foreign(active.next_offset)?;
    }
    let leader_epoch = recovery.leader_epoch(active, buffer)?;

    if checkpoint.epochs.log == 0 {
        checkpoint.epochs.log = if is_new { config.identity } else { unused(config.identity) };
    } else if checkpoint.open || checkpoint.synced != *active {
        // Readers may have seen records that the crash took away.
        checkpoint.epochs.raise(active.next_offset);
    }
    let was_open = mem::replace(&mut checkpoint.open, true);
    if linking::LOG_METADATA.is_set() && storage.segment_at_or_after(0) == Some(active.next_offset)
    {
        checkpoint.has_no_transactions = true;
    }
    if !was_open && synced_size < active.size {
        checkpoint.has_no_transactions = false;
        // Another program wrote these bytes. If their sync fails, the next opening must know.
        checkpoint.save(storage)?;
    }
    Ok((leader_epoch, recovered))
}

/// A variation of `identity` that no log of this process has had, for one that has no checkpoint.
///
/// Such a log has forgotten where it was cut, so it must refuse every position from before.
fn unused(identity: u64) -> u64 {
    #[cfg(not(loom))]
    use crate::sync::AtomicU32;
    #[cfg(loom)]
    use core::sync::atomic::AtomicU32;

    static OPENINGS: AtomicU32 = AtomicU32::new(1);
    // A count of boots is in the low half, so the two cannot cancel each other out.
    let opening = u64::from(OPENINGS.fetch_add(1, Ordering::Relaxed));
    (identity ^ (opening << 32)).max(1)
}

struct Recovery<'a> {
    storage: &'a dyn Storage,
    interval: u32,
    checkpoint: &'a Checkpoint,
}

impl Recovery<'_> {
    /// Recovers the last segment into `segment`, and returns how many bytes were cut from the log.
    #[inline(never)]
    fn run(&self, segment: &mut Segment, buffer: &mut [u8]) -> Result<u64, LogError> {
        let storage = self.storage;
        let checkpoint = self.checkpoint;
        let unsynced = storage.segment_at_or_after(checkpoint.synced.base);
        let first =
            unsynced.or(storage.segment_at_or_before(u64::MAX)).ok_or(LogError::NoSuchLog)?;
        self.rebuild_missing_indexes(first, buffer)?;
        *segment = Segment::empty(first);
        if first == checkpoint.synced.base && self.is_as_saved(&checkpoint.synced, buffer)? {
            *segment = checkpoint.synced;
        }
        loop {
            let next = storage.segment_at_or_after(segment.base + 1);
            let mut scanner =
                Scanner::open(storage, segment.base, checkpoint.gapless_from, buffer)?;
            let replayed = replay(storage, &mut scanner, segment, self.interval);
            let replayed = replayed.and_then(|()| match next {
                Some(next) if next != segment.next_offset => Err(scanner.damage(Fault::Missing)),
                _ => Ok(()),
            });
            match (replayed, next) {
                (Ok(()), Some(next)) => {
                    segment.seal(storage)?;
                    *segment = Segment::empty(next);
                }
                (Ok(()), None) => return Ok(segment.trim_indexes(storage).map(|()| 0)?),
                (Err(LogError::Damaged(damage)), _)
                    if scanner.is_torn(damage.fault, checkpoint, next.is_none())? =>
                {
                    return Ok(self.cut_after(segment, scanner.end)?);
                }
                (Err(error), _) => {
                    return Err(scanner.with_missing(storage, error, next.unwrap_or(0)));
                }
            }
        }
    }

    #[cfg_attr(not(feature = "std"), inline(never))]
    fn cut_after(&self, segment: &Segment, size: u64) -> Result<u64, StorageError> {
        let later = remove_segments_after(self.storage, segment.base)?;
        self.storage.cut(FileKind::Log.of(segment.base), segment.size)?;
        segment.trim_indexes(self.storage)?;
        Ok(later + size - segment.size)
    }

    /// Whether the files still hold at least what the checkpoint says.
    fn is_as_saved(&self, saved: &Segment, buffer: &mut [u8]) -> Result<bool, LogError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(false);
        }
        Ok(saved.has_its_entries(self.storage)? && self.last_leader_epoch(saved, buffer)?.is_some())
    }

    /// The leader epoch for new batches. Were it below an earlier one, a Kafka consumer would take
    /// that for a truncation and read the batches again.
    #[inline(never)]
    fn leader_epoch(&self, active: &Segment, buffer: &mut [u8]) -> Result<i32, LogError> {
        let sealed =
            active.base.checked_sub(1).and_then(|it| self.storage.segment_at_or_before(it));
        let of_last_batch = match sealed {
            Some(base) if active.size == 0 => {
                let mut scanner = Scanner::open(self.storage, base, u64::MAX, buffer)?;
                // Damage in a sealed segment is for its readers to report.
                let last = scanner.skip_to_end(self.storage).ok().flatten();
                last.map(|header| header.leader_epoch())
            }
            _ => self.last_leader_epoch(active, buffer)?,
        };
        Ok(of_last_batch.unwrap_or(0).max(self.storage.foreign().leader_epoch))
    }

    /// The leader epoch of the segment's last batch, if that is sound and where it should be.
    #[cfg_attr(not(feature = "std"), inline(never))]
    fn last_leader_epoch(
        &self,
        segment: &Segment,
        buffer: &mut [u8],
    ) -> Result<Option<i32>, LogError> {
        let mut scanner = Scanner::open(self.storage, segment.base, u64::MAX, buffer)?;
        scanner.position = segment.last_batch_position;
        scanner.end = scanner.end.min(segment.size);
        let last = scanner.next(&mut Check::Crc).ok().flatten();
        let ends_there =
            (scanner.position, scanner.next_offset) == (segment.size, segment.next_offset);
        Ok(last.filter(|_| ends_there).map(|(_, header)| header.leader_epoch()))
    }

    fn rebuild_missing_indexes(&self, end: u64, buffer: &mut [u8]) -> Result<(), LogError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(());
        }
        staging::discard(self.storage)?;
        for base in sealed_segments(self.storage, end) {
            if staging::lacks_indexes(self.storage, base)? {
                staging::rebuild_indexes(self.storage, base, self.interval, buffer)?;
            }
        }
        Ok(())
    }
}

/// Checks and indexes the batches after those that `segment` has counted, up to the first bad one.
fn replay(
    storage: &dyn Storage,
    scanner: &mut Scanner<'_>,
    segment: &mut Segment,
    interval: u32,
) -> Result<(), LogError> {
    Segment::create_indexes(storage, segment.base)?;
    scanner.position = segment.size;
    scanner.next_offset = segment.next_offset;
    let mut entries = NewEntries::<{ if IS_COMPACT { 4 } else { 32 } }>::default();
    loop {
        let next = scanner.next(&mut Check::Crc);
        if let Ok(Some((_, header))) = &next {
            segment.add(header, interval, &mut entries);
        }
        if entries.is_full() || !matches!(next, Ok(Some(_))) {
            segment.write(storage, &mut entries)?;
        }
        if next?.is_none() {
            return Ok(());
        }
    }
}

/// Builds the indexes of a sound segment afresh.
pub(super) fn reindex(
    storage: &dyn Storage,
    base: u64,
    interval: u32,
    buffer: &mut [u8],
) -> Result<Segment, LogError> {
    let mut segment = Segment::empty(base);
    replay(storage, &mut Scanner::open(storage, base, u64::MAX, buffer)?, &mut segment, interval)?;
    segment.trim_indexes(storage)?;
    Ok(segment)
}

/// Removes the newest first, so that what is left is a prefix. Returns how many bytes went.
pub(super) fn remove_segments_after(storage: &dyn Storage, base: u64) -> Result<u64, StorageError> {
    let mut bytes = 0;
    while let Some(last) = storage.segment_at_or_before(u64::MAX).filter(|&last| last > base) {
        bytes += file_size(storage, FileKind::Log.of(last))?;
        Segment::remove(storage, last)?;
    }
    storage.sync_directory()?;
    Ok(bytes)
}
