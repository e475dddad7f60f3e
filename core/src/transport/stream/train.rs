//! How frames lie in a stream of bytes.
//!
//! Frames travel in *trains*. All the heads come first, so that the receiver knows where every
//! payload belongs before it arrives, and one system call on each side moves them all.
//!
//! ```text
//! train:     | preamble | manifest | payload | payload | ...
//! preamble:  | 0xB5 | flags | length of the manifest: u16 |
//! manifest:  | entry | head | entry | head | ...
//! entry:     | length of the head: u16 | length of the payload: u32 |
//! ```
//!
//! Numbers are little-endian. In a *checked* train, each head ends with the CRC of its payload, and
//! the manifest with that of the preamble and itself.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub(super) const MAGIC: u8 = 0xB5;
pub(super) const CHECKED: u8 = 1;
pub(super) const CRC_SIZE: usize = 4;
pub(super) const MANIFEST_MAX: usize = 512;
/// A train's *front* is its preamble and its manifest.
pub(super) const FRONT_MAX: usize = size_of::<Preamble>() + MANIFEST_MAX;

/// The most payloads that are written or read at a time.
pub(super) const PAYLOADS_MAX: usize = if cfg!(feature = "std") { 16 } else { 2 };

/// The most slices that a [`ByteStream`](super::ByteStream) is given in one call.
pub const SLICES_MAX: usize = 17;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Preamble {
    pub(super) magic: u8,
    pub(super) flags: u8,
    pub(super) manifest_len: U16,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Entry {
    pub(super) head_len: U16,
    pub(super) payload_len: U32,
}

/// How the first frame of every link begins.
const FIRST_FRAME: &[u8] = b"\x01PENSTOCK";

/// How a goodbye begins, which a node that refuses a link sends in place of that frame.
const REFUSAL: &[u8; FIRST_FRAME.len()] = b"\x03\0\0\0\0\0\0\0\0";

pub(crate) const FIRST_BYTES: usize =
    size_of::<Preamble>() + size_of::<Entry>() + FIRST_FRAME.len();

/// The feature bit of a first frame that answers the peer's, and where in the head its byte is.
pub(crate) const IS_ANSWER: u8 = 8;
const FEATURES_AT: usize = FIRST_FRAME.len() + 4;

/// Whether the frame's sender is starting a link.
pub(crate) fn starts_link(head: &[u8]) -> bool {
    head.starts_with(FIRST_FRAME) && head.get(FEATURES_AT).is_none_or(|bits| bits & IS_ANSWER == 0)
}

pub(crate) fn is_first_train(bytes: &[u8]) -> bool {
    bytes.len() == FIRST_BYTES
        && bytes[0] == MAGIC
        && (bytes.ends_with(FIRST_FRAME) || bytes.ends_with(REFUSAL))
}
