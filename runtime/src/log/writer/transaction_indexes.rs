//! Keeping the `.txnindex` files right, without which a broker would show aborted records.
//!
//! Penstock does not read them itself. A segment's file lists the transactions whose abort markers it
//! holds, so compaction, which merges segments and drops markers, outdates them. An empty file notes
//! that from the start of a compaction until they have been written again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use penstock_core::log::Storage;

use super::Shared;
use crate::io::lock;
use crate::log::LogError;
use crate::log::files::explain;
use crate::log::transactions::Aborted;

const OUTDATED_MARK: &str = "penstock.compacting";

/// Whether a compaction of the log has begun, and has not written its indexes yet.
pub(super) fn are_outdated(directory: &Path) -> bool {
    directory.join(OUTDATED_MARK).exists()
}

impl Shared {
    /// Compaction syncs the directory before it changes a segment, which makes the mark durable in time.
    pub(super) fn suspect_transaction_indexes(&self) -> Result<(), LogError> {
        let writer = lock(&self.writer);
        if writer.lock.is_some() && !writer.log.extent().has_no_transactions() {
            fs::write(self.directory.path().join(OUTDATED_MARK), [])
                .map_err(explain(OUTDATED_MARK))?;
        }
        Ok(())
    }

    /// Writes all of them again if they are suspect. No compaction may be under way.
    pub(super) fn mend_transaction_indexes(&self) -> Result<(), LogError> {
        if are_outdated(self.directory.path()) && self.index_aborted_from(0)? {
            let mark = self.directory.path().join(OUTDATED_MARK);
            // A mark that stays only has the work done once more.
            let _ = fs::remove_file(mark);
        }
        Ok(())
    }

    /// Lists the transactions whose markers are at `offset` or later. Returns false if the log is closed.
    pub(super) fn index_aborted_from(&self, offset: u64) -> Result<bool, LogError> {
        let _indexing = lock(&self.indexing);
        let extent = self.read_only.shown();
        if extent.has_no_transactions() {
            return Ok(true);
        }
        let from = offset.max(extent.start_offset());
        let mut aborted = self.read_only.aborted_from(from)?;

        // No segment may be removed or rolled while its entries are written.
        let writer = lock(&self.writer);
        if writer.lock.is_none() {
            return Ok(false);
        }
        let view = writer.log.view();
        let first = self.directory.segment_at_or_before(from).unwrap_or(0);
        // A broker does not know the log's first offset, and shows all of the first segment.
        let mut hidden_markers = BTreeSet::new();
        if offset < from {
            view.scan(first, |_, header| {
                let is_hidden = header.base_offset() < from;
                if is_hidden && header.is_control() {
                    hidden_markers.insert(header.base_offset());
                }
                is_hidden
            })?;
        }
        let segments: Vec<_> = view.segments().filter(|&base| base >= first).collect();
        for &segment in segments.iter().rev() {
            let found = aborted.split_off(aborted.partition_point(|it| it.marker_offset < segment));
            let listed = self.directory.transaction_index(segment)?;
            let mut wanted: BTreeMap<_, _> =
                found.iter().map(|it| (it.marker_offset, *it)).collect();
            // An entry that is there may know of batches which retention has since hidden.
            for entry in &listed {
                let marker = entry.marker_offset;
                let is_found = |it: &Aborted| it.producer == entry.producer;
                if marker < offset
                    || hidden_markers.contains(&marker)
                    || wanted.get(&marker).is_some_and(is_found)
                {
                    wanted.insert(marker, *entry);
                }
            }
            let wanted: Vec<_> = wanted.into_values().collect();
            if wanted != listed {
                self.directory.write_transaction_index(segment, &wanted)?;
            }
        }
        Ok(true)
    }
}
