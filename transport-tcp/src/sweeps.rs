//! Deciding when to *sweep*, which is to ask the kernel which sockets have news.
//!
//! A caller that spins on a single connection would learn of each record from a sweep, then read it,
//! and then sweep again to be sure that nothing else has come. Reading that socket without asking
//! saves two of those three system calls. Any other news, such as a peer that dials, waits for the
//! next sweep, which the transport's deadline ensures.

use std::time::Duration;

use penstock_core::Instant;

/// How many events busy connections may yield before the kernel is asked about the quiet ones.
const EVENTS_PER_SWEEP: u32 = 32;

/// A caller that waits for events does not come back this often in a row for nothing. One that spins does.
const EMPTY_SWEEPS_OF_A_SPINNER: u32 = 4;

/// How long reading directly may put off a sweep. A caller that sleeps meanwhile may be woken up to
/// a millisecond late, because the kernel's poller counts its timeouts in those.
const DELAY_MAX: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Sweeps {
    last: Option<Instant>,
    events_left: u32,
    empty_in_a_row: u32,
    is_put_off: bool,
}

impl Sweeps {
    pub(crate) fn note_sweep(&mut self, now: Instant, is_empty: bool) {
        self.last = Some(now);
        self.events_left = EVENTS_PER_SWEEP;
        self.empty_in_a_row = if is_empty { self.empty_in_a_row.saturating_add(1) } else { 0 };
        self.is_put_off = false;
    }

    pub(crate) fn note_event(&mut self) {
        self.events_left -= 1;
    }

    pub(crate) fn put_off(&mut self) {
        self.is_put_off = true;
    }

    pub(crate) fn is_overdue(&self) -> bool {
        self.events_left == 0
    }

    /// A clock that has not moved since the last sweep may be too coarse to end the delay.
    pub(crate) fn may_be_put_off(&self, now: Instant) -> bool {
        let is_recent = self.last.is_some_and(|last| last < now && now < last + DELAY_MAX);
        is_recent && self.empty_in_a_row >= EMPTY_SWEEPS_OF_A_SPINNER
    }

    /// When a sweep that has been put off is due.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.last.filter(|_| self.is_put_off).map(|last| last + DELAY_MAX)
    }
}
