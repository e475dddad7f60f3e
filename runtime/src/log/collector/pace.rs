//! How much a session fetches at once, how long it waits, and when it syncs and acknowledges.

use std::time::{Duration, Instant};

/// A backlog is synced and acknowledged after this many bytes, or after this long.
const SYNC_BYTES: usize = 4 << 20;
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Nothing is acknowledged during an answer, so a slow link gets answers as small as this.
const FETCH_BYTES_MIN: u32 = 16 << 10;

/// A fetch waits this long for a record. A chip that has none can sleep meanwhile.
const WAIT_MAX: Duration = Duration::from_secs(60);

/// An acknowledgement that was refused is repeated after this long, and then ever less often.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_millis(250);

pub(super) struct Pace {
    fetch_bytes: u32,
    /// How many acknowledgements in a row have been refused.
    refusals: u32,
    has_backlog: bool,
    unsynced_bytes: usize,
    synced_at: Instant,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            fetch_bytes: FETCH_BYTES_MIN,
            refusals: 0,
            has_backlog: false,
            unsynced_bytes: 0,
            synced_at: Instant::now(),
        }
    }

    pub(super) fn fetch_bytes(&self) -> u32 {
        self.fetch_bytes
    }

    pub(super) fn wait(&self) -> Duration {
        match self.refusals {
            0 => WAIT_MAX,
            count => {
                WAIT_AFTER_REFUSAL.saturating_mul(2u32.saturating_pow(count - 1)).min(WAIT_MAX)
            }
        }
    }

    pub(super) fn is_sync_due(&self) -> bool {
        !self.has_backlog
            || self.unsynced_bytes >= SYNC_BYTES
            || self.synced_at.elapsed() >= SYNC_INTERVAL
    }

    /// An answer has brought `bytes` in the time `taken`.
    pub(super) fn note_answer(&mut self, bytes: usize, taken: Duration, has_backlog: bool) {
        self.unsynced_bytes += bytes;
        self.has_backlog = has_backlog;
        if taken > SYNC_INTERVAL {
            self.fetch_bytes = (self.fetch_bytes / 2).max(FETCH_BYTES_MIN);
        } else if has_backlog && taken < SYNC_INTERVAL / 2 {
            self.fetch_bytes = (self.fetch_bytes * 2).min(SYNC_BYTES as u32);
        }
    }

    /// The position has moved without an answer, so the next fetch may have to wait.
    pub(super) fn note_jump(&mut self) {
        self.has_backlog = false;
    }

    pub(super) fn note_sync(&mut self) {
        self.unsynced_bytes = 0;
        self.synced_at = Instant::now();
    }

    pub(super) fn note_acknowledgement(&mut self, was_taken: bool) {
        self.refusals = if was_taken { 0 } else { self.refusals.saturating_add(1) };
    }
}
