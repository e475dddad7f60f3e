//! Claiming subpartitions, ending channels, and retiring what nothing needs any more.
//!
//! Each of these steps touches several parts, one lock after another, and other threads may act in
//! between. So every step is safe to repeat, and ignores what has ended meanwhile.

use super::address::{ChannelId, Consumer, InputId, OutputId, SubpartitionId};
use super::completion::{Handle, Outcome};
use super::directory::{Request, Resolution, Wait};
use super::effects::{Effects, Notification};
use super::error::{Cause, ChannelError, OpenError};
use super::id::{Attempt, PartitionId};
use super::input::shared::{Input, Member};
#[cfg(feature = "std")]
use super::label::Label;
use super::output::shared::Output;
use super::parts::Parts;
use super::timers::Timer;
use crate::linking;
use crate::time::Instant;

/// Opens the consumer's view, and claims its subpartition as soon as there is one.
pub(crate) fn request(parts: &Parts, consumer: Consumer, request: &Request) {
    let hash = request.partition.digest();
    parts.directory().with(|directory| directory.open_view(consumer, request, hash));
    resolve(parts, consumer);
}

/// Serves the consumers that waited for the partition or tombstone in `slot`, oldest first.
pub(super) fn serve_waiting_consumers(parts: &Parts, slot: u32) {
    while let Some(consumer) = parts.directory().with(|directory| directory.unpark_for(slot)) {
        resolve(parts, consumer);
    }
}

/// Leaves a tombstone under `name`.
pub(super) fn refuse(parts: &Parts, name: &PartitionId, cause: &Cause) -> Result<(), OpenError> {
    linking::PARTITIONS.set();
    let hash = name.digest();
    let id = parts.directory().with(|directory| directory.reserve(name, hash))?;
    bury(parts, id, cause);
    Ok(())
}

fn bury(parts: &Parts, id: OutputId, cause: &Cause) {
    parts.outputs().bury(id, cause);
    parts.directory().with(|directory| directory.bury(id.slot));
    serve_waiting_consumers(parts, id.slot);
}

fn resolve(parts: &Parts, consumer: Consumer) {
    loop {
        let id = match parts.directory().with(|directory| directory.resolve(consumer)) {
            Resolution::Claim(id) if linking::PARTITIONS.is_set() => id,
            Resolution::NodeClosed => return fail_view(parts, consumer, &Cause::NodeClosed),
            _ => return start_waiting(parts, consumer),
        };
        match parts.outputs().claim(id, consumer) {
            Some(Ok(())) => return confirm(parts, consumer, id),
            Some(Err(cause)) => return fail_view(parts, consumer, &cause),
            None => parts.directory().with(|directory| directory.hide(id.output)),
        }
    }
}

fn confirm(parts: &Parts, consumer: Consumer, id: SubpartitionId) {
    match parts.directory().with(|directory| directory.confirm(consumer, id)) {
        Ok(buffer_size) => {
            parts.with_output(id.output, |output, effects| {
                output.confirm(id.index, buffer_size, effects)
            });
        }
        // The consumer went away while its claim was being made, and could not tell the producer.
        Err(()) => fail_subpartition(parts, id, &Cause::ConsumerDropped),
    }
}

fn start_waiting(parts: &Parts, consumer: Consumer) {
    if !linking::DRIVER.is_set() {
        return;
    }
    // Without a clock, the wait starts when the driver next runs the timer.
    let Some(clock) = parts.clock() else {
        return parts.start_timer(Timer::Requests, Instant::ORIGIN);
    };
    let index = parts.directory().with(|directory| directory.index(consumer));
    if let Some(deadline) = check_wait(parts, index, clock()) {
        parts.start_timer(Timer::Requests, deadline);
    }
}

/// Fails the view with this index if it has been parked for too long. Otherwise this returns when
/// it will have been.
pub(super) fn check_wait(parts: &Parts, index: u32, now: Instant) -> Option<Instant> {
    match parts.directory().with(|directory| directory.check_wait(index, now))? {
        Wait::Until(deadline) => return Some(deadline),
        Wait::Expired(consumer) => fail_view(parts, consumer, &Cause::PartitionNotFound),
    }
    None
}

/// Asks the consumer's producer on this node to fill its segments only so far.
pub(crate) fn set_buffer_size(parts: &Parts, consumer: Consumer, size: u32) {
    if let Some(id) = parts.directory().with(|directory| directory.set_buffer_size(consumer, size))
    {
        parts.outputs().with(id.output, |output| output.set_buffer_size(id.index, size));
    }
}

/// The producer's side ends the view, and its consumer is told why.
fn fail_view(parts: &Parts, consumer: Consumer, cause: &Cause) {
    if !parts.directory().with(|directory| directory.fail_view(consumer, cause)) {
        return;
    }
    match consumer {
        Consumer::Local(channel) if linking::GATES.is_set() => {
            parts.with_channel(channel, |input, offset, effects| {
                input.settle(offset, Err(cause), effects)
            });
        }
        _ => parts.notify(Notification { consumer, is_urgent: true }),
    }
}

/// The consumer's side ends the view: it has acknowledged the end, or it is gone.
pub(crate) fn close_view(parts: &Parts, consumer: Consumer, outcome: Outcome<'_>) {
    let Some(id) = parts.directory().with(|directory| directory.close_view(consumer)) else {
        return;
    };
    if linking::PARTITIONS.is_set() {
        // A producer that hears of its success may open something else at once. So its segments go
        // back to the pool in a step of their own, before it can hear.
        if outcome.is_ok() {
            parts.with_output(id.output, |output, effects| {
                output.release_account(id.index, effects)
            });
        }
        settle_subpartition(parts, id, outcome);
    }
}

/// Ends a channel of this node for good, and tells its producer and its reader.
pub(super) fn settle_channel(parts: &Parts, channel: ChannelId, outcome: Outcome<'_>) {
    close_view(parts, Consumer::Local(channel), outcome);
    parts.with_channel(channel, |input, offset, effects| input.settle(offset, outcome, effects));
}

pub(super) fn fail_subpartition(parts: &Parts, id: SubpartitionId, cause: &Cause) {
    if let Some(consumer) = settle_subpartition(parts, id, Err(cause)) {
        fail_view(parts, consumer, cause);
    }
}

fn settle_subpartition(
    parts: &Parts,
    id: SubpartitionId,
    outcome: Outcome<'_>,
) -> Option<Consumer> {
    #[cfg(feature = "std")]
    if outcome.is_err() {
        label_failure(parts, id, None);
    }
    change_output(parts, id.output, |output, effects| output.settle(id.index, outcome, effects))?
}

/// Adds the names of the partition, and of the peer in this slot, to the writer's error. Only a
/// subpartition's first label counts.
#[cfg(feature = "std")]
pub(crate) fn label_failure(parts: &Parts, id: SubpartitionId, peer: Option<u32>) {
    let is_needed = parts.outputs().with(id.output, |it| it.unset_label(id.index).is_some());
    if is_needed != Some(true) {
        return;
    }
    let open = parts.directory().with(|directory| directory.open_partition(id.output.slot));
    let Some((partition, _)) = open else { return };
    let label = match peer.map(|peer| parts.peers().with(|peers| peers.name(peer))) {
        Some(name) if name.as_bytes().is_empty() => {
            Label::new(format_args!("writing {partition} to a node without a name"))
        }
        Some(name) => Label::new(format_args!("writing {partition} to {name}")),
        None => Label::new(format_args!("writing {partition}")),
    };
    parts.outputs().with(id.output, |it| it.unset_label(id.index).map(|place| *place = label));
}

pub(super) fn fail_output(parts: &Parts, output: OutputId, cause: &Cause) {
    let count = parts.outputs().with(output, |output| output.shape().subpartitions);
    for index in 0..count.unwrap_or(0) {
        fail_subpartition(parts, SubpartitionId { output, index }, cause);
    }
}

/// Fails every partition, channel and waiting request of `attempt`, or with `None` all there are.
pub(crate) fn fail_all(parts: &Parts, attempt: Option<Attempt>, cause: &Cause) {
    let is_doomed = |partition: &PartitionId| attempt.is_none_or(|it| it == partition.attempt_id());
    if linking::PARTITIONS.is_set() {
        for slot in parts.directory().with(|directory| directory.partition_slots()) {
            let partition = parts.directory().with(|directory| directory.open_partition(slot));
            if let Some((_, output)) = partition.filter(|(name, _)| is_doomed(name)) {
                fail_output(parts, output, cause);
            }
        }
    }
    if linking::GATES.is_set() {
        for channel in
            parts.inputs().channel_indexes().filter_map(|index| parts.inputs().channel_at(index))
        {
            let counts = parts.inputs().with_channel(channel, |input, offset| {
                input.counts(offset).filter(|_| input.is_open())
            });
            // A fetch belongs to no attempt.
            if counts
                .flatten()
                .is_some_and(|it| it.source.map_or(attempt.is_none(), |(name, _)| is_doomed(&name)))
            {
                settle_channel(parts, channel, Err(cause));
            }
        }
    }
    for index in parts.directory().with(|directory| directory.view_indexes()) {
        if let Some(consumer) =
            parts.directory().with(|directory| directory.unpark_of_attempt(index, attempt))
        {
            fail_view(parts, consumer, cause);
        }
    }
}

/// Fails everything, and lets nothing more be opened.
pub(crate) fn close(parts: &Parts) {
    parts.directory().with(|directory| directory.close());
    fail_all(parts, None, &Cause::NodeClosed);
}

pub(super) fn release_output(parts: &Parts, id: OutputId, handle: Handle) {
    parts.outputs().waker(id.slot, handle).clear();
    change_output(parts, id, |output, _| output.remove_handle(handle));
}

/// Runs a call that may leave the partition unused, and then retires it if it has.
fn change_output<R>(
    parts: &Parts,
    id: OutputId,
    work: impl FnOnce(&mut Output, &mut Effects) -> R,
) -> Option<R> {
    let (result, must_retire) = parts
        .with_output(id, |output, effects| (work(output, effects), output.take_retirement()))?;
    if must_retire {
        retire_output(parts, id);
    }
    Some(result)
}

fn retire_output(parts: &Parts, id: OutputId) {
    let suspects = parts
        .outputs()
        .with(id, |output| output.first_failure().map(|_| output.shape().subpartitions));
    let unheard =
        |index| parts.outputs().with(id, |output| output.unheard_failure(index)).flatten();
    let unheard = (0..suspects.flatten().unwrap_or(0)).find_map(unheard);
    parts.outputs().remove(id.slot);
    match unheard {
        Some(cause) => bury(parts, id, &cause),
        None => parts.directory().with(|directory| directory.remove(id.slot)),
    }
}

/// The gates of the union that starts with `head`.
pub(super) fn members(parts: &Parts, head: InputId) -> impl Iterator<Item = (InputId, Member)> {
    let member = move |id| parts.inputs().with(id, |input| (id, input.member()));
    core::iter::successors(member(head), move |(_, last)| member(last.next?))
}

/// A union fails as soon as any channel does, and succeeds when all have been acknowledged.
pub(super) fn gate_outcome(parts: &Parts, head: InputId) -> Option<Result<(), ChannelError>> {
    let mut is_settled = true;
    for (id, _) in members(parts, head) {
        match parts.inputs().with(id, |input| input.outcome()).flatten() {
            Some(Err(failure)) => return Some(Err(failure)),
            outcome => is_settled &= outcome.is_some(),
        }
    }
    is_settled.then_some(Ok(()))
}

pub(super) fn release_gate(parts: &Parts, head: InputId, handle: Handle) {
    parts.inputs().waker(head.slot, handle).clear();
    if parts.inputs().with(head, |input| input.remove_handle(handle)) == Some(true) {
        for (id, _) in members(parts, head) {
            if parts.inputs().with(id, Input::abandon) == Some(true) {
                parts.inputs().remove(id.slot);
            }
        }
    }
}

/// The channel's driver is done with it, and has taken it out of its own lists.
pub(crate) fn detach_channel(parts: &Parts, channel: ChannelId) {
    let entry = parts.inputs().entry(channel.index);
    if let Some(peer) = entry.peer() {
        entry.set_peer(None);
        parts.release_peer(peer);
    }
    let retired =
        parts.inputs().with_channel(channel, |input, _| input.detach().then(|| input.id().slot));
    if let Some(slot) = retired.flatten() {
        parts.inputs().remove(slot);
    }
}
