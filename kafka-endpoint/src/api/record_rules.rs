//! What a topic asks of each record: a key if it is compacted, and a timestamp near the clock's.

use std::ops::RangeInclusive;

use penstock::batch::{Batch, BatchError, Codecs, NO_TIMESTAMP};

use crate::topics::Policy;
use crate::wire::{Code, Refusal};

/// A batch may have millions of records, and the response must stay small.
const FAULTS_MAX: usize = 100;

const NO_KEY: Refusal = Code::InvalidRecord.because("a record of a compacted topic needs a key");
const UNTIMELY: Refusal = Code::InvalidTimestamp.because(
    "a timestamp is further from the server's clock than message.timestamp.after.max.ms or \
     message.timestamp.before.max.ms allows",
);

/// A record's place in its batch, and the rule that it breaks.
pub(super) type Fault = (i32, Refusal);

pub(super) struct RecordRules {
    needs_keys: bool,
    times: RangeInclusive<i64>,
}

impl RecordRules {
    pub(super) fn new(policy: &Policy, has_append_time: bool) -> Self {
        let now = crate::now();
        let earliest = policy.time_behind_max.map_or(i64::MIN, |limit| now.saturating_sub(limit));
        let latest = now.saturating_add(policy.time_ahead_max);
        let times = if has_append_time { i64::MIN..=i64::MAX } else { earliest..=latest };
        Self { needs_keys: policy.compacts, times }
    }

    /// Whether a batch with this latest timestamp passes without a look at each record.
    pub(super) fn surely_hold(&self, latest: i64) -> bool {
        !self.needs_keys && *self.times.start() == i64::MIN && latest <= *self.times.end()
    }

    pub(super) fn faults(
        &self,
        batch: &Batch<'_>,
        codecs: &mut dyn Codecs,
    ) -> Result<Vec<Fault>, BatchError> {
        let mut faults = Vec::new();
        for (place, record) in (0..).zip(batch.records(codecs)?) {
            let record = record?;
            if self.needs_keys && record.key.is_none() {
                faults.push((place, NO_KEY));
            } else if record.timestamp != NO_TIMESTAMP && !self.times.contains(&record.timestamp) {
                faults.push((place, UNTIMELY));
            }
            if faults.len() == FAULTS_MAX {
                break;
            }
        }
        Ok(faults)
    }
}

/// What the whole batch is refused with. A timestamp weighs more than a key, as with a broker.
pub(super) fn verdict(faults: &[Fault]) -> Option<Refusal> {
    [UNTIMELY, NO_KEY].into_iter().find(|rule| faults.iter().any(|(_, broken)| broken == rule))
}
