//! What a topic's settings and the server's come to.

use std::time::Duration;

use penstock::log::{CompactionOptions, LogBuilder};

use super::definitions::*;
use super::{ServerSettings, Settings};

const TIME_AHEAD_MAX_MS: i64 = 3_600_000;

pub(crate) struct Policy {
    pub(crate) own: Settings,
    pub(crate) logs: LogBuilder,
    /// Whether the cleanup policy lets records be deleted from the start of a log.
    pub(crate) deletes: bool,
    /// Whether it has them compacted, for which each record needs a key.
    pub(crate) compacts: bool,
    pub(crate) batch_size_max: usize,
    /// The topic's own size of a segment, which no batch may exceed.
    pub(crate) segment_bytes: Option<usize>,
    /// How many milliseconds a record's timestamp may be ahead of the clock.
    pub(crate) time_ahead_max: i64,
    /// How many milliseconds it may be behind, if there is a limit.
    pub(crate) time_behind_max: Option<i64>,
}

impl Policy {
    /// For settings that a client asks for. They must also suit each other, and this server.
    pub(crate) fn checked(own: Settings, server: &ServerSettings) -> Result<Self, String> {
        let this = Self::new(own, server);
        let ceiling = server.batch_size_ceiling;
        if this.batch_size_max > ceiling {
            return Err(format!("{MAX_MESSAGE_BYTES} can be at most {ceiling} on this server"));
        }
        // The lags are checked even while the topic is not compacted, as a broker does.
        if server.logs.compaction(compaction(&this.own, server)).check().is_err() {
            return Err(format!("{MIN_COMPACTION_LAG_MS} must not exceed {MAX_COMPACTION_LAG_MS}"));
        }
        Ok(this)
    }

    pub(crate) fn new(own: Settings, server: &ServerSettings) -> Self {
        let cleanup = own.get(CLEANUP_POLICY).or(server.get(CLEANUP_POLICY)).unwrap_or_default();
        let deletes = items(cleanup).any(|it| it == "delete");
        let compacts = items(cleanup).any(|it| it == "compact");

        let mut config = server.logs.config();
        // A negative limit stands for none.
        let limit = |name| own.number::<i64>(name).map(|it| u64::try_from(it).ok());
        if let Some(bytes) = limit(RETENTION_BYTES) {
            config.retention_bytes = bytes;
        }
        if let Some(millis) = limit(RETENTION_MS) {
            config.retention_age = millis.map(Duration::from_millis);
        }
        if !deletes {
            config.retention_bytes = None;
            config.retention_age = None;
        }
        if let Some(kind) = own.get(TIMESTAMP_TYPE) {
            config.log_append_time = kind == "LogAppendTime";
        }
        config.segment_bytes = own.number(SEGMENT_BYTES).unwrap_or(config.segment_bytes);
        config.segment_age = duration(&own, SEGMENT_MS).unwrap_or(config.segment_age);
        config.index_interval = own.number(INDEX_INTERVAL_BYTES).unwrap_or(config.index_interval);

        let compaction = compacts.then(|| compaction(&own, server));
        Self {
            logs: server.logs.with_config(config).with_compaction(compaction),
            deletes,
            compacts,
            batch_size_max: own.number(MAX_MESSAGE_BYTES).unwrap_or(server.batch_size_max),
            segment_bytes: own.number(SEGMENT_BYTES),
            time_ahead_max: own.number(TIMESTAMP_AFTER_MAX_MS).unwrap_or(TIME_AHEAD_MAX_MS),
            time_behind_max: own.number(TIMESTAMP_BEFORE_MAX_MS).filter(|&it| it < i64::MAX),
            own,
        }
    }

    /// For a log of the embedder's, which has the settings that it was opened with.
    pub(in crate::topics) fn of_lent(server: &ServerSettings) -> Self {
        Self { compacts: false, ..Self::new(Settings::default(), server) }
    }

    /// Whether the topic's logs delete or compact records even while no client uses them.
    pub(in crate::topics) fn cleans_up(&self) -> bool {
        let config = self.logs.config();
        config.retention_age.is_some() || config.retention_bytes.is_some() || self.compacts
    }
}

fn duration(own: &Settings, name: &str) -> Option<Duration> {
    own.number(name).map(Duration::from_millis)
}

fn compaction(own: &Settings, server: &ServerSettings) -> CompactionOptions {
    let mut options = server.logs.compaction_options().unwrap_or_default();
    if let Some(time) = duration(own, DELETE_RETENTION_MS) {
        options = options.tombstone_retention(time);
    }
    if let Some(lag) = duration(own, MIN_COMPACTION_LAG_MS) {
        options = options.min_lag(lag);
    }
    if let Some(lag) = duration(own, MAX_COMPACTION_LAG_MS) {
        options = options.max_lag(lag);
    }
    if let Some(ratio) = own.number(MIN_CLEANABLE_DIRTY_RATIO) {
        options = options.min_dirty_ratio(ratio);
    }
    options
}
