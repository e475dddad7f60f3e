//! A segment that is being added to, and Kafka's rule for indexing it.

use zerocopy::IntoBytes;

use super::index::{Entry, OffsetEntry, TimeEntry};
use crate::batch::{BatchHeader, NO_TIMESTAMP};
use crate::linking;
use crate::log::storage::{FileKind, Storage, StorageError};

/// A broker takes no larger index by default.
const INDEX_BYTES_MAX: u64 = 10 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::log) struct Segment {
    pub(in crate::log) base: u64,
    pub(in crate::log) size: u64,
    pub(in crate::log) next_offset: u64,
    pub(in crate::log) last_batch_position: u64,
    /// The latest timestamp of the first batch, from which the segment's age counts.
    pub(in crate::log) first_timestamp: i64,
    pub(in crate::log) max_timestamp: i64,
    pub(in crate::log) offset_of_max_timestamp: u64,
    pub(in crate::log) indexed: Indexed,
}

/// How far the indexes reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::log) struct Indexed {
    pub(in crate::log) offset_entries: u64,
    pub(in crate::log) time_entries: u64,
    pub(in crate::log) position: u64,
    pub(in crate::log) timestamp: i64,
}

/// Entries that a segment has counted, and that have yet to be written.
#[derive(Default)]
pub(in crate::log) struct NewEntries<const N: usize> {
    offsets: heapless::Vec<OffsetEntry, N>,
    times: heapless::Vec<TimeEntry, N>,
}

impl<const N: usize> NewEntries<N> {
    /// Only the offsets are counted, because there are never more time entries than those.
    pub(in crate::log) fn is_full(&self) -> bool {
        self.offsets.is_full()
    }

    /// What goes to each of [`Segment::INDEXES`].
    pub(in crate::log) fn bytes(&self) -> [&[u8]; 2] {
        [self.offsets.as_bytes(), self.times.as_bytes()]
    }
}

impl Segment {
    pub(in crate::log) const INDEXES: [FileKind; 2] = [FileKind::OffsetIndex, FileKind::TimeIndex];

    pub(in crate::log) const fn empty(base: u64) -> Self {
        Self {
            base,
            size: 0,
            next_offset: base,
            last_batch_position: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            offset_of_max_timestamp: base,
            indexed: Indexed {
                offset_entries: 0,
                time_entries: 0,
                position: 0,
                timestamp: NO_TIMESTAMP,
            },
        }
    }

    /// The file of batches is made last, so that a segment never exists without its indexes. A
    /// crash may have left index files of this name, and they are replaced.
    pub(in crate::log) fn create(storage: &dyn Storage, base: u64) -> Result<Self, StorageError> {
        Self::create_indexes(storage, base)?;
        Self::empty(base).trim_indexes(storage)?;
        storage.create(FileKind::Log.of(base))?;
        Ok(Self::empty(base))
    }

    pub(in crate::log) fn create_indexes(
        storage: &dyn Storage,
        base: u64,
    ) -> Result<(), StorageError> {
        Self::INDEXES.iter().try_for_each(|kind| storage.create(kind.of(base)))
    }

    pub(in crate::log) fn remove(storage: &dyn Storage, base: u64) -> Result<(), StorageError> {
        Self::INDEXES.iter().try_for_each(|kind| storage.remove(kind.of(base)))?;
        storage.remove(FileKind::Log.of(base))
    }

    pub(in crate::log) fn sync(storage: &dyn Storage, base: u64) -> Result<(), StorageError> {
        storage.sync(FileKind::Log.of(base))?;
        Self::INDEXES.iter().try_for_each(|kind| storage.sync(kind.of(base)))
    }

    /// Whether the indexes can describe one more batch.
    pub(in crate::log) fn can_index(&self, header: &BatchHeader) -> bool {
        header.last_offset() - self.base <= i32::MAX as u64
            && self.indexed.offset_entries < INDEX_BYTES_MAX / OffsetEntry::SIZE
            && self.indexed.time_entries + 1 < INDEX_BYTES_MAX / TimeEntry::SIZE
    }

    /// Counts a batch that has been written at the end. `entries` must not be full.
    pub(in crate::log) fn add<const N: usize>(
        &mut self,
        header: &BatchHeader,
        interval: u32,
        entries: &mut NewEntries<N>,
    ) {
        if self.size == 0 {
            self.first_timestamp = header.max_timestamp();
        }
        if header.max_timestamp() > self.max_timestamp {
            self.max_timestamp = header.max_timestamp();
            self.offset_of_max_timestamp = header.last_offset();
        }
        if linking::LOG_METADATA.is_set() && self.size - self.indexed.position > interval.into() {
            let offset = ((header.last_offset() - self.base) as u32).into();
            entries.offsets.extend([OffsetEntry { offset, position: (self.size as u32).into() }]);
            self.indexed.offset_entries += 1;
            self.indexed.position = self.size;
            self.index_time(entries);
        }
        self.last_batch_position = self.size;
        self.size += header.size() as u64;
        self.next_offset = header.next_offset();
    }

    /// The time entries are written first, because a lookup by time trusts them as far as the
    /// offset entries reach.
    pub(in crate::log) fn write<const N: usize>(
        &self,
        storage: &dyn Storage,
        entries: &mut NewEntries<N>,
    ) -> Result<(), StorageError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(());
        }
        let NewEntries { offsets, times } = entries;
        let written = self
            .write_last(storage, self.indexed.time_entries, times)
            .and_then(|()| self.write_last(storage, self.indexed.offset_entries, offsets));
        offsets.clear();
        times.clear();
        written
    }

    /// Indexes the latest timestamp, as Kafka does on rolling and closing.
    pub(in crate::log) fn seal(&mut self, storage: &dyn Storage) -> Result<(), StorageError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(());
        }
        let mut sealed = *self;
        let mut entries = NewEntries::<1>::default();
        sealed.index_time(&mut entries);
        let written = sealed.write(storage, &mut entries);
        if written.is_ok() {
            *self = sealed;
        }
        // A full disk may have taken a part of the entry, and that is cut off too.
        let trimmed = self.trim_indexes(storage);
        written.and(trimmed)
    }

    /// Whether the index files have the entries that were counted, so that more can follow them.
    ///
    /// Their sizes would not show that. An index that has been rebuilt lacks the entries that closing
    /// added, and may have another interval.
    pub(in crate::log) fn has_its_entries(
        &self,
        storage: &dyn Storage,
    ) -> Result<bool, StorageError> {
        let Indexed { offset_entries, time_entries, position, timestamp } = self.indexed;
        let is_last_offset = |entry: OffsetEntry| u64::from(entry.position.get()) == position;
        let is_last_time = |entry: TimeEntry| entry.timestamp == timestamp;
        Ok(self.has_last(storage, offset_entries, is_last_offset)?
            && self.has_last(storage, time_entries, is_last_time)?)
    }

    pub(in crate::log) fn trim_indexes(&self, storage: &dyn Storage) -> Result<(), StorageError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(());
        }
        self.index_sizes()
            .into_iter()
            .try_for_each(|(kind, size)| storage.cut(kind.of(self.base), size))
    }

    pub(in crate::log) fn index_sizes(&self) -> [(FileKind, u64); 2] {
        [
            (OffsetEntry::KIND, self.indexed.offset_entries * OffsetEntry::SIZE),
            (TimeEntry::KIND, self.indexed.time_entries * TimeEntry::SIZE),
        ]
    }

    /// Adds an entry for the latest timestamp, unless that has one.
    pub(in crate::log) fn index_time<const N: usize>(&mut self, entries: &mut NewEntries<N>) {
        if self.max_timestamp > self.indexed.timestamp {
            let offset = ((self.offset_of_max_timestamp - self.base) as u32).into();
            entries.times.extend([TimeEntry { timestamp: self.max_timestamp.into(), offset }]);
            self.indexed.time_entries += 1;
            self.indexed.timestamp = self.max_timestamp;
        }
    }

    fn has_last<E: Entry>(
        &self,
        storage: &dyn Storage,
        total: u64,
        is_last: impl FnOnce(E) -> bool,
    ) -> Result<bool, StorageError> {
        let Some(file) = storage.open(E::KIND.of(self.base))? else { return Ok(false) };
        let Some(last) = total.checked_sub(1) else { return Ok(true) };
        Ok(E::read(&file, last)?.is_some_and(is_last))
    }

    fn write_last<E: Entry>(
        &self,
        storage: &dyn Storage,
        total: u64,
        last: &[E],
    ) -> Result<(), StorageError> {
        if last.is_empty() {
            return Ok(());
        }
        storage.write(
            E::KIND.of(self.base),
            (total - last.len() as u64) * E::SIZE,
            &[last.as_bytes()],
        )
    }
}
