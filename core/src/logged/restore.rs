//! Where a restarted producer cuts its log.

use super::control::Control;
use crate::batch::Batch;
use crate::log::{FetchRequest, LogError, Start, View};
use crate::shuffle::Event;

/// What a producer keeps of the logs that an earlier run left.
///
/// A consumer that has read beyond what is kept gets an error when it resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Restore {
    /// The producer starts over. That is an error once anything has been released.
    Nothing,
    /// Everything up to and including the barrier of this checkpoint.
    Checkpoint(u64),
    /// For a producer that can tell by the offsets where to go on. Where there are no logs at all,
    /// it starts at offset 0.
    Everything,
    /// For a producer that has finished, and only serves its logs again. It is an error unless
    /// every log is there and has its end.
    Finished,
}

impl Restore {
    /// The offset at which this cuts the log.
    ///
    /// Opening a log to write accepts a last segment that something else has cut short. To have
    /// that refused, first ask this of a [discovered](crate::log::Extent::discover) extent.
    pub fn offset(self, view: View<'_>) -> Result<u64, LogError> {
        let extent = view.extent();
        let end = extent.end_offset();
        match self {
            Self::Nothing if extent.start_offset() > 0 => Err(LogError::invalid(
                "records have been acknowledged, so it cannot start over; restore a checkpoint",
            )),
            Self::Nothing => Ok(0),
            Self::Checkpoint(checkpoint) => after_barrier(view, checkpoint)?.ok_or(
                LogError::invalid("that checkpoint's barrier is not in the log; restore another"),
            ),
            Self::Everything | Self::Finished if extent.has_shrunk() => Err(LogError::invalid(
                "its last segment was cut after it had been synced; restore a checkpoint from \
                 before the cut, or repair the log to go on with what is left",
            )),
            Self::Everything => {
                let failed = is_before(view, end, |it| matches!(it, Control::Failed(_)))?;
                Ok(end - u64::from(failed))
            }
            Self::Finished => match end_before(view, end)? {
                Some(_) => Ok(end),
                None => Err(LogError::invalid(
                    "the log has no end; run its producer again, from a checkpoint or the start",
                )),
            },
        }
    }
}

/// The offset of [`Control::End`], if a log that stops before `next` has one.
pub(super) fn end_before(view: View<'_>, next: u64) -> Result<Option<u64>, LogError> {
    let is_acknowledged = is_before(view, next, |it| it == Control::Acknowledged)?;
    let after_end = next - u64::from(is_acknowledged);
    Ok(is_before(view, after_end, |it| it == Control::End)?.then(|| after_end - 1))
}

/// Whether the log has a control batch just before `offset`, and `is_wanted` is true of it.
pub(super) fn is_before(
    view: View<'_>,
    offset: u64,
    is_wanted: impl FnOnce(Control<'_>) -> bool,
) -> Result<bool, LogError> {
    if offset <= view.extent().start_offset() {
        return Ok(false);
    }
    let plan = view.plan(&FetchRequest::new(Start::Offset(offset - 1)))?;
    let mut buffer = [0; Control::SMALL];
    let len = plan.range.map_or(Ok(0), |range| range.read(&mut buffer))?;
    let batch = Batch::parse(&buffer[..len])?;
    Ok(batch.as_ref().and_then(Control::read).is_some_and(is_wanted))
}

/// Looks in the newest segments first, since that is where a recent checkpoint is.
fn after_barrier(view: View<'_>, checkpoint: u64) -> Result<Option<u64>, LogError> {
    let is_it = |control: Control<'_>| match control {
        Control::Event(Event::Barrier(barrier)) => barrier.checkpoint == checkpoint,
        _ => false,
    };
    for segment in view.segments_newest_first() {
        let mut found = Ok(None);
        let scanned = view.scan(segment, |_, header| {
            if header.is_control() {
                let offset = header.next_offset();
                found = is_before(view, offset, is_it).map(|is_it| is_it.then_some(offset));
            }
            found == Ok(None)
        });
        // Damage after the barrier is in the part that is cut off.
        if found != Ok(None) {
            return found;
        }
        scanned?;
    }
    Ok(None)
}
