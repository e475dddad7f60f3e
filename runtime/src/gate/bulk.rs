//! Reading all the records of a buffer in one call.

use std::future::poll_fn;
use std::task::Poll;

use penstock_core::{RecordsIter, Strided};

use super::find::{Found, Wanted};
use super::{Gate, Item};
use crate::ReadError;

/// One or more records of one channel, which are lent until the gate is read again.
///
/// They lie in the segment that they arrived in. A record that spans segments comes alone.
#[derive(Clone, Copy, Debug)]
pub struct Records<'a> {
    records: penstock_core::Records<'a>,
    channel: usize,
    gate: usize,
}

impl<'a> Records<'a> {
    /// How many there are, which is at least one.
    pub fn count(&self) -> usize {
        self.records.count()
    }

    /// The bytes of each, in order.
    #[inline]
    pub fn iter(&self) -> RecordsIter<'a> {
        self.records.iter()
    }

    /// The records as a column, if they have one size and are evenly spaced. Those of a writer
    /// whose records all have one size usually are.
    #[inline]
    pub fn strided(&self) -> Option<Strided<'a>> {
        self.records.strided()
    }

    /// The index of their source. In a union, the gates' sources are counted through.
    pub fn channel(&self) -> usize {
        self.channel
    }

    /// Which gate of a union they came through, counted from 0.
    pub fn gate(&self) -> usize {
        self.gate
    }
}

impl<'a> IntoIterator for Records<'a> {
    type Item = &'a [u8];
    type IntoIter = RecordsIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordsIter<'a> {
        self.iter()
    }
}

impl Gate {
    /// The next record and all that follow it in its buffer, waiting for one if need be. All of
    /// them count as read, also for a [position](Self::position) and a checkpoint.
    ///
    /// ```
    /// # use penstock::*;
    /// # let (node, id) = (Node::builder().start()?, PartitionId::new("words", 0));
    /// # let (mut writer, mut gate) = (node.writer(id, Route::forward())?, node.gate([(LOCAL, id)], 0)?);
    /// writer.emit_bulk(&mut Bulk::new(Column::with_offsets(b"tobeornot", &[0, 2, 4, 6, 9])))?;
    /// writer.finish()?;
    ///
    /// let mut words = Vec::new();
    /// while let Some(records) = gate.next_records()? {
    ///     words.extend(records.iter().map(<[u8]>::to_vec));
    /// }
    /// assert_eq!(words, [&b"to"[..], b"be", b"or", b"not"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn next_records(&mut self) -> Result<Option<Records<'_>>, ReadError> {
        let step = self.input.try_advance();
        self.wait_after(&step, Wanted::Records).map(|found| self.records(found))
    }

    /// As [`next_records`](Self::next_records), for async code. Cancelling it loses nothing.
    pub async fn next_records_async(&mut self) -> Result<Option<Records<'_>>, ReadError> {
        let found = poll_fn(|cx| self.poll_for_task(cx, None, Wanted::Records)).await?;
        Ok(self.records(found))
    }

    /// The next records, if one has arrived. If not, [`Node::poll`](crate::Node::poll) returns when
    /// one may have.
    pub fn try_next_records(&mut self) -> Result<Poll<Option<Records<'_>>>, ReadError> {
        Ok(self.try_find(Wanted::Records)?.map(|found| self.records(found)))
    }

    /// As [`next_item`](Self::next_item), but records come as [`Item::Records`], up to the next event.
    pub fn next_bulk(&mut self) -> Result<Option<Item<'_>>, ReadError> {
        let step = self.input.try_advance();
        self.wait_after(&step, Wanted::Items).map(|found| self.bulk_item(found))
    }

    /// As [`next_bulk`](Self::next_bulk), for async code. Cancelling it loses nothing.
    pub async fn next_bulk_async(&mut self) -> Result<Option<Item<'_>>, ReadError> {
        let found = poll_fn(|cx| self.poll_for_task(cx, None, Wanted::Items)).await?;
        Ok(self.bulk_item(found))
    }

    /// As [`next_bulk`](Self::next_bulk), but as [`try_next_item`](Self::try_next_item) it never waits.
    pub fn try_next_bulk(&mut self) -> Result<Poll<Option<Item<'_>>>, ReadError> {
        Ok(self.try_find(Wanted::Items)?.map(|found| self.bulk_item(found)))
    }

    fn records(&mut self, found: Found) -> Option<Records<'_>> {
        let channel = self.input.channel();
        let records = match found {
            Found::InSegment => self.input.take_records(),
            Found::Joined => penstock_core::Records::single(&self.joined),
            _ => return None,
        };
        Some(Records { records, channel, gate: self.sources[channel].gate })
    }

    fn bulk_item(&mut self, found: Found) -> Option<Item<'_>> {
        match found {
            Found::InSegment | Found::Joined => self.records(found).map(Item::Records),
            _ => self.item(found),
        }
    }
}
