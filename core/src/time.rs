//! Time as an argument: the core reads no clock.

use core::ops::Add;
use core::time::Duration;

/// Reads the caller's monotonic clock.
pub(crate) type Clock = fn() -> Instant;

/// A point on the caller's monotonic clock, to the microsecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant {
    micros: u64,
}

impl Instant {
    /// The clock's origin, which may be any moment that stays fixed.
    pub const ORIGIN: Self = Self { micros: 0 };

    pub(crate) const NEVER: Self = Self { micros: u64::MAX };

    /// How long after `earlier` this is, or zero if it is not later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }

    pub(crate) const fn micros(self) -> u64 {
        self.micros
    }

    pub(crate) fn plus_micros(self, micros: u64) -> Self {
        Self { micros: self.micros.saturating_add(micros) }
    }

    /// The first multiple of `period` after this, so that timers of one period fire together.
    #[cfg_attr(not(feature = "std"), inline(never))]
    pub(crate) fn next_multiple(self, period: Duration) -> Self {
        let period = micros(period).max(1);
        Self { micros: (self.micros / period).saturating_add(1).saturating_mul(period) }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates, so `Duration::MAX` means never.
    #[cfg_attr(not(feature = "std"), inline(never))]
    fn add(self, duration: Duration) -> Self {
        self.plus_micros(micros(duration))
    }
}

/// Saturates. `Duration::as_micros` would bring 128-bit arithmetic to a small chip.
#[cfg_attr(not(feature = "std"), inline(never))]
pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into())
}

/// The sooner of two deadlines, where `None` is never.
#[cfg_attr(not(feature = "std"), inline(never))]
pub(crate) fn sooner(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
