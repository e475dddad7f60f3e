//! Opening the log of a partition in the root, which another program may be writing.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use penstock::log::{self, Log, ReadOnlyLog, Reservation, Sink};

use super::files::is_unused;
use super::news::Watch;
use super::opened::READ_ONLY;
use super::settings::Policy;
use super::topic_file;
use crate::groups::{Groups, Offsets};
use crate::wire::Code;

/// A partition in the root.
pub(super) struct Stored {
    pub(super) topic: String,
    pub(super) index: i32,
    pub(super) path: PathBuf,
    /// Whether a collector may take the partition over while it is unused.
    pub(super) may_be_collected: bool,
    pub(super) offsets: Arc<Offsets>,
    pub(super) groups: Arc<Mutex<Groups>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Write,
}

impl Stored {
    /// Opens the log for writing if it can, even for a reader. Such a log announces its changes,
    /// while a read-only one has to be polled.
    pub(super) fn open(
        &self,
        purpose: Purpose,
        policy: &Policy,
    ) -> Result<(ReadOnlyLog, Option<Log>, Watch), Box<dyn std::error::Error>> {
        // Opening would make it again, empty, as if nothing had been lost.
        if !self.path.is_dir() {
            return Err("its directory is gone".into());
        }
        // A consumer that comes before its device must not take the log that the device will need.
        if purpose == Purpose::Read
            && self.may_be_collected
            && is_unused(&self.path)
            && let Ok(log) = ReadOnlyLog::open(&self.path)
        {
            return Ok((log, None, Watch::Poll));
        }
        // A job's log is free whenever the job is down, and must stay so for it to restart.
        if Sink::has_written(&self.path) {
            return Ok((ReadOnlyLog::open(&self.path)?, None, Watch::Poll));
        }
        match policy.logs.open(&self.path) {
            Ok(log) => {
                if !policy.own.is_empty() {
                    topic_file::mark(&self.path);
                }
                if policy.logs.config().retention_bytes.is_some() {
                    // The limit of size may have fallen while the log was closed. By itself, a log
                    // looks at that only when it starts a segment.
                    log.reconfigure(policy.logs)?;
                }
                Ok(((*log).clone(), Some(log), Watch::Listen))
            }
            Err(
                log::Error::Locked(_) | log::Error::LoggedEdge(_) | log::Error::CollectedCopy(_),
            ) => Ok((ReadOnlyLog::open(&self.path)?, None, Watch::Poll)),
            Err(error) => Err(error.into()),
        }
    }

    /// A log opens even if it lacks a segment. Only a fetch of those offsets fails.
    pub(super) fn warn_of_gaps(&self, log: &ReadOnlyLog) {
        let Self { topic, index, .. } = self;
        match log.find_missing() {
            Ok(gaps) => {
                for gap in gaps {
                    tracing::warn!("{topic}-{index} has lost records: {gap}");
                }
            }
            Err(error) => warn!("cannot tell whether {topic}-{index} is whole: {error}"),
        }
    }
}

/// Locks a log that is not open, unless it is another program's.
pub(super) fn reserve(path: &Path) -> Result<Reservation, Code> {
    Reservation::take(path).map_err(Code::storage)?.ok_or(READ_ONLY.0)
}

/// The offsets that a log which has just been opened has lost from its end, now or earlier.
/// Consumers may have read up to `shown`, whether or not those records were ever synced.
pub(super) fn reused_offsets(log: &Log, shown: u64) -> Range<u64> {
    let reused = log.reused_offsets();
    // After a crash of version 0.1, the log knows how many bytes are gone but not how many offsets.
    if crate::warn_of_loss(log) {
        reused.start..u64::MAX
    } else {
        reused.start..reused.end.max(shown)
    }
}
