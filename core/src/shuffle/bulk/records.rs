//! The whole records that follow each other in one buffer.

use core::ops::Range;

use crate::shuffle::framing;

/// One or more records of one channel, in the segment that they arrived in.
#[derive(Clone, Copy, Debug)]
pub struct Records<'a> {
    /// These run from the first record's first byte to the last one's last.
    bytes: &'a [u8],
    first_len: usize,
    count: usize,
    /// How far apart the records start, if they have one size and are evenly spaced.
    stride: Option<usize>,
}

/// Records of one size that are evenly spaced, as a column of a table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Strided<'a> {
    /// Record `i` is the `size` bytes from `i * stride` on. The last one ends where these do.
    pub bytes: &'a [u8],
    /// The size of each record.
    pub size: usize,
    /// How far apart the records start. It is above 0.
    pub stride: usize,
}

impl<'a> Records<'a> {
    /// A single record, which may lie anywhere.
    #[doc(hidden)]
    pub fn single(record: &'a [u8]) -> Self {
        Self { bytes: record, first_len: record.len(), count: 1, stride: Some(record.len() + 1) }
    }

    /// Finds the records of `buffer` from `first` on. Returns them, and where the last one is.
    #[inline]
    pub(in crate::shuffle) fn find(
        buffer: &'a [u8],
        first: Range<usize>,
        len_max: u32,
    ) -> (Self, Range<usize>) {
        let size = first.len();
        let mut last = first.clone();
        let mut count = 1;
        let mut stride = size + 1;
        if let Some(second) = read(buffer, first.end, len_max).filter(|it| it.len() == size) {
            stride = second.start - first.start;
            count += framing::count_alike(&buffer[first.end..], stride);
            last.start += (count - 1) * stride;
            last.end = last.start + size;
        }
        let even = count;
        while let Some(next) = read(buffer, last.end, len_max) {
            last = next;
            count += 1;
        }
        let bytes = &buffer[first.start..last.end];
        (Self { bytes, first_len: size, count, stride: (count == even).then_some(stride) }, last)
    }

    /// How many there are, which is at least one.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> RecordsIter<'a> {
        RecordsIter(*self)
    }

    /// The records as a column, if they have one size and are evenly spaced.
    #[inline]
    pub fn strided(&self) -> Option<Strided<'a>> {
        Some(Strided { bytes: self.bytes, size: self.first_len, stride: self.stride? })
    }
}

#[inline]
fn read(buffer: &[u8], position: usize, len_max: u32) -> Option<Range<usize>> {
    framing::read_short(buffer, position).or_else(|| framing::read_long(buffer, position, len_max))
}

impl<'a> IntoIterator for Records<'a> {
    type Item = &'a [u8];
    type IntoIter = RecordsIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

/// The bytes of each of some [`Records`].
#[derive(Clone, Debug)]
pub struct RecordsIter<'a>(Records<'a>);

impl<'a> Iterator for RecordsIter<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = &mut self.0;
        rest.count = rest.count.checked_sub(1)?;
        let record = &rest.bytes[..rest.first_len];
        let next = match rest.stride {
            Some(stride) => Some(stride..stride + rest.first_len),
            None => read(rest.bytes, rest.first_len, u32::MAX),
        };
        if let Some(next) = next.filter(|_| rest.count > 0) {
            rest.bytes = &rest.bytes[next.start..];
            rest.first_len = next.len();
        }
        Some(record)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.count, Some(self.0.count))
    }
}

impl ExactSizeIterator for RecordsIter<'_> {}
