//! How far a log may be read.

use crate::batch::{BATCH_SIZE_MAX, BatchError, BatchHeader};
use crate::linking;
use crate::log::error::{Damage, Fault, LogError};
use crate::log::format::{Check, Checkpoint, Epochs, Position, Scanner};
use crate::log::storage::{FileKind, Storage};

/// The bounds of a log at one moment. Appends beyond them do not disturb a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Extent {
    pub(in crate::log) epochs: Epochs,
    pub(in crate::log) start_offset: u64,
    pub(in crate::log) end_offset: u64,
    pub(in crate::log) gapless_from: u64,
    /// The base offset of the oldest segment. If `start_offset` is lower, segments have vanished.
    pub(in crate::log) first_segment: u64,
    pub(in crate::log) last_segment: u64,
    /// The bytes of whole batches in the last segment.
    pub(in crate::log) last_size: u64,
    pub(in crate::log) has_no_transactions: bool,
    /// The damage that keeps the log's true end from being known, if there is any.
    pub(in crate::log) damage: Option<Damage>,
}

impl Extent {
    /// Finds the bounds of a log that another program writes, or that none does.
    ///
    /// It reads only what follows the last index entry. `buffer` is for that, and needs at least
    /// 61 bytes.
    pub fn discover(storage: &dyn Storage, buffer: &mut [u8]) -> Result<Self, LogError> {
        linking::LOG_METADATA.set();
        // This comes before the checkpoint for the reason that `Checkpoint::load` gives.
        let first_segment = storage.segment_at_or_after(0).unwrap_or(0);
        let checkpoint = Checkpoint::load(storage)?;
        let lost_segment = checkpoint.lost_segment(storage)?;
        let Some(last_segment) = storage.segment_at_or_before(u64::MAX) else {
            return Err(lost_segment.map_or(LogError::NoSuchLog, LogError::Damaged));
        };
        // After a crash, a batch may have its whole length and still be torn.
        let (mut check, used) = if checkpoint.open {
            (Check::Crc, buffer.len())
        } else {
            (Check::Header, BatchHeader::SIZE.min(buffer.len()))
        };
        let mut scanner =
            Scanner::open(storage, last_segment, checkpoint.gapless_from, &mut buffer[..used])?;
        scanner.seek(storage, u64::MAX)?;
        let mut last_batch = None;
        let mut damage = loop {
            let before = (scanner.position, scanner.next_offset);
            match scanner.next(&mut check) {
                Ok(Some(_)) => last_batch = Some(before),
                Ok(None) => break None,
                Err(LogError::Damaged(damage)) => break Some(damage),
                Err(error) => return Err(error),
            }
        };
        let mut last_size = scanner.position;
        let size = scanner.end;
        let mut end_offset = scanner.next_offset;
        if let Some(found) = &mut damage {
            let mut tail = Scanner::open(storage, last_segment, checkpoint.gapless_from, buffer)?;
            tail.position = last_size;
            tail.end = size;
            tail.next_offset = end_offset;
            // In a preallocated segment, a batch has its whole length while it is being written.
            if matches!(check, Check::Header)
                && let Some((position, next_offset)) = last_batch
                && !tail.has_bytes_ahead()?
            {
                tail.position = position;
                tail.next_offset = next_offset;
                match tail.next(&mut Check::Crc) {
                    Ok(_) => {}
                    Err(LogError::Damaged(unfinished)) => *found = unfinished,
                    Err(error) => return Err(error),
                }
                last_size = tail.position;
                end_offset = tail.next_offset;
            }
            let claimed = tail.claimed()?.filter(|header| header.base_offset() == end_offset);
            if claimed.is_some_and(|header| header.size() > BATCH_SIZE_MAX) {
                found.fault = BatchError::TooLarge.into();
            } else if tail.is_torn(found.fault, &checkpoint, true)? {
                damage = None;
            }
        }
        if damage.is_none() && checkpoint.synced_size(last_segment) > Some(size) {
            let file = FileKind::Log.of(last_segment);
            let lost = Damage::new(file, last_size, end_offset, Fault::Missing);
            damage = Some(lost.until(checkpoint.synced_offset));
        }
        // A writer clears this before its first transaction, so it is read again after the batches.
        // Another program that appends to a closed log does not clear it.
        let has_no_transactions = checkpoint.has_no_transactions
            && (checkpoint.open || checkpoint.synced.next_offset == end_offset)
            && Checkpoint::load(storage)?.has_no_transactions;
        Ok(Self {
            epochs: checkpoint.epochs,
            start_offset: checkpoint.start_offset.min(end_offset),
            end_offset,
            gapless_from: checkpoint.gapless_from,
            first_segment,
            last_segment,
            last_size,
            has_no_transactions,
            damage: damage.or(lost_segment),
        })
    }

    /// Whether the log has been truncated or replaced since [`discover`](Self::discover). A plan
    /// that was made before this returns false is of the log as it was discovered.
    pub fn is_outdated(&self, storage: &dyn Storage) -> Result<bool, LogError> {
        Ok(Checkpoint::load(storage)?.epochs != self.epochs)
    }

    /// As [`is_outdated`](Self::is_outdated), but also true if the log's first offset has moved.
    /// Records that are deleted from inside a segment leave its files as they were.
    #[doc(hidden)]
    pub fn needs_discovery(&self, storage: &dyn Storage) -> Result<bool, LogError> {
        let checkpoint = Checkpoint::load(storage)?;
        let start_offset = checkpoint.start_offset.min(self.end_offset);
        Ok(checkpoint.epochs != self.epochs || start_offset != self.start_offset)
    }

    /// Whether something has been written after the last whole batch. The size of the file does
    /// not tell, since a broker may fill a segment with zeroes when it makes it.
    #[doc(hidden)]
    pub fn has_bytes_after_end(&self, storage: &dyn Storage) -> Result<bool, LogError> {
        let mut buffer = [0; BatchHeader::SIZE];
        let mut tail = Scanner::open(storage, self.last_segment, self.gapless_from, &mut buffer)?;
        tail.position = self.last_size;
        Ok(tail.has_bytes_ahead()?)
    }

    /// The segments that have vanished from the log's start, if any have.
    pub(in crate::log) fn lost_start(&self) -> Option<Damage> {
        lost_start(self.start_offset, self.first_segment)
    }

    /// Fails unless a reader can have come to `position` in the log as it is. Check an
    /// acknowledgement with this just before deleting, if the log may have been cut since.
    pub fn check(&self, position: Position) -> Result<(), LogError> {
        self.epochs.check(position)?;
        let start = self.start_offset;
        let end = self.end_offset;
        if position.offset > end { Err(LogError::OutOfRange { start, end }) } else { Ok(()) }
    }

    /// The log's first offset.
    pub fn start_offset(&self) -> u64 {
        self.start_offset
    }

    /// The offset that its next record will get.
    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    /// The base offset of its last segment.
    pub fn last_segment(&self) -> u64 {
        self.last_segment
    }

    /// Whether the log was found to end before records that had been synced.
    #[doc(hidden)]
    pub fn has_shrunk(&self) -> bool {
        self.damage.is_some_and(|damage| damage.fault == Fault::Missing)
    }

    /// Whether the log is known to have no transactional batch.
    #[doc(hidden)]
    pub fn has_no_transactions(&self) -> bool {
        self.has_no_transactions
    }

    /// The position of a reader that has read everything.
    pub fn end(&self) -> Position {
        self.epochs.at(self.end_offset)
    }
}

/// The damage of a log that should start at `start_offset`, if its first segment is later.
pub(in crate::log) fn lost_start(start_offset: u64, first_segment: u64) -> Option<Damage> {
    let damage = Damage::new(FileKind::Log.of(start_offset), 0, start_offset, Fault::Missing);
    (start_offset < first_segment).then(|| damage.until(first_segment))
}
