//! What the batch headers of the whole log say about its transactions and its producers.

use core::ops::Range;

use zerocopy::native_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::map::{Digest, OffsetMap, entries_in};
use crate::batch::{BatchHeader, Marker};

/// An idempotent producer may have this many batches unanswered, and send each of them again.
const BATCHES_IN_FLIGHT: u8 = 5;

/// Some offsets at which a producer has batches.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Span {
    producer: I64,
    first: U64,
    /// The offset after the last of those batches that has records, or `first` if none has.
    end: U64,
}

/// A list in memory of a fixed size.
struct Spans<'m> {
    memory: &'m mut [Span],
    len: usize,
}

pub(super) struct Survey<'m> {
    /// The transactions that have no marker so far, in the order of their producers.
    open: Spans<'m>,
    /// The records of aborted transactions, and the markers that have outlived their transactions.
    obsolete: Spans<'m>,
    /// The last offsets of each producer's last batches of records, each in a place of its own.
    last_batches: OffsetMap<'m>,
    /// What happens from this offset on is not known, because a list was full.
    overflow: Option<u64>,
    /// The offset of the first obsolete marker for which there was no room.
    marker_left_out: Option<u64>,
}

impl<'m> Survey<'m> {
    pub(super) fn new(memory: &'m mut [u8], seeds: [u64; 2]) -> Self {
        let (open, rest) = memory.split_at_mut(memory.len() / 4);
        let (obsolete, producers) = rest.split_at_mut(rest.len() / 3 * 2);
        Self {
            open: Spans { memory: entries_in(open), len: 0 },
            obsolete: Spans { memory: entries_in(obsolete), len: 0 },
            last_batches: OffsetMap::new(producers, seeds),
            overflow: None,
            marker_left_out: None,
        }
    }

    /// Starts on a log of at most that many batches.
    pub(super) fn begin(&mut self, batches_max: u64) {
        self.open.len = 0;
        self.obsolete.len = 0;
        self.last_batches.clear(batches_max);
        self.overflow = None;
        self.marker_left_out = None;
    }

    /// Notes a batch that is no control batch.
    pub(super) fn add_batch(&mut self, header: &BatchHeader) {
        let Some(producer) = header.producer() else { return };
        // A producer for whom there is no room has the headers of all its batches kept.
        let (_, oldest) = self.oldest_of_last_batches(producer.id, header);
        self.last_batches.insert(oldest, header.last_offset());
        if !header.is_transactional() {
            return;
        }
        let first = header.base_offset();
        let at = match self.find_open(producer.id) {
            Ok(at) => at,
            Err(_) if self.overflow.is_some_and(|overflow| overflow <= first) => return,
            Err(_) if self.open.is_full() => return self.overflow_at(first),
            Err(at) => {
                self.open.insert(at, Span::new(producer.id, first..first));
                at
            }
        };
        if header.count() > 0 {
            self.open.memory[at].end.set(header.next_offset());
        }
    }

    /// Notes a producer's control batch. `marker` is `None` if a broker has emptied it.
    pub(super) fn add_marker(&mut self, header: &BatchHeader, marker: Option<Marker>, now: i64) {
        let Some(producer) = header.producer() else { return };
        let Ok(at) = self.find_open(producer.id) else {
            if header.delete_horizon().is_some_and(|horizon| now < horizon) {
                return;
            }
            // Markers must leave room for aborted records.
            if self.obsolete.len < self.obsolete.memory.len() / 2 {
                let offsets = header.base_offset()..header.next_offset();
                self.add_obsolete(Span::new(producer.id, offsets));
            } else {
                self.marker_left_out.get_or_insert(header.base_offset());
            }
            return;
        };
        if let Some(marker) = marker {
            let transaction = self.open.remove(at);
            if marker == Marker::Abort && transaction.first != transaction.end {
                self.add_obsolete(transaction);
            }
        }
    }

    /// Ends the survey. Returns the offset below which every transaction's outcome is known.
    pub(super) fn finish(&mut self) -> u64 {
        self.obsolete.all_mut().sort_unstable_by_key(Span::order);
        let open = self.open.all().iter().map(|span| span.first.get());
        open.chain(self.overflow).min().unwrap_or(u64::MAX)
    }

    /// Where the survey ran out of memory, if it did. The next pass gets further.
    pub(super) fn overflow(&self) -> Option<u64> {
        self.overflow
    }

    /// Whether obsolete markers below that offset must wait for another pass.
    pub(super) fn has_left_markers_below(&self, offset: u64) -> bool {
        self.marker_left_out.is_some_and(|marker| marker < offset)
    }

    /// Whether the batch was aborted, or is a marker that no longer ends anything.
    pub(super) fn is_obsolete(&self, header: &BatchHeader) -> bool {
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else {
            return false;
        };
        let spans = self.obsolete.all();
        let offset = header.base_offset();
        let after = spans.partition_point(|span| span.order() <= (producer.id, offset));
        spans[..after].last().is_some_and(|span| span.producer == producer.id && span.end > offset)
    }

    /// Whether a server may need the batch's header, to know a retry or the next sequence number. A
    /// marker counts only if its producer has no batch of records.
    pub(super) fn is_needed_for_producer(&self, header: &BatchHeader) -> bool {
        header.producer().is_some_and(|producer| {
            let (oldest, _) = self.oldest_of_last_batches(producer.id, header);
            oldest.is_none_or(|oldest| !header.is_control() && oldest <= header.last_offset())
        })
    }

    /// The last offset of the oldest batch that is remembered for the producer, and the key of its place
    /// in `last_batches`. If a place is free, it returns that one, with `None`. A transaction's batch is
    /// never sent again after its marker, so such a producer has only one place.
    fn oldest_of_last_batches(&self, producer: i64, header: &BatchHeader) -> (Option<u64>, Digest) {
        let places = if header.is_transactional() { 0..1 } else { 1..1 + BATCHES_IN_FLIGHT };
        let look_up = |place| {
            let mut key = [place; 9];
            key[1..].copy_from_slice(&producer.to_ne_bytes());
            let digest = self.last_batches.digest(&key);
            (self.last_batches.get(digest), digest)
        };
        places.map(look_up).min().unwrap_or_default()
    }

    fn find_open(&self, producer: i64) -> Result<usize, usize> {
        self.open.all().binary_search_by_key(&producer, |span| span.producer.get())
    }

    /// A full list keeps the spans that begin first, so that compaction always gets some way.
    fn add_obsolete(&mut self, mut span: Span) {
        if self.overflow.is_some_and(|overflow| span.first >= overflow) {
            return;
        }
        if !self.obsolete.is_full() {
            return self.obsolete.insert(self.obsolete.len, span);
        }
        let latest = self.obsolete.all_mut().iter_mut().max_by_key(|it| it.first);
        if let Some(latest) = latest.filter(|latest| latest.first > span.first) {
            core::mem::swap(latest, &mut span);
        }
        self.overflow_at(span.first.get());
    }

    fn overflow_at(&mut self, offset: u64) {
        self.overflow = Some(self.overflow.map_or(offset, |earlier| earlier.min(offset)));
    }
}

impl Span {
    fn new(producer: i64, offsets: Range<u64>) -> Self {
        Self { producer: producer.into(), first: offsets.start.into(), end: offsets.end.into() }
    }

    fn order(&self) -> (i64, u64) {
        (self.producer.get(), self.first.get())
    }
}

impl Spans<'_> {
    fn all(&self) -> &[Span] {
        &self.memory[..self.len]
    }

    fn all_mut(&mut self) -> &mut [Span] {
        &mut self.memory[..self.len]
    }

    fn is_full(&self) -> bool {
        self.len == self.memory.len()
    }

    fn insert(&mut self, at: usize, span: Span) {
        self.memory.copy_within(at..self.len, at + 1);
        self.memory[at] = span;
        self.len += 1;
    }

    fn remove(&mut self, at: usize) -> Span {
        let span = self.memory[at];
        self.memory.copy_within(at + 1..self.len, at);
        self.len -= 1;
        span
    }
}
