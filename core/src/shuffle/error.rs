//! What can go wrong with a partition, a gate or one of their channels.

#[cfg(feature = "std")]
use super::label::Label;
use crate::log::LogError;
use crate::text::{Detail, reason};

/// Why a channel failed. Both of its ends learn the same cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// The producer gave up, for this reason.
    #[error("the producer failed: {0}")]
    ProducerFailed(Detail),
    /// The writer was dropped without being finished.
    #[error("the producer was dropped before it finished")]
    ProducerDropped,
    /// A record larger than a segment was begun and not completed.
    #[error("the producer abandoned a record part-way")]
    RecordAbandoned,
    /// The consumer gave up, for this reason.
    #[error("the consumer failed: {0}")]
    ConsumerFailed(Detail),
    /// The gate was dropped before it had read, or acknowledged, everything.
    #[error("the consumer was dropped before the end")]
    ConsumerDropped,
    /// The attempt was cancelled on the node at either end.
    #[error("the attempt was cancelled")]
    Cancelled,
    /// The node at either end was closed. A producer must wait for delivery before it closes.
    #[error("a node was shut down before the channel had ended")]
    NodeClosed,
    /// The partition was not opened in time, or has been read to its end and forgotten.
    #[error("the partition did not appear in time; check its name and attempt, or wait longer")]
    PartitionNotFound,
    /// The subpartition's index is too high.
    #[error("no such subpartition: the partition has {subpartitions}, counted from 0")]
    NoSuchSubpartition {
        /// How many the partition has.
        subpartitions: u32,
    },
    /// A subpartition can be read only once.
    #[error("another consumer has claimed the subpartition; to read again, start a new attempt")]
    AlreadyClaimed,
    /// The producer's node is at its [`Limits::requests`](crate::Limits::requests) or
    /// [`Limits::fetches`](crate::Limits::fetches).
    #[error("the producer's node serves as many channels as it can; raise its limit")]
    TooManyRequests,
    /// A record exceeds the consumer's [`Limits::record_size_max`](crate::Limits::record_size_max).
    #[error("a record of {len} bytes exceeds the consumer's limit of {limit}; raise the limit")]
    RecordTooLarge {
        /// The record's length.
        len: u32,
        /// The consumer's limit.
        limit: u32,
    },
    /// No connection could be made in time. This is why the last try failed.
    #[error("could not connect: {0}")]
    Unreachable(Detail),
    /// The node that was dialled has another [`Token`](crate::Token), or only one of the two has any.
    #[error("the peer refused the cluster token; give every node the same one")]
    WrongToken,
    /// The connection broke.
    #[error("the connection was lost: {0}")]
    ConnectionLost(Detail),
    /// Not even a heartbeat arrived within the peer timeout.
    #[error("the peer went silent for longer than the peer timeout")]
    PeerSilent,
    /// The peer sent something that no Penstock node would.
    #[error("the protocol was broken: {0}")]
    Protocol(Detail),
    /// The link was closed to make room for another, just as the channel came to use it.
    #[error("the connection was closed to make room for another; raise the limit on links")]
    LinkEvicted,
    /// The node serves no log of that name.
    #[error("there is no such log")]
    NoSuchLog,
    /// A fetch's offset has been deleted, or not yet written.
    #[error("the offset is outside the log, which starts at {start} and ends before {end}")]
    OutOfRange {
        /// The log's first offset.
        start: u64,
        /// The offset that its next record will get.
        end: u64,
    },
    /// Records that were fetched before have since been truncated away, or lost in a crash.
    #[error("the log was cut back to offset {offset} after later records were read")]
    LogTruncated {
        /// Records below this are still those that were read.
        offset: u64,
    },
    /// A fetch's position is of another log, perhaps an earlier one of the same name.
    #[error("the position belongs to another log")]
    OtherLog,
    /// The log is damaged, or its storage has failed.
    #[error("the log cannot be read: {0}")]
    LogUnreadable(Detail),
    /// The partition is on a logged edge, and was asked for as a pipelined one.
    #[error("the partition is logged; read it as a logged edge")]
    Logged,
    /// The partition is on a batch edge, and was asked for as a pipelined one.
    #[error("the partition is on a batch edge; read it as one")]
    Batch,
    /// What a batch edge's producer wrote is missing, cut or damaged, so it must be run again. The
    /// records that have been read from it are sound, but are not all.
    #[error("the producer's output is lost: {0}; run the producer again")]
    OutputLost(Detail),
    /// A logged edge has as much unacknowledged data as it may, or a batch edge's files are as large.
    #[error("the disk budget of {bytes} bytes is used up; raise it, or acknowledge a log sooner")]
    DiskBudget {
        /// The budget.
        bytes: u64,
    },
    /// A logged edge or a batch edge could not be appended to.
    #[error("the log cannot be written: {0}")]
    LogUnwritable(Detail),
    /// The peer, being of a later version, gave a cause that this one does not know.
    #[error("{0}")]
    Other(Detail),
}

/// The failure of one channel.
///
/// On a host, the message of a writer's failure also names the partition, and the consumer's node if
/// the failure came from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "std", error("{label}channel {channel}: {cause}"))]
#[cfg_attr(not(feature = "std"), error("channel {channel}: {cause}"))]
#[non_exhaustive]
pub struct ChannelError {
    /// For a gate, the index of the source. For a partition, that of the subpartition.
    pub channel: usize,
    /// What happened.
    pub cause: Cause,
    #[cfg(feature = "std")]
    pub(super) label: Label,
}

impl ChannelError {
    #[inline(always)]
    pub(super) fn new(channel: usize, cause: Cause) -> Self {
        Self {
            channel,
            cause,
            #[cfg(feature = "std")]
            label: Label::default(),
        }
    }
}

/// Why a partition or gate could not be opened. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum OpenError {
    /// Its guaranteed segments do not fit.
    #[error(
        "{needed} segments are needed and {available} are free; add at least {missing_bytes} \
         bytes of memory, or use smaller segments"
    )]
    #[non_exhaustive]
    OutOfSegments {
        /// The segments that it must be sure of.
        needed: u64,
        /// The segments that are neither promised nor on loan to another.
        available: u32,
        /// How much more memory the node needs for the difference. On a host this allows for the
        /// tables that grow with the memory, so adding it once is enough.
        missing_bytes: u64,
    },
    /// One of the node's tables is full.
    #[error(
        "room for {needed} more {table} is needed and there is room for {available}; raise the limit"
    )]
    #[non_exhaustive]
    OutOfSlots {
        /// The field of [`Limits`](crate::Limits) to raise.
        table: &'static str,
        /// How many adjacent slots are needed.
        needed: usize,
        /// The most that are free.
        available: u32,
    },
    /// A partition of that name is still open, or still being read.
    #[error("the partition is already open on this node; after a restart, use a new attempt")]
    Duplicate,
    /// The node has been closed.
    #[error("the node has been shut down")]
    NodeClosed,
    /// An argument is out of range. The text gives the range.
    #[error("{0}")]
    Invalid(&'static str),
}

impl OpenError {
    #[inline(always)]
    pub(crate) const fn invalid(text: &'static str) -> Self {
        Self::Invalid(reason(text))
    }
}

/// Something that no correct peer sends. It costs the peer its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Violation(&'static str);

impl Violation {
    #[inline(always)]
    pub(crate) const fn new(what: &'static str) -> Self {
        Self(reason(what))
    }
}

impl From<Violation> for Cause {
    fn from(Violation(what): Violation) -> Self {
        Self::Protocol(Detail::new(what))
    }
}

/// Why a record was not written. Other subpartitions are not affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum EmitError {
    /// Backpressure: try again once the subpartition's consumer has read more.
    #[error("subpartition {subpartition} is full; wait for its consumer")]
    Full {
        /// The subpartition that has no room. For a broadcast, its slowest.
        subpartition: usize,
    },
    /// The subpartition has failed for good.
    ///
    /// A broadcast reports each failed subpartition once, and then carries on with the others.
    #[error(transparent)]
    Failed(ChannelError),
    /// The record exceeds [`Limits::record_size_max`](crate::Limits::record_size_max).
    #[error("a record of {len} bytes exceeds the limit of {limit}; raise the limit or split it")]
    TooLarge {
        /// The record's length.
        len: usize,
        /// The node's limit.
        limit: usize,
    },
    /// The record is larger than a segment, so it cannot be written in one step.
    #[error(
        "a record of {len} bytes exceeds a segment of {segment_size}; write it as a `PendingRecord`"
    )]
    SpansSegments {
        /// The record's length.
        len: usize,
        /// The node's segment size.
        segment_size: usize,
    },
    /// Another record is part-way into the subpartition.
    #[error("subpartition {subpartition} is in the middle of a record; complete that one first")]
    MidRecord {
        /// The subpartition.
        subpartition: usize,
    },
    /// The subpartition's index is too high.
    #[error("there is no subpartition {subpartition}: the partition has {subpartitions}")]
    NoSuchSubpartition {
        /// The index that was given, or that a custom route chose.
        subpartition: usize,
        /// How many the partition has.
        subpartitions: usize,
    },
    /// The partition is routed by key, and none was given.
    #[error("this partition is routed by key; emit the record with one")]
    KeyRequired,
    /// Saved data in flight belongs elsewhere, and none of it was written. The text says why.
    #[error("{0}")]
    CannotRestore(&'static str),
    /// The records or the keys of a [`Bulk`](crate::Bulk) are malformed. The text says how.
    #[error("{0}")]
    BadColumn(&'static str),
}

/// Why a gate did not yield its next record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ReadError {
    /// One channel failed. This is reported once, and the others can still be read.
    #[error(transparent)]
    Failed(ChannelError),
    /// Every channel is over, but not all of them ended well: this was the first to fail.
    /// It is returned for ever after, in place of the end.
    #[error("the input is incomplete: {0}")]
    Incomplete(ChannelError),
}

impl ReadError {
    /// The channel that failed, and why.
    pub fn failure(&self) -> ChannelError {
        let (Self::Failed(failure) | Self::Incomplete(failure)) = *self;
        failure
    }
}

impl From<LogError> for Cause {
    /// What the reader of a log is told.
    fn from(error: LogError) -> Self {
        match error {
            LogError::NoSuchLog => Self::NoSuchLog,
            LogError::OutOfRange { start, end } => Self::OutOfRange { start, end },
            LogError::Truncated { offset } => Self::LogTruncated { offset },
            LogError::OtherLog => Self::OtherLog,
            LogError::Damaged(damage) => Self::LogUnreadable(damage.detail()),
            other => Self::LogUnreadable(Detail::new(other)),
        }
    }
}
