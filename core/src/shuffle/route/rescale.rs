//! Who talks to whom on a rescale edge.

use core::ops::Range;

use super::routing::Route;

/// The wiring of an edge on which each producer deals its records to only a few consumers.
///
/// ```
/// use penstock_core::Rescale;
///
/// let edge = Rescale::new(2, 5);
/// assert_eq!(edge.route(0).subpartitions(), 3);
/// // Consumer 4 reads subpartition 1 of producer 1.
/// assert!(edge.sources(4).eq([(1, 1)]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Rescale {
    producers: u64,
    consumers: u64,
}

impl Rescale {
    /// The wiring between that many producers and consumers, as Flink lays it.
    ///
    /// # Panics
    ///
    /// If either count is zero.
    pub const fn new(producers: u32, consumers: u32) -> Self {
        assert!(producers > 0 && consumers > 0, "an edge needs a producer and a consumer");
        Self { producers: producers as u64, consumers: consumers as u64 }
    }

    /// The route of `producer`: round robin from 0 over its own consumers.
    pub fn route(&self, producer: u32) -> Route {
        let fed =
            self.first_consumer(u64::from(producer) + 1) - self.first_consumer(producer.into());
        Route::round_robin(if self.producers >= self.consumers { 1 } else { fed as usize }, false)
    }

    /// The producers that `consumer` reads, each with the subpartition to ask it for.
    pub fn sources(&self, consumer: u32) -> impl Iterator<Item = (u32, usize)> + use<> {
        let consumer = u64::from(consumer);
        let first = consumer * self.producers / self.consumers;
        let (producers, subpartition): (Range<u64>, _) = if self.producers >= self.consumers {
            (first..(consumer + 1) * self.producers / self.consumers, 0)
        } else {
            (first..first + 1, consumer - self.first_consumer(first))
        };
        producers.map(move |producer| (producer as u32, subpartition as usize))
    }

    fn first_consumer(&self, producer: u64) -> u64 {
        (producer * self.consumers).div_ceil(self.producers)
    }
}
