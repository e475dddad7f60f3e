//! Heap copies of records that keep the alignment they had in their segment.

use bytes::{Buf, BytesMut};

/// An empty buffer with room for `len` bytes, which will start at a multiple of `alignment`.
pub(crate) fn with_capacity(len: usize, alignment: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(len + alignment - 1);
    let padding = buffer.as_ptr().addr().wrapping_neg() % alignment;
    buffer.resize(padding, 0);
    buffer.advance(padding);
    buffer
}
