//! What a server needs to know for readers of committed records, and a sink to recover.
//!
//! It comes from the batch headers themselves, so it is the same for any log: our own, another
//! process's, or a broker's. They are read once, when somebody first asks. A log whose checkpoint says
//! that it has never had a transaction is not read at all.

mod headers;
mod tracker;

use std::ops::Range;
use std::sync::MutexGuard;

use headers::Headers;
use penstock_core::batch::{Batch, BatchHeader};
pub(crate) use tracker::{Aborted, SINK_PRODUCERS, Tracker};

use super::{Error, Extent, FetchPlan, FetchRequest, FileRange, LogError, Position};
use super::{ReadOnlyLog, Start, StorageError};
use crate::io::{block_on, lock};

/// How often the headers are read afresh because the log has changed under the scan.
const RESCANS_MAX: usize = 8;

/// What a reader of committed records is told with its bytes.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stable {
    /// The last stable offset.
    pub offset: u64,
    /// The producer and the first offset of each aborted transaction among the bytes.
    pub aborted: Vec<(i64, u64)>,
}

/// What earlier sinks have done.
pub(super) struct SinkHistory {
    /// The first offset and the producer of each open transaction, oldest first.
    pub(super) open: Vec<(u64, i64)>,
    /// The offsets of each aborted one, with its marker.
    pub(super) aborted: Vec<Range<u64>>,
    /// The first offset of the latest committed one.
    pub(super) last_committed: Option<u64>,
}

impl ReadOnlyLog {
    /// The *last stable offset*: the first offset of the oldest open transaction, or else the log's end.
    /// [Committed](super::ReadOptions::committed) readers go no further.
    ///
    /// In a log that may have transactions, the first call reads every batch's header.
    pub fn stable_offset(&self) -> Result<u64, Error> {
        let extent = self.extent()?;
        if extent.has_no_transactions() {
            return Ok(extent.end_offset());
        }
        let tracker = self.caught_up().map_err(|error| self.explain(error))?;
        Ok(stable_within(&tracker, &extent))
    }

    /// As [`stable_offset`](Self::stable_offset), if that needs no file to be read. What
    /// another process has written counts only once [`extent`](Self::extent) has seen it.
    #[doc(hidden)]
    pub fn known_stable_offset(&self) -> Option<u64> {
        let extent = self.shown();
        if extent.has_no_transactions() {
            return Some(extent.end_offset());
        }
        let mut tracker = self.tracker().try_lock().ok()?;
        tracker.forget_before(extent.start_offset());
        has_reached(&tracker, extent.end()).then(|| stable_within(&tracker, &extent))
    }

    /// Cuts a plan that has just been made, so that it ends before the last stable offset.
    #[doc(hidden)]
    pub fn keep_stable(&self, plan: &mut FetchPlan) -> Result<Stable, Error> {
        if self.shown().has_no_transactions() {
            return Ok(Stable { offset: plan.info.end_offset, aborted: Vec::new() });
        }
        self.cut_to_stable(plan).map_err(|error| self.explain(error))
    }

    /// Spares a later scan the batch that the log's writer has just given `offsets`.
    /// Readers must not have been shown `extent` yet.
    #[inline]
    pub(super) fn track(&self, batch: &Batch<'_>, offsets: Range<u64>, extent: &Extent) {
        if extent.has_no_transactions() {
            return;
        }
        // If a scan holds the lock, that scan or the next reads the batch.
        let Ok(mut tracker) = self.tracker().try_lock() else { return };
        let before = Position { offset: offsets.start, ..extent.end() };
        if batch.header().is_transactional() && self.shown().has_no_transactions() {
            *tracker = Tracker::at(before);
        }
        if tracker.position == before {
            tracker.add(batch.header(), offsets, batch.marker());
        }
    }

    /// Whether a scan has shown that the log has no transaction, up to `end`.
    pub(super) fn is_found_plain(&self, end: Position) -> bool {
        let tracker = self.tracker().try_lock();
        tracker.is_ok_and(|tracker| {
            tracker.position == end && !tracker.has_seen_any && tracker.unread.is_empty()
        })
    }

    /// The aborted transactions whose markers are at `offset` or later.
    pub(super) fn aborted_from(&self, offset: u64) -> Result<Vec<Aborted>, LogError> {
        let aborted = self.wholly_read()?.aborted_among(offset..u64::MAX);
        self.with_markers_left(aborted)
    }

    pub(super) fn sink_history(&self) -> Result<SinkHistory, LogError> {
        if self.shown().has_no_transactions() {
            return Ok(SinkHistory { open: Vec::new(), aborted: Vec::new(), last_committed: None });
        }
        let tracker = self.wholly_read()?;
        let aborted = tracker.aborted.iter().filter(|it| SINK_PRODUCERS.contains(&it.producer));
        Ok(SinkHistory {
            open: tracker.open().filter(|(_, id)| SINK_PRODUCERS.contains(id)).collect(),
            aborted: aborted.map(|it| it.first_offset..it.marker_offset + 1).collect(),
            last_committed: tracker.last_sink_commit,
        })
    }

    fn cut_to_stable(&self, plan: &mut FetchPlan) -> Result<Stable, LogError> {
        let info = plan.info;
        let tracker = self.caught_up()?;
        if let Some((_, damage)) =
            tracker.unread.iter().find(|it| it.0.contains(&info.position.offset))
        {
            return Err(LogError::Damaged(*damage));
        }
        let offset = tracker.stable_offset().min(info.end_offset).max(info.start_offset);
        let is_same_epoch = tracker.position.epoch == info.position.epoch;
        let last_abort = tracker.aborted.last().map(|it| it.marker_offset);
        drop(tracker);

        plan.range.take_if(|_| offset <= info.position.offset || !is_same_epoch);
        let is_all_committed = offset == info.end_offset && last_abort < Some(info.position.offset);
        let Some(range) = plan.range.as_mut().filter(|_| !is_all_committed) else {
            return Ok(Stable { offset, aborted: Vec::new() });
        };
        let mut headers = Headers::new(range.clone());
        let mut end = info.position.offset;
        while let Some(header) = headers.next()?.filter(|header| header.last_offset() < offset) {
            end = header.next_offset();
        }
        let size = (headers.position() - range.position()) as usize;
        plan.range =
            (size > 0).then(|| FileRange::new(range.file().clone(), range.position(), size));

        let aborted = lock(self.tracker()).aborted_among(info.position.offset..end);
        let aborted = self.with_markers_left(aborted)?.into_iter();
        Ok(Stable { offset, aborted: aborted.map(|it| (it.producer, it.first_offset)).collect() })
    }

    /// Leaves out the transactions that compaction has since removed with their markers. A client would
    /// wait for such a marker, and hide all that the producer has committed since.
    fn with_markers_left(&self, aborted: Vec<Aborted>) -> Result<Vec<Aborted>, LogError> {
        let mut left = Vec::new();
        for it in aborted {
            match self.has_batch_at(it.marker_offset, it.producer)? {
                true => left.push(it),
                false => lock(self.tracker()).forget(&it),
            }
        }
        Ok(left)
    }

    fn has_batch_at(&self, offset: u64, producer: i64) -> Result<bool, LogError> {
        let range = match self.plan_from(offset) {
            Err(LogError::OutOfRange { .. }) => None,
            plan => plan?.range,
        };
        let header = range.map(|range| Headers::new(range).next()).transpose()?.flatten();
        let is_it = |it: BatchHeader| it.producer().is_some_and(|it| it.id == producer);
        Ok(header.filter(|header| header.base_offset() == offset).is_some_and(is_it))
    }

    fn plan_from(&self, offset: u64) -> Result<FetchPlan, LogError> {
        let mut request = FetchRequest::new(Start::Offset(offset));
        request.max_bytes = u32::MAX;
        block_on(|cx| self.poll_plan(cx, &request))
    }

    /// As [`caught_up`](Self::caught_up), for work that must know of every transaction.
    fn wholly_read(&self) -> Result<MutexGuard<'_, Tracker>, LogError> {
        let tracker = self.caught_up()?;
        match tracker.unread.first() {
            Some((_, damage)) => Err(LogError::Damaged(*damage)),
            None => Ok(tracker),
        }
    }

    /// The tracker, once it has seen at least what readers have been shown.
    fn caught_up(&self) -> Result<MutexGuard<'_, Tracker>, LogError> {
        let mut tracker = lock(self.tracker());
        for _ in 0..RESCANS_MAX {
            let extent = self.shown();
            let start = Position { offset: extent.start_offset(), ..extent.end() };
            // The tracker may be a batch ahead of the extent, so only the cuts are checked.
            let has_lost_track = tracker.position.offset < start.offset
                || tracker.position.log != start.log
                || (tracker.position.epoch != start.epoch
                    && extent.check(tracker.position).is_err());
            if has_lost_track {
                *tracker = Tracker::at(start);
            }
            tracker.position.epoch = start.epoch;
            tracker.forget_before(start.offset);
            if self.scan_to(&mut tracker, &extent)? {
                return Ok(tracker);
            }
            *tracker = Tracker::default();
        }
        Err(StorageError::new("the log keeps changing while its transactions are read").into())
    }

    /// Returns false if the log has changed so that the tracker must start again.
    fn scan_to(&self, tracker: &mut Tracker, extent: &Extent) -> Result<bool, LogError> {
        let mut has_passed_gap = false;
        while tracker.position.offset < extent.end_offset() {
            let from = tracker.position.offset;
            let plan = match self.plan_from(from) {
                Ok(plan) if plan.info.position.epoch == tracker.position.epoch => plan,
                Ok(_) | Err(LogError::OutOfRange { .. }) => return Ok(false),
                // Readers are told of damage when they come to it. What lies beyond can still be
                // served, unless the damage may hide how a transaction ends.
                Err(LogError::Damaged(damage)) if tracker.open().next().is_none() => {
                    tracker.position.offset = self.next_segment(from).min(extent.end_offset());
                    tracker.unread.push((from..tracker.position.offset, damage));
                    continue;
                }
                Err(error) => return Err(error),
            };
            let Some(range) = plan.range else {
                tracker.position.offset = plan.info.end_offset;
                break;
            };
            let mut headers = Headers::new(range);
            while let Some(header) = headers.next()? {
                let expected = tracker.position.offset;
                let is_in_order = header.next_offset() <= plan.info.end_offset
                    && (header.base_offset() == expected
                        || (header.base_offset() > expected && !plan.info.gapless));
                // A plan checks only its first batch, so the next one starts here and names the damage.
                if expected > from && !is_in_order {
                    break;
                }
                has_passed_gap |= header.count() == 0 || header.base_offset() > expected;
                let is_marker = header.is_control() && header.is_transactional();
                let marker = if is_marker { headers.marker()?? } else { None };
                tracker.add(&header, header.base_offset()..header.next_offset(), marker);
            }
        }
        // Compaction never touches an open transaction. If it has removed the first batch of one, it
        // has also removed the marker before the scan came to that.
        for (offset, producer) in tracker.open().filter(|_| has_passed_gap) {
            if offset >= self.shown().start_offset() && !self.has_batch_at(offset, producer)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn has_reached(tracker: &Tracker, end: Position) -> bool {
    let position = tracker.position;
    position.log == end.log && position.epoch == end.epoch && position.offset >= end.offset
}

fn stable_within(tracker: &Tracker, extent: &Extent) -> u64 {
    tracker.stable_offset().clamp(extent.start_offset(), extent.end_offset())
}
