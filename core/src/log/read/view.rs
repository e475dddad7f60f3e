//! Lookups and fetch plans: a search of an index, and then a scan of batch headers.

use core::fmt;

use super::extent::Extent;
use crate::batch::{BatchHeader, NO_TIMESTAMP};
use crate::linking;
use crate::log::error::LogError;
use crate::log::fetch::{FetchInfo, FetchPlan, FetchRequest, Start};
use crate::log::format::{Check, Index, Scanner, TimeEntry};
use crate::log::storage::{FileRange, Storage, StorageError, segments_from};

/// A log as far as an [`Extent`] reaches.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(super) storage: &'a dyn Storage,
    pub(super) extent: &'a Extent,
}

/// A batch that a search has found, with a scanner over the rest of its segment.
pub(in crate::log) struct Found {
    pub(in crate::log) segment: u64,
    pub(in crate::log) header: BatchHeader,
    pub(in crate::log) rest: FileRange,
}

impl<'a> View<'a> {
    /// The log in `storage`, whose writer gave `extent` or in which it was discovered.
    pub fn new(storage: &'a dyn Storage, extent: &'a Extent) -> Self {
        Self { storage, extent }
    }

    /// Works out which bytes answer `request`, without reading them and without waiting.
    ///
    /// An [acknowledgement](Start::Acknowledge) is checked and answered. Acting on it is the
    /// caller's part.
    #[inline(always)]
    pub fn plan(&self, request: &FetchRequest) -> Result<FetchPlan, LogError> {
        // This is inlined, so that firmware which uses no positions leaves their checks out.
        match request.start {
            Start::Resume(position) => self.extent.epochs.check(position)?,
            Start::Acknowledge(position) => self.extent.check(position)?,
            Start::First | Start::End | Start::Offset(_) | Start::Time(_) => {}
        }
        self.plan_range(request)
    }

    #[cfg_attr(not(feature = "std"), inline(never))]
    fn plan_range(&self, request: &FetchRequest) -> Result<FetchPlan, LogError> {
        let Extent { start_offset, end_offset, .. } = *self.extent;
        let (offset, timestamp) = match request.start {
            Start::First => (start_offset, None),
            Start::End | Start::Acknowledge(_) => (end_offset, None),
            Start::Offset(offset) => (offset, None),
            Start::Time(timestamp) => (start_offset, Some(timestamp)),
            Start::Resume(position) => (position.offset, None),
        };
        let found = self.find(offset, timestamp)?;
        let offset = match &found {
            Some(Found { header, .. }) if header.magic() == 2 => header.base_offset().max(offset),
            Some(_) => offset,
            None => end_offset,
        };
        let mut info = FetchInfo {
            position: self.extent.epochs.at(offset),
            start_offset,
            end_offset,
            segment: self.extent.last_segment,
            segment_position: self.extent.last_size,
            gapless: offset >= self.extent.gapless_from,
            end_is_hidden: self.extent.damage.is_some(),
        };
        let Some(Found { segment, header, mut rest }) = found else {
            return Ok(FetchPlan { info, range: None, first_batch_size: 0, may_grow: true });
        };
        info.segment = segment;
        info.segment_position = rest.position();
        let may_grow =
            segment == self.extent.last_segment && rest.size() < request.max_bytes as usize;
        let range = Some(rest.split_to(header.size().max(request.max_bytes as usize)));
        Ok(FetchPlan { info, range, first_batch_size: header.size(), may_grow })
    }

    /// The base offsets of the segments, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.segments_from(self.extent.start_offset)
    }

    pub(crate) fn extent(&self) -> &'a Extent {
        self.extent
    }

    pub(crate) fn segments_newest_first(&self) -> impl Iterator<Item = u64> + use<'a> {
        let storage = self.storage;
        let before = move |base: &u64| storage.segment_at_or_before(base.checked_sub(1)?);
        core::iter::successors(Some(self.extent.last_segment), before)
    }

    /// Gives `visit` the position and the header of each batch in a segment, while it returns true.
    pub fn scan(
        &self,
        segment: u64,
        mut visit: impl FnMut(u64, &BatchHeader) -> bool,
    ) -> Result<(), LogError> {
        let mut buffer = [0; BatchHeader::SIZE];
        let mut scanner = self.scanner(segment, &mut buffer)?;
        while scanner.next(&mut Check::Header)?.is_some_and(|(at, header)| visit(at, &header)) {}
        self.extent
            .damage
            .filter(|it| it.file.segment == segment)
            .map_or(Ok(()), |it| Err(LogError::Damaged(it)))
    }

    /// The latest timestamp in a segment, or [`NO_TIMESTAMP`].
    pub fn max_timestamp(&self, segment: u64) -> Result<i64, LogError> {
        let mut buffer = [0; BatchHeader::SIZE];
        let mut scanner = self.scanner(segment, &mut buffer)?;
        let indexed = self.last_time_entry(&mut scanner)?;
        let mut latest = indexed.map_or(NO_TIMESTAMP, |entry| entry.timestamp.get());
        while let Some((_, header)) = scanner.next(&mut Check::Header)? {
            latest = latest.max(header.max_timestamp());
        }
        Ok(latest)
    }

    /// As [`max_timestamp`](Self::max_timestamp), but right even if the time index has lost its
    /// last entries. It reads every header from the last entry's batch on.
    pub(in crate::log) fn scan_max_timestamp(&self, segment: u64) -> Result<i64, LogError> {
        let mut buffer = [0; BatchHeader::SIZE];
        let mut scanner = self.scanner(segment, &mut buffer)?;
        if let Some(last) = Index::<TimeEntry>::open(self.storage, segment)?.last()? {
            scanner.seek(self.storage, segment + u64::from(last.offset.get()))?;
        }
        let mut latest = NO_TIMESTAMP;
        while let Some((_, header)) = scanner.next(&mut Check::Header)? {
            latest = latest.max(header.max_timestamp());
        }
        Ok(latest)
    }

    /// The first batch that reaches `offset`, and `timestamp` if one is given.
    #[inline(never)]
    pub(in crate::log) fn find(
        &self,
        offset: u64,
        timestamp: Option<i64>,
    ) -> Result<Option<Found>, LogError> {
        let Extent { start_offset: start, end_offset: end, damage, .. } = *self.extent;
        if offset < start || (offset > end && damage.is_none()) {
            return Err(LogError::OutOfRange { start, end });
        }
        let mut buffer = [0; BatchHeader::SIZE];
        let mut segments = self.segments_from(offset).filter(|_| offset < end).peekable();
        if let Some(lost) = self.extent.lost_start().filter(|_| offset < self.extent.first_segment)
        {
            return Err(LogError::Damaged(lost));
        }
        if offset < end && self.storage.segment_at_or_before(offset).is_none() {
            return Err(StorageError::new("a segment was deleted while it was being read").into());
        }
        while let Some(segment) = segments.next() {
            let next = segments.peek().copied().unwrap_or(end);
            let mut scanner = self.scanner(segment, &mut buffer)?;
            scanner.end_before(Some(end));
            if let Some(timestamp) = timestamp {
                self.seek_time(&mut scanner, timestamp)?;
            }
            if scanner.position == 0 {
                scanner.seek(self.storage, offset + 1)?;
            }
            while let Some((position, header)) = self.next_header(&mut scanner, next)? {
                if header.last_offset() >= offset
                    && timestamp.is_none_or(|it| header.max_timestamp() >= it)
                {
                    let size = usize::try_from(scanner.end - position).unwrap_or(usize::MAX);
                    return Ok(Some(Found {
                        segment,
                        header,
                        rest: FileRange::new(scanner.file, position, size),
                    }));
                }
            }
            scanner.expect(next)?;
        }
        damage.map_or(Ok(None), |damage| Err(LogError::Damaged(damage)))
    }

    /// The next batch of a segment that reaches `end_offset`, or what is missing if it was cut.
    fn next_header(
        &self,
        scanner: &mut Scanner<'_>,
        end_offset: u64,
    ) -> Result<Option<(u64, BatchHeader)>, LogError> {
        let has_its_size =
            scanner.segment == self.extent.last_segment && scanner.end == self.extent.last_size;
        match scanner.next(&mut Check::Header) {
            Err(error) if !has_its_size => {
                Err(scanner.with_missing(self.storage, error, end_offset))
            }
            next => next,
        }
    }

    /// Skips batches that cannot reach `timestamp`. A time entry is tried with every offset entry,
    /// so the first that does reach it is after the offset entry before its own time entry.
    fn seek_time(&self, scanner: &mut Scanner<'_>, timestamp: i64) -> Result<(), LogError> {
        if !linking::LOG_METADATA.is_set() {
            return Ok(());
        }
        let index = Index::<TimeEntry>::open(self.storage, scanner.segment)?;
        match index.get(index.count_while(|entry| entry.timestamp.get() < timestamp)?)? {
            _ if timestamp <= NO_TIMESTAMP => Ok(()),
            Some(reaching) => {
                scanner.seek(self.storage, scanner.segment + u64::from(reaching.offset.get()))
            }
            None => {
                // The writer may have indexed the batch since that search.
                if self.last_time_entry(scanner)?.is_some_and(|it| it.timestamp.get() >= timestamp)
                {
                    scanner.rewind();
                }
                Ok(())
            }
        }
    }

    /// Returns the last time entry, and skips batches that are no later than it.
    fn last_time_entry(&self, scanner: &mut Scanner<'_>) -> Result<Option<TimeEntry>, LogError> {
        // A writer writes time entries before offset entries. Reading them in the other order
        // ensures that the time entries cover every offset entry that was read.
        scanner.seek(self.storage, u64::MAX)?;
        let last = Index::<TimeEntry>::open(self.storage, scanner.segment)?.last()?;
        let latest = last.map_or(i64::MIN, |entry| entry.timestamp.get());
        // If the last indexed batch is later, the time index has been cut short.
        if last.is_none() || scanner.claimed()?.is_some_and(|it| it.max_timestamp() > latest) {
            scanner.rewind();
        }
        Ok(last)
    }

    /// The base offset of the segment after this one, or the end of the log.
    pub(in crate::log) fn end_of(&self, segment: u64) -> u64 {
        let next = self.storage.segment_at_or_after(segment + 1);
        next.filter(|_| segment < self.extent.last_segment).unwrap_or(self.extent.end_offset)
    }

    pub(in crate::log) fn segments_from(&self, offset: u64) -> impl Iterator<Item = u64> + use<'a> {
        let first = self.storage.segment_at_or_before(offset);
        let last = self.extent.last_segment;
        segments_from(self.storage, first.unwrap_or(offset)).take_while(move |&base| base <= last)
    }

    pub(in crate::log) fn scanner<'b>(
        &self,
        segment: u64,
        buffer: &'b mut [u8],
    ) -> Result<Scanner<'b>, LogError> {
        let mut scanner = Scanner::open(self.storage, segment, self.extent.gapless_from, buffer)?;
        if segment == self.extent.last_segment {
            scanner.end = scanner.end.min(self.extent.last_size);
        }
        Ok(scanner)
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("extent", self.extent).finish_non_exhaustive()
    }
}
