//! Writing a batch in place.

use core::fmt;

use zerocopy::IntoBytes;

use super::checksum::crc32c;
use super::codec::Codecs;
use super::compression::Compression;
use super::error::{BatchError, malformed};
use super::fields::{
    BATCH_SIZE_MAX, CHECKED_FROM, CONTROL, Fields, LOG_APPEND_TIME, NO_TIMESTAMP, TRANSACTIONAL,
    UNCOUNTED,
};
use super::header::{BatchHeader, ProducerStamp};
use super::record::{Header, Marker};
use super::varint::{self, short_len, write_short};
use super::view::Batch;
use crate::text::IS_COMPACT;

/// A record to be written. By default its key and value are null, and it has no timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct NewRecord<'a> {
    /// Milliseconds since 1970, or [`NO_TIMESTAMP`].
    pub timestamp: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: &'a [Header<'a>],
}

impl<'a> NewRecord<'a> {
    /// A record with this value.
    pub const fn new(value: &'a [u8]) -> Self {
        Self { timestamp: NO_TIMESTAMP, key: None, value: Some(value), headers: &[] }
    }

    /// The same with a key.
    #[must_use]
    pub const fn key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The same with a timestamp.
    #[must_use]
    pub const fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    /// The same with headers.
    #[must_use]
    pub const fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers, ..self }
    }
}

impl Default for NewRecord<'_> {
    fn default() -> Self {
        Self { timestamp: NO_TIMESTAMP, key: None, value: None, headers: &[] }
    }
}

/// Writes one magic 2 batch into a buffer: a slice, a vector, or a [`Draft`](crate::Draft) in a
/// segment. The module's front page has an example.
pub struct BatchBuilder<B> {
    buffer: B,
    fields: Fields,
    size: usize,
    /// How many offsets the batch takes, counting its records and the gaps between them.
    span: u32,
    count: u32,
}

impl<B: AsMut<[u8]>> BatchBuilder<B> {
    /// An empty batch at offset 0.
    pub fn new(buffer: B) -> Self {
        Self { buffer, fields: Fields::new(), size: BatchHeader::SIZE, span: 0, count: 0 }
    }

    /// Starts again with an empty batch.
    pub fn clear(&mut self) {
        self.fields = Fields::new();
        self.size = BatchHeader::SIZE;
        self.span = 0;
        self.count = 0;
    }

    /// The size of the batch so far.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many records it has.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The buffer, which may be resized as long as it keeps its first [`size`](Self::size) bytes.
    pub fn buffer_mut(&mut self) -> &mut B {
        &mut self.buffer
    }

    /// Sets the first offset. A log sets its own when it takes the batch.
    pub fn base_offset(&mut self, offset: u64) -> &mut Self {
        self.fields.base_offset = offset.cast_signed().into();
        self
    }

    /// Names the producer.
    pub fn producer(&mut self, ProducerStamp { id, epoch, sequence }: ProducerStamp) -> &mut Self {
        let fields = &mut self.fields;
        fields.producer_id = id.into();
        fields.producer_epoch = epoch.into();
        fields.base_sequence = sequence.into();
        self
    }

    /// Makes the batch part of its producer's transaction.
    pub fn transactional(&mut self) -> &mut Self {
        self.fields.attributes |= TRANSACTIONAL;
        self
    }

    /// Hides the records from applications. Each key must start with a version and a type, both i16.
    pub(crate) fn control(&mut self) -> &mut Self {
        self.fields.attributes |= CONTROL;
        self
    }

    /// Gives every record this timestamp in place of its own.
    pub fn log_append_time(&mut self, timestamp: i64) -> &mut Self {
        self.fields.attributes |= LOG_APPEND_TIME;
        self.fields.max_timestamp = timestamp.into();
        self
    }

    /// Leaves `count` offsets without a record, as compaction does.
    pub fn skip(&mut self, count: u32) -> &mut Self {
        self.span = self.span.saturating_add(count);
        self
    }

    /// Adds a record, wholly or not at all.
    #[inline(always)]
    pub fn push(&mut self, record: &NewRecord<'_>) -> Result<(), BatchError> {
        let size = if IS_COMPACT { None } else { self.write_small(record) };
        self.size = size.map_or_else(|| self.write(record), Ok)?;
        let fields = &mut self.fields;
        let is_latest = self.count == 0 || record.timestamp > fields.max_timestamp.get();
        if is_latest && fields.attributes.get() & LOG_APPEND_TIME == 0 {
            fields.max_timestamp = record.timestamp.into();
        }
        self.span = self.span.saturating_add(1);
        self.count += 1;
        Ok(())
    }

    /// Makes this the control batch that ends its producer's transaction.
    pub fn push_marker(&mut self, marker: Marker, timestamp: i64) -> Result<(), BatchError> {
        let key = [0, 0, 0, marker as u8];
        self.transactional().control().push(&NewRecord::new(&[0; 6]).key(&key).timestamp(timestamp))
    }

    /// Fills in the header. More records may still be added, and the batch finished again.
    pub fn finish(&mut self) -> Result<Batch<'_>, BatchError> {
        let fields = self.completed_fields()?;
        let size = self.size;
        let bytes =
            self.buffer.as_mut().get_mut(..size).ok_or(BatchError::Full { needed: size })?;
        seal(fields, bytes)
    }

    /// Writes the batch with its records compressed, to the buffer that `into` gives for its size.
    /// The builder is left as it was.
    pub fn finish_compressed<'a>(
        &'a mut self,
        compression: Compression,
        codecs: &mut dyn Codecs,
        into: impl FnOnce(usize) -> &'a mut [u8],
    ) -> Result<Batch<'a>, BatchError> {
        if compression == Compression::None || self.count == 0 {
            return self.finish();
        }
        let mut fields = self.completed_fields()?;
        fields.attributes |= compression as u16;
        let body =
            codecs.compress(compression, &self.buffer.as_mut()[BatchHeader::SIZE..self.size])?;
        let needed = BatchHeader::SIZE + body.len();
        if needed > BATCH_SIZE_MAX {
            return self.finish();
        }
        let bytes = into(needed).get_mut(..needed).ok_or(BatchError::Full { needed })?;
        bytes[BatchHeader::SIZE..].copy_from_slice(body);
        seal(fields, bytes)
    }

    /// Does what `write` does in half the time, if the record has no headers and only short numbers.
    /// Otherwise it returns `None`.
    #[inline(always)]
    fn write_small(&mut self, record: &NewRecord<'_>) -> Option<usize> {
        let (NewRecord { timestamp, key, value, headers: [] }, 1..) = (*record, self.count) else {
            return None;
        };
        let time = timestamp.wrapping_sub(self.fields.base_timestamp.get());
        let time = usize::try_from(time).ok()?;
        let offset = self.span as usize;
        let [key_len, value_len] = [key, value].map(|field| field.map_or(0, <[u8]>::len));
        let numbers =
            short_len(time) + short_len(offset) + short_len(key_len) + short_len(value_len);
        let body = 2 + numbers + key_len + value_len;
        let end = self.size + short_len(body) + body;
        if time | offset | body >= varint::SHORT || end > BATCH_SIZE_MAX {
            return None;
        }
        let room = self.buffer.as_mut().get_mut(self.size..end)?;

        let front: &mut [u8; 9] = room.first_chunk_mut()?;
        let attributes = write_short(front, 0, Some(body));
        front[attributes] = 0;
        let at = write_short(front, attributes + 1, Some(time));
        let at = write_short(front, at, Some(offset));
        let at = write_short(front, at, key.map(<[u8]>::len));
        if let Some(key) = key {
            room[at..at + key_len].copy_from_slice(key);
        }
        let at = write_short(room, at + key_len, value.map(<[u8]>::len));
        let (header_count, rest) = room.split_last_mut()?;
        *header_count = 0;
        if let Some(value) = value {
            rest[at..].copy_from_slice(value);
        }
        Some(end)
    }

    /// Returns the batch's size with the record.
    #[inline(never)]
    fn write(&mut self, record: &NewRecord<'_>) -> Result<usize, BatchError> {
        let NewRecord { timestamp, key, value, headers } = *record;
        let base_timestamp =
            if self.count == 0 { timestamp } else { self.fields.base_timestamp.get() };
        let numbers =
            [timestamp.wrapping_sub(base_timestamp), self.span.into(), headers.len() as i64];
        let fixed = 1 + numbers.map(varint::len).iter().sum::<usize>() as u64;
        let body = headers.iter().fold(fixed + field_len(key) + field_len(value), |sum, header| {
            sum.saturating_add(field_len(Some(header.key)) + field_len(header.value))
        });
        let needed = body.saturating_add((self.size + varint::len(body as i64)) as u64);
        if needed > BATCH_SIZE_MAX as u64 {
            return Err(BatchError::TooLarge);
        }
        let needed = needed as usize;
        let room =
            self.buffer.as_mut().get_mut(self.size..needed).ok_or(BatchError::Full { needed })?;

        let at = &mut 0;
        for number in [body as i64, 0, numbers[0], numbers[1]] {
            varint::write(room, at, number);
        }
        write_field(room, at, key);
        write_field(room, at, value);
        varint::write(room, at, numbers[2]);
        for header in headers {
            write_field(room, at, Some(header.key));
            write_field(room, at, header.value);
        }
        self.fields.base_timestamp = base_timestamp.into();
        Ok(needed)
    }

    fn completed_fields(&self) -> Result<Fields, BatchError> {
        let delta = self.span.checked_sub(1).and_then(|delta| i32::try_from(delta).ok());
        let delta = delta.ok_or(malformed("a batch must cover from 1 to 2^31 offsets"))?;
        Ok(Fields {
            last_offset_delta: delta.into(),
            count: self.count.cast_signed().into(),
            ..self.fields
        })
    }
}

pub(super) fn seal(mut fields: Fields, bytes: &mut [u8]) -> Result<Batch<'_>, BatchError> {
    fields.length = ((bytes.len() - UNCOUNTED) as i32).into();
    bytes[..BatchHeader::SIZE].copy_from_slice(fields.as_bytes());
    fields.crc = crc32c(&bytes[CHECKED_FROM..]).into();
    bytes[..CHECKED_FROM].copy_from_slice(&fields.as_bytes()[..CHECKED_FROM]);
    BatchHeader::parse(bytes)?;
    Ok(Batch { header: BatchHeader(fields), bytes, latest: Some(fields.max_timestamp.get()) })
}

#[inline(always)]
pub(super) fn field_len(field: Option<&[u8]>) -> u64 {
    field.map_or(1, |bytes| (varint::len(bytes.len() as i64) + bytes.len()) as u64)
}

#[inline(always)]
pub(super) fn write_field(into: &mut [u8], at: &mut usize, field: Option<&[u8]>) {
    varint::write(into, at, field.map_or(-1, |bytes| bytes.len() as i64));
    if let Some(bytes) = field {
        into[*at..][..bytes.len()].copy_from_slice(bytes);
        *at += bytes.len();
    }
}

impl<B> fmt::Debug for BatchBuilder<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchBuilder")
            .field("size", &self.size)
            .field("count", &self.count)
            .finish_non_exhaustive()
    }
}
