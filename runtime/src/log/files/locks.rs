//! Keeping other writers, and a broker, away from a log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use super::directory_lock::DirectoryLock;
use super::{Directory, unless_missing};
use crate::io::lock;
use crate::log::Error;

/// The brokers' lock files that this process holds. Closing any descriptor of a file releases all
/// of a process's `fcntl` locks on it, so there must be only one.
static BROKER_LOCKS: Mutex<BTreeMap<PathBuf, HeldFile>> = Mutex::new(BTreeMap::new());

struct HeldFile {
    _file: File,
    /// How many logs need the lock.
    logs: usize,
}

/// An empty file, which is locked by a writer that will soon let go of the log.
const BRIEF_LOCK: &str = "penstock.lock";

/// How long a brief writer is waited for, and how often it is looked at. It may have been stopped.
const BRIEF_WAIT_MAX: Duration = Duration::from_secs(60);
const BRIEF_POLL: Duration = Duration::from_millis(2);

pub(crate) struct WriterLock {
    directory: DirectoryLock,
    _broker: Option<BrokerLock>,
    /// This is released after the directory, so that whoever waited for it finds the log free.
    brief: Option<BriefLock>,
}

struct BriefLock(File);

struct BrokerLock(PathBuf);

impl WriterLock {
    /// Makes the directory if need be, unless that would be under a running broker.
    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        let parent =
            std::path::absolute(path).ok().and_then(|path| path.parent()?.canonicalize().ok());
        if let Some(parent) = parent {
            // This only looks for a broker. `acquire` takes the lock that is kept.
            BrokerLock::share(parent.join(".lock"))?;
        }
        Directory::create(path).map_err(Error::io(path))?;
        Self::acquire(path)
    }

    pub(in crate::log) fn acquire(path: &Path) -> Result<Self, Error> {
        let directory = File::open(path).map_err(Error::io(path))?;
        let mut locked = directory.try_lock();
        if let Err(TryLockError::WouldBlock) = locked
            && let Ok(file) = File::open(path.join(BRIEF_LOCK))
        {
            // While this is held, whoever has the directory is not a brief writer.
            let _brief = BriefLock::wait(file, File::try_lock_shared).map_err(refusal(path))?;
            locked = directory.try_lock();
        }
        locked.map_err(refusal(path))?;
        Self::beside_broker(directory, path)
    }

    /// Takes the lock in such a way that other writers wait for it, where they would be refused.
    pub(in crate::log) fn acquire_briefly(path: &Path) -> Result<Self, Error> {
        let file = File::create(path.join(BRIEF_LOCK)).map_err(Error::io(path))?;
        let brief = BriefLock::wait(file, File::try_lock).map_err(refusal(path))?;
        let directory = File::open(path).map_err(Error::io(path))?;
        directory.try_lock().map_err(refusal(path))?;
        let mut lock = Self::beside_broker(directory, path)?;
        lock.brief = Some(brief);
        Ok(lock)
    }

    /// Gives the descriptor up if too many locks hold one. The directory must stay at `path`.
    pub(in crate::log) fn spare_descriptor(mut self, path: &Path) -> Self {
        self.directory.spare_descriptor(path);
        self
    }

    /// Whether `path` still names the directory that was locked.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        self.directory.is_at(path)
    }

    fn beside_broker(directory: File, path: &Path) -> Result<Self, Error> {
        let broker_lock = path.canonicalize().map_err(Error::io(path))?.with_file_name(".lock");
        let directory = DirectoryLock::new(directory, path).map_err(refusal(path))?;
        Ok(Self { directory, _broker: BrokerLock::share(broker_lock)?, brief: None })
    }
}

fn refusal(path: &Path) -> impl FnOnce(TryLockError) -> Error {
    move |error| match error {
        TryLockError::WouldBlock => Error::Locked(path.into()),
        TryLockError::Error(error) => Error::io(path)(error),
    }
}

impl BriefLock {
    fn wait(
        file: File,
        try_lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Self, TryLockError> {
        let began = Instant::now();
        loop {
            match try_lock(&file) {
                Err(TryLockError::WouldBlock) if began.elapsed() < BRIEF_WAIT_MAX => {
                    thread::sleep(BRIEF_POLL);
                }
                locked => return locked.map(|()| Self(file)),
            }
        }
    }
}

impl Drop for BriefLock {
    fn drop(&mut self) {
        // As with the directory, a child process that is starting may share the descriptor.
        let _ = self.0.unlock();
    }
}

impl BrokerLock {
    /// A shared lock is refused under a running broker, and keeps one from starting.
    /// Returns `None` if the directory is no broker's.
    fn share(path: PathBuf) -> Result<Option<Self>, Error> {
        match lock(&BROKER_LOCKS).entry(path.clone()) {
            Entry::Occupied(held) => held.into_mut().logs += 1,
            Entry::Vacant(vacant) => {
                // A broker removes its lock file when it stops, but not this one.
                if path.with_file_name("meta.properties").exists() && !path.exists() {
                    File::create(&path).map_err(Error::io(&path))?;
                }
                let Some(file) = unless_missing(File::open(&path)).map_err(Error::io(&path))?
                else {
                    return Ok(None);
                };
                fcntl_lock(&file, FlockOperation::NonBlockingLockShared).map_err(|error| {
                    match error {
                        Errno::AGAIN | Errno::ACCESS => Error::BrokerRunning(path.clone()),
                        _ => Error::io(&path)(error.into()),
                    }
                })?;
                vacant.insert(HeldFile { _file: file, logs: 1 });
            }
        }
        Ok(Some(Self(path)))
    }
}

impl Drop for BrokerLock {
    fn drop(&mut self) {
        if let Entry::Occupied(mut held) = lock(&BROKER_LOCKS).entry(self.0.clone()) {
            held.get_mut().logs -= 1;
            if held.get().logs == 0 {
                held.remove();
            }
        }
    }
}
