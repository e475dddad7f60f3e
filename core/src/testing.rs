//! What the unit tests share.

use std::boxed::Box;

use proptest::test_runner::{Config, RngSeed};

use crate::memory::{Carver, Counted, Region};

/// Builds something from a scratch region, which the first value keeps alive.
pub(crate) fn carve<T>(build: impl FnOnce(&mut Carver) -> T) -> (Counted<()>, T) {
    Region::new(Box::leak(Box::new([0; 8192]))).share(|carver| ((), build(carver)))
}

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
