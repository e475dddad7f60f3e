//! Why a session has ended.

use std::path::PathBuf;

use super::sidecar::SOURCES_MAX;
use crate::Cause;
use crate::log::{Error, LogError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// A fetch has failed.
    #[error(transparent)]
    Source(Error),
    /// The copy could not be opened, appended to or synced.
    #[error(transparent)]
    Copy(#[from] Error),
    #[error("its log has no identity; open that log once for writing, which gives it one")]
    NoIdentity,
    #[error(
        "its log has gone back to before what was collected from it, as a restored backup does, or \
         a wiped device that uses its identity again; give the log a new identity (on a host, by \
         removing its penstock.checkpoint), or give the device another name"
    )]
    WentBack,
    #[error("{0:?} exists and is not a collected copy; move it away, or rename the device")]
    NotACopy(PathBuf),
    #[error("{0:?} was moved or removed; what the device still has goes to a new copy")]
    CopyGone(PathBuf),
    #[error("its log is this very copy, which would grow for ever; forward it under another name")]
    OwnCopy,
    #[error("the root has its limit of {0} devices; raise the limit, or move a copy away")]
    TooManyDevices(usize),
    #[error("its copy has had {SOURCES_MAX} logs; move the copy away, or rename the device")]
    TooManySources,
    #[error("{0:?} is damaged or of a later version; move its directory away to start a new copy")]
    BadSidecar(PathBuf),
}

impl Failure {
    /// What the device's log said, if it was the one to refuse.
    pub(super) fn refusal(&self) -> Option<LogError> {
        let Self::Source(error) = self else { return None };
        error.log_error()
    }

    /// Whether this is part of a device's ordinary life, which the next session deals with.
    pub(super) fn is_ordinary(&self) -> bool {
        let Self::Source(error) = self else { return false };
        matches!(
            error.cause(),
            Cause::NoSuchLog
                | Cause::OtherLog
                | Cause::LogTruncated { .. }
                | Cause::Unreachable(_)
                | Cause::ConnectionLost(_)
                | Cause::PeerSilent
                | Cause::LinkEvicted
                | Cause::NodeClosed
        )
    }
}
