//! Checking every batch and every index entry.

use super::view::View;
use crate::batch::{BatchHeader, Codecs, NO_TIMESTAMP};
use crate::log::error::{Damage, Fault, LogError};
use crate::log::format::{
    Check, Checkpoint, Entry, Index, OffsetEntry, Scanner, TimeEntry, check_records,
};
use crate::log::storage::{FileKind, Storage, StorageError, open_existing};

/// What [`View::verify`] found to be sound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Verified {
    /// The segments that it looked at.
    pub segments: u64,
    /// Their sound batches.
    pub batches: u64,
    /// The size of those.
    pub bytes: u64,
    /// Bytes after the last batch, of a write that is under way or that a crash cut short.
    pub torn_bytes: u64,
}

impl View<'_> {
    /// Checks every CRC, offset and index entry, and gives `report` the first fault of each file.
    /// The records of each batch that fits `buffer` are read too.
    pub fn verify(
        &self,
        buffer: &mut [u8],
        codecs: &mut dyn Codecs,
        report: &mut dyn FnMut(Damage),
    ) -> Result<Verified, LogError> {
        let mut verified = Verified::default();
        let extent = self.extent;
        if let Some(damage) = extent.lost_start() {
            report(damage);
        }
        let mut segments = self.segments().peekable();
        while let Some(segment) = segments.next() {
            let covered_end = self.covered_end(segment)?;
            while segments.next_if(|&base| base < covered_end).is_some() {}
            let mut scanner = self.scanner(segment, buffer)?;
            let next = segments.peek().copied();
            let size = open_existing(self.storage, FileKind::Log.of(segment))?.size()?;
            let (batches, mut damage) =
                verify_segment(self.storage, &mut scanner, next, extent.gapless_from, codecs)?;
            if next.is_none() && damage[0].is_none() {
                damage[0] = extent.damage;
                verified.torn_bytes =
                    if damage[0].is_none() { size.saturating_sub(scanner.end) } else { 0 };
            }
            for found in damage.into_iter().flatten() {
                report(found);
            }
            verified.segments += 1;
            verified.batches += batches;
            verified.bytes += scanner.position;
        }
        Ok(verified)
    }

    /// How far the segment reaches, if compaction has put it in the place of several and has yet to
    /// remove the others. It has no indexes until then. Otherwise this is 0.
    fn covered_end(&self, segment: u64) -> Result<u64, LogError> {
        if self.storage.open(FileKind::TimeIndex.of(segment))?.is_some() {
            return Ok(0);
        }
        let mut buffer = [0; BatchHeader::SIZE];
        let mut scanner = Scanner::open(self.storage, segment, 0, &mut buffer)?;
        let is_gapless = scanner.skip_to_end(self.storage).is_ok();
        let end = scanner.next_offset;
        Ok(if is_gapless && self.storage.segment_at_or_after(end) == Some(end) { end } else { 0 })
    }

    /// Gives `report` each place where a segment has been removed or cut short. Unlike
    /// [`verify`](Self::verify), it reads only the last few batch headers of each segment.
    pub fn find_missing(&self, report: &mut dyn FnMut(Damage)) -> Result<(), LogError> {
        if let Some(damage) = self.extent.lost_start() {
            report(damage);
        }
        let mut buffer = [0; BatchHeader::SIZE];
        for (segment, next) in self.segments().zip(self.segments().skip(1)) {
            let mut scanner = self.scanner(segment, &mut buffer)?;
            match scanner.skip_to_end(self.storage).and_then(|_| scanner.expect(next)) {
                Ok(()) => {}
                Err(LogError::Damaged(damage)) => report(damage.until(next)),
                Err(error) => return Err(error),
            }
        }
        if let Some(damage) = self.extent.damage {
            report(damage);
        }
        Ok(())
    }
}

/// Counts the sound batches, and finds the first fault of the segment and of each index.
pub(in crate::log) fn verify_segment(
    storage: &dyn Storage,
    scanner: &mut Scanner<'_>,
    next_segment: Option<u64>,
    gapless_from: u64,
    codecs: &mut dyn Codecs,
) -> Result<(u64, [Option<Damage>; 3]), LogError> {
    let mut indexes = IndexCheck::open(storage, scanner.segment, gapless_from)?;
    let mut batches = 0;
    let mut check_batch = |bytes: &[u8]| check_records(bytes, codecs);
    let mut check = Check::Whole(&mut check_batch);
    scanner.end_before(next_segment);
    let scanned = loop {
        let least_offset = scanner.next_offset;
        match scanner.next(&mut check) {
            Ok(Some((position, header))) => indexes.pass(position, least_offset, &header)?,
            Ok(None) => break scanner.expect(next_segment.unwrap_or(0)),
            Err(error) => {
                break Err(scanner.with_missing(storage, error, next_segment.unwrap_or(0)));
            }
        }
        batches += 1;
    };
    let damage = match scanned {
        Ok(()) => indexes.finish(storage, scanner, next_segment.is_some()).map(|()| None)?,
        Err(LogError::Damaged(damage)) => Some(damage),
        Err(error) => return Err(error),
    };
    Ok((batches, [damage, indexes.offsets.damage, indexes.times.damage]))
}

/// An index that is read alongside its segment, until its first wrong entry.
struct Walk<E> {
    index: Index<E>,
    at: u64,
    next: Option<E>,
    previous: Option<E>,
    damage: Option<Damage>,
}

impl<E: Entry> Walk<E> {
    fn open(storage: &dyn Storage, segment: u64) -> Result<Self, StorageError> {
        let index = Index::open(storage, segment)?;
        Ok(Self { next: index.get(0)?, index, at: 0, previous: None, damage: None })
    }

    fn accept_if(&mut self, is_right: bool, segment: u64, offset: u64) -> Result<(), StorageError> {
        if is_right {
            self.previous = self.next;
            self.at += 1;
            self.next = self.index.get(self.at)?;
        } else {
            self.reject(segment, offset);
        }
        Ok(())
    }

    fn reject(&mut self, segment: u64, offset: u64) {
        self.next = None;
        self.damage.get_or_insert(Damage::new(
            E::KIND.of(segment),
            self.at * E::SIZE,
            offset,
            Fault::Index,
        ));
    }
}

struct IndexCheck {
    segment: u64,
    gapless_from: u64,
    offsets: Walk<OffsetEntry>,
    times: Walk<TimeEntry>,
    latest: i64,
    latest_at_last_offset_entry: i64,
}

impl IndexCheck {
    fn open(storage: &dyn Storage, segment: u64, gapless_from: u64) -> Result<Self, StorageError> {
        let offsets = Walk::open(storage, segment)?;
        let times = Walk::open(storage, segment)?;
        let latest = NO_TIMESTAMP;
        let latest_at_last_offset_entry = NO_TIMESTAMP;
        Ok(Self { segment, gapless_from, offsets, times, latest, latest_at_last_offset_entry })
    }

    /// Brokers have indexed a batch's first offset, its last, or that of a later batch.
    fn pass(
        &mut self,
        position: u64,
        least_offset: u64,
        header: &BatchHeader,
    ) -> Result<(), StorageError> {
        let segment = self.segment;
        let absolute = |relative: u32| segment + u64::from(relative);
        self.latest = self.latest.max(header.max_timestamp());
        while let Some(entry) = self.offsets.next
            && u64::from(entry.position.get()) < position + header.size() as u64
        {
            let offset = absolute(entry.offset.get());
            let is_right = u64::from(entry.position.get()) == position
                && offset >= least_offset
                && self.offsets.previous.is_none_or(|it| absolute(it.offset.get()) < least_offset)
                && (least_offset < self.gapless_from || offset == header.last_offset());
            self.offsets.accept_if(is_right, segment, header.base_offset())?;
            self.latest_at_last_offset_entry = self.latest;
        }
        while let Some(entry) = self.times.next
            && absolute(entry.offset.get()) <= header.last_offset()
        {
            let is_right = entry.timestamp == self.latest
                && self.times.previous.is_none_or(|it| it.timestamp < entry.timestamp);
            self.times.accept_if(is_right, segment, header.base_offset())?;
        }
        Ok(())
    }

    /// The last segment's indexes may have grown with it since the scan began.
    fn finish(
        &mut self,
        storage: &dyn Storage,
        scanner: &Scanner<'_>,
        sealed: bool,
    ) -> Result<(), LogError> {
        if !sealed && scanner.file.size()? > scanner.end {
            return Ok(());
        }
        let end = scanner.next_offset;
        let overshoots = self
            .offsets
            .previous
            .is_some_and(|it| self.segment + u64::from(it.offset.get()) >= end);
        // Only a broker pads an index, so in a segment of ours the zeroes have replaced entries.
        let is_zeroed =
            sealed && self.segment >= self.gapless_from && self.offsets.index.is_padded();
        // A writer that dies on a full disk can leave a part of an entry. Readers ignore that, and
        // the next opening cuts it off.
        let is_cut = |ends_mid_entry: bool| -> Result<bool, LogError> {
            Ok(ends_mid_entry && (sealed || !Checkpoint::load(storage)?.open))
        };
        let is_malformed = is_cut(self.offsets.index.ends_mid_entry())? || is_zeroed;
        if self.offsets.next.is_some() || is_malformed || overshoots {
            self.offsets.reject(self.segment, end);
        }
        // Sealing adds an entry for the latest timestamp. One for time 0 can read as padding.
        let due = if sealed { self.latest } else { self.latest_at_last_offset_entry };
        let indexed = self.times.previous.map_or(0, |entry| entry.timestamp.get());
        let lags = self.times.index.exists() && indexed < due;
        if self.times.next.is_some() || is_cut(self.times.index.ends_mid_entry())? || lags {
            self.times.reject(self.segment, end);
        }
        Ok(())
    }
}
