//! Writing what compaction leaves of a batch.

use super::builder::{field_len, seal, write_field};
use super::codec::Codecs;
use super::compression::Compression;
use super::error::{BatchError, malformed};
use super::fields::{BATCH_SIZE_MAX, CODEC, DELETE_HORIZON, Fields, NO_TIMESTAMP};
use super::header::BatchHeader;
use super::record::Record;
use super::varint;
use super::view::Batch;

/// A magic 2 batch with the offsets, the producer and the codec of another, and some of its records.
pub(crate) struct Remainder<'a> {
    original: BatchHeader,
    buffer: &'a mut [u8],
    size: usize,
    count: u32,
    base_offset: u64,
    /// The least offset that the next record may have.
    next_offset: u64,
    horizon: Option<i64>,
    base_timestamp: Option<i64>,
    max_timestamp: Option<i64>,
}

impl<'a> Remainder<'a> {
    /// An old format's header does not say where its offsets begin, so those begin at `floor`.
    /// `horizon` becomes the batch's [delete horizon](BatchHeader::delete_horizon).
    pub(crate) fn new(
        original: &BatchHeader,
        floor: u64,
        horizon: Option<i64>,
        buffer: &'a mut [u8],
    ) -> Self {
        let base_offset = if original.magic() < 2 { floor } else { original.base_offset() };
        Self {
            original: *original,
            buffer,
            size: BatchHeader::SIZE,
            count: 0,
            base_offset,
            next_offset: base_offset,
            horizon,
            base_timestamp: horizon,
            max_timestamp: None,
        }
    }

    /// Drops the records that have been added, and sets another horizon.
    pub(crate) fn restart(self, horizon: Option<i64>) -> Self {
        Self::new(&self.original, self.base_offset, horizon, self.buffer)
    }

    /// Adds a record of the original batch.
    #[inline]
    pub(crate) fn push(&mut self, record: &Record<'_>) -> Result<(), BatchError> {
        if !(self.next_offset..=self.original.last_offset()).contains(&record.offset) {
            return Err(malformed("an impossible offset"));
        }
        let base_timestamp = *self.base_timestamp.get_or_insert(record.timestamp);
        let time_delta = record.timestamp.wrapping_sub(base_timestamp);
        let offset_delta = (record.offset - self.base_offset).cast_signed();
        let header_count = record.headers.iter().count() as i64;
        let headers = record.headers.bytes();
        let numbers = varint::len(time_delta) + varint::len(offset_delta);
        let fields = (field_len(record.key) + field_len(record.value)) as usize;
        let body = 1 + numbers + fields + varint::len(header_count) + headers.len();

        let needed = self.size + varint::len(body as i64) + body;
        if needed > BATCH_SIZE_MAX {
            return Err(BatchError::TooLarge);
        }
        let room = self.buffer.get_mut(self.size..needed).ok_or(BatchError::Full { needed })?;
        let at = &mut 0;
        for number in [body as i64, 0, time_delta, offset_delta] {
            varint::write(room, at, number);
        }
        write_field(room, at, record.key);
        write_field(room, at, record.value);
        varint::write(room, at, header_count);
        room[*at..].copy_from_slice(headers);

        self.size = needed;
        self.count += 1;
        self.next_offset = record.offset + 1;
        self.max_timestamp = self.max_timestamp.max(Some(record.timestamp));
        Ok(())
    }

    /// Compresses the records as the original's were, unless that makes them no smaller.
    pub(crate) fn finish(mut self, codecs: &mut dyn Codecs) -> Result<Batch<'a>, BatchError> {
        let mut attributes = self.original.0.attributes.get() & !(CODEC | DELETE_HORIZON);
        if self.horizon.is_some() {
            attributes |= DELETE_HORIZON;
        }
        let compression = self.original.compression();
        if compression != Compression::None && self.count > 0 {
            let records = &mut self.buffer[BatchHeader::SIZE..self.size];
            let compressed = codecs.compress(compression, records)?;
            if compressed.len() < records.len() {
                records[..compressed.len()].copy_from_slice(compressed);
                self.size = BatchHeader::SIZE + compressed.len();
                attributes |= compression as u16;
            }
        }
        let fields = Fields {
            base_offset: self.base_offset.cast_signed().into(),
            magic: 2,
            attributes: attributes.into(),
            last_offset_delta: ((self.original.last_offset() - self.base_offset) as i32).into(),
            base_timestamp: self.base_timestamp.unwrap_or(NO_TIMESTAMP).into(),
            max_timestamp: self.max_timestamp.unwrap_or(self.original.max_timestamp()).into(),
            count: self.count.cast_signed().into(),
            ..self.original.0
        };
        let needed = self.size;
        seal(fields, self.buffer.get_mut(..needed).ok_or(BatchError::Full { needed })?)
    }
}

/// Writes a batch of no producer that covers `offsets` and has no record. There may be 1 to 2³¹ of them.
pub(crate) fn placeholder(
    offsets: core::ops::Range<u64>,
    leader_epoch: i32,
    buffer: &mut [u8; BatchHeader::SIZE],
) -> Result<Batch<'_>, BatchError> {
    let fields = Fields {
        base_offset: offsets.start.cast_signed().into(),
        leader_epoch: leader_epoch.into(),
        last_offset_delta: ((offsets.end - 1 - offsets.start) as i32).into(),
        ..Fields::new()
    };
    seal(fields, buffer)
}
