//! Which transactions of a log are open and which were aborted, from its batch headers in order.

use std::collections::BTreeMap;
use std::ops::Range;

use penstock_core::batch::{BatchHeader, Marker};

use crate::log::{Damage, Position};

/// The ids that a sink writes under. A broker counts its own up from 0, and never gets this far.
pub(crate) const SINK_PRODUCERS: Range<i64> = 0x5053 << 48..0x5054 << 48;

#[derive(Default)]
pub(crate) struct Tracker {
    /// Every batch before this position has been added.
    pub(super) position: Position,
    /// The offsets of each producer's open transaction, from its first batch to its latest.
    open: BTreeMap<i64, Range<u64>>,
    /// The same transactions, as their first offsets and producers.
    by_offset: BTreeMap<u64, i64>,
    /// In the order of their markers.
    pub(super) aborted: Vec<Aborted>,
    /// The first offset of the latest transaction that a sink has committed.
    pub(super) last_sink_commit: Option<u64>,
    /// Whether any batch was transactional.
    pub(super) has_seen_any: bool,
    /// The offsets whose headers could not be read, each with the reason.
    pub(super) unread: Vec<(Range<u64>, Damage)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer: i64,
    pub(crate) first_offset: u64,
    pub(crate) marker_offset: u64,
    /// The log's last stable offset, just after the marker.
    pub(crate) stable_offset: u64,
}

impl Tracker {
    /// Starts on a log at its first offset.
    pub(super) fn at(position: Position) -> Self {
        Self { position, ..Self::default() }
    }

    /// `offsets` are the batch's, and `marker` is what it holds.
    pub(super) fn add(
        &mut self,
        header: &BatchHeader,
        offsets: Range<u64>,
        marker: Option<Marker>,
    ) {
        self.position.offset = offsets.end;
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else {
            return;
        };
        self.has_seen_any = true;
        if !header.is_control() {
            let transaction = self.open.entry(producer.id).or_insert(offsets.clone());
            transaction.end = offsets.end;
            self.by_offset.insert(transaction.start, producer.id);
        } else if let Some(marker) = marker
            && let Some(Range { start: first_offset, .. }) = self.open.remove(&producer.id)
        {
            self.by_offset.remove(&first_offset);
            match marker {
                Marker::Abort => self.aborted.push(Aborted {
                    producer: producer.id,
                    first_offset,
                    marker_offset: offsets.start,
                    stable_offset: self.stable_offset(),
                }),
                Marker::Commit if SINK_PRODUCERS.contains(&producer.id) => {
                    self.last_sink_commit = self.last_sink_commit.max(Some(first_offset));
                }
                Marker::Commit => {}
            }
        }
    }

    /// The first offset of the oldest open transaction, or else the position.
    pub(super) fn stable_offset(&self) -> u64 {
        self.by_offset.keys().next().copied().unwrap_or(self.position.offset)
    }

    /// The first offset and the producer of each open transaction, oldest first.
    pub(super) fn open(&self) -> impl Iterator<Item = (u64, i64)> {
        self.by_offset.iter().map(|(&offset, &producer)| (offset, producer))
    }

    /// The aborted transactions that have batches among `offsets`.
    pub(super) fn aborted_among(&self, offsets: Range<u64>) -> Vec<Aborted> {
        let first = self.aborted.partition_point(|it| it.marker_offset < offsets.start);
        let mut found = Vec::new();
        for aborted in &self.aborted[first..] {
            if aborted.first_offset < offsets.end {
                found.push(*aborted);
            }
            // No transaction that ends later can have begun before this.
            if aborted.stable_offset >= offsets.end {
                break;
            }
        }
        found
    }

    pub(super) fn forget(&mut self, aborted: &Aborted) {
        self.aborted.retain(|other| other != aborted);
    }

    /// Forgets what retention has deleted. No marker may ever come for an open transaction of which
    /// nothing is left, since its writer would not find it after a restart.
    pub(super) fn forget_before(&mut self, start_offset: u64) {
        let deleted = self.aborted.partition_point(|it| it.marker_offset < start_offset);
        self.aborted.drain(..deleted);
        self.unread.retain(|(offsets, _)| offsets.end > start_offset);
        let is_gone = |_: &u64, producer: &mut i64| self.open[producer].end <= start_offset;
        let gone: Vec<_> = self.by_offset.extract_if(..start_offset, is_gone).collect();
        for (_, producer) in gone {
            self.open.remove(&producer);
        }
    }
}
