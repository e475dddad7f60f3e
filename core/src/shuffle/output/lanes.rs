//! The writer's own half of a partition: its open segments, and the framing of what goes into them.

mod events;
#[cfg(feature = "std")]
mod reservations;

use core::mem;
use core::task::{Context, Poll};

use super::handle::OutputHandle;
use super::table::Lane;
use crate::linking;
use crate::memory::{ALIGNMENT_MAX, Run, Spare};
use crate::shuffle::error::{Cause, EmitError};
use crate::shuffle::framing::{self, Header};
use crate::shuffle::options::{Flush, PartitionOptions};

/// How far ahead of the writer cache lines are fetched, over all lanes together.
const PREFETCH_BYTES: usize = 1024;

/// With fewer lanes than this, their cursors and current lines stay in the cache.
const PREFETCH_LANES_MIN: usize = 2048;

/// The last barrier, if it may overtake data that is queued here.
#[derive(Clone, Copy)]
struct Overtaking {
    checkpoint: u64,
    /// The subpartitions before this one have nothing more to collect.
    collected: u32,
}

/// Room that has been set aside for a record. It is void once its lane has moved on.
#[cfg(feature = "std")]
#[derive(Clone, Copy)]
struct Reservation {
    lane: usize,
    position: usize,
    header: Header,
    len: usize,
}

/// Which headers a partition's records get.
#[derive(Clone, Copy)]
struct Framing {
    alignment: usize,
    is_tagged: bool,
}

impl Framing {
    const OF_EVENTS: Self = Self { alignment: 1, is_tagged: false };

    /// The header for a record of up to `len_max` bytes, at `position` in its segment.
    #[inline]
    fn header(self, subpartition: usize, position: usize, len_max: usize) -> Header {
        match self.is_tagged {
            true => Header::tagged(subpartition),
            false => Header::at(position, self.alignment, len_max),
        }
    }
}

pub(super) struct Lanes {
    /// There is one for each subpartition, and a broadcast uses only the first. It is empty once
    /// the writer has closed.
    lanes: Run<Lane>,
    /// Records shorter than this need no padding and no flush, and take the shortest path.
    plain_below: usize,
    /// How many bytes ahead of a lane's cursor its cache lines are fetched.
    prefetch_distance: usize,
    alignment: usize,
    /// If records are tagged, there is one lane, and this is the number of subpartitions.
    tags: Option<usize>,
    segment_size: usize,
    flushes_each_record: bool,
    /// Only taking or sealing a segment can make a writer unavailable, so until then it need not ask.
    is_known_available: bool,
    /// Whether a segment has been sealed since the runtime last asked.
    #[cfg(feature = "std")]
    has_sealed: bool,
    #[cfg(feature = "std")]
    reservation: Option<Reservation>,
    overtaking: Option<Overtaking>,
    output: OutputHandle,
}

impl Lanes {
    pub(super) fn new(
        lanes: Run<Lane>,
        output: OutputHandle,
        tags: Option<usize>,
        options: &PartitionOptions,
    ) -> Self {
        let flushes_each_record = options.flush == Flush::EachRecord;
        let segment_size = output.parts().limits().segment_size as usize;
        let is_plain = options.alignment == 1 && !flushes_each_record && tags.is_none();
        Self {
            // A few lanes fill their lines quickly. Many must not crowd each other out of the cache.
            prefetch_distance: PREFETCH_BYTES / lanes.len() + 32,
            lanes,
            plain_below: if is_plain { framing::LONG.min(segment_size + 1) } else { 0 },
            alignment: options.alignment,
            tags,
            segment_size,
            flushes_each_record,
            is_known_available: false,
            #[cfg(feature = "std")]
            has_sealed: false,
            #[cfg(feature = "std")]
            reservation: None,
            overtaking: None,
            output,
        }
    }

    pub(super) fn output(&self) -> &OutputHandle {
        &self.output
    }

    pub(super) fn segment_size(&self) -> usize {
        self.segment_size
    }

    pub(super) fn is_closed(&self) -> bool {
        self.lanes.is_empty()
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn take_has_sealed(&mut self) -> bool {
        mem::take(&mut self.has_sealed)
    }

    /// The lane that feeds `subpartition`.
    #[inline]
    pub(super) fn lane_of(&self, subpartition: usize) -> Result<usize, EmitError> {
        let subpartitions = self.tags().unwrap_or(self.lanes.len());
        if subpartition >= subpartitions {
            return Err(EmitError::NoSuchSubpartition { subpartition, subpartitions });
        }
        Ok(if self.output.is_broadcast() || self.is_tagged() { 0 } else { subpartition })
    }

    #[inline]
    pub(super) fn is_tagged(&self) -> bool {
        self.tags().is_some()
    }

    #[inline]
    fn tags(&self) -> Option<usize> {
        self.tags.filter(|_| linking::TAGS.is_set())
    }

    #[inline]
    fn framing(&self) -> Framing {
        Framing { alignment: self.alignment, is_tagged: self.is_tagged() }
    }

    /// The fast path. It returns false, having done nothing, if the record needs the general one.
    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    pub(super) fn write_short(&mut self, subpartition: usize, record: &[u8]) -> bool {
        if record.len() < self.plain_below
            && let Some(Lane::Open(builder)) = self.lanes.get_mut(subpartition)
            && let Some(mut spare) = builder.spare_exact(record.len() + 1)
        {
            spare.prefetch_after(record.len() + 1, self.prefetch_distance);
            framing::write_short(record, spare.bytes_mut());
            spare.count_record();
            spare.publish(record.len() + 1);
            return true;
        }
        false
    }

    /// The fast path for many records of `size` bytes. It writes as many as fit the first lane's
    /// open segment, which may be none, and publishes them at once.
    #[inline(always)]
    pub(super) fn write_short_run(&mut self, records: &[u8], size: usize) -> usize {
        let Some(Lane::Open(builder)) = self.lanes.first_mut() else { return 0 };
        if size >= self.plain_below {
            return 0;
        }
        let mut spare = builder.spare();
        let count = framing::write_short_run(records, size, spare.bytes_mut());
        spare.count_records(count as u32);
        spare.publish(count * (size + 1));
        count
    }

    /// The fast path for records of `size` bytes, each to the subpartition that is `chosen` for it. It
    /// returns how many it has written, which is all of them unless one needs the general path.
    #[inline(always)]
    pub(super) fn scatter_short(&mut self, chosen: &[u32], records: &[u8], size: usize) -> usize {
        if size >= self.plain_below {
            return 0;
        }
        let lanes = &mut *self.lanes;
        let distance = self.prefetch_distance;
        let mut written = 0;
        for (&subpartition, record) in chosen.iter().zip(records.chunks_exact(size)) {
            let Some(Lane::Open(builder)) = lanes.get_mut(subpartition as usize) else { break };
            let Some(mut spare) = builder.spare_exact(size + 1) else { break };
            spare.prefetch_after(size + 1, distance);
            framing::write_short_run(record, size, spare.bytes_mut());
            spare.count_record();
            spare.publish(size + 1);
            written += 1;
        }
        written
    }

    /// With thousands of lanes, the cursor and the line of nearly every record are out of the cache.
    /// This asks for those of all the `chosen` lanes at once. Writing would wait for each in turn.
    pub(super) fn prefetch(&mut self, chosen: &[u32]) {
        if self.lanes.len() < PREFETCH_LANES_MIN {
            return;
        }
        for &subpartition in chosen {
            if let Some(Lane::Open(builder)) = self.lanes.get(subpartition as usize) {
                builder.prefetch_cursor();
            }
        }
        for &subpartition in chosen {
            if let Some(Lane::Open(builder)) = self.lanes.get_mut(subpartition as usize) {
                builder.spare().prefetch(0);
            }
        }
    }

    /// Writes a record that fits a segment, wholly or not at all.
    #[inline]
    pub(super) fn write_whole(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), EmitError> {
        let lane = self.lane_of(subpartition)?;
        self.check_fits_segment(len)?;
        let framing = self.framing();
        loop {
            if let Lane::Open(builder) = &mut self.lanes[lane] {
                let mut spare = builder.spare();
                let header = framing.header(subpartition, spare.position(), len);
                let size = header.size() + len;
                // A tagged segment is sorted on this core, and so is in its cache already.
                if !framing.is_tagged {
                    spare.prefetch_after(size, self.prefetch_distance);
                }
                if let Some(framed) = spare.bytes_mut().get_mut(..size) {
                    header.write(len, framed);
                    fill(&mut framed[header.size()..]);
                    let left = spare.bytes().len() - size;
                    spare.count_record();
                    spare.publish(size);
                    self.end_record(lane, left < ALIGNMENT_MAX.min(size));
                    return Ok(());
                }
            }
            self.renew_between_records(lane, len)?;
        }
    }

    /// The rest of a segment that has room for `len` bytes, the header that a record there needs,
    /// and the handle through which to flush that record, if each is flushed.
    pub(super) fn open_draft(
        &mut self,
        lane: usize,
        subpartition: usize,
        len: usize,
    ) -> Result<(Spare<'_>, Header, Option<&OutputHandle>), EmitError> {
        self.check_fits_segment(len)?;
        let framing = self.framing();
        if !self.fits(lane, framing, len) {
            self.renew_between_records(lane, len)?;
        }
        let Lane::Open(builder) = &mut self.lanes[lane] else {
            unreachable!("it was just renewed")
        };
        let spare = builder.spare();
        let header = framing.header(subpartition, spare.position(), usize::MAX);
        Ok((spare, header, self.flushes_each_record.then_some(&self.output)))
    }

    pub(super) fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        lane: usize,
        len: usize,
    ) -> Poll<Result<(), EmitError>> {
        let has_room = match &mut self.lanes[lane] {
            Lane::MidRecord(Some(builder)) => !builder.spare().bytes().is_empty(),
            _ => self.fits(lane, self.framing(), len.min(self.segment_size)),
        };
        if has_room {
            return Poll::Ready(Ok(()));
        }
        self.output.register(cx.waker());
        match self.renew(lane, len) {
            Err(EmitError::Full { .. }) => Poll::Pending,
            renewed => Poll::Ready(renewed),
        }
    }

    pub(super) fn poll_available(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_known_available {
            self.output.register(cx.waker());
            self.is_known_available = self.output.poll_available();
        }
        if self.is_known_available { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) fn poll_taken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.seal_all();
        self.output.register(cx.waker());
        if self.output.poll_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Without a `cause`, each consumer sees the end after its last record.
    pub(super) fn close(&mut self, cause: Option<&Cause>) {
        if let Some(cause) = cause {
            self.output.fail(cause);
        }
        if linking::EVENTS.is_set() {
            self.forget_barrier();
        }
        for lane in 0..self.lanes.len() {
            self.seal(lane);
            if let Lane::MidRecord(_) = self.lanes[lane] {
                self.output.fail_lane(lane as u32, &Cause::RecordAbandoned);
            }
        }
        self.output.finish(mem::take(&mut self.lanes));
    }

    pub(super) fn check_within_limit(&self, len: usize) -> Result<(), EmitError> {
        let limit = self.output.parts().limits().record_size_max as usize;
        if len > limit { Err(EmitError::TooLarge { len, limit }) } else { Ok(()) }
    }

    #[inline]
    fn check_fits_segment(&self, len: usize) -> Result<(), EmitError> {
        if len <= self.segment_size {
            return Ok(());
        }
        self.check_within_limit(len)?;
        Err(EmitError::SpansSegments { len, segment_size: self.segment_size })
    }

    /// Whether a new record of `len` bytes fits the lane, behind the longest header that it may get.
    fn fits(&mut self, lane: usize, framing: Framing, len: usize) -> bool {
        let Lane::Open(builder) = &mut self.lanes[lane] else { return false };
        let spare = builder.spare();
        framing.header(lane, spare.position(), usize::MAX).size() + len <= spare.bytes().len()
    }

    /// Sends the lane's segment on its way if it is as good as full, or if each record is flushed.
    #[inline(always)]
    fn end_record(&mut self, lane: usize, is_full: bool) {
        if is_full {
            self.seal(lane);
        } else if self.flushes_each_record
            && matches!(&self.lanes[lane], Lane::Open(builder) if builder.request_flush())
        {
            self.output.flush_lane(lane as u32);
        }
    }

    fn seal(&mut self, lane: usize) {
        let builder = match mem::take(&mut self.lanes[lane]) {
            Lane::Empty => None,
            Lane::Open(builder) => Some(builder),
            Lane::MidRecord(builder) => {
                self.lanes[lane] = Lane::MidRecord(None);
                builder
            }
        };
        if let Some(builder) = builder {
            self.is_known_available = false;
            #[cfg(feature = "std")]
            {
                self.has_sealed = true;
                // The lane's next segment may come to the same position, with stale bytes behind it.
                self.reservation.take_if(|reservation| reservation.lane == lane);
            }
            self.output.seal(lane as u32, builder);
        }
    }

    fn seal_all(&mut self) {
        for lane in 0..self.lanes.len() {
            self.seal(lane);
        }
    }

    /// Swaps the lane's segment for an empty one with room for a record of `len` bytes.
    fn renew(&mut self, lane: usize, len: usize) -> Result<(), EmitError> {
        self.seal(lane);
        self.is_known_available = false;
        let is_mid_record = matches!(self.lanes[lane], Lane::MidRecord(_));
        let builder = self.output.open_segment(lane as u32, len, is_mid_record)?;
        self.lanes[lane] =
            if is_mid_record { Lane::MidRecord(Some(builder)) } else { Lane::Open(builder) };
        Ok(())
    }

    #[cold]
    fn renew_between_records(&mut self, lane: usize, len: usize) -> Result<(), EmitError> {
        if let Lane::MidRecord(_) = self.lanes[lane] {
            self.output.report_failure(lane as u32)?;
            return Err(EmitError::MidRecord { subpartition: lane });
        }
        self.renew(lane, len)
    }
}

/// Records that are written in pieces.
impl Lanes {
    /// Writes the header of a record of `len` bytes. `length` is what the header says.
    pub(super) fn begin_record(
        &mut self,
        lane: usize,
        subpartition: usize,
        len: usize,
        length: usize,
    ) -> Result<(), EmitError> {
        // A record that fits a segment never spans two.
        let kept_whole = if len <= self.segment_size { len } else { 0 };
        loop {
            if self.fits(lane, self.framing(), kept_whole)
                && let Lane::Open(mut builder) = mem::take(&mut self.lanes[lane])
            {
                let mut spare = builder.spare();
                let header = self.framing().header(subpartition, spare.position(), length);
                // A consumer that has failed just now leaves no room after all.
                if let Some(room) = spare.bytes_mut().get_mut(..header.size()) {
                    header.write(length, room);
                    spare.publish(header.size());
                    self.lanes[lane] = Lane::MidRecord(Some(builder));
                    return Ok(());
                }
                self.lanes[lane] = Lane::Open(builder);
            }
            self.renew_between_records(lane, len)?;
        }
    }

    /// Adds to the record that was begun, and counts in `written` how far it got.
    pub(super) fn continue_record(
        &mut self,
        lane: usize,
        mut bytes: &[u8],
        written: &mut usize,
    ) -> Result<(), EmitError> {
        loop {
            if let Lane::MidRecord(Some(builder)) = &mut self.lanes[lane] {
                let mut spare = builder.spare();
                let (now, later) = bytes.split_at(bytes.len().min(spare.bytes().len()));
                spare.bytes_mut()[..now.len()].copy_from_slice(now);
                spare.publish(now.len());
                *written += now.len();
                bytes = later;
            }
            if bytes.is_empty() {
                return Ok(());
            }
            self.renew(lane, 0)?;
        }
    }

    pub(super) fn complete_record(&mut self, lane: usize, is_event: bool) {
        if let Lane::MidRecord(Some(mut builder)) = mem::take(&mut self.lanes[lane]) {
            if !is_event {
                builder.spare().count_record();
            }
            self.lanes[lane] = Lane::Open(builder);
        }
        self.end_record(lane, false);
    }
}
