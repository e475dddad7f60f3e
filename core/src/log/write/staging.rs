//! Putting a new segment, or new indexes, in the place of old ones so that a crash loses nothing.
//!
//! The new files are written and synced under names of their own. One rename then puts the segment in
//! the place of the first of those that it replaces, and the others are removed. Its indexes are
//! removed before all that, and come back last. So whoever finds a segment without indexes knows to
//! look for segments that it covers. A reader gets the right records from either.

use core::ops::Range;

use super::rewrite::Rewrite;
use crate::batch::BatchHeader;
use crate::log::error::LogError;
use crate::log::format::{Check, NewEntries, Scanner, Segment};
use crate::log::storage::{FileKind, FileName, Storage, StorageError};

// No segment has these offsets, so no other work uses their names.
pub(super) const SEGMENT: FileName = FileKind::Scratch.of(u64::MAX);
const INDEXES: [FileName; 2] =
    [FileKind::Scratch.of(u64::MAX - 1), FileKind::Scratch.of(u64::MAX - 2)];

/// The indexes of a sealed segment, while they are being written.
pub(super) struct StagedIndexes<'a> {
    /// It is `None` in a storage that keeps no indexes.
    files: Option<[Rewrite<'a>; 2]>,
    entries: NewEntries<32>,
    segment: Segment,
    interval: u32,
}

impl<'a> StagedIndexes<'a> {
    pub(super) fn begin(
        storage: &'a dyn Storage,
        base: u64,
        interval: u32,
    ) -> Result<Self, StorageError> {
        // An offset index that is empty does no harm, and shows whether the storage keeps any.
        let probe = FileKind::OffsetIndex.of(base);
        storage.create(probe)?;
        let files = match storage.open(probe)? {
            Some(_) => {
                Some([Rewrite::begin(storage, INDEXES[0])?, Rewrite::begin(storage, INDEXES[1])?])
            }
            None => None,
        };
        Ok(Self { files, entries: NewEntries::default(), segment: Segment::empty(base), interval })
    }

    /// The segment, as far as its batches have been added.
    pub(super) fn segment(&self) -> &Segment {
        &self.segment
    }

    pub(super) fn add(&mut self, header: &BatchHeader) -> Result<(), StorageError> {
        self.segment.add(header, self.interval, &mut self.entries);
        if self.entries.is_full() { self.flush() } else { Ok(()) }
    }

    /// Seals and syncs the indexes.
    pub(super) fn finish(mut self) -> Result<Segment, StorageError> {
        self.segment.index_time(&mut self.entries);
        self.flush()?;
        self.files.into_iter().flatten().try_for_each(Rewrite::sync)?;
        Ok(self.segment)
    }

    fn flush(&mut self) -> Result<(), StorageError> {
        let entries = core::mem::take(&mut self.entries);
        let mut files = self.files.iter_mut().flatten().zip(entries.bytes());
        files.try_for_each(|(file, bytes)| file.write(bytes))
    }
}

/// Puts the staged segment and indexes in the place of the segments among `offsets`.
pub(super) fn replace_segments(
    storage: &dyn Storage,
    offsets: Range<u64>,
) -> Result<(), StorageError> {
    let base = offsets.start;
    Segment::INDEXES.iter().try_for_each(|kind| storage.remove(kind.of(base)))?;
    storage.sync_directory()?;
    storage.rename(SEGMENT, FileKind::Log.of(base))?;
    storage.sync_directory()?;
    remove_covered(storage, offsets)?;
    install_indexes(storage, base)
}

/// Builds the indexes of a sound, sealed segment afresh, and finishes a replacement that was cut short.
#[inline(never)]
pub(super) fn rebuild_indexes(
    storage: &dyn Storage,
    base: u64,
    interval: u32,
    buffer: &mut [u8],
) -> Result<(), LogError> {
    let mut scanner = Scanner::open(storage, base, u64::MAX, buffer)?;
    let mut indexes = StagedIndexes::begin(storage, base, interval)?;
    let mut is_gapless = true;
    while let Some((_, header)) = scanner.next(&mut Check::Crc)? {
        is_gapless &= header.base_offset() == indexes.segment().next_offset;
        indexes.add(&header)?;
    }
    let end = indexes.finish()?.next_offset;
    // No CRC covers a base offset. Only without gaps is it certain that the segment reaches this far.
    if is_gapless && storage.segment_at_or_after(end) == Some(end) {
        // The rename that brought the segment here may not be durable yet.
        storage.sync_directory()?;
        remove_covered(storage, base..end)?;
    }
    Ok(install_indexes(storage, base)?)
}

/// Whether the segment lacks an index, as it does while it replaces others.
pub(super) fn lacks_indexes(storage: &dyn Storage, base: u64) -> Result<bool, StorageError> {
    let [offsets, times] = Segment::INDEXES.map(|kind| storage.open(kind.of(base)));
    Ok(offsets?.and(times?).is_none())
}

/// Removes whatever has been staged and not put in place.
pub(super) fn discard(storage: &dyn Storage) -> Result<(), StorageError> {
    [SEGMENT, INDEXES[0], INDEXES[1]].into_iter().try_for_each(|name| storage.remove(name))
}

/// The oldest goes first, so that a reader is never left in an old segment with no next one.
fn remove_covered(storage: &dyn Storage, offsets: Range<u64>) -> Result<(), StorageError> {
    let first_covered =
        || storage.segment_at_or_after(offsets.start + 1).filter(|&base| base < offsets.end);
    if first_covered().is_none() {
        return Ok(());
    }
    while let Some(base) = first_covered() {
        Segment::remove(storage, base)?;
    }
    storage.sync_directory()
}

fn install_indexes(storage: &dyn Storage, base: u64) -> Result<(), StorageError> {
    for (staged, kind) in INDEXES.into_iter().zip(Segment::INDEXES) {
        if storage.open(staged)?.is_some() {
            storage.rename(staged, kind.of(base))?;
        }
    }
    Ok(())
}
