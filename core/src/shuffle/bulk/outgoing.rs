//! The records of a bulk write, and choosing their subpartitions.

use super::column::Column;
use crate::shuffle::error::EmitError;
use crate::shuffle::route::{Key, KeyHash, Route};
use crate::text::reason;

/// What routes the records of a [`Bulk`]. There is one for each record, and it is not written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Keys<'a> {
    /// Keys of 32 bits.
    I32(&'a [i32]),
    /// Keys of 64 bits.
    I64(&'a [i64]),
    /// Keys that are UTF-8, and go where the same `str` does.
    Strings(Column<'a>),
    /// Keys that go where the same `[u8]` does.
    Bytes(Column<'a>),
    /// Keys that have been hashed already, and go where the same [`KeyHash`] does.
    Hashes(&'a [u32]),
    /// The subpartitions themselves, whatever the route.
    Subpartitions(&'a [u32]),
}

/// Records to be written in one call, and how many of them have been.
///
/// A call that stops early has written the first [`written`](Self::written) records, each wholly.
/// Its error is that of the next one, and calling again with the same value goes on there.
///
/// ```
/// use penstock_core::{Bulk, Column, EmitError, Keys, ResultPartition};
///
/// /// Returns how many of the words there was room for.
/// fn offer(partition: &mut ResultPartition) -> Result<usize, EmitError> {
///     let words = Column::with_offsets(b"tobeornot", &[0, 2, 4, 6, 9]);
///     let mut bulk = Bulk::new(words).by(Keys::Strings(words));
///     match partition.try_emit_bulk(&mut bulk) {
///         Ok(()) | Err(EmitError::Full { .. }) => Ok(bulk.written()),
///         Err(error) => Err(error),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Bulk<'a> {
    records: Column<'a>,
    keys: Option<Keys<'a>>,
    written: usize,
}

impl<'a> Bulk<'a> {
    /// Records that go where the route says.
    pub const fn new(records: Column<'a>) -> Self {
        Self { records, keys: None, written: 0 }
    }

    /// Routes the records by `keys`, of which there must be one for each.
    #[must_use]
    pub const fn by(self, keys: Keys<'a>) -> Self {
        Self { keys: Some(keys), ..self }
    }

    /// How many records have been written.
    pub const fn written(&self) -> usize {
        self.written
    }

    /// How many records are left. It fails unless there are as many keys as records.
    #[doc(hidden)]
    pub fn left(&self) -> Result<usize, EmitError> {
        let count = self.records.count()?;
        let keys = match self.keys {
            None => count,
            Some(Keys::I32(keys)) => keys.len(),
            Some(Keys::I64(keys)) => keys.len(),
            Some(Keys::Strings(keys) | Keys::Bytes(keys)) => keys.count()?,
            Some(Keys::Hashes(keys) | Keys::Subpartitions(keys)) => keys.len(),
        };
        if keys != count {
            return Err(EmitError::BadColumn(reason("each record needs exactly one key")));
        }
        Ok(count - self.written)
    }

    /// The first record that is left.
    #[doc(hidden)]
    pub fn next_record(&self) -> Result<&'a [u8], EmitError> {
        self.records.get(self.written)
    }

    /// Whether the subpartitions are given, so that no route or partitioner has a say.
    #[doc(hidden)]
    pub fn has_subpartitions(&self) -> bool {
        matches!(self.keys, Some(Keys::Subpartitions(_)))
    }

    /// Gives `choose` the bytes that a custom route sees of the first record that is left.
    #[doc(hidden)]
    pub fn choose_next(&self, choose: impl FnOnce(&[u8]) -> usize) -> Result<usize, EmitError> {
        let index = self.written;
        Ok(match self.keys {
            None => choose(self.next_record()?),
            Some(Keys::I32(keys)) => keys[index].with_bytes(choose),
            Some(Keys::I64(keys)) => keys[index].with_bytes(choose),
            Some(Keys::Strings(keys)) => text(keys.get(index)?)?.with_bytes(choose),
            Some(Keys::Bytes(keys)) => choose(keys.get(index)?),
            Some(Keys::Hashes(hashes)) => KeyHash(hashes[index]).with_bytes(choose),
            Some(Keys::Subpartitions(given)) => given[index] as usize,
        })
    }

    /// Counts that many more records as written.
    #[doc(hidden)]
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.written += count;
    }

    pub(in crate::shuffle) fn records(&self) -> &Column<'a> {
        &self.records
    }

    /// Whether every record would go to the first subpartition, and no key can be at fault.
    pub(in crate::shuffle) fn has_one_way(&self, route: &Route) -> bool {
        match self.keys {
            Some(Keys::Subpartitions(_) | Keys::Strings(_) | Keys::Bytes(_)) => false,
            keys => route.is_always_first(keys.is_some()),
        }
    }

    /// Chooses the subpartitions of the next records, without moving the route on. Returns how many
    /// it has chosen, which is fewer than there is room for only if the next would be an error.
    pub(in crate::shuffle) fn select(
        &self,
        route: &Route,
        chosen: &mut [u32],
    ) -> Result<usize, EmitError> {
        let range = self.written..self.written + chosen.len();
        match self.keys {
            Some(Keys::I32(keys)) => route.select_all(keys[range].iter().copied(), chosen),
            Some(Keys::I64(keys)) => route.select_all(keys[range].iter().copied(), chosen),
            Some(Keys::Hashes(hashes)) => {
                route.select_all(hashes[range].iter().copied().map(KeyHash), chosen)
            }
            Some(Keys::Subpartitions(given)) => chosen.copy_from_slice(&given[range]),
            _ => return self.select_checked(route.clone(), chosen),
        }
        Ok(chosen.len())
    }

    fn select_checked(&self, mut route: Route, chosen: &mut [u32]) -> Result<usize, EmitError> {
        let mut select = |index| match self.keys {
            Some(Keys::Strings(keys)) => Ok(route.take_keyed(text(keys.get(index)?)?)),
            Some(Keys::Bytes(keys)) => Ok(route.take_keyed(keys.get(index)?)),
            _ => route.take(self.records.get(index)?).ok_or(EmitError::KeyRequired),
        };
        for (count, place) in chosen.iter_mut().enumerate() {
            match select(self.written + count) {
                Ok(subpartition) => *place = subpartition.try_into().unwrap_or(u32::MAX),
                Err(error) if count == 0 => return Err(error),
                Err(_) => return Ok(count),
            }
        }
        Ok(chosen.len())
    }
}

fn text(key: &[u8]) -> Result<&str, EmitError> {
    let remedy = reason("a key is not UTF-8; give such keys as bytes");
    str::from_utf8(key).or(Err(EmitError::BadColumn(remedy)))
}
