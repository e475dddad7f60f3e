//! A log in static memory, for firmware.

use core::fmt;

use super::{File, FileKind, FileName, ReadAt, Storage, StorageError};
use crate::sync::Lock;

/// Room for one segment of up to `BYTES` bytes.
pub struct RamFile<const BYTES: usize>(Lock<Contents<BYTES>>);

struct Contents<const BYTES: usize> {
    name: Option<FileName>,
    handles: usize,
    size: usize,
    bytes: [u8; BYTES],
}

impl<const BYTES: usize> RamFile<BYTES> {
    /// Unused room.
    pub const fn new() -> Self {
        Self(Lock::new(Contents { name: None, handles: 0, size: 0, bytes: [0; BYTES] }))
    }
}

impl<const BYTES: usize> Default for RamFile<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize> ReadAt for RamFile<BYTES> {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<usize, StorageError> {
        self.0.with(|file| {
            let rest = &file.bytes[position.min(file.size as u64) as usize..file.size];
            let len = rest.len().min(buffer.len());
            buffer[..len].copy_from_slice(&rest[..len]);
            Ok(len)
        })
    }

    fn size(&self) -> Result<u64, StorageError> {
        Ok(self.0.with(|file| file.size as u64))
    }

    fn retain(&self) {
        self.0.with(|file| file.handles += 1);
    }

    fn release(&self) {
        self.0.with(|file| file.handles -= 1);
    }
}

/// Keeps each segment in a [`RamFile`], and no indexes: a lookup scans one small segment.
///
/// Leave one file beyond those that retention keeps, and one for each fetch that may still be
/// sending a deleted segment. With no file free, an append reports that the storage is full.
#[derive(Clone, Copy, Debug)]
pub struct RamStorage<const BYTES: usize>(&'static [RamFile<BYTES>]);

fn is_kept(name: FileName) -> bool {
    matches!(name.kind, FileKind::Log | FileKind::Scratch)
}

impl<const BYTES: usize> RamStorage<BYTES> {
    /// A storage in `files`, which no other may use.
    pub const fn new(files: &'static [RamFile<BYTES>]) -> Self {
        Self(files)
    }

    fn segments(&self) -> impl Iterator<Item = u64> {
        let names = self.0.iter().filter_map(|file| file.0.with(|file| file.name));
        names.filter(|name| name.kind == FileKind::Log).map(|name| name.segment)
    }

    /// Runs `work` on the file of that name, or on a free one.
    fn with<R>(
        &self,
        name: Option<FileName>,
        mut work: impl FnMut(&'static RamFile<BYTES>, &mut Contents<BYTES>) -> R,
    ) -> Option<R> {
        self.0.iter().find_map(|file| {
            let is_it =
                |it: &Contents<BYTES>| it.name == name && (name.is_some() || it.handles == 0);
            file.0.with(|contents| is_it(contents).then(|| work(file, contents)))
        })
    }
}

impl<const BYTES: usize> Storage for RamStorage<BYTES> {
    fn segment_at_or_before(&self, offset: u64) -> Option<u64> {
        self.segments().filter(|&base| base <= offset).max()
    }

    fn segment_at_or_after(&self, offset: u64) -> Option<u64> {
        self.segments().filter(|&base| base >= offset).min()
    }

    fn open(&self, name: FileName) -> Result<Option<File>, StorageError> {
        Ok(self.with(Some(name), |file, contents| {
            contents.handles += 1;
            File::from_static(file)
        }))
    }

    fn create(&self, name: FileName) -> Result<(), StorageError> {
        if !is_kept(name) || self.with(Some(name), |_, _| ()).is_some() {
            return Ok(());
        }
        let created = self.with(None, |_, file| (file.name, file.size) = (Some(name), 0));
        created.ok_or(StorageError::full("every file of the RAM storage is in use"))
    }

    fn write(&self, name: FileName, position: u64, parts: &[&[u8]]) -> Result<(), StorageError> {
        let written = self.with(Some(name), |_, file| {
            parts.iter().try_fold(position as usize, |at, part| {
                file.bytes.get_mut(at..at + part.len())?.copy_from_slice(part);
                file.size = file.size.max(at + part.len());
                Some(at + part.len())
            })
        });
        match written {
            Some(None) => Err(StorageError::full("a segment outgrew its file in the RAM storage")),
            _ => Ok(()),
        }
    }

    fn cut(&self, name: FileName, size: u64) -> Result<(), StorageError> {
        self.with(Some(name), |_, file| file.size = file.size.min(size as usize));
        Ok(())
    }

    fn rename(&self, from: FileName, to: FileName) -> Result<(), StorageError> {
        self.remove(to)?;
        self.with(Some(from), |_, file| file.name = Some(to));
        Ok(())
    }

    fn remove(&self, name: FileName) -> Result<(), StorageError> {
        self.with(Some(name), |_, file| file.name = None);
        Ok(())
    }

    fn sync(&self, _: FileName) -> Result<(), StorageError> {
        Ok(())
    }

    fn sync_directory(&self) -> Result<(), StorageError> {
        Ok(())
    }
}

impl<const BYTES: usize> fmt::Debug for RamFile<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RamFile").finish_non_exhaustive()
    }
}
