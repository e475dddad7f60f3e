//! Values that lie side by side in the caller's memory.

use std::ffi::c_void;

use penstock::Column;

use crate::boundary::{array, bytes};
use crate::error::{Failure, Result, check_reserved};

/// Values side by side, as in an Arrow array without nulls. Set one of `size`, `offsets` and
/// `large_offsets`.
#[repr(C)]
pub struct penstock_column {
    /// The values' bytes. Numbers that are keys must be aligned for their type.
    pub data: *const c_void,
    /// How many values there are.
    pub count: usize,
    /// The size of each value, if they have one.
    pub size: usize,
    /// `count` + 1 offsets. Value i runs from `offsets[i]` up to `offsets[i + 1]` in `data`.
    pub offsets: *const i32,
    /// The same with 64 bits.
    pub large_offsets: *const i64,
    /// With offsets, the length of `data`, which they are checked against.
    pub data_len: usize,
    /// Must be zero.
    pub reserved: [u64; 2],
}

impl penstock_column {
    pub(crate) unsafe fn values<'a>(&self) -> Result<Values<'a>> {
        check_reserved(&self.reserved, "a column")?;
        // A length that saturates is refused as too long.
        let offset_count = self.count.saturating_add(1);
        Ok(match (self.size, self.offsets.is_null(), self.large_offsets.is_null()) {
            (1.., true, true) => {
                let len = self.count.saturating_mul(self.size);
                Values::Fixed(bytes(self.data, len, "data")?, self.size)
            }
            (0, false, true) => Values::Offsets(
                bytes(self.data, self.data_len, "data")?,
                array(self.offsets, offset_count, "offsets")?,
            ),
            (0, true, false) => Values::LargeOffsets(
                bytes(self.data, self.data_len, "data")?,
                array(self.large_offsets, offset_count, "large_offsets")?,
            ),
            (0, true, true) if self.count == 0 => Values::Fixed(&[], 1),
            _ => {
                let rule = "a column needs exactly one of `size`, `offsets` and `large_offsets`";
                return Err(Failure::invalid(rule));
            }
        })
    }

    /// `T` must be an integer.
    pub(crate) unsafe fn numbers<'a, T>(&self) -> Result<&'a [T]> {
        match self.values()? {
            _ if self.count == 0 => Ok(&[]),
            Values::Fixed(_, size) if size == size_of::<T>() => {
                array(self.data.cast(), self.count, "data")
            }
            _ => Err(Failure::invalid(format_args!(
                "the `size` of these keys must be {}",
                size_of::<T>()
            ))),
        }
    }
}

/// A column whose pointers have been checked. Its offsets are checked as they are used.
#[derive(Clone, Copy)]
pub(crate) enum Values<'a> {
    Fixed(&'a [u8], usize),
    Offsets(&'a [u8], &'a [i32]),
    LargeOffsets(&'a [u8], &'a [i64]),
}

impl<'a> Values<'a> {
    /// The values from `first` on, which is at most their count.
    pub(crate) fn skip(self, first: usize) -> Column<'a> {
        match self {
            Self::Fixed(bytes, size) => Column::fixed(&bytes[first * size..], size),
            Self::Offsets(bytes, offsets) => Column::with_offsets(bytes, &offsets[first..]),
            Self::LargeOffsets(bytes, offsets) => {
                Column::with_large_offsets(bytes, &offsets[first..])
            }
        }
    }

    /// The index must be below the count.
    pub(crate) fn get(self, index: usize) -> Result<&'a [u8]> {
        let value = match self {
            Self::Fixed(bytes, size) => bytes.get(index * size..(index + 1) * size),
            Self::Offsets(bytes, offsets) => between(bytes, offsets[index], offsets[index + 1]),
            Self::LargeOffsets(bytes, offsets) => {
                between(bytes, offsets[index], offsets[index + 1])
            }
        };
        value.ok_or_else(|| {
            Failure::invalid("a column's offsets must not fall, and must lie within its bytes")
        })
    }
}

fn between<T: TryInto<usize>>(bytes: &[u8], start: T, end: T) -> Option<&[u8]> {
    bytes.get(start.try_into().ok()?..end.try_into().ok()?)
}
