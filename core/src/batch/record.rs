//! Reading the records of a batch.
//!
//! ```text
//! record: | size | attributes u8 | time delta | offset delta | key | value | count | header ... |
//! header: | key | value |
//! ```
//!
//! Numbers are varints. Keys and values have their size in front, which is negative for null.

use core::hint::cold_path;

use super::error::{BatchError, malformed};
use super::header::BatchHeader;
use super::{legacy, varint};

/// One record, borrowed from its batch. Null is `None`, and differs from empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Record<'a> {
    /// Its place in its log.
    pub offset: u64,
    /// Milliseconds since 1970, or [`NO_TIMESTAMP`](super::NO_TIMESTAMP).
    pub timestamp: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Its headers, in order. Keys may repeat.
    pub headers: Headers<'a>,
}

/// One header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Header<'a> {
    /// Text by convention, though nothing enforces that.
    pub key: &'a [u8],
    /// Null is `None`.
    pub value: Option<&'a [u8]>,
}

/// The headers of a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// Each header in turn.
    pub fn iter(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.0;
        core::iter::from_fn(move || read_header(&mut rest))
    }

    /// The headers as they are stored, without their count.
    pub(super) fn bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Whether the bytes are exactly that many headers.
    #[cold]
    fn has_exactly(self, count: u32) -> bool {
        let mut rest = self.0;
        (0..count).all(|_| read_header(&mut rest).is_some()) && rest.is_empty()
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Marker {
    /// The transaction's records are hidden from readers of committed data.
    Abort = 0,
    /// The transaction's records are shown to readers of committed data.
    Commit = 1,
}

/// The records of a batch. It ends after an error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    cursor: Cursor,
    bytes: &'a [u8],
}

impl<'a> Records<'a> {
    pub(super) fn new(mut cursor: Cursor, bytes: &'a [u8]) -> Self {
        if cursor.position == Some(bytes.len()) && cursor.left == 0 {
            cursor.position = None;
        }
        Self { cursor, bytes }
    }

    /// Lets go of the bytes, for a reader that owns them.
    pub fn into_cursor(self) -> Cursor {
        self.cursor
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.cursor.next(self.bytes).transpose()
    }
}

/// A place among the records of a batch, which borrows nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// Where the next record starts. It is `None` after the last record, and after an error.
    position: Option<usize>,
    legacy: bool,
    left: u32,
    base_offset: u64,
    /// The offset deltas that the next record may have.
    delta_min: u32,
    delta_max: u32,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl Cursor {
    pub(super) fn new(header: &BatchHeader, position: usize, base_offset: u64) -> Self {
        let legacy = header.magic() < 2;
        Self {
            position: Some(position),
            legacy,
            left: if legacy { 0 } else { header.count() },
            base_offset,
            delta_min: 0,
            delta_max: header.0.last_offset_delta.get().cast_unsigned(),
            base_timestamp: header.0.base_timestamp.get(),
            append_time: header.is_log_append_time().then_some(header.max_timestamp()),
        }
    }

    /// Whether [`next`](Self::next) has nothing more to give.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.position.is_none()
    }

    /// The next record. `bytes` are the whole batch or, if it is compressed, what it decompressed to.
    #[inline(always)]
    pub fn next<'a>(&mut self, bytes: &'a [u8]) -> Result<Option<Record<'a>>, BatchError> {
        let Some(mut rest) = self.position.take().and_then(|at| bytes.get(at..)) else {
            return Ok(None);
        };
        let record = match self.left {
            0 => {
                cold_path();
                let (record, after) = self.read_legacy(rest)?;
                rest = after;
                record
            }
            _ => self.read(&mut rest).ok_or_else(malformed_record)?,
        };
        self.position = (self.left > 0 || !rest.is_empty()).then_some(bytes.len() - rest.len());
        Ok(Some(record))
    }

    #[inline(always)]
    fn read<'a>(&mut self, rest: &mut &'a [u8]) -> Option<Record<'a>> {
        let mut body = read_field(rest)??.get(1..)?;
        let timestamp = self.base_timestamp.wrapping_add(varint::read_i64(&mut body)?);
        let delta = varint::read_i32(&mut body)?.cast_unsigned();
        let key = read_field(&mut body)?;
        let value = read_field(&mut body)?;
        let header_count = u32::try_from(varint::read_i32(&mut body)?).ok()?;
        let headers = Headers(body);
        let headers_fit =
            if header_count == 0 { body.is_empty() } else { headers.has_exactly(header_count) };
        if !headers_fit || !(self.delta_min..=self.delta_max).contains(&delta) {
            return None;
        }
        self.left -= 1;
        self.delta_min = delta + 1;
        let offset = self.base_offset + u64::from(delta);
        let timestamp = self.append_time.unwrap_or(timestamp);
        Some(Record { offset, timestamp, key, value, headers })
    }

    /// This takes the cursor by value, because a reference would keep it out of registers.
    #[cold]
    fn read_legacy(self, bytes: &[u8]) -> Result<(Record<'_>, &[u8]), BatchError> {
        if !self.legacy {
            return Err(malformed("bytes after the last record"));
        }
        let message = legacy::first_message(bytes)?;
        let [key, value] = legacy::key_and_value(&message, bytes)?;
        let offset = self.base_offset + message.last_offset();
        let timestamp = self.append_time.unwrap_or(message.max_timestamp());
        let record = Record { offset, timestamp, key, value, headers: Headers::default() };
        Ok((record, &bytes[message.size()..]))
    }
}

#[cold]
fn malformed_record() -> BatchError {
    malformed("a malformed record")
}

/// Returns `None` if the bytes are malformed, and `Some(None)` for a field that is null.
#[inline(always)]
fn read_field<'a>(from: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint::read_i32(from)?) {
        Ok(len) => from.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}

fn read_header<'a>(from: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header { key: read_field(from)??, value: read_field(from)? })
}
