//! Running the node's timers: periodic flushes and debloating, and the deadlines of requests and barriers.

use super::address::{Consumer, InputId, OutputId, SubpartitionId};
use super::completion::Handle;
use super::input::debloat::DEBLOAT_EVERY;
use super::lifecycle;
use super::metrics;
use super::parts::Parts;
use super::timers::Timer;
use crate::linking;
use crate::time::{Instant, sooner};

/// Runs the timers for the first driver. It remembers when the next is due, so that most polls take
/// no lock.
#[derive(Default)]
pub(crate) struct Ticker {
    next: Option<Instant>,
}

impl Ticker {
    /// A timer has been started that the last tick did not know of.
    pub(crate) fn note_new_timer(&mut self) {
        self.next = Some(Instant::ORIGIN);
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.next
    }

    /// Does what is due.
    #[inline(never)]
    pub(crate) fn tick(&mut self, parts: &Parts, now: Instant) {
        // A node without a clock takes the time from its last tick.
        if parts.clock().is_some() && self.next.is_none_or(|next| now < next) {
            return;
        }
        let mut next = parts.timers().with(|timers| {
            timers.tick(now);
            timers.next()
        });
        if next.is_some_and(|next| next <= now) {
            for timer in Timer::ALL {
                if parts.timers().with(|timers| timers.take_due(timer, now))
                    && let Some(again) = run(parts, timer, now)
                {
                    parts.timers().with(|timers| timers.start(timer, again));
                }
            }
            next = parts.timers().with(|timers| timers.next());
        }
        self.next = next;
    }
}

/// Returns when the timer is due again.
fn run(parts: &Parts, timer: Timer, now: Instant) -> Option<Instant> {
    let partitions = || {
        let slots = parts.directory().with(|directory| directory.partition_slots());
        slots.filter_map(|slot| parts.outputs().with_slot(slot, |output| Some(output?.shape().id)))
    };
    let gates = || parts.inputs().gate_slots();
    match timer {
        Timer::Flush if linking::PARTITIONS.is_set() => {
            let last = parts.timers().with(|timers| timers.note_flush(now));
            partitions().map(|id| flush(parts, id, last, now)).fold(None, sooner)
        }
        Timer::Requests => {
            let views = parts.directory().with(|directory| directory.view_indexes());
            views.map(|index| lifecycle::check_wait(parts, index, now)).fold(None, sooner)
        }
        Timer::OutputBarriers if linking::EVENTS.is_set() => {
            partitions().map(|id| overtake(parts, id, now)).fold(None, sooner)
        }
        Timer::GateAlarms if linking::GATES.is_set() => {
            gates().map(|slot| ring_alarm(parts, slot, now)).fold(None, sooner)
        }
        Timer::Debloat if linking::GATES.is_set() => {
            gates().map(|slot| debloat(parts, slot, now)).fold(None, sooner)
        }
        _ => None,
    }
}

/// Flushes the partition if a multiple of its interval has passed since the `last` run.
fn flush(parts: &Parts, id: OutputId, last: Instant, now: Instant) -> Option<Instant> {
    let interval = parts.outputs().with(id, |output| output.flush_interval())??;
    if last.next_multiple(interval) <= now {
        parts.flush(id);
    }
    Some(now.next_multiple(interval))
}

fn overtake(parts: &Parts, id: OutputId, now: Instant) -> Option<Instant> {
    let (due, later, subpartitions) = parts.outputs().with(id, |output| {
        (output.take_due_barrier(now), output.barrier_deadline(), output.shape().subpartitions)
    })?;
    if let Some(checkpoint) = due {
        for index in 0..subpartitions {
            parts.overtake(SubpartitionId { output: id, index }, checkpoint);
        }
    }
    later
}

fn ring_alarm(parts: &Parts, slot: u32, now: Instant) -> Option<Instant> {
    let (has_rung, later) =
        parts.inputs().with_queue(slot, |queue| (queue.ring_alarm_if_due(now), queue.alarm()))?;
    if has_rung {
        parts.inputs().waker(slot, Handle::Main).wake();
    }
    later
}

fn debloat(parts: &Parts, slot: u32, now: Instant) -> Option<Instant> {
    let debloats = parts.inputs().with_queue(slot, |queue| queue.buffer_size().is_some())?;
    if !debloats {
        return None;
    }
    let head: InputId = parts.inputs().with_slot(slot, |input| input.map(|input| input.id()))?;
    let channels = || {
        lifecycle::members(parts, head)
            .flat_map(|(_, it)| (0..it.channels).map(move |offset| it.first.plus(offset)))
    };
    let in_flight = channels().filter_map(|channel| metrics::input(parts, channel));
    let in_flight = in_flight.map(|input| u64::from(input.queued) + u64::from(input.backlog)).sum();
    if let Some(size) = parts.inputs().with_queue(slot, |queue| queue.debloat(in_flight, now))? {
        for channel in channels() {
            parts.with_channel(channel, |input, offset, effects| {
                input.set_buffer_size(offset, size, effects)
            });
            lifecycle::set_buffer_size(parts, Consumer::Local(channel), size);
        }
    }
    Some(now + DEBLOAT_EVERY)
}
