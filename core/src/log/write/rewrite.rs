//! Copying pieces of a file to another, which is how a log changes bytes that it may have served.

use core::ops::Range;

use crate::log::format::Scanner;
use crate::log::storage::{FileKind, FileName, Storage, StorageError, file_size};

/// A file that pieces of another are copied to. A scratch file is removed if that fails.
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
        Ok(Self { storage, name, size: file_size(storage, name)? })
    }

    pub(super) fn append(
        &mut self,
        from: &mut Scanner<'_>,
        range: Range<u64>,
    ) -> Result<(), StorageError> {
        let copied = from.each_piece(range, |piece| self.write(piece));
        if copied.is_err() && self.name.kind == FileKind::Scratch {
            self.storage.remove(self.name)?;
        }
        copied
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), StorageError> {
        if !bytes.is_empty() {
            self.storage.write(self.name, self.size, &[bytes])?;
            self.size += bytes.len() as u64;
        }
        Ok(())
    }

    pub(super) fn sync_or_remove_if_empty(self) -> Result<(), StorageError> {
        if self.size == 0 { self.storage.remove(self.name) } else { self.sync() }
    }

    pub(super) fn sync(self) -> Result<(), StorageError> {
        self.storage.sync(self.name)
    }
}
