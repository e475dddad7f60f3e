//! The errors of a log on a host.

use std::io;
use std::path::{Path, PathBuf};

use penstock_core::log::LogError;
use penstock_core::{Cause, Detail, OpenError};

/// Why a log could not be opened, written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The log itself refused, here or on the node that serves it.
    #[error("{}: {error}", log.escape_debug())]
    #[non_exhaustive]
    Log {
        /// The log's directory or URL.
        log: String,
        /// What it said.
        error: Box<LogError>,
    },
    /// The log's directory could not be made, listed or locked.
    #[error("cannot open {path:?}: {error}")]
    #[non_exhaustive]
    Io {
        /// The path.
        path: PathBuf,
        /// What the operating system said.
        error: io::Error,
    },
    /// A log has one writer at a time.
    #[error("another writer has {0:?}; close that one, or open the log only to read")]
    Locked(PathBuf),
    /// Only its producer appends to a logged edge.
    #[error("{0:?} belongs to a logged edge; open it only to read")]
    LoggedEdge(PathBuf),
    /// Only a [`Collector`](super::Collector) appends to its copy of a device's log.
    #[error("{0:?} is a collected copy; open it only to read, and append to the device's own log")]
    CollectedCopy(PathBuf),
    /// A [`Collector`](super::Collector) takes no log from a node of this name.
    #[error("{name:?} cannot name a device: {rule}")]
    #[non_exhaustive]
    DeviceName {
        /// The name.
        name: String,
        /// The rule that it breaks.
        rule: &'static str,
    },
    /// A Kafka broker holds this lock on the directory above the log.
    #[error("a running broker holds {0:?}; stop it, or open the log only to read")]
    BrokerRunning(PathBuf),
    /// A fetch failed on its way. Reading again tries again from the same position.
    #[error("{}: {cause}", log.escape_debug())]
    #[non_exhaustive]
    Fetch {
        /// The log's URL.
        log: String,
        /// What happened.
        cause: Box<Cause>,
    },
    /// [`Log::try_append_batch`](super::Log::try_append_batch) appended nothing.
    #[error("this append would wait; make it with `append_batch`")]
    WouldWait,
    /// A log has one [`Sink`](super::Sink) at a time.
    #[error("{0:?} has a sink already; drop that one, or give each sink a log of its own")]
    SinkInUse(PathBuf),
    /// Going on from the position given to [`Log::sink`](super::Log::sink) would repeat results.
    #[error(
        "{0:?} has committed results of a later checkpoint; restore that one, or open the sink \
         without a position to write them again"
    )]
    SinkCommitted(PathBuf),
    /// Going on from the position given to [`Log::sink`](super::Log::sink) would lose results.
    #[error(
        "{0:?} has aborted results of this checkpoint, since an earlier one was restored; restore \
         that one again, or one that came after it"
    )]
    SinkAborted(PathBuf),
    /// The node has no room for a fetch or a logged partition, or refuses its name.
    #[error(transparent)]
    Open(#[from] OpenError),
}

impl Error {
    /// What the log itself said, if it was the one to refuse.
    pub fn log_error(&self) -> Option<LogError> {
        let Self::Log { error, .. } = self else { return None };
        Some(**error)
    }

    /// Turns the error into the cause with which a channel fails.
    pub(crate) fn cause(&self) -> Cause {
        match self {
            Self::Log { error, .. } => (**error).into(),
            Self::Fetch { cause, .. } => **cause,
            Self::Open(OpenError::NodeClosed) => Cause::NodeClosed,
            other => Cause::LogUnreadable(Detail::new(other)),
        }
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { path: path.into(), error }
    }

    pub(crate) fn of(log: impl std::fmt::Display, error: impl Into<LogError>) -> Self {
        Self::Log { log: log.to_string(), error: Box::new(error.into()) }
    }

    /// Turns a failed fetch into an error. A served log's refusal gives the same error as a local
    /// log's.
    pub(crate) fn of_fetch(log: impl std::fmt::Display, cause: Cause) -> Self {
        Self::of(
            &log,
            match cause {
                Cause::NoSuchLog => LogError::NoSuchLog,
                Cause::OutOfRange { start, end } => LogError::OutOfRange { start, end },
                Cause::LogTruncated { offset } => LogError::Truncated { offset },
                Cause::OtherLog => LogError::OtherLog,
                _ => return Self::Fetch { log: log.to_string(), cause: Box::new(cause) },
            },
        )
    }
}
