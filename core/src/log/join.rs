//! Whole batches, in order, out of an answer to a fetch that arrives in pieces cut anywhere.

use core::ops::Range;

use super::error::{Damage, Fault};
use super::fetch::FetchInfo;
use super::storage::FileKind;
use crate::batch::{BATCH_SIZE_MAX, BatchError, BatchHeader};

/// Finds the batches of one answer, and checks that their offsets follow each other.
///
/// It owns no bytes. The caller holds the current piece, and a buffer in which a batch that spans
/// pieces is joined. The caller also checks each batch's CRC before it advances again.
#[derive(Clone, Debug)]
pub struct BatchJoiner {
    /// What the answer said of itself, with `segment_position` moved on to the current batch.
    info: FetchInfo,
    /// The offset after the batches that have been passed, once there are any.
    passed: Option<u64>,
    /// How many bytes of the current piece have been used.
    used: usize,
    /// How many bytes of an incomplete batch are in the caller's buffer.
    joined: usize,
    current: Option<Current>,
}

#[derive(Clone, Debug)]
struct Current {
    header: BatchHeader,
    /// Where the batch is in the piece, unless it was joined in the buffer.
    place: Option<Range<usize>>,
}

/// What [`BatchJoiner::advance`] came to.
#[derive(Clone, Copy, Debug)]
pub enum Joined {
    /// A batch, whose bytes [`BatchJoiner::bytes`] gives.
    Batch(BatchHeader),
    /// The piece is used up. Advance with the next, or with an empty one at the answer's end.
    NeedsPiece,
    /// Advance again with a buffer of this size, which starts with the bytes of the old one.
    NeedsBuffer(usize),
    /// The answer has no more batches that can be trusted. The next fetch goes on from here.
    End,
}

impl BatchJoiner {
    /// Starts on an answer that has bytes.
    pub fn new(info: FetchInfo) -> Self {
        Self { info, passed: None, used: 0, joined: 0, current: None }
    }

    /// Passes the current batch, if there is one, and looks for the next. `piece` stays the same
    /// until this asks for another.
    pub fn advance(&mut self, piece: &[u8], buffer: &mut [u8]) -> Result<Joined, Damage> {
        if let Some(Current { header, .. }) = self.current.take() {
            self.info.segment_position += header.size() as u64;
            self.passed = Some(header.next_offset());
            self.joined = 0;
        }
        if piece.is_empty() {
            // A partial last batch is dropped, but an answer's first batch is always whole.
            return if self.passed.is_some() {
                Ok(Joined::End)
            } else {
                Err(self.damage(Fault::Cut))
            };
        }
        let found = self.take_batch(piece, buffer).map_err(|error| self.damage(error.into()))?;
        let Joined::Batch(header) = found else { return Ok(found) };
        match self.is_in_order(&header, &piece[self.used..]) {
            Some(true) => Ok(found),
            Some(false) => Err(self.damage(Fault::Order)),
            // The next fetch starts at this batch, and the log checks the first batch of each
            // answer.
            None => Ok(Joined::End),
        }
    }

    /// The bytes of the current batch.
    #[inline]
    pub fn bytes<'a>(&self, piece: &'a [u8], buffer: &'a [u8]) -> &'a [u8] {
        match self.current.as_ref().and_then(|current| current.place.clone()) {
            Some(place) => &piece[place],
            None => &buffer[..self.joined],
        }
    }

    /// Says where in the log the current batch is, for a fault that was found in it.
    pub fn damage(&self, fault: Fault) -> Damage {
        let file = FileKind::Log.of(self.info.segment);
        let offset = self.passed.unwrap_or(self.info.position.offset);
        Damage::new(file, self.info.segment_position, offset, fault)
    }

    /// Lends a batch that lies wholly in `piece`, and joins any other in `buffer`.
    fn take_batch(&mut self, piece: &[u8], buffer: &mut [u8]) -> Result<Joined, BatchError> {
        loop {
            let header = match self.joined {
                0 => BatchHeader::parse(&piece[self.used..])?,
                _ => BatchHeader::parse(&buffer[..self.joined])?,
            };
            // An old message may be shorter than a new header, so a header that is cut is gathered
            // byte by byte.
            let size = header.map_or(self.joined + 1, |header| header.size());
            let rest = &piece[self.used..];
            if let Some(header) = header.filter(|_| self.joined == 0 && size <= rest.len()) {
                self.current = Some(Current { header, place: Some(self.used..self.used + size) });
                self.used += size;
                return Ok(Joined::Batch(header));
            }
            if let Some(header) = header.filter(|_| size == self.joined) {
                self.current = Some(Current { header, place: None });
                return Ok(Joined::Batch(header));
            }
            if size > BATCH_SIZE_MAX {
                return Err(BatchError::TooLarge);
            }
            if rest.is_empty() {
                self.used = 0;
                return Ok(Joined::NeedsPiece);
            }
            let Some(room) = buffer.get_mut(self.joined..size) else {
                return Ok(Joined::NeedsBuffer(size.max(BatchHeader::SIZE)));
            };
            let len = room.len().min(rest.len());
            room[..len].copy_from_slice(&rest[..len]);
            self.joined += len;
            self.used += len;
        }
    }

    /// Returns `None` if only the next batch's header could tell, and `after` does not hold it.
    fn is_in_order(&self, header: &BatchHeader, after: &[u8]) -> Option<bool> {
        let next_offset = header.next_offset();
        if next_offset <= self.info.position.offset || next_offset > self.info.end_offset {
            return Some(false);
        }
        match self.passed {
            Some(expected) if header.base_offset() > expected && !self.info.gapless => {
                let next = BatchHeader::parse(after).ok().flatten()?;
                Some(!header.overtakes(expected, &next))
            }
            Some(expected) => Some(header.base_offset() == expected),
            None => Some(true),
        }
    }
}
