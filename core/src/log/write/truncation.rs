//! Cutting off the newest records.
//!
//! `sendfile` sends what pages hold when they leave, so a segment that may have been served is never
//! cut in place. What is kept of it goes to a new file.

use core::ops::{Deref, Range};

use super::Log;
use super::recovery::{reindex, remove_segments_after};
use crate::log::format::{Scanner, Segment};
use crate::log::{FileKind, FileName, LogError, Storage, StorageError};

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Removes the records from `offset` on, and returns the new end. That is lower if `offset` is
    /// inside a batch, for the whole batch goes. `buffer` is as for [`open`](Self::open).
    pub fn truncate(&mut self, offset: u64, buffer: &mut [u8]) -> Result<u64, LogError> {
        self.sync()?;
        self.write_index();
        let Some(found) = self.view().find(offset, None)? else {
            return Ok(self.active.next_offset);
        };
        let (base, cut) = (found.segment, offset.min(found.header.base_offset()));
        let mut copy = Rewrite::begin(&*self.storage, FileKind::Scratch.of(base))?;
        let mut scanner = Scanner::open(&*self.storage, base, u64::MAX, buffer)?;
        copy.append(&mut scanner, 0..found.rest.position())?;
        copy.sync()?;

        self.or_stop(|log| {
            let (storage, checkpoint) = (&*log.storage, &mut log.checkpoint);
            checkpoint.epochs.raise(cut);
            checkpoint.synced = Segment::empty(base);
            checkpoint.save(storage)?;
            remove_segments_after(storage, base)?;
            storage.forget_foreign(cut)?;
            storage.rename(FileKind::Scratch.of(base), FileKind::Log.of(base))?;
            log.active = reindex(storage, base, log.config.index_interval, buffer)?;
            // Again, for a reader in another process that saw the new epoch with the old files.
            checkpoint.epochs.raise(log.active.next_offset);
            log.settle()
        })?;
        Ok(self.active.next_offset)
    }
}

/// A file that pieces of a segment are copied to. A scratch file is removed if that fails.
pub(super) struct Rewrite<'a> {
    storage: &'a dyn Storage,
    name: FileName,
    size: u64,
}

impl<'a> Rewrite<'a> {
    pub(super) fn begin(storage: &'a dyn Storage, name: FileName) -> Result<Self, StorageError> {
        storage.remove(name)?;
        Self::resume(storage, name)
    }

    pub(super) fn resume(storage: &'a dyn Storage, name: FileName) -> Result<Self, StorageError> {
        storage.create(name)?;
        let size = storage.open(name)?.map_or(Ok(0), |file| file.size())?;
        Ok(Self { storage, name, size })
    }

    pub(super) fn append(
        &mut self,
        from: &mut Scanner<'_>,
        range: Range<u64>,
    ) -> Result<(), StorageError> {
        let copied = from.each_piece(range, |piece| {
            self.storage.write(self.name, self.size, &[piece])?;
            self.size += piece.len() as u64;
            Ok(())
        });
        if copied.is_err() && self.name.kind == FileKind::Scratch {
            self.storage.remove(self.name)?;
        }
        copied
    }

    pub(super) fn sync_or_remove_if_empty(self) -> Result<(), StorageError> {
        if self.size == 0 { self.storage.remove(self.name) } else { self.sync() }
    }

    pub(super) fn sync(self) -> Result<(), StorageError> {
        self.storage.sync(self.name)
    }
}
