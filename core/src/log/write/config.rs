//! A log's settings.

use core::time::Duration;

use crate::log::error::LogError;

/// When a log rolls, and what it keeps. Kafka's name for each setting is in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct LogConfig {
    /// Tells a new log from every other: a random number, or a count of boots. Not 0.
    ///
    /// A log that has no checkpoint counts as new each time that it is opened.
    pub identity: u64,
    /// The size at which a segment is full, under 2 GiB. 1 GiB by default. (`segment.bytes`)
    pub segment_bytes: u32,
    /// A segment is also full once its records span this much time. 7 days by default.
    /// (`segment.ms`)
    pub segment_age: Duration,
    /// The bytes between two index entries. 4 KiB by default. (`index.interval.bytes`)
    pub index_interval: u32,
    /// Old segments go while at least this much remains. None go by default. (`retention.bytes`)
    pub retention_bytes: Option<u64>,
    /// A segment goes when its latest record is this old. None go by default. (`retention.ms`)
    pub retention_age: Option<Duration>,
    /// Whether records get the time of their append. (`message.timestamp.type`)
    pub log_append_time: bool,
}

impl LogConfig {
    /// The defaults.
    pub const fn new(identity: u64) -> Self {
        Self {
            identity,
            segment_bytes: 1 << 30,
            segment_age: Duration::from_secs(7 * 24 * 3600),
            index_interval: 4096,
            retention_bytes: None,
            retention_age: None,
            log_append_time: false,
        }
    }

    /// Fails if a setting is out of range.
    pub fn check(&self) -> Result<(), LogError> {
        let is_valid = (1..=i32::MAX as u32).contains(&self.segment_bytes);
        is_valid
            .then_some(())
            .ok_or(LogError::invalid("a segment's size must be from 1 byte to under 2 GiB"))
    }
}
