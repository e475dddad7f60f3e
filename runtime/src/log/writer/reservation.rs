//! Holding a log's lock without opening the log.

use std::fmt;
use std::path::Path;

use super::Sink;
use super::builder::EDGE_MARK;
use crate::log::Error;
use crate::log::collector::is_copy;
use crate::log::files::WriterLock;

/// Keeps writers out of a log that is not open, which is much quicker than opening it.
#[doc(hidden)]
pub struct Reservation {
    /// `None` if there is no such directory.
    _lock: Option<WriterLock>,
}

impl Reservation {
    /// Returns `None` if the log is locked, or is kept for a logged edge, a collector or a sink.
    pub fn take(path: &Path) -> Result<Option<Self>, Error> {
        if !path.is_dir() {
            return Ok(Some(Self { _lock: None }));
        }
        let is_kept = || path.join(EDGE_MARK).exists() || is_copy(path) || Sink::has_written(path);
        // The first look spares their writers a refusal, and the second sees one that came meanwhile.
        if is_kept() {
            return Ok(None);
        }
        match WriterLock::acquire(path) {
            Ok(lock) => Ok((!is_kept()).then(|| Self { _lock: Some(lock.spare_descriptor(path)) })),
            Err(Error::Locked(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").finish_non_exhaustive()
    }
}
