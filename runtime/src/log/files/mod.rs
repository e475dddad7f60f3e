//! A partition's directory as the core's `Storage`.

mod broker;
#[cfg(target_os = "linux")]
mod device;
mod directory_lock;
mod handles;
mod listing;
mod locks;

use std::io::ErrorKind::{InvalidInput, PermissionDenied};
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, fs};

pub(crate) use handles::Handle;
use handles::Handles;
use listing::Listing;
pub(crate) use locks::WriterLock;
use penstock_core::log::{File, FileKind, FileName, Foreign, Storage, StorageError};

use super::ReadOnlyLog;
use super::transactions::Aborted;

pub(crate) struct Directory {
    path: PathBuf,
    writable: bool,
    pub(super) syncs: bool,
    /// The latest leader epoch that a broker has noted. Only a writer needs it.
    leader_epoch: i32,
    /// This is locked for reading while a file is opened, and for writing while one is replaced. So
    /// no handle to an old file can be cached under a new one's name.
    listing: RwLock<Listing>,
    handles: Handles,
    replacements: AtomicU64,
}

pub(crate) fn explain(name: impl fmt::Display) -> impl FnOnce(io::Error) -> StorageError {
    move |error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            StorageError::full(format_args!("{name}: {error}"))
        }
        _ => StorageError::new(format_args!("{name}: {error}")),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::File::open(parent)?.sync_all())
}

pub(super) fn millis_since_1970(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

impl Directory {
    pub(crate) fn open(path: &Path, writable: bool) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let listing = RwLock::new(Listing::read(&path)?);
        let leader_epoch = if writable { broker::leader_epoch(&path)? } else { 0 };
        Ok(Self {
            path,
            writable,
            syncs: true,
            leader_epoch,
            listing,
            handles: Handles::new(),
            replacements: AtomicU64::new(0),
        })
    }

    /// Makes the directory and its parents, durably.
    pub(super) fn create(path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing: Vec<_> = path.ancestors().take_while(|it| !it.exists()).collect();
        // Each directory is made durable before anything goes into it. So one that an earlier
        // attempt made and failed to sync is still empty.
        let deepest = path.ancestors().nth(missing.len()).unwrap_or(&path);
        if fs::read_dir(deepest).is_ok_and(|mut entries| entries.next().is_none()) {
            match sync_parent(deepest) {
                // If the parent is closed to this process or read-only, no earlier attempt can have
                // made the directory.
                Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput) => {}
                synced => synced?,
            }
        }
        for directory in missing.into_iter().rev() {
            fs::create_dir_all(directory)?;
            sync_parent(directory)?;
        }
        Ok(())
    }

    /// Whether `path` holds partitions, and so must not be made one.
    pub(super) fn is_root(path: &Path) -> bool {
        let is_sign = |entry: fs::DirEntry| match entry.file_name().to_str() {
            Some("meta.properties") => true,
            name => name.is_some_and(ReadOnlyLog::is_partition_name) && entry.path().is_dir(),
        };
        fs::read_dir(path).is_ok_and(|entries| entries.flatten().any(is_sign))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A count that rises whenever a file may have been replaced or removed. Files that are opened
    /// while it stays the same belong together.
    pub(super) fn replacements(&self) -> u64 {
        self.replacements.load(Ordering::SeqCst)
    }

    /// What the segment's `.txnindex` lists.
    pub(super) fn transaction_index(&self, segment: u64) -> Result<Vec<Aborted>, StorageError> {
        broker::transaction_index(&self.path, segment).map_err(explain("a transaction index"))
    }

    pub(super) fn write_transaction_index(
        &self,
        segment: u64,
        aborted: &[Aborted],
    ) -> Result<(), StorageError> {
        let written = broker::write_transaction_index(&self.path, segment, aborted);
        written.map_err(explain("a transaction index")).and_then(|()| self.sync_directory())
    }

    /// Makes a broker that is given this log look for open transactions in it.
    pub(super) fn ask_broker_to_scan(&self) -> Result<(), StorageError> {
        broker::ask_to_scan(&self.path, &mut self.listing_mut()).map_err(explain("a broker's file"))
    }

    /// Catches up with another process's changes. Returns whether there may have been any.
    pub(super) fn refresh(&self, force: bool) -> Result<bool, StorageError> {
        if !force && self.listing().is_current(&self.path).unwrap_or(false) {
            return Ok(false);
        }
        let mut listing = self.listing_mut();
        self.replacements.fetch_add(1, Ordering::SeqCst);
        self.handles.forget_all();
        *listing = Listing::read(&self.path).map_err(explain("the directory"))?;
        Ok(true)
    }

    /// The size and the time of the last segment, if there is one.
    pub(super) fn stamp(&self) -> Result<Option<(u64, SystemTime)>, StorageError> {
        let last = FileKind::Log.of(self.segment_at_or_before(u64::MAX).unwrap_or(0));
        let Some(handle) = self.handle(last).map_err(explain(last))? else { return Ok(None) };
        let metadata = handle.file.metadata().map_err(explain(last))?;
        let modified = metadata.modified().map_err(explain(last))?;
        Ok(Some((metadata.len(), modified)))
    }

    fn listing(&self) -> RwLockReadGuard<'_, Listing> {
        self.listing.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn listing_mut(&self) -> RwLockWriteGuard<'_, Listing> {
        self.listing.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    fn handle(&self, name: FileName) -> io::Result<Option<Arc<Handle>>> {
        if let Some(handle) = self.handles.get(name) {
            return Ok(Some(handle));
        }
        // While the listing is locked, no file is replaced.
        let _listing = self.listing();
        let open =
            |path| unless_missing(fs::File::options().read(true).write(self.writable).open(path));
        let file = match open(self.path_of(name))? {
            None if name.kind == FileKind::Log => open(broker::swap_path(&self.path, name))?,
            file => file,
        };
        Ok(file.map(|file| self.handles.insert(name, file)))
    }

    fn with_file(
        &self,
        name: FileName,
        work: impl FnOnce(&fs::File) -> io::Result<()>,
    ) -> Result<(), StorageError> {
        let handle =
            self.handle(name).and_then(|handle| Ok(handle.ok_or(io::ErrorKind::NotFound)?));
        handle.and_then(|handle| work(&handle.file)).map_err(explain(name))
    }

    /// Freeing a large file is slow. With a handle held, that happens after the lock is released.
    fn replace(
        &self,
        name: FileName,
        work: impl FnOnce(&mut Listing) -> io::Result<()>,
    ) -> Result<(), StorageError> {
        let _held = self.handle(name);
        let mut listing = self.listing_mut();
        self.replacements.fetch_add(1, Ordering::SeqCst);
        self.handles.forget(name);
        work(&mut listing).map_err(explain(name))
    }
}

impl Storage for Directory {
    fn segment_at_or_before(&self, offset: u64) -> Option<u64> {
        self.listing().segments.range(..=offset).next_back().copied()
    }

    fn segment_at_or_after(&self, offset: u64) -> Option<u64> {
        self.listing().segments.range(offset..).next().copied()
    }

    fn open(&self, name: FileName) -> Result<Option<File>, StorageError> {
        Ok(self.handle(name).map_err(explain(name))?.map(|handle| File::from_arc(handle)))
    }

    fn create(&self, name: FileName) -> Result<(), StorageError> {
        let mut options = fs::File::options();
        let file =
            options.read(true).write(true).create(true).truncate(false).open(self.path_of(name));
        self.handles.insert(name, file.map_err(explain(name))?);
        if name.kind == FileKind::Log {
            self.listing_mut().segments.insert(name.segment);
        }
        Ok(())
    }

    fn write(
        &self,
        name: FileName,
        mut position: u64,
        parts: &[&[u8]],
    ) -> Result<(), StorageError> {
        self.with_file(name, |file| {
            for parts in parts.chunks(4) {
                let mut slices =
                    [0, 1, 2, 3].map(|at| IoSlice::new(parts.get(at).unwrap_or(&&[][..])));
                let mut rest = &mut slices[..parts.len()];
                while !rest.is_empty() {
                    let written =
                        rustix::io::retry_on_intr(|| rustix::io::pwritev(file, rest, position))?;
                    position += written as u64;
                    IoSlice::advance_slices(&mut rest, written);
                }
            }
            Ok(())
        })
    }

    fn cut(&self, name: FileName, size: u64) -> Result<(), StorageError> {
        self.with_file(name, |file| {
            if file.metadata()?.len() > size { file.set_len(size) } else { Ok(()) }
        })
    }

    fn rename(&self, from: FileName, to: FileName) -> Result<(), StorageError> {
        self.replace(to, |_| {
            self.handles.forget(from);
            fs::rename(self.path_of(from), self.path_of(to))?;
            unless_missing(fs::remove_file(broker::swap_path(&self.path, to))).map(drop)
        })
    }

    fn remove(&self, name: FileName) -> Result<(), StorageError> {
        self.replace(name, |listing| {
            unless_missing(fs::remove_file(self.path_of(name)))?;
            if name.kind == FileKind::Log {
                listing.segments.remove(&name.segment);
                broker::remove_companions(&self.path, name)?;
            }
            Ok(())
        })
    }

    fn sync(&self, name: FileName) -> Result<(), StorageError> {
        let handle = if self.syncs { self.handle(name).map_err(explain(name))? } else { None };
        handle.map_or(Ok(()), |handle| handle.file.sync_data()).map_err(explain(name))
    }

    fn sync_directory(&self) -> Result<(), StorageError> {
        if !self.syncs {
            return Ok(());
        }
        fs::File::open(&self.path)
            .and_then(|directory| directory.sync_all())
            .map_err(explain("the directory"))
    }

    #[cfg(target_os = "linux")]
    fn is_on_device(&self, name: FileName, position: u64) -> Result<Option<bool>, StorageError> {
        // A log that never syncs calls nothing durable, so it has nothing to make good.
        let handle = if self.syncs { self.handle(name).map_err(explain(name))? } else { None };
        let Some(handle) = handle else { return Ok(Some(true)) };
        device::holds(&handle.file, &self.path_of(name), position).map_err(explain(name))
    }

    fn modified(&self, name: FileName) -> Option<i64> {
        self.handle(name).ok()??.file.metadata().ok()?.modified().ok().map(millis_since_1970)
    }

    fn foreign(&self) -> Foreign {
        let listing = self.listing();
        let mut foreign = Foreign::default();
        foreign.start_offset = listing.start_offset;
        foreign.end_offset = listing.snapshots.last().copied().unwrap_or(0);
        foreign.leader_epoch = self.leader_epoch;
        foreign
    }

    fn forget_foreign(&self, end: u64) -> Result<(), StorageError> {
        broker::forget(&self.path, &mut self.listing_mut(), end).map_err(explain("a broker's file"))
    }
}
