//! The writing end of a set of channels.

mod draft;
mod events;
mod pending;

use core::task::{Context, Poll};
use core::{fmt, mem};

pub use draft::Draft;
pub use pending::PendingRecord;

use super::framing::{self, Header};
use super::state::{Lane, OpenedPartition, Owner, Partition, Waiter};
use super::{Cause, ChannelError, EmitError, Exchange, Flush, Key, PartitionOptions, Route, Watch};
use crate::memory::{ALIGNMENT_MAX, BufferBuilder, Id, Run};
use crate::text::Detail;

/// How far ahead of the writer cache lines are fetched, over all lanes together.
const PREFETCH_BYTES: usize = 1024;

/// Writes records to subpartitions, each of which one consumer reads in order.
///
/// Every `try_emit` call writes its record wholly or not at all. A record that is larger than a
/// segment goes through [`try_write`](Self::try_write) instead.
///
/// Dropping the partition without [`finish`](Self::finish) fails its channels.
pub struct ResultPartition {
    /// The open segment of each subpartition. A broadcast uses only the first. Empty once closed.
    lanes: Run<Lane>,
    route: Route,
    /// Records shorter than this need no padding and no flush, and take the shortest path.
    plain_below: usize,
    prefetch_distance: usize,
    alignment: usize,
    segment_size: usize,
    barriers_in_stream: bool,
    backing: Backing,
}

/// A partition's place in its node.
#[derive(Clone)]
struct Backing {
    exchange: Exchange,
    slot: Id<Partition>,
    /// Tells the partition from a later one in the same slot.
    serial: u32,
    flush_each_record: bool,
}

impl Backing {
    fn is_alive(&self, lane: usize) -> bool {
        self.exchange.with(|state| state.lane_is_alive(self.slot, lane))
    }

    fn flush(&self, lane: usize) {
        self.exchange.with(|state| state.flush_lane(self.slot, lane));
    }
}

impl ResultPartition {
    pub(super) fn new(
        exchange: Exchange,
        opened: OpenedPartition,
        route: Route,
        options: PartitionOptions,
    ) -> Self {
        let OpenedPartition { slot, serial, lanes } = opened;
        let flush_each_record = options.flush == Flush::EachRecord;
        let segment_size = exchange.limits().segment_size as usize;
        let plain = options.alignment == 1 && !flush_each_record;
        Self {
            // A few lanes fill their lines quickly. Many must not crowd each other out of the cache.
            prefetch_distance: PREFETCH_BYTES / lanes.len() + 32,
            lanes,
            route,
            plain_below: if plain { framing::LONG.min(segment_size + 1) } else { 0 },
            alignment: options.alignment,
            segment_size,
            barriers_in_stream: options.barriers_in_stream,
            backing: Backing { exchange, slot, serial, flush_each_record },
        }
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
        if record.len() < self.plain_below
            && let Some(Lane::Open(builder)) = self.lanes.get_mut(subpartition)
            && let Some(mut spare) = builder.spare_exact(record.len() + 1)
        {
            spare.prefetch(self.prefetch_distance);
            framing::write_short(record, spare.bytes_mut());
            spare.count_record();
            spare.publish(record.len() + 1);
            return Ok(());
        }
        // Not rare for long records, but they can better afford a jump.
        core::hint::cold_path();
        self.emit_copy(subpartition, record)
    }

    /// Writes `parts`, one after another, as one record.
    pub fn try_emit_vectored(
        &mut self,
        subpartition: usize,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), EmitError> {
        let parts = parts.iter().map(AsRef::as_ref);
        self.emit_whole(subpartition, parts.clone().map(<[u8]>::len).sum(), |mut payload| {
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
        self.emit_whole(subpartition, len, |payload| {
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

    /// Ready when `subpartition` has room for a record of `len` bytes, or for more of one that is
    /// larger than a segment. The room stays until something is written there.
    pub fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        subpartition: usize,
        len: usize,
    ) -> Poll<Result<(), EmitError>> {
        let index = self.lane_index(subpartition)?;
        let lane = &mut self.lanes[index];
        let fits = match lane {
            Lane::Empty | Lane::MidRecord(None) => false,
            Lane::MidRecord(Some(builder)) => !builder.spare().bytes().is_empty(),
            Lane::Open(builder) => fits(builder, self.alignment, len.min(self.segment_size)),
        };
        if fits {
            return Poll::Ready(Ok(()));
        }
        let Backing { exchange, slot, .. } = &self.backing;
        let waiter = Waiter::Handle(Owner::Partition(*slot));
        let renewed = exchange.check_or_wait(waiter, cx.waker(), |state| {
            Some(state.renew_lane(*slot, index, lane, len))
                .filter(|renewed| !matches!(renewed, Err(EmitError::Full { .. })))
        });
        renewed.map_or(Poll::Pending, Poll::Ready)
    }

    /// Lets every consumer read what has been written so far. Segments stay open.
    ///
    /// Fails if any subpartition has, after flushing the others.
    pub fn flush(&mut self) -> Result<(), ChannelError> {
        self.backing.exchange.with(|state| state.flush_partition(self.backing.slot))
    }

    /// Ends every subpartition, without waiting. What was written stays until it has been read,
    /// and the [`Watch`] tells when that is.
    ///
    /// Fails if any subpartition has, after ending the others.
    pub fn finish(mut self) -> Result<Watch, ChannelError> {
        let failure = self.close(None);
        let owner = Owner::Partition(self.backing.slot);
        let watch = Watch::new(self.backing.exchange.clone(), owner, Waiter::Handle(owner));
        failure.map_or(Ok(watch), Err)
    }

    /// Fails every subpartition, and tells the consumers why.
    pub fn fail(self, reason: impl fmt::Display) {
        self.fail_with(Cause::ProducerFailed(Detail::new(reason)));
    }

    /// As [`fail`](Self::fail), for a writer that passes on the failure of its own source.
    pub fn fail_with(self, cause: Cause) {
        self.backing.exchange.with(|state| state.fail_partition(self.backing.slot, cause));
    }

    /// A way to learn of a failure while the writer is busy or quiet. There is one at a time.
    pub fn watch(&self) -> Option<Watch> {
        Watch::open(&self.backing.exchange, Owner::Partition(self.backing.slot))
    }

    /// The route that the partition was opened with.
    pub fn route(&self) -> &Route {
        &self.route
    }

    #[inline(never)]
    fn emit_copy(&mut self, subpartition: usize, record: &[u8]) -> Result<(), EmitError> {
        self.emit_whole(subpartition, record.len(), |payload| payload.copy_from_slice(record))
    }

    #[inline]
    fn emit_whole(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), EmitError> {
        let index = self.lane_index(subpartition)?;
        self.check_fits_segment(len)?;
        loop {
            if let Lane::Open(builder) = &mut self.lanes[index] {
                let mut spare = builder.spare();
                let header = Header::at(spare.position(), self.alignment, len);
                let size = header.size() + len;
                if let Some(framed) = spare.bytes_mut().get_mut(..size) {
                    header.write(len, framed);
                    fill(&mut framed[header.size()..]);
                    let left = spare.bytes().len() - size;
                    spare.count_record();
                    spare.publish(size);
                    self.record_ended(index, left < ALIGNMENT_MAX.min(size));
                    return Ok(());
                }
            }
            self.renew(index, len)?;
        }
    }

    /// Sends the lane's segment on its way if it is as good as full, or if flushing is per record.
    #[inline(always)]
    fn record_ended(&mut self, index: usize, full: bool) {
        let (backing, lane) = (&self.backing, &mut self.lanes[index]);
        if full {
            backing.exchange.with(|state| state.seal_lane(backing.slot, index, lane));
        } else if backing.flush_each_record
            && matches!(lane, Lane::Open(builder) if builder.request_flush())
        {
            backing.flush(index);
        }
    }

    /// Swaps the lane's segment for an empty one, between records.
    #[cold]
    fn renew(&mut self, index: usize, len: usize) -> Result<(), EmitError> {
        let (backing, lane) = (&self.backing, &mut self.lanes[index]);
        backing.exchange.with(|state| match lane {
            Lane::MidRecord(_) => {
                state.check_lane(backing.slot, index)?;
                Err(EmitError::MidRecord { subpartition: index })
            }
            _ => state.renew_lane(backing.slot, index, lane, len),
        })
    }

    #[inline]
    fn lane_index(&self, subpartition: usize) -> Result<usize, EmitError> {
        let subpartitions = self.lanes.len();
        if subpartition >= subpartitions {
            return Err(EmitError::NoSuchSubpartition { subpartition, subpartitions });
        }
        Ok(if self.route.is_broadcast() { 0 } else { subpartition })
    }

    #[inline]
    fn check_fits_segment(&self, len: usize) -> Result<(), EmitError> {
        if len <= self.segment_size {
            return Ok(());
        }
        self.check_within_limit(len)?;
        Err(EmitError::SpansSegments { len, segment_size: self.segment_size })
    }

    fn check_within_limit(&self, len: usize) -> Result<(), EmitError> {
        let limit = self.backing.exchange.limits().record_size_max as usize;
        if len > limit { Err(EmitError::TooLarge { len, limit }) } else { Ok(()) }
    }

    /// Gives the lanes back, ending the subpartitions or failing them. Returns the first failure.
    fn close(&mut self, cause: Option<Cause>) -> Option<ChannelError> {
        let (slot, lanes) = (self.backing.slot, mem::take(&mut self.lanes));
        self.backing.exchange.with(|state| state.close_partition(slot, lanes, cause))
    }
}

/// Whether `len` bytes fit behind the longest header that they could be given.
fn fits(builder: &mut BufferBuilder, alignment: usize, len: usize) -> bool {
    let spare = builder.spare();
    Header::at(spare.position(), alignment, usize::MAX).size() + len <= spare.bytes().len()
}

impl Drop for ResultPartition {
    fn drop(&mut self) {
        // A finished partition has passed its handle on to a `Watch`.
        if !self.lanes.is_empty() {
            self.close(Some(Cause::ProducerDropped));
            let owner = Owner::Partition(self.backing.slot);
            self.backing.exchange.with(|state| state.drop_handle(owner, Waiter::Handle(owner)));
        }
    }
}

impl fmt::Debug for ResultPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResultPartition").field("route", &self.route).finish_non_exhaustive()
    }
}
