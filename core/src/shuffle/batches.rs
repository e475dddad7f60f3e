//! Reading the answer to a fetch as whole, checked batches.

use core::fmt;
use core::future::poll_fn;
use core::task::{Context, Poll, ready};

use super::error::Cause;
use super::fetch::Fetch;
use crate::batch::{Batch, BatchError};
use crate::log::{BatchJoiner, Damage, Joined, Position};

/// The batches that answer one [`Fetch`], each whole, in order and with its CRC checked.
///
/// A batch that arrives in one buffer is lent in place. One that spans several is joined in
/// `buffer`, so that must be as large as the log's largest batch. The first batch may start before
/// the offset that was asked for, and the reader skips those records.
///
/// ```
/// use core::task::{Context, Poll, ready};
/// use penstock_core::batch::NoCodecs;
/// use penstock_core::{FetchError, FetchedBatches};
///
/// /// Counts the records of an answer. The next fetch then resumes at `batches.position()`.
/// fn poll_count(
///     batches: &mut FetchedBatches<[u8; 512]>,
///     count: &mut usize,
///     cx: &mut Context<'_>,
/// ) -> Poll<Result<(), FetchError>> {
///     while let Some(batch) = ready!(batches.poll_next(cx))? {
///         *count += batch.records(&mut NoCodecs).map_or(0, Iterator::count);
///     }
///     Poll::Ready(Ok(()))
/// }
/// ```
pub struct FetchedBatches<B> {
    fetch: Fetch,
    buffer: B,
    /// This is `None` until the answer's first bytes have arrived.
    joiner: Option<BatchJoiner>,
    needs_piece: bool,
    position: Option<Position>,
    /// How the answer ended, once it has.
    outcome: Option<Result<(), FetchError>>,
}

/// Why an answer has no further batch. The batches before it were sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FetchError {
    /// The fetch was refused, or its connection failed.
    #[error(transparent)]
    Failed(#[from] Cause),
    /// The log is damaged here, or its bytes were damaged on their way.
    #[error("{0}; fetch again, and repair the log if that fails too")]
    Damaged(Damage),
    /// A batch does not fit the buffer in which it is to be joined.
    #[error("a batch needs a buffer of {needed} bytes; fetch again with one that large")]
    #[non_exhaustive]
    BufferTooSmall {
        /// The least size that lets reading go on.
        needed: usize,
    },
}

impl<B: AsMut<[u8]>> FetchedBatches<B> {
    /// Reads the answer to `fetch`, which must not have advanced yet.
    pub fn new(fetch: Fetch, buffer: B) -> Self {
        Self { fetch, buffer, joiner: None, needs_piece: true, position: None, outcome: None }
    }

    /// The next batch, or `None` at the answer's end. The end or an error is given again if asked.
    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Batch<'_>>, FetchError>> {
        ready!(self.poll_advance(cx));
        Poll::Ready(self.current())
    }

    /// As [`poll_next`](Self::poll_next), for async code. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Batch<'_>>, FetchError> {
        poll_fn(|cx| self.poll_advance(cx)).await;
        self.current()
    }

    /// Where the next fetch [resumes](crate::log::Start::Resume): after the last batch that was
    /// given. It is known once the answer has begun, even if that has no batches.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    fn poll_advance(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.outcome.is_none() {
            self.outcome = match ready!(self.poll_join(cx)) {
                Ok(true) => None,
                Ok(false) => Some(Ok(())),
                Err(error) => Some(Err(error)),
            };
        }
        Poll::Ready(())
    }

    /// Checks and gives the batch that has been advanced to, or else the answer's outcome.
    fn current(&mut self) -> Result<Option<Batch<'_>>, FetchError> {
        let (None, Some(joiner), Some(position)) = (self.outcome, &self.joiner, &mut self.position)
        else {
            return self.outcome.unwrap_or(Ok(())).map(|()| None);
        };
        let bytes = joiner.bytes(self.fetch.bytes(), self.buffer.as_mut());
        match Batch::parse(bytes).and_then(|batch| batch.ok_or(BatchError::Crc)) {
            Ok(batch) => {
                position.offset = batch.header().next_offset();
                Ok(Some(batch))
            }
            Err(error) => {
                let error = FetchError::Damaged(joiner.damage(error.into()));
                self.outcome = Some(Err(error));
                Err(error)
            }
        }
    }

    /// Returns whether the joiner has come to a batch.
    fn poll_join(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, FetchError>> {
        loop {
            if self.needs_piece {
                let has_bytes = ready!(self.fetch.poll_advance(cx))?.is_some();
                self.needs_piece = false;
                if let (None, Some(info)) = (self.position, self.fetch.info()) {
                    self.position = Some(info.position);
                    self.joiner = has_bytes.then(|| BatchJoiner::new(*info));
                }
            }
            let Some(joiner) = &mut self.joiner else { return Poll::Ready(Ok(false)) };
            match joiner.advance(self.fetch.bytes(), self.buffer.as_mut()) {
                Ok(Joined::NeedsPiece) => self.needs_piece = true,
                Ok(Joined::Batch(_)) => return Poll::Ready(Ok(true)),
                Ok(Joined::End) => return Poll::Ready(Ok(false)),
                Ok(Joined::NeedsBuffer(needed)) => {
                    return Poll::Ready(Err(FetchError::BufferTooSmall { needed }));
                }
                Err(damage) => return Poll::Ready(Err(FetchError::Damaged(damage))),
            }
        }
    }
}

impl<B> fmt::Debug for FetchedBatches<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FetchedBatches").field("position", &self.position).finish_non_exhaustive()
    }
}
