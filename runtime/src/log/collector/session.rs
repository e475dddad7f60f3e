//! Collecting from one device, from its first answer until something fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::batch::Batch;

use super::copy::LogCopy;
use super::failure::Failure;
use super::pace::Pace;
use super::rebuild::with_part_from;
use super::source::Source;
use super::store::Store;
use super::workers::yield_now;
use crate::Node;
use crate::log::{FetchInfo, LogError, Position};

/// How often retention by age is looked at, while the device is connected.
const RETENTION_INTERVAL: Duration = Duration::from_secs(30);

/// One device's source and copy. They are kept outside the future of [`collect`](Self::collect), which
/// may be dropped wherever it waits, so that the copy can still be closed.
pub(super) struct Session {
    device: String,
    store: Arc<Store>,
    source: Source,
    copy: Option<LogCopy>,
    has_progressed: bool,
}

/// How a session has ended.
pub(super) struct Outcome {
    /// It is `None` if the session was cancelled, and closed its copy well.
    pub(super) failure: Option<Failure>,
    /// Whether any answer was taken to its end, and synced.
    pub(super) has_progressed: bool,
}

/// The state of a session whose copy is open.
struct Transfer<'a> {
    device: &'a str,
    source: &'a mut Source,
    copy: &'a mut LogCopy,
    /// What the device said of its log at first.
    described: FetchInfo,
    /// The next record to take.
    position: Position,
    /// The device needs no acknowledgement of the records below this offset.
    acknowledged: u64,
    pace: Pace,
    retention_at: Instant,
}

impl Session {
    pub(super) fn new(node: Node, device: &str, store: Arc<Store>) -> Self {
        let source = Source::new(node, device);
        Self { device: device.to_owned(), store, source, copy: None, has_progressed: false }
    }

    pub(super) async fn collect(&mut self) -> Result<Infallible, Failure> {
        let described = self.source.describe().await?;
        if described.position.log == 0 {
            return Err(Failure::NoIdentity);
        }
        let copy = self.copy.insert(self.store.open_copy(&self.device)?);
        let mut transfer = Transfer {
            device: &self.device,
            source: &mut self.source,
            position: copy.position_in(described.position)?,
            copy,
            described,
            acknowledged: described.start_offset,
            pace: Pace::new(),
            retention_at: Instant::now(),
        };
        transfer.check_description()?;
        let mut has_answer = false;
        loop {
            if transfer.pace.is_sync_due() {
                transfer.sync_and_acknowledge().await?;
                self.has_progressed = has_answer;
            }
            match transfer.take_answer().await {
                Ok(()) => has_answer = true,
                Err(failure) => transfer.recover_from(failure).await?,
            }
            yield_now().await;
        }
    }

    pub(super) fn close(self, failure: Option<Failure>) -> Outcome {
        drop(self.source);
        let closing = self.copy.and_then(|copy| copy.close().err()).map(Failure::Copy);
        let failure = match failure {
            Some(failure) if !failure.is_ordinary() => Some(failure),
            ordinary => closing.or(ordinary),
        };
        Outcome { failure, has_progressed: self.has_progressed }
    }
}

impl Transfer<'_> {
    /// A log that loses records raises its epoch. So one that is behind what was collected from it,
    /// in its epoch or within the same, is not the log that it claims to be.
    fn check_description(&mut self) -> Result<(), Failure> {
        let FetchInfo { position: Position { epoch, .. }, end_offset, end_is_hidden, .. } =
            self.described;
        let is_short = end_offset < self.position.offset && !end_is_hidden;
        if epoch < self.position.epoch || (epoch == self.position.epoch && is_short) {
            return self.refuse();
        }
        Ok(())
    }

    async fn sync_and_acknowledge(&mut self) -> Result<(), Failure> {
        self.copy.sync()?;
        self.copy.check_is_in_place()?;
        self.pace.note_sync();
        if self.position.offset > self.acknowledged {
            // A full flash refuses what would free no block. If anything worse is wrong, the next
            // fetch fails too.
            let answer = self.source.acknowledge(self.position).await;
            self.pace.note_acknowledgement(answer.is_ok());
            match answer {
                Ok(()) => self.acknowledged = self.position.offset,
                Err(failure) => tracing::debug!("cannot acknowledge to {}: {failure}", self.device),
            }
        }
        if self.retention_at <= Instant::now() {
            self.copy.apply_retention()?;
            self.retention_at = Instant::now() + RETENTION_INTERVAL;
        }
        Ok(())
    }

    async fn take_answer(&mut self) -> Result<(), Failure> {
        let info =
            self.source.fetch(self.position, self.pace.fetch_bytes(), self.pace.wait()).await?;
        // This takes up a new epoch, and passes over a gap that compaction has left.
        self.position = info.position;
        let began = Instant::now();
        let mut bytes = 0;
        while let Some(batch) = self.source.next_batch().await? {
            let position = self.position;
            let append =
                |offset, part: &Batch<'_>| self.copy.append(Position { offset, ..position }, part);
            let appended = with_part_from(&batch, position.offset, append);
            let header = *batch.header();
            appended.map_err(|error| self.source.refused(error.into()))??;
            self.position.offset = header.next_offset();
            bytes += header.size();
        }
        self.pace.note_answer(bytes, began.elapsed(), self.position.offset < info.end_offset);
        Ok(())
    }

    /// Finds where to go on after a fetch has failed, or gives the failure back.
    async fn recover_from(&mut self, failure: Failure) -> Result<(), Failure> {
        self.pace.note_jump();
        match failure.refusal() {
            Some(LogError::OutOfRange { start, .. }) if start > self.position.offset => {
                let first = self.position.offset;
                self.position.offset = start;
                self.copy.move_to(self.position)?;
                tracing::warn!(
                    "{} no longer has its offsets {first} to {}, which were dropped or damaged \
                     before they could be collected",
                    self.device,
                    start - 1
                );
                Ok(())
            }
            Some(LogError::OutOfRange { end, .. }) if end < self.position.offset => self.refuse(),
            // A cut that is newer than the description needs a new one, and so a new session.
            Some(LogError::Truncated { offset })
                if self.position.epoch < self.described.position.epoch =>
            {
                self.go_back_to(offset).await
            }
            _ => Err(failure),
        }
    }

    /// Goes on where the source first differs from the copy. That may be later than the `cut` that it
    /// reports, since a log remembers only so many cuts.
    ///
    /// Nothing is saved before the next append, so after a crash the search is simply made again.
    async fn go_back_to(&mut self, cut: u64) -> Result<(), Failure> {
        let collected = self.position.offset;
        let earliest = cut.max(self.described.start_offset);
        let compared_from = earliest.max(self.copy.first_comparable(self.position.log));
        let same_until = self.find_difference(compared_from).await?;
        // If not even one batch is the same, the records before it may differ too.
        let offset = if same_until > compared_from { same_until } else { earliest };
        self.position = Position { offset: offset.min(collected), ..self.described.position };
        self.acknowledged = self.described.start_offset;
        if offset < collected {
            tracing::warn!(
                "{} has lost its offsets {offset} to {} after they were collected; the copy keeps \
                 them, and goes on with the records that take their place",
                self.device,
                collected - 1
            );
        }
        Ok(())
    }

    /// The first offset from `from` on where the copy lacks the source's batch.
    async fn find_difference(&mut self, from: u64) -> Result<u64, Failure> {
        let limit = self.position.offset.min(self.described.end_offset);
        let mut at = Position { offset: from, ..self.described.position };
        while at.offset < limit {
            let asked = at.offset;
            match self.source.fetch(at, self.pace.fetch_bytes(), Duration::ZERO).await {
                Err(failure) if matches!(failure.refusal(), Some(LogError::OutOfRange { .. })) => {
                    break;
                }
                answered => answered?,
            };
            while let Some(batch) = self.source.next_batch().await? {
                let holds =
                    |offset, part: &Batch<'_>| self.copy.holds(Position { offset, ..at }, part);
                let is_held = with_part_from(&batch, at.offset, holds);
                let next_offset = batch.header().next_offset();
                if !is_held.map_err(|error| self.source.refused(error.into()))?? {
                    return Ok(at.offset);
                }
                at.offset = next_offset;
            }
            if at.offset == asked {
                break;
            }
        }
        Ok(at.offset)
    }

    /// The refusal is stored, because the log will grow past the position again, with other records.
    fn refuse(&mut self) -> Result<(), Failure> {
        self.copy.refuse(self.position.log)?;
        Err(Failure::WentBack)
    }
}
