//! Magic 0 and 1, where each message has a header of its own.
//!
//! ```text
//! | offset i64 | length i32 | crc u32 | magic | attributes | magic 1: timestamp i64 | key | value |
//! ```
//!
//! A compressed set of messages is the value of one wrapper, which has the last one's offset.

use super::BatchError::Malformed;
use super::header::{Fields, LOG_APPEND_TIME, MAGIC_AT};
use super::{Batch, BatchError, Compression, NO_TIMESTAMP};

const fn key_at(magic: u8) -> usize {
    MAGIC_AT + if magic == 0 { 2 } else { 10 }
}

pub(super) const fn size_min(magic: u8) -> usize {
    key_at(magic) + 8
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// The message's header, in the terms of magic 2.
pub(super) fn fields(mut bytes: &[u8]) -> Option<Fields> {
    let bytes = &mut bytes;
    let (offset, length, crc, [magic, attributes]) =
        (take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?);
    let timestamp = if magic == 0 { NO_TIMESTAMP.into() } else { take(bytes)?.into() };
    let known = if magic == 0 { 7 } else { 7 | LOG_APPEND_TIME };
    Some(Fields {
        base_offset: offset.into(),
        length: length.into(),
        leader_epoch: (-1).into(),
        magic,
        crc: crc.into(),
        attributes: (u16::from(attributes) & known).into(),
        base_timestamp: timestamp,
        max_timestamp: timestamp,
        count: 1.into(),
        ..Fields::new()
    })
}

pub(super) fn key_and_value<'a>(message: &Batch<'a>) -> Result<[Option<&'a [u8]>; 2], BatchError> {
    let mut rest = &message.bytes()[key_at(message.header().magic())..];
    let mut field = || match usize::try_from(i32::from_be_bytes(take(&mut rest)?)) {
        Ok(len) => rest.split_off(..len).map(Some),
        Err(_) => Some(None),
    };
    match (field(), field()) {
        (Some(key), Some(value)) if rest.is_empty() => Ok([key, value]),
        _ => Err(Malformed("a message does not fill its length")),
    }
}

/// The first message of a set.
pub(super) fn message(set: &[u8]) -> Result<Batch<'_>, BatchError> {
    let is_plain =
        |it: &Batch<'_>| it.header().magic() < 2 && it.header().compression() == Compression::None;
    Batch::parse(set)?.filter(is_plain).ok_or(Malformed("a cut or nested message set"))
}

/// What to add to the offsets in a wrapper's `set`. Magic 1 counts them from a base of its own.
pub(super) fn offset_shift(wrapper: &Batch<'_>, mut set: &[u8]) -> Result<u64, BatchError> {
    let mut last = None;
    while !set.is_empty() {
        let inner = message(set)?;
        (last, set) = (Some(inner.header().last_offset()), &set[inner.bytes().len()..]);
    }
    let last = last.ok_or(Malformed("an empty message set"))?;
    match (wrapper.header().magic(), wrapper.header().last_offset()) {
        (0, _) | (_, 0) => Ok(0),
        (_, offset) => offset.checked_sub(last).ok_or(Malformed("an impossible offset")),
    }
}
