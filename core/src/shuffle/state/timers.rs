//! Periodic flushes and debloating, and the deadlines of requests and barriers.

use core::time::Duration;

use super::meters::DEBLOAT_EVERY;
use super::view::Wait;
use super::{Partition, State, Waiter};
use crate::shuffle::{Cause, Flush};
use crate::time::{Instant, sooner};

/// Rounding deadlines up to this lets one scan expire many requests.
const REQUEST_GRAIN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Timers {
    /// The shortest flush interval that has been opened since the last tick.
    new_interval: Option<Duration>,
    new_requests: bool,
    last_flush: Instant,
    next_flush: Option<Instant>,
    next_expiry: Option<Instant>,
    next_barrier: Option<Instant>,
    next_debloat: Option<Instant>,
    /// Whether either of the last two has been brought forward since the last tick.
    moved: bool,
    pub(super) last_tick: Instant,
}

impl State {
    pub(super) fn start_flush_timer(&mut self, interval: Duration) {
        let shortest = self.timers.new_interval.get_or_insert(interval);
        *shortest = interval.min(*shortest);
        self.wakers.wake(Waiter::Driver);
    }

    pub(super) fn start_request_timer(&mut self) {
        self.timers.new_requests = true;
        self.wakers.wake(Waiter::Driver);
    }

    pub(super) fn start_barrier_timer(&mut self, deadline: Instant) {
        if self.timers.next_barrier.is_none_or(|next| deadline < next) {
            (self.timers.next_barrier, self.timers.moved) = (Some(deadline), true);
            self.wakers.wake(Waiter::Driver);
        }
    }

    pub(super) fn start_debloat_timer(&mut self) {
        self.timers.next_debloat = self.timers.next_debloat.or(Some(self.now() + DEBLOAT_EVERY));
        self.timers.moved = true;
        self.wakers.wake(Waiter::Driver);
    }

    /// Whether a timer has been started that the last tick did not know of.
    pub(crate) fn has_new_timer(&self) -> bool {
        self.timers.new_interval.is_some() || self.timers.new_requests || self.timers.moved
    }

    /// Does what is due, and returns when more will be.
    #[inline(never)]
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Instant> {
        (self.timers.last_tick, self.timers.moved) = (now, false);
        if self.timers.next_barrier.is_some_and(|due| due <= now) {
            self.timers.next_barrier = self.expire_barriers(now);
        }
        if self.timers.next_debloat.is_some_and(|due| due <= now) {
            let any = self.gates.ids().fold(false, |any, slot| self.debloat(slot, now) | any);
            self.timers.next_debloat = any.then_some(now + DEBLOAT_EVERY);
        }
        if let Some(interval) = self.timers.new_interval.take() {
            let first = Some(now.next_multiple(interval));
            self.timers.next_flush = sooner(self.timers.next_flush, first);
        }
        if core::mem::take(&mut self.timers.new_requests) {
            self.stamp_requests(now);
        }
        if self.timers.next_flush.is_some_and(|due| due <= now) {
            self.timers.next_flush = self.flush_due_partitions(now);
        }
        if self.timers.next_expiry.is_some_and(|due| due <= now) {
            self.timers.next_expiry = self.expire_requests(now);
        }
        let Timers { next_flush, next_expiry, next_barrier, next_debloat, .. } = self.timers;
        [next_flush, next_expiry, next_barrier, next_debloat].into_iter().flatten().min()
    }

    fn expire_barriers(&mut self, now: Instant) -> Option<Instant> {
        let mut next = None;
        for slot in self.partitions.ids() {
            match self.partitions.get(slot).and_then(|it| it.outgoing?.deadline) {
                Some(deadline) if deadline <= now => self.overtake(slot),
                later => next = sooner(next, later),
            }
        }
        for slot in self.gates.ids() {
            match self.gates.get(slot).and_then(|it| it.alignment.deadline) {
                Some((checkpoint, deadline)) if deadline <= now => {
                    self.let_overtake(slot, checkpoint)
                }
                later => next = sooner(next, later.map(|(_, deadline)| deadline)),
            }
        }
        next
    }

    fn flush_due_partitions(&mut self, now: Instant) -> Option<Instant> {
        let last = core::mem::replace(&mut self.timers.last_flush, now);
        let mut next = None;
        for slot in self.partitions.ids() {
            let Some(interval) = self.partitions.get(slot).and_then(timed_flush) else { continue };
            if last.next_multiple(interval) <= now {
                let _the_writer_hears_of_failures = self.flush_partition(slot);
            }
            next = sooner(next, Some(now.next_multiple(interval)));
        }
        next
    }

    /// New requests are at the front of the list.
    fn stamp_requests(&mut self, now: Instant) {
        let mut next = self.parked.front();
        while let Some(view) = next {
            let wait = self.views[view].wait_mut();
            let Wait::For(duration) = *wait else { return };
            let deadline = (now + duration).next_multiple(REQUEST_GRAIN);
            *wait = Wait::Until(deadline);
            self.timers.next_expiry = sooner(self.timers.next_expiry, Some(deadline));
            next = self.parked_chain.next(view);
        }
    }

    fn expire_requests(&mut self, now: Instant) -> Option<Instant> {
        let (mut next, mut earliest) = (self.parked.front(), None);
        while let Some(view) = next {
            next = self.parked_chain.next(view);
            match *self.views[view].wait_mut() {
                Wait::Until(deadline) if deadline > now => {
                    earliest = sooner(earliest, Some(deadline))
                }
                _ => self.fail_view(view, Cause::PartitionNotFound),
            }
        }
        earliest
    }
}

/// The flush interval of a partition that is still being written.
fn timed_flush(partition: &Partition) -> Option<Duration> {
    let Flush::Every(interval) = partition.flush else { return None };
    (partition.lanes.is_none() && !partition.subpartitions.is_empty()).then_some(interval)
}
