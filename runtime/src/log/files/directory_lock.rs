//! Holding the locks of thousands of logs with a few descriptors.
//!
//! A log's lock is a `flock` on its directory, which lasts while a descriptor is open. On Linux a
//! mapping keeps a lock as well as a descriptor does, but a directory cannot be mapped. So beyond a
//! budget, a `Log` moves its lock to the empty file `.lock` in the directory, and maps that.
//!
//! Whoever gets a directory's lock looks for that file next. Version 0.1 does not, but it opens no
//! log to append that has a file of that name.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, getrlimit};

use super::unless_missing;
use crate::memory::Anchor;

const LOCK_FILE: &str = ".lock";

/// The locks may have a sixteenth of the files that the process may have open, and at most this many.
static DESCRIPTORS_MAX: LazyLock<usize> = LazyLock::new(|| {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 16).min(64) as usize
});

/// Half of the mappings that Linux lets a process have by default. Further locks keep a descriptor.
const MAPPINGS_MAX: usize = if cfg!(target_os = "linux") { 32_768 } else { 0 };

static DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct DirectoryLock {
    /// The device and the inode of the directory.
    id: (u64, u64),
    hold: Hold,
}

enum Hold {
    Descriptor(File),
    Mapping { directory: PathBuf, _anchor: Anchor },
}

fn id_of(metadata: Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl DirectoryLock {
    /// Takes over `directory`, which the caller has just locked. It fails if a writer has moved its
    /// lock to the file.
    pub(super) fn new(directory: File, path: &Path) -> Result<Self, TryLockError> {
        let id = directory.metadata().map(id_of).map_err(TryLockError::Error)?;
        DESCRIPTORS.fetch_add(1, Ordering::Relaxed);
        let this = Self { id, hold: Hold::Descriptor(directory) };
        remove_abandoned(&path.join(LOCK_FILE))?;
        Ok(this)
    }

    /// Moves the lock to the file, if the descriptors are over their budget.
    pub(super) fn spare_descriptor(&mut self, path: &Path) {
        let must_move = DESCRIPTORS.load(Ordering::Relaxed) > *DESCRIPTORS_MAX
            && MAPPINGS.load(Ordering::Relaxed) < MAPPINGS_MAX;
        // If the file cannot be made, as on a full disk, the descriptor will do.
        if must_move
            && let Ok(directory) = path.canonicalize()
            && let Ok(anchor) = lock_and_map(&directory.join(LOCK_FILE))
        {
            MAPPINGS.fetch_add(1, Ordering::Relaxed);
            *self = Self { id: self.id, hold: Hold::Mapping { directory, _anchor: anchor } };
        }
    }

    /// Whether `path` still names the directory that was locked.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        path.metadata().map(id_of).is_ok_and(|id| id == self.id)
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing or unmapping would not be enough while a child process that is starting shares the
        // lock. If these fail, that only delays the next writer.
        match &self.hold {
            Hold::Descriptor(directory) => {
                DESCRIPTORS.fetch_sub(1, Ordering::Relaxed);
                let _ = directory.unlock();
            }
            Hold::Mapping { directory, .. } => {
                MAPPINGS.fetch_sub(1, Ordering::Relaxed);
                if self.is_at(directory) {
                    let _ = fs::remove_file(directory.join(LOCK_FILE));
                }
            }
        }
    }
}

/// Removes the lock file of a writer that has died, and fails if it is alive.
fn remove_abandoned(path: &Path) -> Result<(), TryLockError> {
    // A root that is mistaken for a log has its broker's lock under this name.
    if path.with_file_name("meta.properties").exists() {
        return Ok(());
    }
    let Some(file) = unless_missing(File::open(path)).map_err(TryLockError::Error)? else {
        return Ok(());
    };
    file.try_lock()?;
    unless_missing(fs::remove_file(path)).map(drop).map_err(TryLockError::Error)
}

fn lock_and_map(path: &Path) -> io::Result<Anchor> {
    let file = File::create_new(path)?;
    let anchor = file.try_lock().map_err(io::Error::from).and_then(|()| Anchor::new(&file));
    anchor.inspect_err(|_| _ = fs::remove_file(path))
}
