//! What makes producers idempotent: the last batches that each has stored in one partition.
//!
//! The log's own headers are the record of this. A snapshot shortens the scan of them, and stands in
//! for those that retention has deleted. One that is torn or ahead of the log is ignored. Compaction
//! keeps the headers of each producer's last batches.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use penstock::batch::{BatchHeader, ProducerStamp};
use penstock::log::{self, FetchRequest, Log, LogError, Position, Start};

use super::checked_file;
use crate::wire::{Code, Decoder, Encoder};

/// As many as a producer has in flight.
const BATCHES: usize = 5;
/// Beyond this, the half that has been quiet for longest is forgotten.
pub(super) const PRODUCERS_MAX: usize = 8192;
const SNAPSHOT: &str = "penstock.producers";
const SNAPSHOT_VERSION: i16 = 0;
/// A snapshot is due after so many bytes, with each batch counted as at least a page.
const SNAPSHOT_INTERVAL: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Producers {
    by_id: HashMap<i64, Session>,
    /// The log's identity and epoch when these were loaded.
    basis: Position,
    unsaved: usize,
    /// The log's last segment when these were loaded or saved.
    segment: u64,
}

struct Session {
    epoch: i16,
    next_sequence: i32,
    /// The first sequence number, the count and the first offset of each. Oldest first.
    batches: VecDeque<(i32, i32, i64)>,
}

/// An id, an epoch, the next sequence number, and the batches.
type Saved = (i64, i16, i32, Vec<(i32, i32, i64)>);

impl Producers {
    pub(super) fn load(log: &Log) -> Result<Self, Code> {
        let (mut this, mut offset) = Self::from_snapshot(log).unwrap_or_default();
        let extent = log.extent().map_err(Code::storage)?;
        this.basis = extent.end();
        this.segment = extent.last_segment();
        // A log that has never had an idempotent producer has no snapshot, and has forgotten nothing.
        if offset < extent.start_offset() && log.path().join(SNAPSHOT).exists() {
            tracing::warn!(
                "{:?} is damaged or out of date, and the records below offset {} have \
                 been deleted. If a producer sends one of those again, it is stored again",
                log.path().join(SNAPSHOT),
                extent.start_offset()
            );
        }
        loop {
            let first = log.extent().map_err(Code::storage)?.start_offset();
            let mut request = FetchRequest::new(Start::Offset(offset.max(first)));
            request.max_bytes = u32::MAX;
            let plan = match log.plan(&request) {
                Ok(plan) => plan,
                Err(error) => {
                    // The loss has been reported, and a retry of a lost batch is rightly stored again.
                    let missing = missing_offsets(&error).filter(|missing| missing.end > offset);
                    offset = missing.ok_or_else(|| Code::storage(error))?.end;
                    continue;
                }
            };
            let Some(mut range) = plan.range else { return Ok(this) };
            while range.size() > 0 {
                let mut bytes = [0; BatchHeader::SIZE];
                let len = range.read(&mut bytes).map_err(Code::storage)?;
                // Planning from here again names the damage.
                let Ok(Some(header)) = BatchHeader::parse(&bytes[..len]) else { break };
                this.note(&header, header.base_offset());
                offset = offset.max(header.next_offset());
                range.advance(header.size());
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Whether the log has not been truncated since these were loaded.
    pub(super) fn hold_at(&self, end: Position) -> bool {
        (self.basis.log, self.basis.epoch) == (end.log, end.epoch)
    }

    /// Returns where the batch is, if it has been stored already.
    pub(super) fn admit(
        &mut self,
        producer: ProducerStamp,
        count: u32,
    ) -> Result<Option<u64>, Code> {
        let session = self.session(producer);
        if producer.epoch < session.epoch {
            return Err(Code::InvalidProducerEpoch);
        } else if producer.epoch > session.epoch {
            return (producer.sequence == 0).then_some(None).ok_or(Code::OutOfOrderSequenceNumber);
        }
        let is_same = |&&(sequence, records, _): &&(i32, i32, i64)| {
            sequence == producer.sequence && records == count as i32
        };
        match session.batches.iter().find(is_same) {
            Some(&(_, _, offset)) => Ok(Some(offset as u64)),
            None if producer.sequence == session.next_sequence => Ok(None),
            None => Err(Code::OutOfOrderSequenceNumber),
        }
    }

    pub(super) fn note(&mut self, header: &BatchHeader, offset: u64) {
        self.unsaved += header.size().max(4096);
        // No client here writes transactions, so their producers would only crowd out the others.
        let is_of_client = !header.is_control() && !header.is_transactional();
        let Some(producer) = header.producer().filter(|_| is_of_client) else { return };
        // Compaction takes records out of a batch, but leaves the span of its offsets.
        let count = (header.next_offset() - header.base_offset()) as i32;
        let session = self.session(producer);
        if std::mem::replace(&mut session.epoch, producer.epoch) != producer.epoch {
            session.batches.clear();
        } else if session.batches.len() == BATCHES {
            session.batches.pop_front();
        }
        session.batches.push_back((producer.sequence, count, offset as i64));
        session.next_sequence = producer.sequence.wrapping_add(count) & i32::MAX;
    }

    /// One is also due after a roll, since retention or compaction may now reach the segment before.
    pub(super) fn is_snapshot_due(&self, log: &Log) -> bool {
        self.unsaved >= SNAPSHOT_INTERVAL
            || log.extent().is_ok_and(|extent| extent.last_segment() != self.segment)
    }

    /// A failure leaves the snapshot before, and costs no record.
    pub(super) fn save(&mut self, log: &Log) {
        let Ok(extent) = log.extent() else { return };
        if self.unsaved == 0 || !self.hold_at(extent.end()) {
            return;
        }
        self.unsaved = 0;
        self.segment = extent.last_segment();
        let path = log.path().join(SNAPSHOT);
        if let Err(error) = checked_file::replace(&path, &self.to_snapshot(extent.end())) {
            warn!("cannot write {path:?}: {error}");
        }
    }

    fn session(&mut self, ProducerStamp { id, epoch, sequence }: ProducerStamp) -> &mut Session {
        if self.by_id.len() >= PRODUCERS_MAX && !self.by_id.contains_key(&id) {
            let latest = |session: &Session| session.batches.back().map(|&(.., offset)| offset);
            let mut offsets: Vec<_> = self.by_id.values().map(latest).collect();
            let median = *offsets.select_nth_unstable(PRODUCERS_MAX / 2).1;
            self.by_id.retain(|_, session| latest(session) > median);
        }
        let new = || Session { epoch, next_sequence: sequence, batches: VecDeque::new() };
        self.by_id.entry(id).or_insert_with(new)
    }

    fn to_snapshot(&self, end: Position) -> Vec<u8> {
        let save = |(&id, it): (&i64, &Session)| {
            (id, it.epoch, it.next_sequence, it.batches.clone().into())
        };
        let sessions: Vec<Saved> = self.by_id.iter().map(save).collect();
        let place = (end.log as i64, end.epoch as i32, end.offset as i64);
        Encoder::bytes_of((SNAPSHOT_VERSION, place, sessions))
    }

    /// Also returns the offset that the snapshot reaches.
    fn from_snapshot(log: &Log) -> Option<(Self, u64)> {
        let value = checked_file::read(&log.path().join(SNAPSHOT)).ok()?;
        let (version, (identity, epoch, offset), sessions): (i16, (i64, i32, i64), Vec<Saved>) =
            Decoder::new(&value).get().ok()?;
        let place = Position { log: identity as u64, epoch: epoch as u32, offset: offset as u64 };
        log.plan(&FetchRequest::new(Start::Resume(place)))
            .ok()
            .filter(|_| version == SNAPSHOT_VERSION)?;
        let restore = |(id, epoch, next_sequence, batches): Saved| {
            (id, Session { epoch, next_sequence, batches: batches.into() })
        };
        let by_id = sessions.into_iter().map(restore).collect();
        Some((Self { by_id, ..Self::default() }, place.offset))
    }
}

fn missing_offsets(error: &log::Error) -> Option<Range<u64>> {
    let LogError::Damaged(damage) = error.log_error()? else { return None };
    damage.missing_offsets()
}
