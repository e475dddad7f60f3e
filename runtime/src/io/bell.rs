//! Tells whoever is in the seat that there is work, with a system call only if it sleeps.

use std::sync::Arc;
use std::task::Wake;

use super::sync::Alarm;
use super::sync::atomic::{AtomicU8, Ordering};

const QUIET: u8 = 0;
const RUNG: u8 = 1;
const SLEEPING: u8 = 2;

pub(super) struct Bell {
    state: AtomicU8,
    alarm: Alarm,
}

impl Bell {
    pub(super) fn new(alarm: Alarm) -> Self {
        Self { state: AtomicU8::new(RUNG), alarm }
    }

    pub(super) fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == SLEEPING {
            self.alarm.wake().expect("an open event descriptor takes a write");
        }
    }

    pub(super) fn has_rung(&self) -> bool {
        self.state.load(Ordering::Acquire) == RUNG
    }

    /// Call this before doing the work, so that a ring during it is not lost.
    pub(super) fn answer(&self) {
        self.state.swap(QUIET, Ordering::AcqRel);
    }

    /// Returns false if it has rung since it was answered.
    pub(super) fn prepare_to_sleep(&self) -> bool {
        self.state.compare_exchange(QUIET, SLEEPING, Ordering::AcqRel, Ordering::Acquire)
            != Err(RUNG)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}
