//! Kafka's sparse indexes. Entries rise, and offsets count from the segment's base.

use core::marker::PhantomData;

use zerocopy::big_endian::{I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::log::storage::{File, FileKind, Storage, StorageError};

/// A search for a recent entry stays within this many bytes of the end, which are likely cached.
const WARM_BYTES: u64 = 8192;

pub(in crate::log) trait Entry: FromBytes + IntoBytes + Immutable + Copy {
    const KIND: FileKind;
    const SIZE: u64 = size_of::<Self>() as u64;

    /// The entry of this number, unless the file ends before it does.
    fn read(file: &File, at: u64) -> Result<Option<Self>, StorageError> {
        let mut entry = Self::new_zeroed();
        let read = file.read_at(at * Self::SIZE, entry.as_mut_bytes())?;
        Ok((read as u64 == Self::SIZE).then_some(entry))
    }
}

/// The batch that holds `offset` starts at `position`, or after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in crate::log) struct OffsetEntry {
    pub(in crate::log) offset: U32,
    pub(in crate::log) position: U32,
}

/// The batch that holds `offset` is the first with a timestamp this late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in crate::log) struct TimeEntry {
    pub(in crate::log) timestamp: I64,
    pub(in crate::log) offset: U32,
}

impl Entry for OffsetEntry {
    const KIND: FileKind = FileKind::OffsetIndex;
}

impl Entry for TimeEntry {
    const KIND: FileKind = FileKind::TimeIndex;
}

/// An index that is open for reading. One that is missing has no entries.
pub(in crate::log) struct Index<E> {
    file: Option<File>,
    size: u64,
    len: u64,
    of: PhantomData<E>,
}

impl<E: Entry> Index<E> {
    /// A broker pads its active indexes with zeroes, which are no entries.
    pub(in crate::log) fn open(storage: &dyn Storage, segment: u64) -> Result<Self, StorageError> {
        let file = storage.open(E::KIND.of(segment))?;
        let size = file.as_ref().map_or(Ok(0), |file| file.size())?;
        let mut index = Self { file, size, len: size / E::SIZE, of: PhantomData };
        let is_real = |entry: E| entry.as_bytes().iter().any(|&byte| byte != 0);
        if !index.last()?.is_none_or(is_real) {
            index.len = index.bisect(0, index.len, is_real)?;
        }
        Ok(index)
    }

    pub(in crate::log) fn ends_mid_entry(&self) -> bool {
        !self.size.is_multiple_of(E::SIZE)
    }

    pub(in crate::log) fn exists(&self) -> bool {
        self.file.is_some()
    }

    /// Whether zeroes follow the last entry.
    pub(in crate::log) fn is_padded(&self) -> bool {
        self.len < self.size / E::SIZE
    }

    pub(in crate::log) fn get(&self, at: u64) -> Result<Option<E>, StorageError> {
        let Some(file) = self.file.as_ref().filter(|_| at < self.len) else { return Ok(None) };
        E::read(file, at)
    }

    pub(in crate::log) fn last(&self) -> Result<Option<E>, StorageError> {
        self.get(self.len.wrapping_sub(1))
    }

    /// How many entries at the start of the index pass `is_before`.
    pub(in crate::log) fn count_while(
        &self,
        is_before: impl Fn(E) -> bool,
    ) -> Result<u64, StorageError> {
        let warm = self.len.saturating_sub(1 + WARM_BYTES / E::SIZE);
        match self.get(warm)?.is_some_and(&is_before) {
            true => self.bisect(warm + 1, self.len, is_before),
            false => self.bisect(0, warm, is_before),
        }
    }

    fn bisect(
        &self,
        mut low: u64,
        mut high: u64,
        is_before: impl Fn(E) -> bool,
    ) -> Result<u64, StorageError> {
        while low < high {
            let middle = low.midpoint(high);
            match self.get(middle)?.is_some_and(&is_before) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok(low)
    }
}
