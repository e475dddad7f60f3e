//! The writer of one log of a logged edge.

use core::fmt;
use core::ops::Deref;

use super::Control;
use crate::batch::{Batch, NoCodecs};
use crate::log::{Extent, FetchRequest, Log, LogError, Position, Start, Storage, View};
use crate::shuffle::Event;

/// What a producer keeps of the logs that an earlier run left.
///
/// A consumer that has read beyond what is kept gets an error when it resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restore {
    /// The producer starts over. That is an error once anything has been released.
    Nothing,
    /// Everything up to and including the barrier of this checkpoint.
    Checkpoint(u64),
    /// For a producer that has finished, or can tell by the offsets where to go on.
    Everything,
}

impl Restore {
    /// The offset at which this cuts the log.
    pub fn offset(self, view: View<'_>) -> Result<u64, LogError> {
        let (start, end) = (view.extent().start_offset(), view.extent().end_offset());
        match self {
            Self::Nothing if start > 0 => Err(LogError::Invalid(
                "records have been acknowledged, so it cannot start over; restore a checkpoint",
            )),
            Self::Nothing => Ok(0),
            Self::Everything => {
                let failed = is_before(view, end, |it| matches!(it, Control::Failed(_)))?;
                Ok(end - u64::from(failed))
            }
            Self::Checkpoint(checkpoint) => after_barrier(view, checkpoint)?.ok_or(
                LogError::Invalid("that checkpoint's barrier is not in the log; restore another"),
            ),
        }
    }
}

/// A log that holds one subpartition. Each `now` is in milliseconds since 1970.
pub struct LoggedSubpartition<S> {
    log: Log<S>,
    /// The offset of [`Control::End`], once there is one.
    end: Option<u64>,
    bytes: u64,
}

impl<S: Deref<Target: Storage + Sized>> LoggedSubpartition<S> {
    /// Cuts `log` at the [`offset`](Restore::offset) that it is restored to. `buffer` is as for
    /// [`Log::open`].
    pub fn new(mut log: Log<S>, offset: u64, buffer: &mut [u8]) -> Result<Self, LogError> {
        let (next, view) = (log.truncate(offset, buffer)?, log.view());
        let last = next - u64::from(is_before(view, next, |it| it == Control::Acknowledged)?);
        let end = is_before(view, last, |it| it == Control::End)?.then(|| last - 1);
        Ok(Self { end, bytes: view.bytes()?, log })
    }

    /// Adds a batch of records that is fresh from a builder.
    pub fn append(&mut self, batch: &Batch<'_>, now: i64) -> Result<(), LogError> {
        if self.end.is_some() {
            return Err(LogError::Invalid("the producer had finished; restore an earlier point"));
        }
        self.write(batch, now)
    }

    /// Adds an event or an ending, unless the log has ended. `buffer` has
    /// [`Control::BUFFER_SIZE`] bytes, or fewer if events are small.
    pub fn append_control(
        &mut self,
        control: Control<'_>,
        now: i64,
        buffer: &mut [u8],
    ) -> Result<(), LogError> {
        if self.end.is_some() {
            return Ok(());
        }
        let offset = self.log.extent().end_offset();
        if control == Control::End {
            // The end outlives the records, and must not keep their segment.
            self.log.roll()?;
        }
        control.write(now, buffer, |batch| self.write(batch, now))??;
        self.end = (control == Control::End).then_some(offset);
        Ok(())
    }

    /// Deletes what a consumer at `position` has read, a segment at a time. `publish` gets the new
    /// extent, for readers on other threads, before any file goes.
    pub fn release(
        &mut self,
        position: Position,
        now: i64,
        publish: impl FnOnce(&Extent),
    ) -> Result<(), LogError> {
        self.log.extent().check(position)?;
        let is_final = self.end.is_some_and(|end| end < position.offset);
        let offset = self.end.map_or(position.offset, |end| end.min(position.offset));
        if is_final && !self.is_acknowledged() {
            let buffer = &mut [0; Control::SMALL];
            Control::Acknowledged.write(now, buffer, |batch| self.write(batch, now))??;
            self.log.sync()?;
        }
        // The producer may yet be restored to a barrier that the consumer has just passed.
        let is_barrier = |it: Control<'_>| matches!(it, Control::Event(Event::Barrier(_)));
        let kept = !is_final && is_before(self.log.view(), offset, is_barrier)?;
        self.log.hide_before(offset - u64::from(kept))?;
        publish(self.log.extent());
        self.log.remove_hidden()?;
        self.bytes = self.log.view().bytes()?;
        Ok(())
    }

    /// The offset of [`Control::End`], once there is one. A consumer that has read it is at the next.
    pub fn end(&self) -> Option<u64> {
        self.end
    }

    /// The offset of its end, or else the one that its next record will get.
    pub fn end_offset(&self) -> u64 {
        self.end.unwrap_or(self.log.extent().end_offset())
    }

    /// Whether it has ended, and a consumer has acknowledged all of it.
    pub fn is_acknowledged(&self) -> bool {
        self.end.is_some_and(|end| end + 1 < self.log.extent().end_offset())
    }

    /// The size of its segments' batches.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How far the log may be read.
    pub fn extent(&self) -> &Extent {
        self.log.extent()
    }

    /// As [`Log::sync`].
    pub fn sync(&mut self) -> Result<(), LogError> {
        self.log.sync()
    }

    /// As [`Log::close`].
    pub fn close(&mut self) -> Result<(), LogError> {
        self.log.close()
    }

    fn write(&mut self, batch: &Batch<'_>, now: i64) -> Result<(), LogError> {
        self.log.append(batch, now, &mut NoCodecs)?;
        self.bytes += batch.header().size() as u64;
        Ok(())
    }
}

/// Where a fetch from a log that has its [`end`](LoggedSubpartition::end) there is to start. A consumer
/// that has read the end is given it again, since nothing else would ever come.
pub fn start_within(start: Start, end: u64, extent: &Extent) -> Result<Start, LogError> {
    match start {
        Start::Resume(position) if position.offset == end + 1 => {
            extent.check(position).map(|()| Start::Resume(Position { offset: end, ..position }))
        }
        Start::Offset(offset) | Start::Resume(Position { offset, log: 0, .. }) if offset > end => {
            Err(LogError::OutOfRange { start: extent.start_offset(), end })
        }
        start => Ok(start),
    }
}

/// Whether the log has a control batch just before `offset`, and `is_wanted` is true of it.
fn is_before(
    view: View<'_>,
    offset: u64,
    is_wanted: impl FnOnce(Control<'_>) -> bool,
) -> Result<bool, LogError> {
    if offset <= view.extent().start_offset() {
        return Ok(false);
    }
    let (plan, mut buffer) =
        (view.plan(&FetchRequest::new(Start::Offset(offset - 1)))?, [0; Control::SMALL]);
    let len = plan.range.map_or(Ok(0), |range| range.read(&mut buffer))?;
    let batch = Batch::parse(&buffer[..len])?;
    Ok(batch.as_ref().and_then(Control::read).is_some_and(is_wanted))
}

/// Looks in the newest segments first, since that is where a recent checkpoint is.
fn after_barrier(view: View<'_>, checkpoint: u64) -> Result<Option<u64>, LogError> {
    let is_it = |it: Control<'_>| matches!(it, Control::Event(Event::Barrier(barrier)) if barrier.checkpoint == checkpoint);
    for segment in view.segments_newest_first() {
        let mut found = Ok(None);
        view.scan(segment, |_, header| {
            if header.is_control() {
                let offset = header.next_offset();
                found = is_before(view, offset, is_it).map(|is_it| is_it.then_some(offset));
            }
            found == Ok(None)
        })?;
        if found != Ok(None) {
            return found;
        }
    }
    Ok(None)
}

impl<S> fmt::Debug for LoggedSubpartition<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoggedSubpartition").field("log", &self.log).finish_non_exhaustive()
    }
}
