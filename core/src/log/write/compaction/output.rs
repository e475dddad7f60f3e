//! Writing a clean segment and its indexes, under the names that [`staging`] keeps for that.

use crate::batch::{Batch, BatchHeader, placeholder};
use crate::log::error::LogError;
use crate::log::storage::{Storage, StorageError};
use crate::log::write::rewrite::Rewrite;
use crate::log::write::staging::{self, StagedIndexes};

/// Small batches are gathered into writes of up to this size.
const WRITE_SIZE: usize = 256 << 10;

pub(super) struct Output<'a> {
    file: Rewrite<'a>,
    indexes: StagedIndexes<'a>,
    buffer: &'a mut [u8],
    buffered: usize,
}

impl<'a> Output<'a> {
    pub(super) fn begin(
        storage: &'a dyn Storage,
        base: u64,
        index_interval: u32,
        buffer: &'a mut [u8],
    ) -> Result<Self, StorageError> {
        let len = buffer.len().min(WRITE_SIZE);
        Ok(Self {
            file: Rewrite::begin(storage, staging::SEGMENT)?,
            indexes: StagedIndexes::begin(storage, base, index_interval)?,
            buffer: &mut buffer[..len],
            buffered: 0,
        })
    }

    pub(super) fn append(&mut self, batch: &Batch<'_>) -> Result<(), LogError> {
        self.fill_to(batch.header().base_offset(), batch.header().leader_epoch())?;
        self.write(batch)
    }

    /// Makes the segment reach `end_offset`, and syncs its files. Returns its size.
    pub(super) fn finish(mut self, end_offset: u64, leader_epoch: i32) -> Result<u64, LogError> {
        self.fill_to(end_offset, leader_epoch)?;
        self.flush()?;
        self.file.sync()?;
        Ok(self.indexes.finish()?.size)
    }

    fn fill_to(&mut self, offset: u64, leader_epoch: i32) -> Result<(), LogError> {
        let gap = self.indexes.segment().next_offset..offset;
        if gap.is_empty() {
            return Ok(());
        }
        self.write(&placeholder(gap, leader_epoch, &mut [0; BatchHeader::SIZE])?)
    }

    fn write(&mut self, batch: &Batch<'_>) -> Result<(), LogError> {
        let bytes = batch.bytes();
        // Delete horizons make records longer.
        if self.indexes.segment().size + bytes.len() as u64 > i32::MAX as u64 {
            return Err(LogError::invalid("a compacted segment would reach 2 GiB"));
        }
        self.indexes.add(batch.header())?;
        if bytes.len() > self.buffer.len() - self.buffered {
            self.flush()?;
        }
        match self.buffer.get_mut(self.buffered..self.buffered + bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.buffered += bytes.len();
            }
            None => self.file.write(bytes)?,
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StorageError> {
        let len = core::mem::take(&mut self.buffered);
        self.file.write(&self.buffer[..len])
    }
}
