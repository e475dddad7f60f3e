//! Reading a logged edge, whose control batches matter and whose reader may have to wait for room.

use std::task::{Context, Poll, ready};

use penstock_core::batch::Cursor;
use penstock_core::logged::Control;

use super::Reader;
use crate::OpenError;
use crate::log::Error;

pub(crate) enum Entry<'a> {
    Record(&'a [u8]),
    /// A control record. It is `None` if the record is not Penstock's, or is of a later version.
    Control(Option<Control<'a>>),
}

impl Reader {
    /// Sets aside the segment that fetching from another node needs, until the reader stops.
    pub(crate) fn reserve(&mut self) -> Result<(), OpenError> {
        self.batches.feed.reserve()
    }

    /// The next entry of a log that is followed, with its offset. It stays the next until it is skipped.
    #[inline]
    pub(crate) fn poll_peek(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(u64, Entry<'_>), Error>> {
        while self.cursor.is_done() {
            let header = ready!(self.batches.poll_next(cx))?.expect("a followed log has no end");
            self.enter_batch()?;
            self.is_control = header.is_control();
        }
        self.peeked = self.cursor;
        let bytes = if self.inflated { self.codecs.output() } else { self.batches.bytes() };
        let record = self.peeked.next(bytes).map_err(|error| self.batches.reject(error))?;
        let record = record.expect("the cursor is not done");
        let entry = match self.is_control {
            true => Entry::Control(Control::read(&self.batches.check()?)),
            false => Entry::Record(record.value.unwrap_or_default()),
        };
        Poll::Ready(Ok((record.offset, entry)))
    }

    #[inline]
    pub(crate) fn skip_peeked(&mut self) {
        self.cursor = self.peeked;
    }

    /// Passes what is left of the current batch's records to `take`, with their offsets, until that
    /// returns false. That record stays the next, as does a damaged one, which peeking then reports.
    #[inline]
    pub(crate) fn take_while(&mut self, mut take: impl FnMut(u64, &[u8]) -> bool) {
        if self.is_control {
            return;
        }
        let bytes = if self.inflated { self.codecs.output() } else { self.batches.bytes() };
        let mut cursor = self.cursor;
        loop {
            let mut after = cursor;
            match after.next(bytes) {
                Ok(Some(it)) if take(it.offset, it.value.unwrap_or_default()) => cursor = after,
                _ => break,
            }
        }
        self.cursor = cursor;
    }

    /// Gives back the fetch and the buffers. Only the position is still of use.
    pub(crate) fn stop(&mut self) {
        self.cursor = Cursor::default();
        self.codecs = Default::default();
        self.batches.stop();
    }
}
