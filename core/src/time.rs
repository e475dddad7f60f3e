//! Time as an argument: the core reads no clock.

use core::ops::Add;
use core::time::Duration;

/// A point on the caller's monotonic clock, to the microsecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant {
    micros: u64,
}

impl Instant {
    /// The clock's origin, which may be any moment that stays fixed.
    pub const ORIGIN: Self = Self { micros: 0 };

    /// How long after `earlier` this is, or zero if it is not later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }

    /// The first multiple of `period` after this, so that timers of one period fire together.
    pub(crate) fn next_multiple(self, period: Duration) -> Self {
        let period = micros(period).max(1);
        Self { micros: (self.micros / period).saturating_add(1).saturating_mul(period) }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates, so `Duration::MAX` means never.
    fn add(self, duration: Duration) -> Self {
        Self { micros: self.micros.saturating_add(micros(duration)) }
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// The sooner of two deadlines, where `None` is never.
pub(crate) fn sooner(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
