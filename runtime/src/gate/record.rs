//! A record, borrowed from its gate.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use penstock_core::ALIGNMENT_MAX;

use super::Gate;
use crate::aligned;

/// Keeping a whole segment for less than this part of it would waste the pool.
const KEPT_SHARE_MIN: usize = 32;

/// The bytes of one record: in the segment that they arrived in, if they fit one.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) gate: &'a Gate,
}

impl<'a> Record<'a> {
    /// The record's bytes, for as long as the gate is not read again.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The index of the record's source. In a union, the gates' sources are counted through.
    #[inline]
    pub fn channel(&self) -> usize {
        self.gate.input.channel()
    }

    /// Which gate of a union the record came through, counted from 0.
    pub fn gate(&self) -> usize {
        self.gate.sources[self.channel()].gate
    }

    /// The record, to keep for any time, at the alignment that it was written with.
    ///
    /// It shares the record's segment while the pool has some to spare, and is a copy otherwise, so
    /// keeping records never stalls a channel. A record under 1/32 of a segment is always copied.
    /// [`Gate::records_copied`] counts the copies.
    pub fn to_bytes(&self) -> Bytes {
        let Gate { input, joined, node, copied, .. } = self.gate;
        if std::ptr::eq(self.bytes, &**joined) {
            return joined.clone();
        }
        let worth_a_segment = self.len() >= node.limits().segment_size as usize / KEPT_SHARE_MIN;
        if let Some(buffer) = worth_a_segment.then(|| input.keep()).flatten() {
            return Bytes::from_owner(buffer);
        }
        copied.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let alignment = 1 << (self.as_ptr().addr() | ALIGNMENT_MAX).trailing_zeros();
        let mut copy = aligned::with_capacity(self.len(), alignment);
        copy.extend_from_slice(self);
        copy.freeze()
    }
}

impl Deref for Record<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl AsRef<[u8]> for Record<'_> {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("channel", &self.channel())
            .field("len", &self.len())
            .finish()
    }
}
