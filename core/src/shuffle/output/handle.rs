//! The writer's way to the shared half of its partition.

use core::ops::Range;
use core::task::{Poll, Waker};

use super::shared::{Output, OutputShape, Refusal};
use super::table::Lane;
use crate::memory::{Buffer, BufferBuilder, Counted, Run};
use crate::shuffle::address::SubpartitionId;
use crate::shuffle::completion::Handle;
use crate::shuffle::effects::Effects;
use crate::shuffle::error::{Cause, ChannelError, EmitError};
use crate::shuffle::lifecycle;
use crate::shuffle::marks::MarkKind;
use crate::shuffle::parts::Parts;
use crate::shuffle::timers::Timer;
use crate::shuffle::watch::Watch;
use crate::time::Instant;

/// A *lane* is where the writer puts records. Each subpartition has its own, except that a broadcast
/// has one that feeds them all.
#[derive(Clone)]
pub(super) struct OutputHandle {
    parts: Counted<Parts>,
    shape: OutputShape,
}

impl OutputHandle {
    pub(super) fn new(parts: Counted<Parts>, shape: OutputShape) -> Self {
        Self { parts, shape }
    }

    pub(super) fn parts(&self) -> &Counted<Parts> {
        &self.parts
    }

    #[inline]
    pub(super) fn is_broadcast(&self) -> bool {
        self.shape.is_broadcast
    }

    /// Whether both are handles on the same partition.
    pub(super) fn is(&self, other: &Self) -> bool {
        self.parts.is(&other.parts) && self.shape.id == other.shape.id
    }

    /// Has `waker` woken if a later call finds that the writer must wait.
    pub(super) fn register(&self, waker: &Waker) {
        self.parts.outputs().waker(self.shape.id.slot, Handle::Main).register(waker);
    }

    /// Takes an empty segment for the lane, with room for a record of `len` bytes.
    pub(super) fn open_segment(
        &self,
        lane: u32,
        len: usize,
        is_mid_record: bool,
    ) -> Result<BufferBuilder, EmitError> {
        let mut builder = loop {
            let opened = self.with(|output, effects| {
                let mut builder = output.allocate(lane, len, is_mid_record, effects)?;
                output.append(lane, &mut builder, len);
                Ok(builder)
            });
            match opened {
                Ok(builder) => break builder,
                Err(Refusal::AskedForLoan) => {}
                Err(Refusal::Failed) => self.report_failure(lane)?,
                Err(Refusal::Full) => {
                    return Err(EmitError::Full { subpartition: self.slowest(lane) });
                }
            }
        };
        for index in self.fed_by(lane).skip(1) {
            self.with(|output, _| output.append(index, &mut builder, len));
        }
        Ok(builder)
    }

    /// Closes the lane's segment, so that its consumers get all of it.
    pub(super) fn seal(&self, lane: u32, builder: BufferBuilder) {
        self.parts.release(builder.into_segment());
        for index in self.fed_by(lane) {
            self.with(|output, effects| output.seal(index, effects));
        }
    }

    pub(super) fn start_open_segment_at(&self, lane: u32, position: u32) {
        for index in self.fed_by(lane) {
            self.with(|output, _| output.start_open_segment_at(index, position));
        }
    }

    pub(super) fn flush_lane(&self, lane: u32) {
        for index in self.fed_by(lane) {
            self.with(|output, effects| output.flush(index, effects));
        }
    }

    pub(super) fn flush(&self) {
        self.parts.flush(self.shape.id);
    }

    pub(super) fn first_failure(&self) -> Option<ChannelError> {
        self.with(|output, _| output.first_failure())
    }

    /// Fails once for each failed subpartition of the lane, and always if none is left.
    pub(super) fn report_failure(&self, lane: u32) -> Result<(), EmitError> {
        let report = |index| self.with(|output, _| output.report_failure(index));
        self.fed_by(lane).try_for_each(report).map_err(EmitError::Failed)
    }

    pub(super) fn is_alive(&self, lane: u32) -> bool {
        self.fed_by(lane).any(|index| self.with(|output, _| output.is_alive(index)))
    }

    /// Whether the writer can go on without waiting. If not, the registered waker is woken when that
    /// may have changed, which may be at once, when the pool grants a loan.
    pub(super) fn poll_available(&self) -> bool {
        loop {
            let (is_available, has_asked) = self.with(|output, effects| {
                (output.poll_available(effects), effects.pool.loan.is_some())
            });
            if !has_asked {
                return is_available;
            }
        }
    }

    pub(super) fn poll_empty(&self) -> bool {
        self.with(|output, _| output.poll_empty())
    }

    /// Puts a mark in every subpartition. `deadline` is when a barrier starts to overtake what is
    /// queued here.
    pub(super) fn push_mark(&self, checkpoint: u64, kind: MarkKind, deadline: Option<Instant>) {
        if deadline.is_some() {
            self.with(|output, _| output.set_outgoing(Some(checkpoint)));
        }
        let is_due = deadline.is_some_and(|deadline| deadline <= self.parts.now());
        for index in 0..self.shape.subpartitions {
            let is_complete = self.with(|output, effects| {
                output.push_mark(index, checkpoint, kind, effects);
                !is_due || output.overtake(index, checkpoint, effects)
            });
            if !is_complete {
                self.parts.overtake(SubpartitionId { output: self.shape.id, index }, checkpoint);
            }
        }
        if let Some(deadline) = deadline.filter(|_| !is_due) {
            self.with(|output, _| output.set_barrier_deadline(deadline));
            self.parts.start_timer(Timer::OutputBarriers, deadline);
        }
    }

    pub(super) fn poll_overtaken(&self, index: u32) -> Poll<Option<Buffer>> {
        let slice = self.with(|output, effects| output.poll_overtaken(index, effects));
        slice.map(|slice| Some(Buffer::new(slice?, self.parts.clone().into_recycler())))
    }

    /// Drops what the last barrier overtook, and stops it from overtaking any more.
    pub(super) fn forget_barrier(&self) {
        self.with(|output, _| output.set_outgoing(None));
        for index in 0..self.shape.subpartitions {
            self.with(|output, effects| output.discard_overtaken(index, effects));
        }
    }

    /// This does nothing to a partition that has been retired.
    pub(super) fn fail_lane(&self, lane: u32, cause: &Cause) {
        for index in self.fed_by(lane) {
            lifecycle::fail_subpartition(
                &self.parts,
                SubpartitionId { output: self.shape.id, index },
                cause,
            );
        }
    }

    pub(super) fn fail(&self, cause: &Cause) {
        lifecycle::fail_output(&self.parts, self.shape.id, cause);
    }

    /// Ends every subpartition. The lanes must be empty.
    pub(super) fn finish(&self, lanes: Run<Lane>) {
        self.parts.outputs().return_lanes(self.shape.id.slot, lanes);
        for index in 0..self.shape.subpartitions {
            self.with(|output, effects| output.finish(index, effects));
        }
    }

    /// Passes the writer's own hold on the partition to a watch.
    pub(super) fn main_watch(&self) -> Watch {
        Watch::of_output(self.parts.clone(), self.shape.id, Handle::Main)
    }

    pub(super) fn open_watch(&self) -> Option<Watch> {
        let is_first = self.with(|output, _| output.add_watch());
        is_first.then(|| Watch::of_output(self.parts.clone(), self.shape.id, Handle::Watch))
    }

    fn fed_by(&self, lane: u32) -> Range<u32> {
        if self.shape.is_broadcast { 0..self.shape.subpartitions } else { lane..lane + 1 }
    }

    /// The subpartition that is to blame for a full lane.
    fn slowest(&self, lane: u32) -> usize {
        if !self.shape.is_broadcast {
            return lane as usize;
        }
        let mut slowest = lane;
        let mut most = 0;
        for index in self.fed_by(lane) {
            let queued = self.with(|output, _| output.queued(index));
            if queued >= most {
                slowest = index;
                most = queued;
            }
        }
        self.with(|output, _| output.note_back_pressure(slowest));
        slowest as usize
    }

    fn with<R>(&self, work: impl FnOnce(&mut Output, &mut Effects) -> R) -> R {
        let Some(result) = self.parts.with_output(self.shape.id, work) else {
            unreachable!("a partition outlives its writer")
        };
        result
    }
}
