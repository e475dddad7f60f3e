//! The endpoint's settings under Kafka's names. A topic follows them where it has none of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock::batch::BATCH_SIZE_MAX;
use penstock::log::LogBuilder;

use super::definitions::*;
use crate::EndpointBuilder;

pub(crate) struct ServerSettings {
    pub(super) logs: LogBuilder,
    pub(super) batch_size_max: usize,
    /// The most that a topic may raise its largest batch to.
    pub(super) batch_size_ceiling: usize,
    /// By the name of the topic's setting.
    values: BTreeMap<&'static str, String>,
}

impl ServerSettings {
    pub(crate) fn of(endpoint: &EndpointBuilder) -> Self {
        let (config, compaction) = (endpoint.logs.config(), endpoint.logs.compaction_options());
        let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
        let bytes = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
        let policy = if compaction.is_some() { "compact,delete" } else { "delete" };
        let time = if config.log_append_time { "LogAppendTime" } else { "CreateTime" };

        let defaults = DEFINITIONS.iter().map(|it| (it.name, it.default.to_owned()));
        let mut values: BTreeMap<_, _> = defaults.collect();
        values.extend([
            (CLEANUP_POLICY, policy.to_owned()),
            (INDEX_INTERVAL_BYTES, config.index_interval.to_string()),
            (MAX_MESSAGE_BYTES, endpoint.batch_size_max.to_string()),
            (RETENTION_BYTES, config.retention_bytes.map_or(-1, bytes).to_string()),
            (RETENTION_MS, config.retention_age.map_or(-1, millis).to_string()),
            (SEGMENT_BYTES, config.segment_bytes.to_string()),
            (SEGMENT_MS, millis(config.segment_age).to_string()),
            (TIMESTAMP_TYPE, time.to_owned()),
        ]);
        if let Some(compaction) = compaction.map(|options| options.config()) {
            values.extend([
                (DELETE_RETENTION_MS, millis(compaction.tombstone_retention).to_string()),
                (MAX_COMPACTION_LAG_MS, compaction.max_lag.map_or(i64::MAX, millis).to_string()),
                (MIN_CLEANABLE_DIRTY_RATIO, format!("{:?}", compaction.min_dirty_ratio)),
                (MIN_COMPACTION_LAG_MS, millis(compaction.min_lag).to_string()),
            ]);
        }
        Self {
            logs: endpoint.logs,
            batch_size_max: endpoint.batch_size_max,
            batch_size_ceiling: BATCH_SIZE_MAX.min(endpoint.request_memory / 3),
            values,
        }
    }

    /// Every setting that a topic can have, with the value that it has by default.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static Definition, &str)> {
        DEFINITIONS.iter().map(|definition| (definition, &*self.values[definition.name]))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }
}
