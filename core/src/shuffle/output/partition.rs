//! The writing end of a set of channels.

use core::fmt;
use core::task::{Context, Poll};

use super::draft::Draft;
use super::lanes::Lanes;
use super::pending::PendingRecord;
use crate::linking;
use crate::memory::Buffer;
use crate::shuffle::bulk::Bulk;
use crate::shuffle::error::{Cause, ChannelError, EmitError};
use crate::shuffle::event::Event;
use crate::shuffle::route::{Key, Route};
use crate::shuffle::watch::Watch;
use crate::text::{Detail, reason};

/// Writes records to subpartitions, each of which one consumer reads in order.
///
/// Every `try_emit` call writes its record wholly or not at all. A record that is larger than a
/// segment goes through [`try_write`](Self::try_write) instead.
///
/// Dropping the partition without [`finish`](Self::finish) fails its channels.
pub struct ResultPartition {
    lanes: Lanes,
    route: Route,
    barriers_in_stream: bool,
}

impl ResultPartition {
    pub(super) fn new(lanes: Lanes, route: Route, barriers_in_stream: bool) -> Self {
        Self { lanes, route, barriers_in_stream }
    }

    /// Writes `record` where the route says.
    #[inline]
    pub fn try_emit(&mut self, record: &[u8]) -> Result<(), EmitError> {
        let subpartition = self.route.select(record).ok_or(EmitError::KeyRequired)?;
        self.try_emit_to(subpartition, record).inspect(|()| self.route.advance())
    }

    /// Writes `record` where the route puts `key`. The key itself is not written.
    #[inline]
    pub fn try_emit_keyed(&mut self, key: impl Key, record: &[u8]) -> Result<(), EmitError> {
        self.try_emit_to(self.route.select_keyed(key), record).inspect(|()| self.route.advance())
    }

    /// Writes `record` to `subpartition`, whatever the route.
    #[inline]
    pub fn try_emit_to(&mut self, subpartition: usize, record: &[u8]) -> Result<(), EmitError> {
        if self.lanes.write_short(subpartition, record) {
            return Ok(());
        }
        // This is not rare for long records, but they can better afford a jump.
        core::hint::cold_path();
        self.try_emit_long(subpartition, record)
    }

    /// Writes `parts`, one after another, as one record.
    pub fn try_emit_vectored(
        &mut self,
        subpartition: usize,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), EmitError> {
        let parts = parts.iter().map(AsRef::as_ref);
        self.lanes.write_whole(subpartition, parts.clone().map(<[u8]>::len).sum(), |mut payload| {
            for part in parts {
                payload.split_off_mut(..part.len()).expect("its length").copy_from_slice(part);
            }
            payload.fill(0);
        })
    }

    /// Writes a record of `len` bytes in place: `fill` gets them zeroed and aligned.
    /// If it panics, nothing is written.
    #[inline]
    pub fn try_emit_with(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), EmitError> {
        self.lanes.write_whole(subpartition, len, |payload| {
            // What `fill` skips must not be what the segment last held.
            payload.fill(0);
            fill(payload);
        })
    }

    /// Picks the subpartition for the next record, for the calls that take one.
    /// Only a custom route looks at `record`.
    #[inline]
    pub fn select(&mut self, record: &[u8]) -> Result<usize, EmitError> {
        self.route.take(record).ok_or(EmitError::KeyRequired)
    }

    /// Picks the subpartition for the next record, which has this key.
    #[inline]
    pub fn select_keyed(&mut self, key: impl Key) -> usize {
        self.route.take_keyed(key)
    }

    /// Starts a record of unknown length, with room for at least `capacity` bytes.
    pub fn try_draft(
        &mut self,
        subpartition: usize,
        capacity: usize,
    ) -> Result<Draft<'_>, EmitError> {
        Draft::open(&mut self.lanes, subpartition, capacity)
    }

    /// Writes the next `bytes` of `record`: all that remain, or only some.
    ///
    /// On [`EmitError::Full`], [`PendingRecord::written`] says where to resume. Other
    /// subpartitions can be written to meanwhile. A record that fits a segment, and is given in
    /// one piece, is written wholly or not at all.
    ///
    /// # Panics
    ///
    /// If `bytes` runs past the record's end, or `record` was begun on another partition.
    pub fn try_write(&mut self, record: &mut PendingRecord, bytes: &[u8]) -> Result<(), EmitError> {
        record.write(&mut self.lanes, bytes)
    }

    /// Ready when `subpartition` has room for a record of `len` bytes, or for more of one that is
    /// larger than a segment. The room stays until something is written there.
    pub fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        subpartition: usize,
        len: usize,
    ) -> Poll<Result<(), EmitError>> {
        let lane = self.lanes.lane_of(subpartition)?;
        self.lanes.poll_ready(cx, lane, len)
    }

    /// Lets every consumer read what has been written so far. Segments stay open.
    ///
    /// Fails if any subpartition has, after flushing the others.
    pub fn flush(&mut self) -> Result<(), ChannelError> {
        self.lanes.output().flush();
        self.lanes.output().first_failure().map_or(Ok(()), Err)
    }

    /// Ends every subpartition, without waiting. What was written stays until it has been read,
    /// and the [`Watch`] tells when that is.
    ///
    /// Fails if any subpartition has, after ending the others.
    pub fn finish(mut self) -> Result<Watch, ChannelError> {
        self.lanes.close(None);
        let watch = self.lanes.output().main_watch();
        self.lanes.output().first_failure().map_or(Ok(watch), Err)
    }

    /// Fails every subpartition, and tells the consumers why.
    pub fn fail(self, reason: impl fmt::Display) {
        self.fail_with(Cause::ProducerFailed(Detail::new(reason)));
    }

    /// As [`fail`](Self::fail), for a writer that passes on the failure of its own source.
    pub fn fail_with(self, cause: Cause) {
        self.lanes.output().fail(&cause);
    }

    /// As [`fail`](Self::fail), for a caller that goes on to [`finish`](Self::finish) for the error.
    #[doc(hidden)]
    pub fn fail_in_place(&self, reason: &str) {
        self.lanes.output().fail(&Cause::ProducerFailed(Detail::new(reason)));
    }

    /// A way to learn of a failure while the writer is busy or quiet. There is one at a time.
    pub fn watch(&self) -> Option<Watch> {
        self.lanes.output().open_watch()
    }

    /// The route that the partition was opened with.
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The fast path of [`try_emit_to`](Self::try_emit_to), which never fills a segment. It returns
    /// false, having done nothing, if the record needs [`try_emit_long`](Self::try_emit_long).
    #[doc(hidden)]
    #[inline]
    pub fn try_emit_short(&mut self, subpartition: usize, record: &[u8]) -> bool {
        self.lanes.write_short(subpartition, record)
    }

    /// As [`try_emit_short`](Self::try_emit_short), to the subpartition that the route chooses. It
    /// also returns false unless the record has 8 to 16 bytes and the route is one of the commonest.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_emit_quickly(&mut self, key: Option<i64>, record: &[u8]) -> bool {
        // Only these lengths are copied without a call, for which registers would have to be saved.
        if !(8..=16).contains(&record.len()) {
            return false;
        }
        let Some(subpartition) = self.route.select_quickly(key) else { return false };
        let is_written = self.lanes.write_short(subpartition, record);
        if is_written {
            self.route.advance_quickly();
        }
        is_written
    }

    /// The general path of [`try_emit_to`](Self::try_emit_to).
    #[doc(hidden)]
    #[inline(never)]
    pub fn try_emit_long(&mut self, subpartition: usize, record: &[u8]) -> Result<(), EmitError> {
        self.lanes
            .write_whole(subpartition, record.len(), |payload| payload.copy_from_slice(record))
    }

    /// Whether a full segment has been queued for its consumer since the last call.
    #[doc(hidden)]
    #[cfg(feature = "std")]
    #[inline]
    pub fn take_has_sealed(&mut self) -> bool {
        self.lanes.take_has_sealed()
    }
}

/// Writing in place, for a caller that can hold neither a closure nor a [`Draft`].
#[cfg(feature = "std")]
impl ResultPartition {
    /// Sets aside room for a record of up to `len` bytes, which must fit a segment.
    ///
    /// There is one reservation at a time. Nothing is written unless it is
    /// [committed](Self::commit), and any other use of its subpartition may void it.
    #[doc(hidden)]
    #[inline]
    pub fn try_reserve(&mut self, subpartition: usize, len: usize) -> Result<(), EmitError> {
        self.lanes.reserve(subpartition, len)
    }

    /// The room that is reserved, if any is. It starts out zeroed, is aligned, and does not move.
    #[doc(hidden)]
    #[inline]
    pub fn reserved(&mut self) -> Option<&mut [u8]> {
        self.lanes.reserved()
    }

    /// Emits the first `len` reserved bytes as a record. Returns false, and does nothing, unless
    /// that many are reserved.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn commit(&mut self, len: usize) -> bool {
        self.lanes.commit(len)
    }
}

/// How many records of a bulk write have their subpartitions chosen at a time, on the stack.
const CHOSEN_MAX: usize = if cfg!(feature = "std") { 256 } else { 16 };

/// Many records at once.
impl ResultPartition {
    /// Writes the records of `bulk` that are left, just as one `try_emit` call for each would.
    ///
    /// It stops at the first that such a call would refuse, with that call's error.
    /// [`Bulk::written`] then says how many it took.
    pub fn try_emit_bulk(&mut self, bulk: &mut Bulk<'_>) -> Result<(), EmitError> {
        let has_one_way = bulk.has_one_way(&self.route);
        let mut chosen = [0; CHOSEN_MAX];
        let end = bulk.written() + bulk.left()?;
        while bulk.written() < end {
            // A run ends with its segment, and the one record after it opens the next.
            let most = if has_one_way && self.write_run(bulk) { 1 } else { CHOSEN_MAX };
            let first = bulk.written();
            let chosen = &mut chosen[..most.min(end - first)];
            let count = if has_one_way { chosen.len() } else { bulk.select(&self.route, chosen)? };
            let scattered = self.scatter(bulk, &chosen[..count]);
            if !bulk.has_subpartitions() {
                self.route.advance_by(bulk.written() - first);
            }
            scattered?;
        }
        Ok(())
    }

    /// Picks the subpartition of the first record of `bulk` that is left, for a caller that writes
    /// that record itself.
    #[doc(hidden)]
    pub fn select_next(&mut self, bulk: &Bulk<'_>) -> Result<usize, EmitError> {
        let mut chosen = [0];
        bulk.select(&self.route, &mut chosen)?;
        self.route.advance_by(usize::from(!bulk.has_subpartitions()));
        Ok(chosen[0] as usize)
    }

    /// Writes as many records as fit the first subpartition's open segment, if they are short and of
    /// one size. Returns whether it has written any.
    fn write_run(&mut self, bulk: &mut Bulk<'_>) -> bool {
        // A size that the compiler knows is copied without a call.
        let count = match bulk.records().fixed_from(bulk.written()) {
            Some((4, records)) => self.lanes.write_short_run(records, 4),
            Some((8, records)) => self.lanes.write_short_run(records, 8),
            Some((16, records)) => self.lanes.write_short_run(records, 16),
            Some((size, records)) => self.lanes.write_short_run(records, size),
            None => 0,
        };
        bulk.advance(count);
        count > 0
    }

    /// Writes the next records of `bulk`, one to each subpartition in `chosen`.
    // Inlined, its loops would run short of registers.
    #[inline(never)]
    fn scatter(&mut self, bulk: &mut Bulk<'_>, mut chosen: &[u32]) -> Result<(), EmitError> {
        self.lanes.prefetch(chosen);
        loop {
            let count = match bulk.records().fixed_from(bulk.written()) {
                Some((8, records)) => self.lanes.scatter_short(chosen, records, 8),
                Some((size, records)) => self.lanes.scatter_short(chosen, records, size),
                None => 0,
            };
            bulk.advance(count);
            let Some((&subpartition, rest)) = chosen[count..].split_first() else { return Ok(()) };
            self.try_emit_to(subpartition as usize, bulk.next_record()?)?;
            bulk.advance(1);
            chosen = rest;
        }
    }
}

/// Events, checkpoints and overdraft.
impl ResultPartition {
    /// Writes `event` to every subpartition that has not failed, or to none.
    ///
    /// A barrier or a cancel marker needs no room, and sends everything before it on its way. Other
    /// events wait for a flush, as records do. A new barrier drops what is left of the last one's
    /// [in-flight data](Self::poll_in_flight), and so does its own cancel marker.
    pub fn try_emit_event(&mut self, event: Event<'_>) -> Result<(), EmitError> {
        linking::EVENTS.set();
        self.lanes.check_between_records()?;
        match event {
            Event::Barrier(barrier) if !self.barriers_in_stream => self.lanes.push_barrier(barrier),
            Event::Cancel(checkpoint) if !self.barriers_in_stream => {
                self.lanes.push_cancel(checkpoint)
            }
            _ => {
                let seals = matches!(event, Event::Barrier(_) | Event::Cancel(_));
                event.encode(|code, bytes| self.lanes.write_event(code, bytes, seals))?;
            }
        }
        Ok(())
    }

    /// The next piece of what the last barrier overtook, with its subpartition. `None` means that
    /// there is no more, and `Pending` that the barrier has neither left nor timed out.
    ///
    /// Each piece holds its segment, so collect them promptly, also while waiting for room.
    pub fn poll_in_flight(&mut self, cx: &mut Context<'_>) -> Poll<Option<(usize, Buffer)>> {
        self.lanes.poll_overtaken(cx)
    }

    /// Writes a saved piece again, and returns how many of its bytes fitted. Restore every piece,
    /// in order, before emitting anything.
    ///
    /// Records keep their alignment if `piece` is at the same address as before, modulo
    /// [`ALIGNMENT_MAX`](crate::ALIGNMENT_MAX).
    pub fn try_restore(&mut self, subpartition: usize, piece: &[u8]) -> Result<usize, EmitError> {
        linking::EVENTS.set();
        if self.lanes.is_tagged() {
            return Err(EmitError::CannotRestore(reason("a batch edge has no data in flight")));
        }
        let lane = self.lanes.lane_of(subpartition)?;
        self.lanes.restore(lane, piece)
    }

    /// Ready when none of the [overdraft](crate::PartitionOptions::overdraft) is in use, so that
    /// that many more segments can be written, to any subpartitions, without waiting. With no
    /// overdraft, it is ready when no subpartition is out of room.
    pub fn poll_available(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.lanes.poll_available(cx)
    }

    /// Sends everything on its way, and is ready when no consumer holds any of it: it has been read,
    /// or has left the node.
    pub fn poll_taken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.lanes.poll_taken(cx)
    }
}

impl Drop for ResultPartition {
    fn drop(&mut self) {
        // A finished partition has passed its hold on the shared half to a `Watch`.
        if !self.lanes.is_closed() {
            self.lanes.close(Some(&Cause::ProducerDropped));
            drop(self.lanes.output().main_watch());
        }
    }
}

impl fmt::Debug for ResultPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResultPartition").field("route", &self.route).finish_non_exhaustive()
    }
}
