//! The root: finding a device's copy there, or making one within the limit on devices.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::copy::LogCopy;
use super::failure::Failure;
use super::log_name;
use super::sidecar::{DRAFT_NAME, Sidecar, is_copy};
use crate::io::lock;
use crate::log::{Directory, Error, FileKind, LogBuilder, ReadOnlyLog, WriterLock};

/// A full root is counted again at most this often, in case a copy has been moved away.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Store {
    root: PathBuf,
    devices_max: usize,
    settings: LogBuilder,
    census: Mutex<Census>,
}

struct Census {
    /// The copies in the root, with those that are being made.
    copies: usize,
    being_made: usize,
    counted_at: Instant,
}

impl Store {
    pub(super) fn open(
        root: &Path,
        devices_max: usize,
        settings: LogBuilder,
    ) -> Result<Self, Error> {
        Directory::create(root).map_err(Error::io(root))?;
        let root = root.canonicalize().map_err(Error::io(root))?;
        let copies = count_copies(&root).map_err(Error::io(&root))?;
        let census = Mutex::new(Census { copies, being_made: 0, counted_at: Instant::now() });
        Ok(Self { root, devices_max, settings, census })
    }

    /// The name must have been checked.
    pub(super) fn open_copy(&self, device: &str) -> Result<LogCopy, Failure> {
        let path = self.root.join(log_name(device));
        let writer_lock = if is_copy(&path) {
            WriterLock::acquire(&path)?
        } else {
            self.admit()?;
            let made = match path.symlink_metadata() {
                Ok(_) => take_over(&path),
                Err(_) => create(&path, &self.root.join(format!(".{device}.new"))),
            };
            let mut census = lock(&self.census);
            census.being_made -= 1;
            census.copies -= usize::from(made.is_err());
            made?
        };
        // Whoever made the directory, even in an earlier process, may not have synced its name.
        let synced = File::open(&self.root).and_then(|root| root.sync_all());
        synced.map_err(Error::io(&self.root))?;
        LogCopy::open(&path, &self.settings, writer_lock)
    }

    fn admit(&self) -> Result<(), Failure> {
        let mut census = lock(&self.census);
        if census.copies >= self.devices_max
            && census.being_made == 0
            && census.counted_at.elapsed() >= RECOUNT_INTERVAL
        {
            census.copies = count_copies(&self.root).map_err(Error::io(&self.root))?;
            census.counted_at = Instant::now();
        }
        if census.copies >= self.devices_max {
            return Err(Failure::TooManyDevices(self.devices_max));
        }
        census.copies += 1;
        census.being_made += 1;
        Ok(())
    }
}

fn count_copies(root: &Path) -> io::Result<usize> {
    let mut count = 0;
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let is_partition = entry.file_name().to_str().is_some_and(ReadOnlyLog::is_partition_name);
        count += usize::from(is_partition && is_copy(&entry.path()));
    }
    Ok(count)
}

/// The copy is prepared under another name, so that no other writer ever sees it unmarked. A draft
/// that a crash has left is used again.
fn create(path: &Path, draft: &Path) -> Result<WriterLock, Failure> {
    let writer_lock = WriterLock::create(draft)?;
    // With a segment in it, the directory can be read as a log from its first moment.
    File::create(draft.join(FileKind::Log.of(0).to_string())).map_err(Error::io(draft))?;
    Sidecar::default().save(draft)?;
    if let Err(error) = fs::rename(draft, path) {
        // Somebody has made the directory meanwhile. If the draft stays, it does no harm.
        let _ = fs::remove_dir_all(draft);
        return Err(Error::io(path)(error).into());
    }
    Ok(writer_lock)
}

/// Marks a directory that no writer has ever opened, such as a topic that a Kafka consumer has made
/// by asking for it.
fn take_over(path: &Path) -> Result<WriterLock, Failure> {
    let check = || if is_unused(path) { Ok(()) } else { Err(Failure::NotACopy(path.into())) };
    // The first look keeps the lock of somebody else's log free, and the second is under the lock.
    check()?;
    let writer_lock = WriterLock::acquire(path)?;
    check()?;
    Sidecar::default().save(path)?;
    Ok(writer_lock)
}

/// Whether the directory has nothing but an empty first segment, and what a failed takeover left.
fn is_unused(path: &Path) -> bool {
    let first_segment = FileKind::Log.of(0).to_string();
    let is_blank = |entry: fs::DirEntry| {
        let is_empty = entry.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        entry.file_name() == DRAFT_NAME || (entry.file_name() == *first_segment && is_empty)
    };
    !path.is_symlink()
        && fs::read_dir(path).is_ok_and(|mut entries| entries.all(|it| it.is_ok_and(is_blank)))
}
