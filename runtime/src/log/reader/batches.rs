//! The batches of a log, out of one fetch after another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use penstock_core::batch::{Batch, BatchError, BatchHeader};
use penstock_core::log::{BatchJoiner, Joined};

use super::feed::{Feed, Origin};
use crate::log::{Damage, Error, FetchRequest, LogError, Position, Start};

pub(super) struct Batches {
    pub(super) feed: Feed,
    /// The next fetch. Once one has been answered, its start is a position.
    request: FetchRequest,
    follows: bool,
    /// Where a reader that does not follow stops: the end that the log had at first.
    stop_at: Option<u64>,
    /// Finds the batches of the answer that is being read, if one is.
    joiner: Option<BatchJoiner>,
    /// Whether the joiner has used up the feed's piece.
    needs_piece: bool,
    /// Room for a batch that spans pieces.
    joined: Vec<u8>,
    current: Option<Current>,
    /// How many fetches have been answered.
    answers: u64,
}

struct Current {
    header: BatchHeader,
    /// Whether the current batch has passed its check. Reading goes past it only if it has.
    checked: AtomicBool,
}

impl Batches {
    pub(super) fn new(origin: Origin, request: FetchRequest, follows: bool) -> Self {
        Self {
            feed: Feed::new(origin),
            request,
            follows,
            stop_at: None,
            joiner: None,
            needs_piece: false,
            joined: Vec::new(),
            current: None,
            answers: 0,
        }
    }

    /// Another reader of the same log, from `offset`.
    pub(super) fn fork(&self, offset: u64) -> Self {
        let mut request = self.request;
        request.start = Start::Resume(Position { offset, ..self.position().unwrap_or_default() });
        Self::new(self.origin().clone(), request, self.follows)
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.feed.origin
    }

    /// Where the current batch was asked for, or where the next will be.
    pub(super) fn position(&self) -> Option<Position> {
        let Start::Resume(position) = self.request.start else { return None };
        Some(position)
    }

    /// The position after the current batch.
    pub(super) fn next_position(&self) -> Option<Position> {
        let passed = self.current.as_ref().filter(|it| it.checked.load(Ordering::Relaxed));
        self.position().map(|at| Position {
            offset: passed.map_or(at.offset, |it| it.header.next_offset()),
            ..at
        })
    }

    /// Moves to the next batch. After an error, or a batch that failed its check, it fetches again.
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<BatchHeader>, Error>> {
        self.request.start = self.next_position().map_or(self.request.start, Start::Resume);
        if self.current.take().is_some_and(|current| !current.checked.into_inner()) {
            self.end_answer();
        }
        let found = ready!(self.poll_find(cx));
        if let Ok(None) = found {
            self.feed.release();
        } else if let Err(error) = &found {
            self.end_answer();
            // Having said what was deleted, the reader goes on with what is left.
            if let Some(LogError::OutOfRange { start, .. }) = error.log_error() {
                match &mut self.request.start {
                    Start::Offset(offset) | Start::Resume(Position { offset, .. }) => {
                        *offset = start.max(*offset);
                    }
                    // A log on flash says this of damage, which may come before its first answer.
                    other => {
                        *other = Start::Resume(Position { offset: start, ..Position::default() })
                    }
                }
            }
        }
        Poll::Ready(found)
    }

    pub(super) fn answers(&self) -> u64 {
        self.answers
    }

    pub(super) fn stop(&mut self) {
        *self = Self::new(self.origin().clone(), self.request, self.follows);
    }

    /// The current batch's bytes.
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        self.joiner.as_ref().map_or(&[], |joiner| joiner.bytes(self.feed.piece(), &self.joined))
    }

    /// The current batch, if its CRC matches.
    pub(super) fn check(&self) -> Result<Batch<'_>, Error> {
        let batch = Batch::parse(self.bytes()).map_err(|error| self.reject(error))?;
        self.set_checked(true);
        Ok(batch.expect("a whole batch"))
    }

    /// Keeps reading from going past the current batch.
    pub(super) fn reject(&self, error: BatchError) -> Error {
        self.set_checked(false);
        match &self.joiner {
            Some(joiner) if !matches!(error, BatchError::Unsupported(_)) => {
                self.damaged(joiner.damage(error.into()))
            }
            _ => Error::of(self.origin(), error),
        }
    }

    fn set_checked(&self, checked: bool) {
        if let Some(current) = &self.current {
            current.checked.store(checked, Ordering::Relaxed);
        }
    }

    fn poll_find(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<BatchHeader>, Error>> {
        loop {
            if self.position().zip(self.stop_at).is_some_and(|(at, end)| at.offset >= end) {
                self.end_answer();
                return Poll::Ready(Ok(None));
            }
            if self.needs_piece {
                ready!(self.feed.poll_piece(cx))?;
                self.needs_piece = false;
            }
            let Some(joiner) = &mut self.joiner else {
                match (ready!(self.poll_answer(cx))?, self.origin()) {
                    (false, _) if !self.follows => return Poll::Ready(Ok(None)),
                    (false, Origin::Local(_) | Origin::Served { .. }) => return Poll::Pending,
                    _ => continue,
                }
            };
            match joiner.advance(self.feed.piece(), &mut self.joined) {
                Ok(Joined::Batch(header)) => {
                    self.current = Some(Current { header, checked: AtomicBool::new(false) });
                    return Poll::Ready(Ok(Some(header)));
                }
                Ok(Joined::NeedsPiece) => self.needs_piece = true,
                Ok(Joined::NeedsBuffer(size)) => {
                    self.joined.reserve_exact(size - self.joined.len());
                    self.joined.resize(size, 0);
                }
                Ok(Joined::End) => self.end_answer(),
                Err(damage) => return Poll::Ready(Err(self.damaged(damage))),
            }
        }
    }

    /// Returns whether the answer has any bytes.
    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        let info = ready!(self.feed.poll_fetch(cx, &self.request))?;
        self.answers += 1;
        self.request.start = Start::Resume(info.position);
        if !self.follows && self.stop_at.is_none() {
            // Where damage hides the end, the fetch that reaches it reports it.
            self.stop_at = Some(if info.end_is_hidden { u64::MAX } else { info.end_offset });
            self.request.max_wait = Duration::ZERO;
        }
        if self.feed.piece().is_empty() {
            self.feed.cancel();
        } else {
            self.joiner = Some(BatchJoiner::new(info));
        }
        Poll::Ready(Ok(self.joiner.is_some()))
    }

    fn end_answer(&mut self) {
        self.feed.cancel();
        self.joiner = None;
        self.needs_piece = false;
    }

    fn damaged(&self, damage: Damage) -> Error {
        Error::of(self.origin(), LogError::Damaged(damage))
    }
}
