//! The host's monotonic clock in the core's terms.

use std::sync::LazyLock;
use std::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn now() -> penstock_core::Instant {
    to_core(Instant::now())
}

pub(super) fn to_core(instant: Instant) -> penstock_core::Instant {
    penstock_core::Instant::ORIGIN + instant.saturating_duration_since(*ORIGIN)
}

/// `None` is never.
pub(super) fn from_core(instant: penstock_core::Instant) -> Option<Instant> {
    ORIGIN.checked_add(instant.since(penstock_core::Instant::ORIGIN))
}
