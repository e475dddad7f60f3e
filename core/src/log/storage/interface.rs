//! The trait that a storage implements.

use super::error::StorageError;
use super::file::File;
use super::name::FileName;

/// The files of one log.
///
/// One thread writes while any number read. What is written is visible at once, and may be lost in
/// a crash until it is synced. A storage may decline to keep indexes and the checkpoint, by ignoring
/// every call that names one. Then no [`Position`](crate::log::Position) outlives the log's closing.
pub trait Storage {
    /// The greatest base offset of a [segment](super::FileKind::Log) that is at most `offset`.
    fn segment_at_or_before(&self, offset: u64) -> Option<u64>;

    /// The least base offset of one that is at least `offset`.
    fn segment_at_or_after(&self, offset: u64) -> Option<u64>;

    /// A handle that stays readable, and keeps its bytes, if the file is removed or replaced.
    fn open(&self, name: FileName) -> Result<Option<File>, StorageError>;

    /// Makes an empty file, unless there is one of that name.
    fn create(&self, name: FileName) -> Result<(), StorageError>;

    /// Writes `parts` one after another, from `position`, which is at most the file's size.
    /// If it fails, some of them may have been written.
    fn write(&self, name: FileName, position: u64, parts: &[&[u8]]) -> Result<(), StorageError>;

    /// Cuts the file to `size`, which is at most what it has.
    fn cut(&self, name: FileName, size: u64) -> Result<(), StorageError>;

    /// Gives a file another name, in one step. Any file of that name is replaced.
    fn rename(&self, from: FileName, to: FileName) -> Result<(), StorageError>;

    /// Removes the file, if there is one.
    fn remove(&self, name: FileName) -> Result<(), StorageError>;

    /// Makes the file's contents durable, if there is such a file.
    fn sync(&self, name: FileName) -> Result<(), StorageError>;

    /// Makes every creation, renaming and removal durable.
    fn sync_directory(&self) -> Result<(), StorageError>;

    /// Whether the device holds what the file shows from `position` on. It is asked after a sync.
    ///
    /// Linux goes on showing bytes that it failed to write, and the next sync succeeds without them.
    /// So opening a log that was not closed asks this about everything that is not known to be
    /// durable. On `Some(false)` the file is replaced with a copy. On `None`, which means that the
    /// storage cannot tell, those bytes are written again where they are.
    fn is_on_device(&self, name: FileName, position: u64) -> Result<Option<bool>, StorageError> {
        let _ = (name, position);
        Ok(None)
    }

    /// When the file was last written, in milliseconds since 1970. Retention by age uses it for
    /// records that have no timestamp.
    fn modified(&self, name: FileName) -> Option<i64> {
        let _ = name;
        None
    }

    /// What a Kafka broker has left beside the log.
    fn foreign(&self) -> Foreign {
        Foreign::default()
    }

    /// Removes whatever a broker has noted about offsets from `end` on, which are being cut off.
    fn forget_foreign(&self, end: u64) -> Result<(), StorageError> {
        let _ = end;
        Ok(())
    }

    /// Whether the storage keeps nothing but segments, and knows of no broker. Firmware whose
    /// storages all say so does not link the code for indexes and the checkpoint.
    #[doc(hidden)]
    fn keeps_only_segments(&self) -> bool {
        false
    }
}

/// What a Kafka broker's own files say about a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Foreign {
    /// Records below this offset count as deleted.
    pub start_offset: u64,
    /// A broker has had the log when it was at least this long.
    pub end_offset: u64,
    /// The latest leader epoch that a broker has begun, even if it wrote no batch in it.
    pub leader_epoch: i32,
}

/// The base offsets of the segments from `offset` on.
pub(in crate::log) fn segments_from(
    storage: &dyn Storage,
    offset: u64,
) -> impl Iterator<Item = u64> {
    let first = storage.segment_at_or_after(offset);
    core::iter::successors(first, |base| storage.segment_at_or_after(base + 1))
}

/// The base offsets of the segments below `end`. Each is looked up only when it is asked for, so
/// segments may be removed on the way.
pub(in crate::log) fn sealed_segments(
    storage: &dyn Storage,
    end: u64,
) -> impl Iterator<Item = u64> {
    let mut from = 0;
    core::iter::from_fn(move || {
        let base = storage.segment_at_or_after(from).filter(|&base| base < end)?;
        from = base + 1;
        Some(base)
    })
}

/// The size of a file, or 0 if there is none.
pub(in crate::log) fn file_size(
    storage: &dyn Storage,
    name: FileName,
) -> Result<u64, StorageError> {
    storage.open(name)?.map_or(Ok(0), |file| file.size())
}

/// Opens a file that must be there.
pub(in crate::log) fn open_existing(
    storage: &dyn Storage,
    name: FileName,
) -> Result<File, StorageError> {
    storage.open(name)?.ok_or_else(|| StorageError::new(format_args!("{name} has disappeared")))
}
