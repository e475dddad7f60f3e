//! The fields at the front of a batch, as they are stored.

use zerocopy::big_endian::{I16, I32, I64, U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The most bytes of one batch, both as it is stored and once it is decompressed: 65 MiB.
pub const BATCH_SIZE_MAX: usize = 65 << 20;

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

/// Every format has the offset, the length and the magic in the same places.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Fields {
    pub(super) base_offset: I64,
    /// The size of everything after this field.
    pub(super) length: I32,
    pub(super) leader_epoch: I32,
    pub(super) magic: u8,
    /// The CRC of everything after this field.
    pub(super) crc: U32,
    pub(super) attributes: U16,
    pub(super) last_offset_delta: I32,
    pub(super) base_timestamp: I64,
    pub(super) max_timestamp: I64,
    pub(super) producer_id: I64,
    pub(super) producer_epoch: I16,
    pub(super) base_sequence: I32,
    pub(super) count: I32,
}

/// The bytes of the offset and the length, which the length does not count.
pub(super) const UNCOUNTED: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
/// Where the bytes that the CRC of a magic 2 batch covers begin.
pub(super) const CHECKED_FROM: usize = 21;

pub(super) const CODEC: u16 = 0x07;
pub(super) const LOG_APPEND_TIME: u16 = 0x08;
pub(super) const TRANSACTIONAL: u16 = 0x10;
pub(super) const CONTROL: u16 = 0x20;
pub(super) const DELETE_HORIZON: u16 = 0x40;

impl Fields {
    /// An empty batch of no producer.
    pub(super) fn new() -> Self {
        Self {
            magic: 2,
            base_timestamp: NO_TIMESTAMP.into(),
            max_timestamp: NO_TIMESTAMP.into(),
            producer_id: (-1).into(),
            producer_epoch: (-1).into(),
            base_sequence: (-1).into(),
            ..Self::new_zeroed()
        }
    }
}

/// Where the key of a message of magic 0 or 1 starts.
pub(super) const fn legacy_key_at(magic: u8) -> usize {
    MAGIC_AT + if magic == 0 { 2 } else { 10 }
}

/// The size of such a message whose key and value are empty.
pub(super) const fn legacy_size_min(magic: u8) -> usize {
    legacy_key_at(magic) + 8
}

pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Reads the header of a message of magic 0 or 1 into the fields of magic 2.
pub(super) fn legacy_fields(mut bytes: &[u8]) -> Option<Fields> {
    let bytes = &mut bytes;
    let offset = take(bytes)?;
    let length = take(bytes)?;
    let crc = take(bytes)?;
    let [magic, attributes] = take(bytes)?;
    let timestamp = if magic == 0 { NO_TIMESTAMP.into() } else { take(bytes)?.into() };
    let known = if magic == 0 { CODEC } else { CODEC | LOG_APPEND_TIME };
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
