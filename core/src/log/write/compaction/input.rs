//! Reading the batches of a segment for compaction, which stops at any damage.

use crate::batch::{Batch, BatchError, BatchHeader};
use crate::log::error::{Damage, LogError};
use crate::log::format::{Check, Scanner};
use crate::log::read::View;
use crate::log::storage::FileKind;

/// Says whether the compaction is to be given up. It is asked before each batch.
pub(super) type Interrupt<'a> = &'a dyn Fn() -> bool;

pub(super) struct Input<'a> {
    scanner: Scanner<'a>,
    /// The base offset of the next segment, or the end of the log.
    end_offset: u64,
    is_interrupted: Interrupt<'a>,
    /// The position of the batch whose header was read last.
    position: u64,
}

impl<'a> Input<'a> {
    pub(super) fn open(
        view: View<'_>,
        segment: u64,
        buffer: &'a mut [u8],
        is_interrupted: Interrupt<'a>,
    ) -> Result<Self, LogError> {
        let end_offset = view.end_of(segment);
        let mut scanner = view.scanner(segment, buffer)?;
        scanner.end_before(Some(end_offset));
        Ok(Self { scanner, end_offset, is_interrupted, position: 0 })
    }

    /// The offset after the batches that have been read.
    pub(super) fn next_offset(&self) -> u64 {
        self.scanner.next_offset
    }

    /// Fails at the end of a segment after which records are missing. Otherwise compaction would
    /// cover the loss up.
    pub(super) fn next_header(&mut self) -> Result<Option<BatchHeader>, LogError> {
        if (self.is_interrupted)() {
            return Err(LogError::invalid("the compaction was interrupted"));
        }
        let Some((position, header)) = self.scanner.next(&mut Check::Header)? else {
            return self.scanner.expect(self.end_offset).map(|()| None);
        };
        self.position = position;
        Ok(Some(header))
    }

    /// Checks the batch whose header was read last, and gives it to `work`.
    pub(super) fn with_batch<T>(
        &mut self,
        header: &BatchHeader,
        work: impl FnOnce(&Batch<'_>) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let file = FileKind::Log.of(self.scanner.segment);
        let bytes = self.scanner.peek(self.position, header.size())?;
        let too_small = BatchError::Full { needed: header.size() };
        let batch = Batch::parse(bytes).and_then(|batch| batch.ok_or(too_small));
        batch.map_err(LogError::Batch).and_then(|batch| work(&batch)).map_err(|error| match error {
            LogError::Batch(BatchError::Full { .. }) => {
                LogError::invalid("compaction's buffer must be four times the largest batch")
            }
            LogError::Batch(fault @ (BatchError::Crc | BatchError::Malformed(_))) => {
                let offset = header.base_offset();
                LogError::Damaged(Damage::new(file, self.position, offset, fault.into()))
            }
            other => other,
        })
    }
}
