//! Compaction's settings.

use core::time::Duration;

use crate::log::error::LogError;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// What compaction keeps, and when it is due. Kafka's name for each setting is in brackets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct CompactionConfig {
    /// How long a *tombstone*, a record with a key and a null value, stays after the first compaction
    /// that has come to it. A day by default. (`delete.retention.ms`)
    pub tombstone_retention: Duration,
    /// A segment is left alone until its latest record is this old. 0 by default.
    /// (`min.compaction.lag.ms`)
    pub min_lag: Duration,
    /// Compaction is due once a record has waited this long for it. There is no limit by default.
    /// (`max.compaction.lag.ms`)
    pub max_lag: Option<Duration>,
    /// Compaction is also due once more than this share of the bytes has not been compacted yet.
    /// 0.5 by default. (`min.cleanable.dirty.ratio`)
    pub min_dirty_ratio: f64,
    /// How long the headers of a producer's last five batches stay once their records have gone. They
    /// let a server know a retry. A day by default. (`producer.id.expiration.ms`)
    pub producer_retention: Duration,
}

impl CompactionConfig {
    #[doc(hidden)]
    pub const MAP_BYTES_MIN: usize = 4096;

    /// The defaults.
    pub const fn new() -> Self {
        Self {
            tombstone_retention: DAY,
            min_lag: Duration::ZERO,
            max_lag: None,
            min_dirty_ratio: 0.5,
            producer_retention: DAY,
        }
    }

    /// Fails if a setting is out of range.
    pub fn check(&self) -> Result<(), LogError> {
        if !(0.0..=1.0).contains(&self.min_dirty_ratio) {
            return Err(LogError::invalid("the dirty ratio must be from 0 to 1"));
        }
        if self.max_lag.is_some_and(|max_lag| max_lag < self.min_lag) {
            return Err(LogError::invalid("compaction's greatest lag must not be below its least"));
        }
        Ok(())
    }
}

impl Default for CompactionConfig {
    fn default() -> Self {
        Self::new()
    }
}
