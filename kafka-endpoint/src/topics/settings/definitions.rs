//! Every setting that a topic has in Kafka 4.1, and which values of it are honoured.

pub(super) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(super) const DELETE_RETENTION_MS: &str = "delete.retention.ms";
pub(super) const INDEX_INTERVAL_BYTES: &str = "index.interval.bytes";
pub(super) const MAX_COMPACTION_LAG_MS: &str = "max.compaction.lag.ms";
pub(super) const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
pub(super) const MIN_CLEANABLE_DIRTY_RATIO: &str = "min.cleanable.dirty.ratio";
pub(super) const MIN_COMPACTION_LAG_MS: &str = "min.compaction.lag.ms";
pub(super) const RETENTION_BYTES: &str = "retention.bytes";
pub(super) const RETENTION_MS: &str = "retention.ms";
pub(super) const SEGMENT_BYTES: &str = "segment.bytes";
pub(super) const SEGMENT_MS: &str = "segment.ms";
pub(super) const TIMESTAMP_AFTER_MAX_MS: &str = "message.timestamp.after.max.ms";
pub(super) const TIMESTAMP_BEFORE_MAX_MS: &str = "message.timestamp.before.max.ms";
pub(super) const TIMESTAMP_TYPE: &str = "message.timestamp.type";

const NO_LIMIT: &str = "9223372036854775807";

const ONE_NODE: &str = "Penstock is one node, with no replication";
const NO_TIERS: &str = "Penstock has no remote storage";
const AS_SENT: &str = "batches are stored as their producers compressed them";
const SERVER_SYNCS: &str = "the server's setting for syncs applies to all topics";

pub(crate) struct Definition {
    pub(crate) name: &'static str,
    /// The name of the broker's setting that a topic follows unless it has its own, if there is one.
    pub(crate) server_name: Option<&'static str>,
    pub(crate) kind: Kind,
    /// Kafka's default, or for a fixed setting its only value.
    pub(crate) default: &'static str,
    /// Why no other value is honoured, if the setting only restates what Penstock does.
    fixed_because: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Boolean,
    /// A number of 32 bits, with its least value.
    Int(i32),
    /// A number of 64 bits, with its least value.
    Long(i64),
    /// A number from 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// Any of these, with commas between them.
    ListOf(&'static [&'static str]),
}

const fn setting(name: &'static str, kind: Kind, default: &'static str) -> Definition {
    Definition { name, server_name: None, kind, default, fixed_because: None }
}

/// In the order of their names.
pub(super) const DEFINITIONS: &[Definition] = {
    use Kind::{Boolean, Int, ListOf, Long, OneOf, Ratio};
    &[
        setting(CLEANUP_POLICY, ListOf(&["compact", "delete"]), "delete")
            .follows("log.cleanup.policy"),
        setting("compression.gzip.level", Int(-1), "-1")
            .follows("compression.gzip.level")
            .fixed(AS_SENT),
        setting("compression.lz4.level", Int(1), "9")
            .follows("compression.lz4.level")
            .fixed(AS_SENT),
        setting("compression.type", OneOf(&["producer"]), "producer")
            .follows("compression.type")
            .fixed(AS_SENT),
        setting("compression.zstd.level", Int(i32::MIN), "3")
            .follows("compression.zstd.level")
            .fixed(AS_SENT),
        setting(DELETE_RETENTION_MS, Long(0), "86400000")
            .follows("log.cleaner.delete.retention.ms"),
        setting("file.delete.delay.ms", Long(0), "0")
            .follows("log.segment.delete.delay.ms")
            .fixed("a file is unlinked at once, which disturbs no reader"),
        setting("flush.messages", Long(1), NO_LIMIT)
            .follows("log.flush.interval.messages")
            .fixed(SERVER_SYNCS),
        setting("flush.ms", Long(0), NO_LIMIT).fixed(SERVER_SYNCS),
        setting("follower.replication.throttled.replicas", ListOf(&[]), "").fixed(ONE_NODE),
        setting(INDEX_INTERVAL_BYTES, Int(0), "4096").follows("log.index.interval.bytes"),
        setting("leader.replication.throttled.replicas", ListOf(&[]), "").fixed(ONE_NODE),
        setting("local.retention.bytes", Long(-2), "-2")
            .follows("log.local.retention.bytes")
            .fixed(NO_TIERS),
        setting("local.retention.ms", Long(-2), "-2")
            .follows("log.local.retention.ms")
            .fixed(NO_TIERS),
        setting(MAX_COMPACTION_LAG_MS, Long(1), NO_LIMIT)
            .follows("log.cleaner.max.compaction.lag.ms"),
        setting(MAX_MESSAGE_BYTES, Int(0), "1048588").follows("message.max.bytes"),
        setting(TIMESTAMP_AFTER_MAX_MS, Long(0), "3600000")
            .follows("log.message.timestamp.after.max.ms"),
        setting(TIMESTAMP_BEFORE_MAX_MS, Long(0), NO_LIMIT)
            .follows("log.message.timestamp.before.max.ms"),
        setting(TIMESTAMP_TYPE, OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime")
            .follows("log.message.timestamp.type"),
        setting(MIN_CLEANABLE_DIRTY_RATIO, Ratio, "0.5").follows("log.cleaner.min.cleanable.ratio"),
        setting(MIN_COMPACTION_LAG_MS, Long(0), "0").follows("log.cleaner.min.compaction.lag.ms"),
        setting("min.insync.replicas", Int(1), "1").follows("min.insync.replicas").fixed(ONE_NODE),
        setting("preallocate", Boolean, "false")
            .follows("log.preallocate")
            .fixed("a segment's file grows with its records"),
        setting("remote.log.copy.disable", Boolean, "false").fixed(NO_TIERS),
        setting("remote.log.delete.on.disable", Boolean, "false").fixed(NO_TIERS),
        setting("remote.storage.enable", Boolean, "false").fixed(NO_TIERS),
        setting(RETENTION_BYTES, Long(i64::MIN), "-1").follows("log.retention.bytes"),
        setting(RETENTION_MS, Long(-1), "604800000").follows("log.retention.ms"),
        setting(SEGMENT_BYTES, Int(1 << 20), "1073741824").follows("log.segment.bytes"),
        setting("segment.index.bytes", Int(4), "10485760")
            .follows("log.index.size.max.bytes")
            .fixed("every index may grow to that size"),
        setting("segment.jitter.ms", Long(0), "0").fixed("segments are rolled without jitter"),
        setting(SEGMENT_MS, Long(1), "604800000").follows("log.roll.ms"),
        // One node never holds an election, so either value is true to what it does.
        setting("unclean.leader.election.enable", Boolean, "false")
            .follows("unclean.leader.election.enable"),
    ]
};

impl Definition {
    const fn follows(self, server_name: &'static str) -> Self {
        Self { server_name: Some(server_name), ..self }
    }

    const fn fixed(self, reason: &'static str) -> Self {
        Self { fixed_because: Some(reason), ..self }
    }

    pub(super) fn named(name: &str) -> Result<&'static Self, String> {
        let found = DEFINITIONS.iter().find(|it| it.name == name);
        found.ok_or_else(|| format!("a topic has no setting {}", quoted(name)))
    }

    /// Returns the value in its plain spelling, or why it is refused.
    pub(super) fn parse(&self, text: &str) -> Result<String, String> {
        let (name, default) = (self.name, self.default);
        match (self.kind.parse(text.trim()), self.fixed_because) {
            (Some(value), None) => Ok(value),
            (Some(value), Some(_)) if value == default => Ok(value),
            (_, Some(reason)) => Err(format!("{name} can only be {default:?}, because {reason}")),
            (None, None) => {
                Err(format!("{name} must be {}, and not {}", self.kind.describe(), quoted(text)))
            }
        }
    }
}

impl Kind {
    fn parse(self, text: &str) -> Option<String> {
        match self {
            Self::Boolean => Some(text.to_ascii_lowercase().parse::<bool>().ok()?.to_string()),
            Self::Int(least) => {
                Some(text.parse::<i32>().ok().filter(|&it| it >= least)?.to_string())
            }
            Self::Long(least) => {
                Some(text.parse::<i64>().ok().filter(|&it| it >= least)?.to_string())
            }
            Self::Ratio => {
                let ratio = text.parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it))?;
                Some(format!("{ratio:?}"))
            }
            Self::OneOf(words) => words.contains(&text).then(|| text.to_owned()),
            Self::ListOf(words) => {
                let mut list = Vec::new();
                for item in items(text) {
                    if !words.contains(&item) {
                        return None;
                    } else if !list.contains(&item) {
                        list.push(item);
                    }
                }
                Some(list.join(","))
            }
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Int(least) => format!("a whole number from {least} to {}", i32::MAX),
            Self::Long(i64::MIN) => "a whole number".to_owned(),
            Self::Long(least) => format!("a whole number of at least {least}"),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::OneOf(words) => words.join(" or "),
            Self::ListOf(words) => format!("a list of {}", words.join(" and ")),
        }
    }
}

/// The items of a list. An empty text has none.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(move |_| !list.trim().is_empty())
}

/// A client's text for a message, which must stay short and on one line.
fn quoted(text: &str) -> String {
    const CHARACTERS_MAX: usize = 100;
    let mut quoted = format!("{:?}", text.chars().take(CHARACTERS_MAX).collect::<String>());
    if text.chars().nth(CHARACTERS_MAX).is_some() {
        quoted.push_str("...");
    }
    quoted
}
