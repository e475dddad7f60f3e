//! What can go wrong with a log.

use core::fmt;
use core::ops::Range;

use super::storage::{FileName, StorageError};
use crate::batch::BatchError;
use crate::text::{Detail, reason};

/// Why a log could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LogError {
    /// The storage failed. An append that fails this way has added nothing.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// A file is not as it was written. Nothing was deleted.
    #[error("{0}; repairing the log drops what is damaged and keeps the rest")]
    Damaged(Damage),
    /// The batch that was given cannot be stored.
    #[error("the batch is invalid: {0}")]
    Batch(#[from] BatchError),
    /// The offset has been deleted, or not yet written.
    #[error("the offset is outside the log, which starts at {start} and ends before {end}")]
    OutOfRange {
        /// The log's first offset.
        start: u64,
        /// The offset that its next record will get.
        end: u64,
    },
    /// Records that were read have since been truncated away, or lost in a crash.
    #[error("the log was cut back to offset {offset} after later records were read; resume there")]
    Truncated {
        /// Records below this are still those that were read.
        offset: u64,
    },
    /// The position is of another log, perhaps an earlier one of the same name.
    #[error("the position belongs to another log")]
    OtherLog,
    /// No log of that name is served.
    #[error("there is no such log")]
    NoSuchLog,
    /// A sync or a truncation failed, so nobody knows what the storage holds.
    #[error("the log has stopped, and must be opened again: {0}")]
    Stopped(StorageError),
    /// A setting is out of range, or the log is of a later version. The text says which.
    #[error("{0}")]
    Invalid(&'static str),
}

impl LogError {
    /// The error for a setting or a request that `text` says is wrong.
    #[inline(always)]
    pub(crate) const fn invalid(text: &'static str) -> Self {
        Self::Invalid(reason(text))
    }
}

/// A place where a file is not as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub file: FileName,
    /// Where in it the bad batch or entry starts.
    pub position: u64,
    /// The first offset that is affected.
    pub offset: u64,
    /// What is wrong there.
    pub fault: Fault,
    /// How many offsets are known to be gone, from `offset` on.
    missing: u64,
}

impl Damage {
    pub(super) fn new(file: FileName, position: u64, offset: u64, fault: Fault) -> Self {
        Self { file, position, offset, fault, missing: 0 }
    }

    /// The offsets that went with a file that was removed or cut short, if the log can tell.
    pub fn missing_offsets(&self) -> Option<Range<u64>> {
        (self.missing > 0).then(|| self.offset..self.offset + self.missing)
    }

    /// Notes that the file reached `end_offset`, if the fault is that it now ends too early.
    pub(super) fn until(mut self, end_offset: u64) -> Self {
        if matches!(self.fault, Fault::Cut | Fault::Missing) {
            self.missing = end_offset.saturating_sub(self.offset);
        }
        self
    }

    /// The text for a peer. Where that has too little room, what is missing matters most.
    pub(crate) fn detail(&self) -> Detail {
        let whole = Detail::new(self);
        match self.missing_offsets() {
            Some(Range { start, end }) if whole.as_str().len() == Detail::LEN_MAX => {
                let last = end - 1;
                Detail::new(format_args!("{} (offsets {start} to {last})", Fault::Missing))
            }
            _ => whole,
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, position, offset, fault, .. } = self;
        write!(f, "{file} is damaged at position {position}, offset {offset}: {fault}")?;
        let Some(Range { start, end }) = self.missing_offsets() else { return Ok(()) };
        if *fault != Fault::Missing {
            write!(f, ", and {}", Fault::Missing)?;
        }
        write!(f, " (offsets {start} to {})", end - 1)
    }
}

/// What is wrong with a part of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Fault {
    /// The batch is invalid in itself.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// The file ends inside a batch.
    #[error("the file ends inside a batch")]
    Cut,
    /// The batch's offsets do not follow those before it. No CRC covers them.
    #[error("the offset is out of order")]
    Order,
    /// Records that were once here are gone.
    #[error("records are missing")]
    Missing,
    /// The index does not agree with its segment.
    #[error("the index is wrong")]
    Index,
}
