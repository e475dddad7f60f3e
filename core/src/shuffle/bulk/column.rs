//! Values that lie side by side in one buffer, as in an Arrow array.

use crate::shuffle::error::EmitError;
use crate::text::reason;

/// Values in one buffer, all of one size or divided by offsets.
///
/// Nothing is checked until a value is written, so making one costs nothing.
#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    bytes: &'a [u8],
    layout: Layout<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Layout<'a> {
    Fixed(usize),
    Offsets(&'a [i32]),
    LargeOffsets(&'a [i64]),
}

impl<'a> Column<'a> {
    /// Values of `size` bytes each. The size must be above 0, and divide the length of `bytes`.
    pub const fn fixed(bytes: &'a [u8], size: usize) -> Self {
        Self { bytes, layout: Layout::Fixed(size) }
    }

    /// Value `i` is `bytes[offsets[i]..offsets[i + 1]]`, as in Arrow's `Binary` and `Utf8`.
    pub const fn with_offsets(bytes: &'a [u8], offsets: &'a [i32]) -> Self {
        Self { bytes, layout: Layout::Offsets(offsets) }
    }

    /// As [`with_offsets`](Self::with_offsets), for Arrow's `LargeBinary` and `LargeUtf8`.
    pub const fn with_large_offsets(bytes: &'a [u8], offsets: &'a [i64]) -> Self {
        Self { bytes, layout: Layout::LargeOffsets(offsets) }
    }

    pub(super) fn count(&self) -> Result<usize, EmitError> {
        match self.layout {
            Layout::Fixed(size) if size > 0 && self.bytes.len().is_multiple_of(size) => {
                Ok(self.bytes.len() / size)
            }
            Layout::Fixed(_) => Err(EmitError::BadColumn(reason(
                "the size of a column's values must be above 0, and divide its length",
            ))),
            Layout::Offsets(offsets) => Ok(offsets.len().saturating_sub(1)),
            Layout::LargeOffsets(offsets) => Ok(offsets.len().saturating_sub(1)),
        }
    }

    /// The index must be below the count.
    #[inline]
    pub(in crate::shuffle) fn get(&self, index: usize) -> Result<&'a [u8], EmitError> {
        let value = match self.layout {
            Layout::Fixed(size) => self.bytes.get(index * size..(index + 1) * size),
            Layout::Offsets(offsets) => self.between(offsets[index], offsets[index + 1]),
            Layout::LargeOffsets(offsets) => self.between(offsets[index], offsets[index + 1]),
        };
        value.ok_or(EmitError::BadColumn(reason(
            "a column's offsets must not fall, and must lie within its bytes",
        )))
    }

    /// The size of the values and the bytes of those from `index` on, if they have one size.
    #[inline]
    pub(in crate::shuffle) fn fixed_from(&self, index: usize) -> Option<(usize, &'a [u8])> {
        let Layout::Fixed(size) = self.layout else { return None };
        Some((size, &self.bytes[index * size..]))
    }

    #[inline]
    fn between<T: TryInto<usize>>(&self, start: T, end: T) -> Option<&'a [u8]> {
        self.bytes.get(start.try_into().ok()?..end.try_into().ok()?)
    }
}
