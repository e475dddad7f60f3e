//! The names of a log's files.

use core::fmt;

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FileKind {
    /// A segment's batches.
    Log,
    /// A segment's sparse index from offsets to positions.
    OffsetIndex,
    /// A segment's sparse index from timestamps to offsets.
    TimeIndex,
    /// A new version of a segment that is not yet complete.
    Scratch,
    /// The bytes that a repair took out of a segment.
    Damaged,
    /// The one file in which Penstock notes how far the log is synced. Kafka ignores it.
    Checkpoint,
}

const SUFFIXES: [(FileKind, &str); 5] = [
    (FileKind::Log, "log"),
    (FileKind::OffsetIndex, "index"),
    (FileKind::TimeIndex, "timeindex"),
    (FileKind::Scratch, "scratch"),
    (FileKind::Damaged, "damaged"),
];

/// The name of one file of a log. It displays as Kafka would name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct FileName {
    /// What the file holds.
    pub kind: FileKind,
    /// The base offset of its segment.
    pub segment: u64,
}

impl FileName {
    /// The checkpoint, which belongs to no segment.
    pub const CHECKPOINT: Self = FileKind::Checkpoint.of(0);
}

impl FileKind {
    /// This file of the segment with that base offset.
    pub const fn of(self, segment: u64) -> FileName {
        FileName { kind: self, segment }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SUFFIXES.iter().find(|(kind, _)| *kind == self.kind) {
            Some((_, suffix)) => write!(f, "{:020}.{suffix}", self.segment),
            None => f.write_str("penstock.checkpoint"),
        }
    }
}
