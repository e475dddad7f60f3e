//! Reading a log's records in order, here or from another node.

mod batches;
mod entries;
mod feed;
mod transactions;

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use batches::Batches;
pub(crate) use entries::Entry;
pub(crate) use feed::{Feed, Origin};
use penstock_core::batch::{Batch, BatchHeader, Compression, Cursor, Marker, Record};
use transactions::{Outcome, Transactions};

use super::{Error, FetchRequest, Position, StandardCodecs, Start};
use crate::io::{block_on_with, with_thread_waker};

/// Where a [`Reader`] starts and stops, and how it fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ReadOptions {
    request: FetchRequest,
    follow: bool,
    committed: bool,
}

impl ReadOptions {
    /// Every record, from the log's first to the end that it has when reading begins.
    pub const fn new() -> Self {
        Self { request: FetchRequest::new(Start::First), follow: false, committed: false }
    }

    /// Where to start.
    pub const fn start(mut self, start: Start) -> Self {
        self.request.start = start;
        self
    }

    /// Waits at the end for more records, for ever.
    pub const fn follow(self) -> Self {
        Self { follow: true, ..self }
    }

    /// Hides aborted transactions, and goes no further than one that is still open.
    pub const fn committed(self) -> Self {
        Self { committed: true, ..self }
    }

    /// A served log's end is fetched once it has this many bytes, or after `max_wait`. 1 by default.
    pub const fn min_bytes(mut self, bytes: u32) -> Self {
        self.request.min_bytes = bytes;
        self
    }

    /// The most bytes of one fetch, beyond its first batch. 16 MiB by default.
    pub const fn max_bytes(mut self, bytes: u32) -> Self {
        self.request.max_bytes = bytes;
        self
    }

    /// The longest wait for `min_bytes`. 500 ms by default.
    pub const fn max_wait(mut self, wait: Duration) -> Self {
        self.request.max_wait = wait;
        self
    }
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads a log's records in order. It checks every CRC, and hides control records.
///
/// After an error, reading again tries again from the same place. The exception is
/// [`OutOfRange`](super::LogError::OutOfRange) when retention has overtaken the reader: that is
/// reported once, and reading goes on at the log's first offset.
pub struct Reader {
    batches: Batches,
    /// The current batch, while it is not known whether to show it.
    undecided: Option<BatchHeader>,
    transactions: Option<Transactions>,
    codecs: StandardCodecs,
    cursor: Cursor,
    /// The cursor after the record that was last peeked at.
    peeked: Cursor,
    /// Whether the current batch is a control batch. Only peeking sets this.
    is_control: bool,
    /// Whether the current batch was compressed, so that its records are in `codecs`.
    inflated: bool,
    /// Records before this offset, or before the first that reaches this time, are dropped.
    next_offset: u64,
    time: Option<i64>,
}

impl Reader {
    pub(crate) fn new(
        origin: Origin,
        ReadOptions { mut request, follow, committed }: ReadOptions,
    ) -> Self {
        if !follow && request.min_bytes <= 1 {
            request.max_wait = Duration::ZERO;
        }
        Self {
            batches: Batches::new(origin, request, follow),
            undecided: None,
            transactions: committed.then(Transactions::default),
            codecs: StandardCodecs::default(),
            cursor: Cursor::default(),
            peeked: Cursor::default(),
            is_control: false,
            inflated: false,
            next_offset: 0,
            time: if let Start::Time(time) = request.start { Some(time) } else { None },
        }
    }

    /// The next record, waiting for one if need be. `None` is the end of a log that is not followed.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        if self.cursor.is_done() && !self.block_on(Self::poll_records)? {
            return Ok(None);
        }
        self.take_record()
    }

    /// As [`next_record`](Self::next_record), for async code. Cancelling it loses nothing.
    /// A local log's files are read on the calling thread.
    pub async fn next_record_async(&mut self) -> Result<Option<Record<'_>>, Error> {
        if poll_fn(|cx| self.poll_for_task(cx)).await? { self.take_record() } else { Ok(None) }
    }

    /// The next record, if one has arrived. If not, [`Node::poll`](crate::Node::poll) returns when
    /// one may have.
    #[inline]
    pub fn try_next_record(&mut self) -> Result<Poll<Option<Record<'_>>>, Error> {
        let found = if self.cursor.is_done() {
            with_thread_waker(|cx| self.poll_records(cx))?
        } else {
            Poll::Ready(true)
        };
        match found {
            Poll::Ready(true) => self.take_record().map(Poll::Ready),
            other => Ok(other.map(|_| None)),
        }
    }

    /// The next whole batch, without reading its records. It may start before the reader's position.
    /// What is left of a batch whose records were being read is skipped.
    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, Error> {
        self.cursor = Cursor::default();
        self.block_on(Self::poll_batch)?.then(|| self.batches.check()).transpose()
    }

    /// Where to [resume](Start::Resume) after what has been read. `None` before the first fetch.
    pub fn position(&self) -> Option<Position> {
        let at = if self.cursor.is_done() {
            self.batches.next_position()
        } else {
            self.batches.position()
        }?;
        Some(Position { offset: at.offset.max(self.next_offset), ..at })
    }

    #[inline(always)]
    fn take_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        let bytes = if self.inflated { self.codecs.output() } else { self.batches.bytes() };
        let record = self.cursor.next(bytes).map_err(|error| self.batches.reject(error))?;
        self.next_offset = record.map_or(self.next_offset, |record| record.offset + 1);
        Ok(record)
    }

    #[cold]
    fn block_on<T>(&mut self, poll: fn(&mut Self, &mut Context<'_>) -> Poll<T>) -> T {
        block_on_with(self, poll, |reader, parker| match reader.batches.origin() {
            Origin::Local(_) | Origin::Served { .. } => parker.park(None),
            Origin::Remote { node, .. } => node.wait(parker),
        })
    }

    fn poll_for_task(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        let found = self.poll_records(cx);
        match self.batches.origin() {
            Origin::Local(_) | Origin::Served { .. } => found,
            Origin::Remote { node, .. } => node.for_task(found),
        }
    }

    /// Puts the cursor before a record that is wanted. Returns false at the end.
    fn poll_records(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        while self.cursor.is_done() {
            if !ready!(self.poll_batch(cx))? {
                return Poll::Ready(Ok(false));
            }
            self.enter_batch()?;
        }
        self.time = None;
        Poll::Ready(Ok(true))
    }

    /// Puts the cursor before the first record of the current batch that is wanted.
    fn enter_batch(&mut self) -> Result<(), Error> {
        let batch = self.batches.check()?;
        let header = batch.header();
        let reject = |error| self.batches.reject(error);
        self.inflated = header.compression() != Compression::None;
        self.next_offset = self.batches.position().map_or(0, |at| at.offset).max(self.next_offset);
        let mut records = batch.records(&mut self.codecs).map_err(reject)?;
        if self.time.is_some() || header.magic() < 2 || header.base_offset() < self.next_offset {
            let is_wanted = |it: Record<'_>| {
                it.offset >= self.next_offset && self.time.is_none_or(|time| it.timestamp >= time)
            };
            while records
                .clone()
                .next()
                .transpose()
                .map_err(reject)?
                .is_some_and(|it| !is_wanted(it))
            {
                records.next();
            }
        }
        self.cursor = records.into_cursor();
        Ok(())
    }

    /// Moves to a batch that applications see. Returns false at the end.
    fn poll_batch(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        loop {
            if self.undecided.is_none() {
                self.undecided = ready!(self.batches.poll_next(cx))?;
            }
            let Some(header) = self.undecided else { return Poll::Ready(Ok(false)) };
            let outcome = match &mut self.transactions {
                Some(transactions) => ready!(transactions.poll_outcome(cx, &self.batches, &header)),
                None => Ok(Outcome::Ends(Marker::Commit)),
            };
            self.undecided = None;
            match outcome? {
                Outcome::Open => return Poll::Ready(Ok(false)),
                Outcome::Ends(Marker::Commit) if !header.is_control() => {
                    return Poll::Ready(Ok(true));
                }
                Outcome::Ends(_) => _ = self.batches.check()?,
                // A batch that has not been checked is not passed, but fetched again.
                Outcome::Refetch => {}
            }
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("position", &self.position()).finish_non_exhaustive()
    }
}
