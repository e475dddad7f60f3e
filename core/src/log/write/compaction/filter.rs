//! The rules for what is left of one batch.
//!
//! Tombstones, markers and the headers of emptied batches go in two steps. The first compaction that
//! could do without one writes a time into its batch, the *delete horizon*. The first compaction after
//! that time drops it.

use core::time::Duration;

use super::config::CompactionConfig;
use super::map::{Digest, OffsetMap};
use super::survey::Survey;
use crate::batch::{Batch, BatchError, BatchHeader, Codecs, Record, Remainder};
use crate::log::write::log::millis;

pub(super) struct Filter<'a, 'm> {
    pub(super) config: &'a CompactionConfig,
    pub(super) now: i64,
    pub(super) survey: &'a Survey<'m>,
    pub(super) keys: &'a OffsetMap<'m>,
    /// The records below this offset have been deleted, and only wait for their segment to go.
    pub(super) start_offset: u64,
    /// The records from this offset on are in no map yet, and stay as they are.
    pub(super) end_offset: u64,
}

pub(super) enum Verdict<'b> {
    Keep,
    Replace(Batch<'b>),
    Drop,
}

/// What a look at each record of a batch has found.
#[derive(Default)]
struct Tally {
    kept: u32,
    dropped: u32,
    has_tombstone: bool,
}

impl Filter<'_, '_> {
    /// Also returns how many records of applications go. `floor` is the offset after the batch before.
    pub(super) fn judge<'b>(
        &self,
        batch: &Batch<'_>,
        floor: u64,
        buffer: &'b mut [u8],
        codecs: &mut dyn Codecs,
    ) -> Result<(Verdict<'b>, u32), BatchError> {
        let header = batch.header();
        if header.is_control() {
            return Ok((self.judge_control(batch, buffer, codecs)?, 0));
        }
        let is_mapped = header.last_offset() < self.end_offset;
        let is_aborted = is_mapped && self.survey.is_obsolete(header);
        let old_horizon = header.delete_horizon();
        let is_expired = old_horizon.is_some_and(|horizon| horizon <= self.now);
        let keeps = |record: &Record<'_>, key| !is_aborted && self.keeps(record, key, is_expired);

        let mut remainder = Remainder::new(header, floor, old_horizon, buffer);
        let tally = self.copy_records(batch, &mut remainder, codecs, keeps)?;
        let horizon = match old_horizon {
            _ if tally.kept == 0 && tally.dropped > 0 => self.producer_horizon(),
            None if tally.kept == 0 => self.producer_horizon(),
            None if tally.has_tombstone && is_mapped => {
                Some(self.after(self.config.tombstone_retention))
            }
            unchanged => unchanged,
        };
        let has_waited = tally.dropped == 0 && is_expired;
        if tally.kept == 0 && (has_waited || !self.survey.is_needed_for_producer(header)) {
            return Ok((Verdict::Drop, tally.dropped));
        }
        // An old format is always rewritten, because its header hides where its offsets begin.
        if tally.dropped == 0 && horizon == old_horizon && header.magic() == 2 {
            return Ok((Verdict::Keep, 0));
        }
        if horizon != old_horizon {
            // Each record's time is stored as its distance from the horizon.
            remainder = remainder.restart(horizon);
            if tally.kept > 0 {
                self.copy_records(batch, &mut remainder, codecs, keeps)?;
            }
        }
        Ok((Verdict::Replace(remainder.finish(codecs)?), tally.dropped))
    }

    #[inline]
    fn copy_records(
        &self,
        batch: &Batch<'_>,
        remainder: &mut Remainder<'_>,
        codecs: &mut dyn Codecs,
        keeps: impl Fn(&Record<'_>, Option<Digest>) -> bool,
    ) -> Result<Tally, BatchError> {
        let mut tally = Tally::default();
        let mut records = batch.records(codecs)?;
        loop {
            let read = self.keys.read_ahead(&mut records)?;
            if read.is_empty() {
                return Ok(tally);
            }
            for (record, key) in &read {
                if keeps(record, *key) {
                    remainder.push(record)?;
                    tally.kept += 1;
                    tally.has_tombstone |= key.is_some() && record.value.is_none();
                } else {
                    tally.dropped += 1;
                }
            }
        }
    }

    #[inline]
    fn keeps(&self, record: &Record<'_>, key: Option<Digest>, is_expired: bool) -> bool {
        match key {
            _ if record.offset < self.start_offset => false,
            Some(key) if record.offset < self.end_offset => {
                let is_last = self.keys.get(key).is_none_or(|last| last <= record.offset);
                is_last && (record.value.is_some() || !is_expired)
            }
            _ => true,
        }
    }

    /// A marker stays for as long as any batch of its transaction does, and then as a tombstone would.
    fn judge_control<'b>(
        &self,
        batch: &Batch<'_>,
        buffer: &'b mut [u8],
        codecs: &mut dyn Codecs,
    ) -> Result<Verdict<'b>, BatchError> {
        let header = batch.header();
        if header.last_offset() >= self.end_offset || !self.survey.is_obsolete(header) {
            return Ok(Verdict::Keep);
        }
        // The survey calls a marker with a horizon obsolete only once that has passed.
        if header.delete_horizon().is_some() {
            return Ok(Verdict::Drop);
        }
        let horizon = Some(self.after(self.marker_retention(header)));
        let mut remainder = Remainder::new(header, header.base_offset(), horizon, buffer);
        self.copy_records(batch, &mut remainder, codecs, |_, _| true)?;
        Ok(Verdict::Replace(remainder.finish(codecs)?))
    }

    /// A marker may be all that is left to show its producer's epoch.
    fn marker_retention(&self, header: &BatchHeader) -> Duration {
        match self.survey.is_needed_for_producer(header) {
            true => self.config.tombstone_retention.max(self.config.producer_retention),
            false => self.config.tombstone_retention,
        }
    }

    fn producer_horizon(&self) -> Option<i64> {
        Some(self.after(self.config.producer_retention))
    }

    fn after(&self, retention: Duration) -> i64 {
        self.now.saturating_add(millis(retention))
    }
}
