//! How records lie in a channel's stream of bytes.
//!
//! ```text
//! short:  | length: 0..=191 | payload |
//! long:   | 192 + padding   | length: u32, little-endian | padding: zeroes | payload |
//! event:  | 192             | length: u24 | 128 + code | payload |
//! ```
//!
//! The padding aligns the payload. It is in the stream, so a reader need not know the alignment.
//!
//! On its way to being sorted for a batch edge, a record is *tagged*: it has the long form, and its
//! padding is its subpartition, as a u32. That form is never stored or sent.

use core::ops::Range;

use super::event::{BARRIER, CUSTOM, EVENT_SIZE_MAX, Event};
use crate::linking;
use crate::text::IS_COMPACT;

/// The first tag of the long form, and so one more than the longest short record.
pub(super) const LONG: usize = 192;
const LONG_HEADER: usize = 5;
const TAGGED_HEADER: usize = LONG_HEADER + size_of::<u32>();
const EVENT: u32 = 1 << 31;

/// What goes before one record's payload.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    size: usize,
    subpartition: Option<u32>,
}

impl Header {
    pub(crate) const EVENT_SIZE: usize = LONG_HEADER;

    const fn of_size(size: usize) -> Self {
        Self { size, subpartition: None }
    }

    pub(super) fn tagged(subpartition: usize) -> Self {
        Self { size: TAGGED_HEADER, subpartition: Some(subpartition as u32) }
    }

    /// What an event's header has in place of a record's length.
    pub(super) fn event_length(code: u8, len: usize) -> usize {
        (EVENT | u32::from(code) << 24) as usize | len
    }

    /// Fills `into` with a header and `bytes`.
    pub(super) fn write_event(code: u8, bytes: &[u8], into: &mut [u8]) {
        Self::of_size(LONG_HEADER).write(Self::event_length(code, bytes.len()), into);
        into[LONG_HEADER..].copy_from_slice(bytes);
    }

    /// The smallest header that, put at `position`, aligns a payload of up to `len_max` bytes.
    #[inline]
    pub(crate) fn at(position: usize, alignment: usize, len_max: usize) -> Self {
        let padding_after = |size: usize| (position + size).wrapping_neg() & (alignment - 1);
        if len_max < LONG && padding_after(1) == 0 {
            Self::of_size(1)
        } else {
            Self::of_size(LONG_HEADER + padding_after(LONG_HEADER))
        }
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        self.size
    }

    /// Fills the first `size` bytes of `into`.
    #[inline]
    pub(crate) fn write(self, len: usize, into: &mut [u8]) {
        let Some(padding) = self.size.checked_sub(LONG_HEADER) else {
            into[0] = len as u8;
            return;
        };
        into[0] = (LONG + padding) as u8;
        into[1..LONG_HEADER].copy_from_slice(&(len as u32).to_le_bytes());
        if let Some(subpartition) = self.subpartition.filter(|_| linking::TAGS.is_set()) {
            into[LONG_HEADER..TAGGED_HEADER].copy_from_slice(&subpartition.to_le_bytes());
        } else if padding > 0 {
            into[LONG_HEADER..self.size].fill(0);
        }
    }
}

/// The header of a record or event in a partition whose records are tagged.
#[derive(Clone, Copy)]
pub(crate) struct Tagged {
    length: u32,
    subpartition: Option<u32>,
}

impl Tagged {
    /// Returns the header at the start of `bytes`, and what follows it.
    #[inline]
    pub(crate) fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[form, length @ ..], rest) = bytes.split_first_chunk::<LONG_HEADER>()?;
        let length = u32::from_le_bytes(length);
        if usize::from(form) == LONG {
            return Some((Self { length, subpartition: None }, rest));
        }
        let (&subpartition, rest) = rest.split_first_chunk()?;
        Some((Self { length, subpartition: Some(u32::from_le_bytes(subpartition)) }, rest))
    }

    /// This is `None` for an event that goes to every subpartition.
    #[inline]
    pub(crate) fn subpartition(self) -> Option<usize> {
        self.subpartition.map(|it| it as usize)
    }

    #[inline]
    pub(crate) fn is_record(self) -> bool {
        self.length < EVENT
    }

    /// Whether it is an event whose meaning depends on exactly which records came before it.
    pub(crate) fn divides_records(self) -> bool {
        !self.is_record() && matches!((self.length >> 24) as u8 & 0x7f, BARRIER | CUSTOM)
    }

    /// What the header says in place of a length. For an event that includes its code.
    pub(crate) fn length(self) -> usize {
        self.length as usize
    }

    /// The length of the payload.
    #[inline]
    pub(crate) fn len(self) -> usize {
        (if self.is_record() { self.length } else { self.length & 0xff_ffff }) as usize
    }
}

/// Writes `record`, which is shorter than [`LONG`], into exactly one byte more.
#[cfg_attr(feature = "std", inline(always))]
#[cfg_attr(not(feature = "std"), inline)]
pub(super) fn write_short(record: &[u8], into: &mut [u8]) {
    let len = record.len();
    let (tag, payload) = into.split_first_mut().expect("room for the tag");
    *tag = len as u8;
    // Two overlapping words cost a fraction of a call to `memcpy`.
    if !IS_COMPACT && (8..=16).contains(&len) {
        payload[..8].copy_from_slice(&record[..8]);
        payload[len - 8..].copy_from_slice(&record[len - 8..]);
    } else {
        core::hint::cold_path();
        payload.copy_from_slice(record);
    }
}

/// Writes the first of `records`, which have `size` bytes each, as far as they fit `into`. The size
/// is below [`LONG`]. Returns how many that is.
#[inline(always)]
pub(super) fn write_short_run(records: &[u8], size: usize, into: &mut [u8]) -> usize {
    let pairs = into.chunks_exact_mut(size + 1).zip(records.chunks_exact(size));
    let count = pairs.len();
    for (framed, record) in pairs {
        framed[0] = size as u8;
        framed[1..].copy_from_slice(record);
    }
    count
}

/// The payload of the short record at `position`, if there is one and all of it is in `bytes`.
#[inline]
pub(super) fn read_short(bytes: &[u8], position: usize) -> Option<Range<usize>> {
    let len = usize::from(*bytes.get(position)?);
    let payload = position + 1..position + 1 + len;
    if len >= LONG {
        core::hint::cold_path();
        return None;
    }
    (payload.end <= bytes.len()).then_some(payload)
}

/// As [`read_short`], for a long record of up to `len_max` bytes. An event never passes for one,
/// because the length in its header is above any limit.
#[inline]
pub(super) fn read_long(bytes: &[u8], position: usize, len_max: u32) -> Option<Range<usize>> {
    let &[tag, length @ ..] = bytes.get(position..)?.first_chunk::<LONG_HEADER>()?;
    let start = position + LONG_HEADER + usize::from(tag).checked_sub(LONG)?;
    let len = Some(u32::from_le_bytes(length)).filter(|&len| len <= len_max)? as usize;
    (start + len <= bytes.len()).then_some(start..start + len)
}

/// How many whole records at the start of `bytes` have the same header as the first, which is a
/// record that takes `stride` bytes with its header.
///
/// Each header's place is known beforehand, so unlike reading them in turn, no load waits for another.
#[inline]
pub(super) fn count_alike(bytes: &[u8], stride: usize) -> usize {
    let framed = bytes.chunks_exact(stride);
    match bytes.first_chunk::<LONG_HEADER>() {
        Some(header @ [tag, ..]) if usize::from(*tag) >= LONG => {
            framed.take_while(|record| record.starts_with(header)).count()
        }
        _ => framed.take_while(|record| record[0] == bytes[0]).count(),
    }
}

/// A piece of a record that did not arrive in one buffer.
///
/// A channel's fragments come in order, but other channels' records may come between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Fragment {
    /// Where in the record the piece starts.
    pub offset: usize,
    /// The length of the piece.
    pub len: usize,
    /// The length of the whole record.
    pub record_len: usize,
    /// Whether the whole is an [`Event::Custom`] rather than a record.
    pub is_event: bool,
}

impl Fragment {
    /// Whether this piece completes its record.
    pub fn is_last(&self) -> bool {
        self.offset + self.len == self.record_len
    }
}

/// A record that claims more bytes than the limit.
#[derive(Debug)]
pub(super) struct Oversized(pub(super) u32);

/// Payload bytes found by a [`Decoder`].
pub(super) struct Piece {
    pub(super) range: Range<usize>,
    pub(super) content: Content,
}

#[derive(Clone, Copy)]
pub(super) enum Content {
    Record,
    Fragment(Fragment),
    Custom,
    /// An event that the gate merges with those of its other channels.
    Merged(Event<'static>),
    /// A part of an event that is still incomplete, or an event of a later version. The reader is
    /// shown neither.
    Nothing,
}

/// This has room for a header and all but the last byte of a merged event.
pub(super) type Prefix = heapless::Vec<u8, 13>;

/// Where one channel's reader is in the stream, which may be cut at any byte.
#[derive(Clone, Copy, Default)]
pub(super) struct Decoder {
    /// How many bytes of the record's length have yet to be read.
    length_left: u8,
    padding_left: u8,
    len: u32,
    delivered: u32,
    in_record: bool,
    /// The bytes of a merged event that have been read so far.
    gathered: [u8; 8],
}

impl Decoder {
    pub(super) fn is_between_records(&self) -> bool {
        !self.in_record
    }

    /// Bytes that bring a new decoder to this one's state, and how many bytes of the record, which
    /// the reader already has, must follow them.
    pub(super) fn prefix(&self) -> (Prefix, usize) {
        let mut prefix = Prefix::from_iter([LONG as u8 + self.padding_left]);
        prefix.extend(self.len.to_le_bytes().into_iter().skip(self.length_left.into()));
        let delivered = self.delivered as usize;
        if self.length_left > 0 || self.event_code().is_none_or(|code| code == CUSTOM) {
            return (prefix, delivered);
        }
        prefix.extend(self.gathered.into_iter().take(delivered));
        (prefix, 0)
    }

    fn event_code(&self) -> Option<u8> {
        (self.len >= EVENT).then_some((self.len >> 24) as u8 & 0x7f)
    }

    /// Finds the next piece at or after `position`. `None` means that `bytes` is used up.
    ///
    /// After a piece, either the decoder is between records or `bytes` is used up.
    #[inline]
    pub(super) fn next(
        &mut self,
        bytes: &[u8],
        mut position: usize,
        len_max: u32,
    ) -> Result<Option<Piece>, Oversized> {
        if !self.in_record {
            let Some(&tag) = bytes.get(position) else { return Ok(None) };
            position += 1;
            *self = Self { in_record: true, ..Self::default() };
            match (tag.checked_sub(LONG as u8), bytes[position..].first_chunk()) {
                (None, _) => self.len = tag.into(),
                (Some(padding), Some(&length)) => {
                    self.padding_left = padding;
                    self.len = u32::from_le_bytes(length);
                    position += length.len();
                }
                (Some(padding), None) => {
                    self.padding_left = padding;
                    self.length_left = 4;
                }
            }
        }
        while self.length_left > 0 {
            let Some(&byte) = bytes.get(position) else { return Ok(None) };
            self.len = self.len >> 8 | u32::from(byte) << 24;
            self.length_left -= 1;
            position += 1;
        }
        let (record_len, len_max) = match self.event_code() {
            None => (self.len, len_max),
            Some(code) => {
                (self.len & 0xff_ffff, if code == CUSTOM { EVENT_SIZE_MAX as u32 } else { 8 })
            }
        };
        if record_len > len_max {
            return Err(Oversized(record_len));
        }
        let padding = usize::from(self.padding_left).min(bytes.len() - position);
        self.padding_left -= padding as u8;
        position += padding;

        let offset = self.delivered as usize;
        let record_len = record_len as usize;
        let len = (record_len - offset).min(bytes.len() - position);
        if self.padding_left > 0 || (len == 0 && record_len > 0) {
            return Ok(None);
        }
        self.delivered += len as u32;
        self.in_record = offset + len < record_len;
        let range = position..position + len;
        let content = match self.event_code() {
            None if len == record_len => Content::Record,
            Some(CUSTOM) if len == record_len => Content::Custom,
            code @ (None | Some(CUSTOM)) => {
                Content::Fragment(Fragment { offset, len, record_len, is_event: code.is_some() })
            }
            Some(code) if linking::gates_get_events() => {
                self.gather(code, offset, &bytes[range.clone()])
            }
            Some(_) => Content::Nothing,
        };
        Ok(Some(Piece { range, content }))
    }

    #[cold]
    fn gather(&mut self, code: u8, offset: usize, bytes: &[u8]) -> Content {
        self.gathered[offset..][..bytes.len()].copy_from_slice(bytes);
        let event = Event::decode(code, &self.gathered[..offset + bytes.len()]);
        event
            .filter(|_| !self.in_record)
            .and_then(Event::without_bytes)
            .map_or(Content::Nothing, Content::Merged)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn encode(records: &[Vec<u8>], alignment: usize) -> Vec<u8> {
        let mut stream = Vec::new();
        for record in records {
            let start = stream.len();
            let header = Header::at(start, alignment, record.len());
            stream.resize(start + header.size(), 0xEE);
            header.write(record.len(), &mut stream[start..]);
            assert!(stream.len().is_multiple_of(alignment));
            assert!(stream[start..].iter().skip(LONG_HEADER).all(|&byte| byte == 0));
            stream.extend(record);
        }
        stream
    }

    fn decode<'a>(buffers: impl IntoIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        let mut joined = Vec::new();
        let mut decoder = Decoder::default();
        for buffer in buffers {
            let mut position = 0;
            loop {
                let short = read_short(buffer, position)
                    .or(read_long(buffer, position, 1000))
                    .filter(|_| decoder.is_between_records());
                let Some(piece) = decoder.next(buffer, position, 1000).unwrap() else { break };
                assert!(short.is_none_or(|range| range == piece.range));
                let fragment =
                    if let Content::Fragment(it) = piece.content { Some(it) } else { None };
                assert_eq!(fragment.map_or(0, |fragment| fragment.offset), joined.len());
                position = piece.range.end;
                assert!(decoder.is_between_records() || position == buffer.len());
                joined.extend(&buffer[piece.range]);
                if fragment.is_none_or(|fragment| fragment.is_last()) {
                    records.push(core::mem::take(&mut joined));
                }
            }
        }
        assert!(decoder.is_between_records());
        records
    }

    fn records() -> impl Strategy<Value = Vec<Vec<u8>>> {
        let len = prop_oneof![0..20usize, LONG - 2..LONG + 2, 250..300usize];
        prop::collection::vec(
            len.prop_flat_map(|len| prop::collection::vec(any::<u8>(), len)),
            0..6,
        )
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn records_survive_a_cut_at_every_byte(records in records(), alignment in 0..=6usize) {
            let stream = encode(&records, 1 << alignment);
            for cut in 0..=stream.len() {
                prop_assert_eq!(&decode([&stream[..cut], &stream[cut..]]), &records);
            }
            for size in 1..8 {
                prop_assert_eq!(&decode(stream.chunks(size)), &records);
            }
        }

        #[test]
        fn the_short_path_writes_what_the_general_one_does(
            record in prop::collection::vec(any::<u8>(), 0..40),
        ) {
            let mut written = std::vec![0; record.len() + 1];
            write_short(&record, &mut written);
            prop_assert_eq!(written, encode(&[record], 1));
        }

        #[test]
        fn any_bytes_decode_within_their_bounds(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
            let mut decoder = Decoder::default();
            for buffer in bytes.chunks(37) {
                let mut position = 0;
                while let Ok(Some(piece)) = decoder.next(buffer, position, 1 << 30) {
                    prop_assert!(position <= piece.range.start && piece.range.end <= buffer.len());
                    position = piece.range.end;
                }
            }
        }
    }

    #[test]
    fn a_length_above_the_limit_is_refused_before_any_payload() {
        let refused = Decoder::default().next(&[192, 0xE9, 3, 0, 0], 0, 1000);
        assert!(matches!(refused, Err(Oversized(1001))));
    }
}
