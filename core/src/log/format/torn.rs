//! Telling the unfinished writes of a crash from damage to what was finished.

use super::checkpoint::Checkpoint;
use super::scanner::Scanner;
use crate::batch::{BatchError, BatchHeader};
use crate::log::error::{Fault, LogError};
use crate::log::storage::StorageError;

/// A power cut loses whole sectors of a write, and never a smaller part.
const SECTOR: u64 = 512;

impl Scanner<'_> {
    /// Whether the fault that the scanner stopped at is one that a crash leaves, so that nothing
    /// from here on can have been reported durable.
    #[cfg_attr(not(feature = "std"), inline(never))]
    pub(in crate::log) fn is_torn(
        &mut self,
        fault: Fault,
        checkpoint: &Checkpoint,
        is_last: bool,
    ) -> Result<bool, LogError> {
        let Some(synced) = checkpoint.synced_size(self.segment) else { return Ok(false) };
        // A last segment that is shorter than it was has lost its tail already.
        if self.position < synced && (self.end >= synced || !is_last) {
            return Ok(false);
        }
        if checkpoint.open && self.has_lost_sector(fault)? {
            return Ok(true);
        }
        let ends_early = match fault {
            Fault::Cut => (is_last || checkpoint.open) && !self.has_only_a_wrong_length()?,
            Fault::Missing => checkpoint.open,
            Fault::Batch(_) => is_last && self.next_offset >= checkpoint.foreign_end,
            Fault::Order | Fault::Index => false,
        };
        Ok(ends_early && self.find_sound_batch(fault)?.is_none())
    }

    /// The position and first offset of the next sound batch after the fault.
    #[cfg_attr(not(feature = "std"), inline(never))]
    pub(in crate::log) fn find_sound_batch(
        &mut self,
        fault: Fault,
    ) -> Result<Option<(u64, u64)>, LogError> {
        // Most damage spares the length, and then the records need not be searched.
        if let Some(after) = self.claimed()?.map(|header| self.position + header.size() as u64) {
            if after == self.end {
                return Ok(None);
            } else if after < self.end
                && let Ok(next) = self.header_at(after)?
                && next.base_offset() > self.next_offset
                && self.crc_matches(after, &next)?
            {
                return Ok(Some((after, next.base_offset())));
            }
        }
        // A torn batch's records may hold batches of some other log, which must not pass for ours.
        let own = self
            .claimed()?
            .filter(|header| fault == Fault::Cut && header.base_offset() == self.next_offset);
        let offset_min = own.map_or(self.next_offset, |header| header.next_offset());
        let mut budget = 4 * self.end;
        let mut position = self.position;
        while position + 1 < self.end {
            // A length is never zero, so a batch starts at most 11 zeroes before any other byte.
            let zeroes = self.peek(position + 1, 1)?.iter().take_while(|&&byte| byte == 0).count();
            position += 1 + zeroes.saturating_sub(11) as u64;
            let Ok(header) = self.header_at(position)? else { continue };
            if header.base_offset() < offset_min || header.last_offset() >= self.offset_limit {
                continue;
            }
            // Only bytes that were crafted to do so can look like this many batches.
            budget = budget.checked_sub(header.size() as u64).ok_or_else(|| self.damage(fault))?;
            if self.crc_matches(position, &header)? {
                return Ok(Some((position, header.base_offset())));
            }
        }
        Ok(None)
    }

    /// Reads the header at the fault, which may itself be damaged.
    pub(in crate::log) fn claimed(&mut self) -> Result<Option<BatchHeader>, StorageError> {
        Ok(BatchHeader::parse(self.peek(self.position, BatchHeader::SIZE)?).ok().flatten())
    }

    /// Whether the place of the next header holds anything but zeroes.
    pub(in crate::log) fn has_bytes_ahead(&mut self) -> Result<bool, StorageError> {
        let bytes = self.peek(self.position, BatchHeader::SIZE)?;
        Ok(bytes.iter().take(BatchHeader::SIZE).any(|&byte| byte != 0))
    }

    fn has_only_a_wrong_length(&mut self) -> Result<bool, StorageError> {
        let whole = self.position..self.end;
        self.claimed()?.map_or(Ok(false), |header| self.crc_matches_over(whole, &header))
    }

    /// After a power cut, sectors that were never written read as zeroes.
    fn has_lost_sector(&mut self, fault: Fault) -> Result<bool, StorageError> {
        let claimed = self.claimed()?;
        let size = claimed.map_or(BatchHeader::SIZE, |header| header.size());
        // A header starts with zeroes anyway, so the sector that it starts in counts only if the
        // header is what is wrong.
        let is_header = fault != Fault::Batch(BatchError::Crc)
            || claimed.is_some_and(|it| it.base_offset() != self.next_offset);
        let mut start =
            if is_header { self.position } else { self.position.next_multiple_of(SECTOR) };
        while start < self.end.min(self.position + size as u64) {
            let end = self.end.min((start + 1).next_multiple_of(SECTOR));
            let mut zeroes = true;
            self.each_piece(start..end, |piece| {
                zeroes &= piece.iter().all(|&byte| byte == 0);
                Ok(())
            })?;
            if zeroes {
                return Ok(true);
            }
            start = end;
        }
        Ok(false)
    }
}
