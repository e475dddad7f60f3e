//! Events, checkpoints and overdraft on the writer's side.

use core::task::{Context, Poll};

use super::{ResultPartition, fits};
use crate::memory::Buffer;
use crate::shuffle::framing::Header;
use crate::shuffle::state::{Kind, Lane, Owner, State, Waiter};
use crate::shuffle::{EVENT_SIZE_MAX, EmitError, Event};

impl ResultPartition {
    /// Writes `event` to every subpartition that has not failed, or to none.
    ///
    /// A barrier or a cancel marker needs no room, and sends everything before it on its way. Other
    /// events wait for a flush, as records do. A new barrier drops what is left of the last one's
    /// [in-flight data](Self::poll_in_flight), and so does its own cancel marker.
    pub fn try_emit_event(&mut self, event: Event<'_>) -> Result<(), EmitError> {
        if let Some(subpartition) =
            self.lanes.iter().position(|lane| matches!(lane, Lane::MidRecord(_)))
        {
            return Err(EmitError::MidRecord { subpartition });
        }
        let mark = match event {
            Event::Barrier(barrier) => Some((barrier.checkpoint, Some(barrier.overtake_after))),
            Event::Cancel(checkpoint) => Some((checkpoint, None)),
            _ => None,
        };
        let Some((checkpoint, timeout)) = mark.filter(|_| !self.barriers_in_stream) else {
            return event.encode(|code, bytes| self.emit_in_stream(code, bytes, mark.is_some()));
        };
        let (slot, lanes) = (self.backing.slot, &mut self.lanes);
        self.backing.exchange.with(|state| {
            lanes
                .iter_mut()
                .enumerate()
                .for_each(|(index, lane)| state.seal_lane(slot, index, lane));
            state.emit_mark(slot, checkpoint, |now| {
                timeout.map_or(Kind::Cancel, |it| Kind::Barrier(it.map(|it| now + it)))
            });
        });
        Ok(())
    }

    /// The next piece of what the last barrier overtook, with its subpartition. `None` means that
    /// there is no more, and `Pending` that the barrier has neither left nor timed out.
    ///
    /// Each piece holds its segment, so collect them promptly, also while waiting for room.
    pub fn poll_in_flight(&mut self, cx: &mut Context<'_>) -> Poll<Option<(usize, Buffer)>> {
        let (exchange, slot) = (&self.backing.exchange, self.backing.slot);
        let next =
            exchange.check_or_wait(Waiter::Handle(Owner::Partition(slot)), cx.waker(), |state| {
                state.next_overtaken(slot)
            });
        next.map_or(Poll::Pending, |next| {
            Poll::Ready(next.map(|(index, slice)| (index, exchange.own(slice))))
        })
    }

    /// Writes a saved piece again, and returns how many of its bytes fitted. Restore every piece,
    /// in order, before emitting anything.
    ///
    /// Records keep their alignment if `piece` is at the same address as before, modulo
    /// [`ALIGNMENT_MAX`](crate::ALIGNMENT_MAX).
    pub fn try_restore(&mut self, subpartition: usize, piece: &[u8]) -> Result<usize, EmitError> {
        let index = self.lane_index(subpartition)?;
        let (slot, lane) = (self.backing.slot, &mut self.lanes[index]);
        self.backing.exchange.with(|state| state.restore_lane(slot, index, lane, piece))
    }

    /// Ready when none of the [overdraft](crate::PartitionOptions::overdraft) is in use, so that
    /// that many more segments can be written, to any subpartitions, without waiting. With no
    /// overdraft, it is ready when no subpartition is out of room.
    pub fn poll_available(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let owner = Owner::Partition(self.backing.slot);
        let check = |state: &mut State| state.is_available(self.backing.slot).then_some(());
        self.backing
            .exchange
            .check_or_wait(Waiter::Handle(owner), cx.waker(), check)
            .map_or(Poll::Pending, Poll::Ready)
    }

    /// Sends everything on its way, and is ready when no consumer holds any of it: it has been read,
    /// or has left the node.
    pub fn poll_taken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (slot, lanes) = (self.backing.slot, &mut self.lanes);
        let check = |state: &mut State| {
            lanes
                .iter_mut()
                .enumerate()
                .for_each(|(index, lane)| state.seal_lane(slot, index, lane));
            state.holds_nothing(slot).then_some(())
        };
        self.backing
            .exchange
            .check_or_wait(Waiter::Handle(Owner::Partition(slot)), cx.waker(), check)
            .map_or(Poll::Pending, Poll::Ready)
    }

    fn emit_in_stream(&mut self, code: u8, bytes: &[u8], seal: bool) -> Result<(), EmitError> {
        let (len, limit) = (bytes.len(), EVENT_SIZE_MAX.min(self.segment_size));
        if len > limit {
            return Err(EmitError::TooLarge { len, limit });
        }
        let lanes = if self.route.is_broadcast() { 1 } else { self.lanes.len() };
        for index in 0..lanes {
            while !self.lanes[index].between_records().is_some_and(|it| fits(it, 1, len)) {
                match self.renew(index, len) {
                    Err(EmitError::Failed(_)) if !self.backing.is_alive(index) => break,
                    Err(EmitError::Failed(_)) | Ok(()) => {}
                    Err(full) => return Err(full),
                }
            }
        }
        for index in 0..lanes {
            let Some(builder) = self.lanes[index].between_records() else { continue };
            if let Some(mut spare) = builder.spare_exact(Header::EVENT_SIZE + len) {
                Header::write_event(code, bytes, spare.bytes_mut());
                spare.publish(Header::EVENT_SIZE + len);
                self.record_ended(index, seal);
            }
        }
        Ok(())
    }
}
