//! Writing events and barriers, and saving and restoring the data that a barrier overtakes.

use core::task::{Context, Poll, ready};

use super::{Framing, Lanes, Overtaking};
use crate::memory::{ALIGNMENT_MAX, Buffer, BufferBuilder};
use crate::shuffle::error::EmitError;
use crate::shuffle::event::{Barrier, EVENT_SIZE_MAX};
use crate::shuffle::framing::Header;
use crate::shuffle::marks::MarkKind;
use crate::shuffle::output::table::Lane;

impl Lanes {
    pub(in crate::shuffle::output) fn check_between_records(&self) -> Result<(), EmitError> {
        match self.lanes.iter().position(|lane| matches!(lane, Lane::MidRecord(_))) {
            Some(subpartition) => Err(EmitError::MidRecord { subpartition }),
            None => Ok(()),
        }
    }

    /// Writes an event among the records of every subpartition that has not failed, or of none.
    pub(in crate::shuffle::output) fn write_event(
        &mut self,
        code: u8,
        bytes: &[u8],
        seals: bool,
    ) -> Result<(), EmitError> {
        let len = bytes.len();
        let limit = EVENT_SIZE_MAX.min(self.segment_size);
        if len > limit {
            return Err(EmitError::TooLarge { len, limit });
        }
        let is_broadcast = self.output.is_broadcast();
        let lanes = if is_broadcast { 1 } else { self.lanes.len() };
        loop {
            for lane in 0..lanes {
                self.make_room_for_event(lane, len)?;
            }
            let mut is_written = false;
            for lane in 0..lanes {
                if let Lane::Open(builder) = &mut self.lanes[lane]
                    && let Some(mut spare) = builder.spare_exact(Header::EVENT_SIZE + len)
                {
                    Header::write_event(code, bytes, spare.bytes_mut());
                    spare.publish(Header::EVENT_SIZE + len);
                    self.end_record(lane, seals);
                    is_written = true;
                }
            }
            // A consumer that has failed just now leaves no room in its segment. In a broadcast
            // that segment is also the others', and they must still get the event.
            if is_written || !is_broadcast || !self.output.is_alive(0) {
                return Ok(());
            }
        }
    }

    /// A lane that has no consumer left gets no room.
    fn make_room_for_event(&mut self, lane: usize, len: usize) -> Result<(), EmitError> {
        while !self.fits(lane, Framing::OF_EVENTS, len) {
            match self.renew_between_records(lane, len) {
                Err(EmitError::Failed(_)) if !self.output.is_alive(lane as u32) => break,
                Err(EmitError::Failed(_)) | Ok(()) => {}
                Err(full) => return Err(full),
            }
        }
        Ok(())
    }

    pub(in crate::shuffle::output) fn push_barrier(
        &mut self,
        Barrier { checkpoint, overtake_after }: Barrier,
    ) {
        self.seal_all();
        self.forget_barrier();
        let deadline = overtake_after.map(|timeout| self.output.parts().now() + timeout);
        // The consumers of a broadcast share their segments, so one of them cannot be saved alone.
        let overtakes_here = deadline.filter(|_| !self.output.is_broadcast());
        self.overtaking = overtakes_here.map(|_| Overtaking { checkpoint, collected: 0 });
        self.output.push_mark(checkpoint, MarkKind::Barrier(deadline), overtakes_here);
    }

    pub(in crate::shuffle::output) fn push_cancel(&mut self, checkpoint: u64) {
        self.seal_all();
        if self.overtaking.is_some_and(|barrier| barrier.checkpoint == checkpoint) {
            self.forget_barrier();
        }
        self.output.push_mark(checkpoint, MarkKind::Cancel, None);
    }

    pub(in crate::shuffle::output) fn poll_overtaken(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<(usize, Buffer)>> {
        let subpartitions = self.lanes.len() as u32;
        let Some(barrier) = self.overtaking.as_mut().filter(|it| it.collected < subpartitions)
        else {
            return Poll::Ready(None);
        };
        self.output.register(cx.waker());
        while barrier.collected < subpartitions {
            match ready!(self.output.poll_overtaken(barrier.collected)) {
                Some(buffer) => return Poll::Ready(Some((barrier.collected as usize, buffer))),
                None => barrier.collected += 1,
            }
        }
        Poll::Ready(None)
    }

    /// Puts as much of `piece` as fits into a segment of its own, at the alignment that it has now.
    pub(in crate::shuffle::output) fn restore(
        &mut self,
        lane: usize,
        piece: &[u8],
    ) -> Result<usize, EmitError> {
        let start = piece.as_ptr().addr() % ALIGNMENT_MAX;
        let is_usable = |builder: &mut BufferBuilder| {
            builder.position() == 0 && builder.spare().bytes().len() > start
        };
        loop {
            if let Lane::Open(builder) = &mut self.lanes[lane]
                && is_usable(builder)
            {
                // The consumers must know where to start before a flush can show them any bytes.
                self.output.start_open_segment_at(lane as u32, start as u32);
                let mut spare = builder.spare();
                if let Some((padding, room)) = spare.bytes_mut().split_at_mut_checked(start) {
                    let len = piece.len().min(room.len());
                    padding.fill(0);
                    room[..len].copy_from_slice(&piece[..len]);
                    spare.publish(start + len);
                    self.seal(lane);
                    return Ok(len);
                }
            }
            self.renew_between_records(lane, start + piece.len())?;
        }
    }

    pub(super) fn forget_barrier(&mut self) {
        if self.overtaking.take().is_some() {
            self.output.forget_barrier();
        }
    }
}
