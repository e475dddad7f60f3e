//! Building batches on the heap.

use penstock_core::batch::{
    Batch, BatchBuilder, BatchError, Compression, NO_TIMESTAMP, NewRecord, ProducerStamp,
};

use crate::log::StandardCodecs;

pub(crate) struct Encoder {
    builder: BatchBuilder<Vec<u8>>,
    /// A batch stays within this size, unless its first record does not.
    size_max: usize,
    compression: Compression,
    codecs: StandardCodecs,
    compressed: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new(size_max: usize, compression: Compression) -> Self {
        let builder = BatchBuilder::new(Vec::new());
        let codecs = StandardCodecs::default();
        Self { builder, size_max, compression, codecs, compressed: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.builder.count() == 0
    }

    /// Returns false, and adds nothing, if the record belongs in the next batch.
    #[inline]
    pub(crate) fn push(
        &mut self,
        record: &NewRecord<'_>,
        now: impl FnOnce() -> i64,
    ) -> Result<bool, BatchError> {
        let record =
            if record.timestamp == NO_TIMESTAMP { record.timestamp(now()) } else { *record };
        loop {
            match self.builder.push(&record) {
                Err(BatchError::Full { needed }) if needed <= self.size_max || self.is_empty() => {
                    self.builder
                        .buffer_mut()
                        .resize((2 * needed).min(self.size_max).max(needed), 0);
                }
                Err(BatchError::Full { .. } | BatchError::TooLarge) if !self.is_empty() => {
                    return Ok(false);
                }
                pushed => return pushed.map(|()| true),
            }
        }
    }

    /// Makes the batch part of that producer's transaction.
    pub(crate) fn make_transactional(&mut self, producer: ProducerStamp) {
        self.builder.producer(producer).transactional();
    }

    pub(crate) fn finish(&mut self) -> Result<Batch<'_>, BatchError> {
        let compressed = &mut self.compressed;
        self.builder.finish_compressed(self.compression, &mut self.codecs, move |size| {
            compressed.resize(size, 0);
            compressed
        })
    }

    /// One huge batch must not leave huge buffers behind.
    pub(crate) fn clear(&mut self) {
        if self.builder.size() > 4 << 20 {
            *self = Self::new(self.size_max, self.compression);
        }
        self.builder.clear();
        self.builder.buffer_mut().truncate(self.size_max);
    }
}
