//! Writing a segment.

use super::header::{Charge, FreeSegment, Header, Segment};
use crate::memory::prefetch::{CAN_PREFETCH, prefetch_for_writing};
use crate::sync::Ordering;

const CACHE_LINE: usize = 64;

/// The writing end of a segment.
#[must_use]
pub(crate) struct BufferBuilder(Segment);

impl BufferBuilder {
    pub(crate) fn new(segment: FreeSegment) -> Self {
        Self(segment.reuse())
    }

    /// How many bytes have been published.
    #[inline]
    pub(crate) fn position(&self) -> usize {
        self.0.header().published.load(Ordering::Relaxed) as usize
    }

    /// Starts fetching the cursor, for a write that is some way off.
    #[inline]
    pub(crate) fn prefetch_cursor(&self) {
        prefetch_for_writing(self.0.header(), 0);
    }

    /// The bytes that have been published.
    pub(crate) fn published(&self) -> &[u8] {
        // SAFETY: they are within the segment, and do not change while the builder counts it.
        unsafe { core::slice::from_raw_parts(self.0.header().data.as_ptr(), self.position()) }
    }

    /// The bytes that are left. They hold whatever the segment last held.
    #[inline]
    pub(crate) fn spare(&mut self) -> Spare<'_> {
        let (start, limit) = self.bounds();
        // SAFETY: the range runs from the published position to the limit at most.
        unsafe { self.lend(start, limit.saturating_sub(start)) }
    }

    /// The next `len` bytes, if that many are left.
    #[inline]
    pub(crate) fn spare_exact(&mut self, len: usize) -> Option<Spare<'_>> {
        let (start, limit) = self.bounds();
        // SAFETY: as in `spare`.
        (start.checked_add(len)? <= limit).then(|| unsafe { self.lend(start, len) })
    }

    /// As [`spare_exact`](Self::spare_exact), for room that was there before the builder was
    /// interrupted.
    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn spare_reserved(&mut self, len: usize) -> Option<Spare<'_>> {
        let start = self.position();
        let capacity = self.0.header().capacity as usize;
        // SAFETY: the range runs from the published position to the capacity at most.
        (start.checked_add(len)? <= capacity).then(|| unsafe { self.lend(start, len) })
    }

    #[inline]
    fn bounds(&self) -> (usize, usize) {
        (self.position(), self.0.header().limit.load(Ordering::Relaxed) as usize)
    }

    /// # Safety
    ///
    /// `start` must be the published position, and `start + len` within the capacity.
    #[inline]
    unsafe fn lend(&mut self, start: usize, len: usize) -> Spare<'_> {
        let header = self.0.header();
        header.note_write(start as u32..(start + len) as u32);
        // SAFETY: the range is within the segment and above the published position, so it is the
        // builder's alone, and `Spare` borrows the builder. Segment bytes are always initialised.
        let bytes =
            unsafe { core::slice::from_raw_parts_mut(header.data.add(start).as_ptr(), len) };
        Spare { header, start: start as u32, bytes }
    }

    /// Makes the segment count as full at `len` bytes.
    pub(crate) fn shorten(&mut self, len: usize) {
        let (_, limit) = self.bounds();
        self.0.header().limit.store(limit.min(len) as u32, Ordering::Relaxed);
    }

    /// Returns false if an earlier flush is still unread, and so covers this one.
    pub(crate) fn request_flush(&self) -> bool {
        self.0.header().request_flush()
    }

    pub(crate) fn segment(&self) -> &Segment {
        &self.0
    }

    pub(crate) fn into_segment(self) -> Segment {
        self.0
    }

    /// Makes the segment count against another account, and returns the charge that it had.
    pub(crate) fn replace_charge(&mut self, charge: Charge) -> Charge {
        let before = self.0.header().charge();
        self.0.header().set_charge(charge);
        before
    }
}

/// The unwritten rest of a segment.
pub(crate) struct Spare<'a> {
    header: &'a Header,
    start: u32,
    bytes: &'a mut [u8],
}

impl<'a> Spare<'a> {
    pub(crate) fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// Where `bytes` starts in the segment.
    #[inline]
    pub(crate) fn position(&self) -> usize {
        self.start as usize
    }

    /// Starts fetching the cache line `distance` bytes ahead. The core that last read the segment
    /// probably still has that line, and small stores would fetch such lines one at a time.
    #[inline]
    pub(crate) fn prefetch(&self, distance: usize) {
        prefetch_for_writing(self.bytes, distance);
    }

    /// As [`prefetch`](Self::prefetch), when `len` bytes are about to be written and more records
    /// of that size are likely to follow.
    #[inline(always)]
    pub(crate) fn prefetch_after(&self, len: usize, distance: usize) {
        match len {
            // Several records of up to 16 bytes, each with its length, share a line.
            ..=17 => self.prefetch(distance),
            18..=512 if CAN_PREFETCH => {
                for line in 0..=len / CACHE_LINE {
                    self.prefetch(len + distance + line * CACHE_LINE);
                }
            }
            // A long copy fetches its own lines sooner than asking for each would.
            _ => {}
        }
    }

    /// Counts a record that ends in the bytes about to be published.
    #[inline]
    pub(crate) fn count_record(&self) {
        self.count_records(1);
    }

    #[inline]
    pub(crate) fn count_records(&self, count: u32) {
        let records = &self.header.records;
        records.store(records.load(Ordering::Relaxed).wrapping_add(count), Ordering::Relaxed);
    }

    /// Makes the first `len` bytes readable.
    #[inline]
    pub(crate) fn publish(self, len: usize) {
        assert!(len <= self.bytes.len());
        self.header.published.store(self.start + len as u32, Ordering::Release);
    }

    /// Publishes, and then does what [`BufferBuilder::request_flush`] does.
    pub(crate) fn publish_and_request_flush(self, len: usize) -> bool {
        let header = self.header;
        self.publish(len);
        header.request_flush()
    }
}
