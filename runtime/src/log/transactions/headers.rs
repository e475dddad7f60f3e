//! The batch headers in a range of a file.

use penstock_core::batch::{Batch, BatchError, BatchHeader, Marker};

use crate::log::{FileRange, StorageError};

/// A page holds many small batches, and costs little more to read than the header of a large one.
const WINDOW: usize = 4096;

pub(super) struct Headers {
    /// From the current batch on.
    rest: FileRange,
    current_size: usize,
    window: [u8; WINDOW],
    /// The part of the window that has the first bytes of `rest`.
    buffered: std::ops::Range<usize>,
}

impl Headers {
    pub(super) fn new(range: FileRange) -> Self {
        Self { rest: range, current_size: 0, window: [0; WINDOW], buffered: 0..0 }
    }

    /// Moves to the next batch. `None` is the end of the range, or a header that is cut or damaged.
    pub(super) fn next(&mut self) -> Result<Option<BatchHeader>, StorageError> {
        let passed = std::mem::take(&mut self.current_size);
        self.rest.advance(passed);
        self.buffered.start = self.buffered.end.min(self.buffered.start + passed);
        let header = BatchHeader::parse(self.peek(BatchHeader::SIZE)?).ok().flatten();
        self.current_size = header.map_or(0, |header| header.size());
        Ok(header)
    }

    /// Where in the file the current batch starts.
    pub(super) fn position(&self) -> u64 {
        self.rest.position()
    }

    /// Checks the current batch, which is a transaction's control batch, and says what it holds.
    pub(super) fn marker(&mut self) -> Result<Result<Option<Marker>, BatchError>, StorageError> {
        let batch = Batch::parse(self.peek(self.current_size)?);
        let cut = BatchError::Malformed("a transaction's marker is cut short or too large");
        Ok(batch.and_then(|batch| batch.ok_or(cut)).map(|batch| batch.marker()))
    }

    fn peek(&mut self, wanted: usize) -> Result<&[u8], StorageError> {
        if self.buffered.len() < wanted.min(self.rest.size()) {
            self.buffered = 0..self.rest.read(&mut self.window)?;
        }
        Ok(&self.window[self.buffered.clone()])
    }
}
