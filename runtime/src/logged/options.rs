//! The settings of a logged partition.

use std::path::PathBuf;

use penstock_core::batch::Compression;

use super::Restore;
use crate::PartitionOptions;

/// Disk is released a segment at a time, so none is larger than this.
const SEGMENT_BYTES_MAX: u64 = 64 << 20;

/// Where a logged partition is kept, what is kept of an earlier run, and how much disk it may use.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoggedOptions {
    pub(super) directory: PathBuf,
    pub(super) restore: Restore,
    pub(super) budget: u64,
    pub(super) waits: bool,
    pub(super) compression: Compression,
    pub(super) syncs: bool,
    pub(super) partition: PartitionOptions,
}

impl LoggedOptions {
    /// The defaults, for logs in `directory`. Other partitions may share it.
    pub fn new(directory: impl Into<PathBuf>, restore: Restore) -> Self {
        Self {
            directory: directory.into(),
            restore,
            budget: u64::MAX,
            waits: false,
            compression: Compression::None,
            syncs: true,
            partition: PartitionOptions::new(),
        }
    }

    /// The most bytes of batches that all its logs may hold. Beyond that the writer fails with
    /// [`Cause::DiskBudget`](crate::Cause::DiskBudget). Events are never refused. No limit by default.
    pub fn disk_budget(self, budget: u64) -> Self {
        Self { budget, ..self }
    }

    /// Makes the writer wait for acknowledgements when the budget is used up. If those come only
    /// with checkpoints, the budget must hold what is written between two, and a third more.
    pub fn wait_for_disk(self) -> Self {
        Self { waits: true, ..self }
    }

    /// How records are compressed. Not at all by default.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Never syncs, for data that can be made again. The logs then survive the death of the process,
    /// but not a power cut.
    pub fn without_syncs(self) -> Self {
        Self { syncs: false, ..self }
    }

    /// How the writer buffers, and how soon its records are appended. Alignment is not kept.
    pub fn partition(self, partition: PartitionOptions) -> Self {
        Self { partition, ..self }
    }

    /// What stays in partly released segments is then at most a quarter of the budget.
    pub(super) fn segment_bytes(&self, subpartitions: usize) -> u32 {
        (self.budget / 4 / subpartitions as u64).clamp(1, SEGMENT_BYTES_MAX) as u32
    }
}
