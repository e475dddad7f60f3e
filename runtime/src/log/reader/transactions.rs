//! Learning how a transaction ends, by reading ahead to its marker.
//!
//! That needs no transaction index, so it works alike on any log, local or served.
//!
//! Compaction removes an aborted transaction's records, and later its marker. A reader whose bytes are
//! from before both would find the marker of the producer's next transaction. So wherever compaction has
//! been at work, a batch is shown only from a fetch that is later than the one that found its marker.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::task::{Context, Poll};

use penstock_core::batch::{BatchHeader, Marker};

use super::batches::Batches;
use crate::log::Error;

#[derive(Default)]
pub(super) struct Transactions {
    lookahead: Option<Batches>,
    /// For each producer, the markers between the reader and the lookahead, with their offsets.
    markers: HashMap<i64, VecDeque<(u64, Marker)>>,
    /// Whether the lookahead has passed a place where compaction may have removed a marker, in a fetch
    /// that is later than the reader's.
    reader_is_stale: bool,
    /// How many answers the lookahead had had when the reader last fetched again.
    refetched_after: u64,
}

pub(super) enum Outcome {
    Ends(Marker),
    /// The transaction is still open at the end of a log that is not followed.
    Open,
    /// The reader must fetch the batch again, and then ask again.
    Refetch,
}

impl Transactions {
    /// How the transaction of the reader's current batch ends.
    pub(super) fn poll_outcome(
        &mut self,
        cx: &mut Context<'_>,
        reader: &Batches,
        header: &BatchHeader,
    ) -> Poll<Result<Outcome, Error>> {
        let Some(producer) = header.producer().filter(|_| header.is_transactional()) else {
            return Poll::Ready(Ok(Outcome::Ends(Marker::Commit)));
        };
        let ahead = self.markers.entry(producer.id).or_default();
        while ahead.pop_front_if(|(offset, _)| *offset < header.next_offset()).is_some() {}
        if header.is_control() {
            if ahead.is_empty() {
                self.markers.remove(&producer.id);
            }
            return Poll::Ready(Ok(Outcome::Ends(Marker::Commit)));
        }
        self.lookahead.take_if(|lookahead| {
            lookahead.next_position().is_none_or(|at| at.offset < header.next_offset())
        });
        loop {
            if let Some(&(_, marker)) = self.markers.get(&producer.id).and_then(VecDeque::front) {
                return Poll::Ready(Ok(self.refetch_if_stale().unwrap_or(Outcome::Ends(marker))));
            }
            let lookahead = self.lookahead.get_or_insert_with(|| {
                self.refetched_after = 0;
                reader.fork(header.next_offset())
            });
            let expected = lookahead.next_position().map_or(0, |at| at.offset);
            let found = match lookahead.poll_next(cx)? {
                Poll::Ready(Some(found)) => found,
                Poll::Ready(None) => {
                    let outcome = self.refetch_if_stale();
                    if outcome.is_none() {
                        self.lookahead = None;
                        self.markers.clear();
                    }
                    return Poll::Ready(Ok(outcome.unwrap_or(Outcome::Open)));
                }
                // The marker that is awaited may have gone already, and the batch with it.
                Poll::Pending => {
                    return self.refetch_if_stale().map_or(Poll::Pending, |it| Poll::Ready(Ok(it)));
                }
            };
            let is_compacted = found.count() == 0 || found.base_offset() > expected;
            self.reader_is_stale |= is_compacted && lookahead.answers() > self.refetched_after;
            if let Some((marker, producer)) = lookahead.check()?.marker().zip(found.producer()) {
                self.markers
                    .entry(producer.id)
                    .or_default()
                    .push_back((found.base_offset(), marker));
            }
        }
    }

    fn refetch_if_stale(&mut self) -> Option<Outcome> {
        if !mem::take(&mut self.reader_is_stale) {
            return None;
        }
        self.refetched_after = self.lookahead.as_ref().map_or(0, Batches::answers);
        Some(Outcome::Refetch)
    }
}
