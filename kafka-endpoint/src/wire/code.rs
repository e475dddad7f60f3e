//! Kafka's error codes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i16)]
pub(crate) enum Code {
    None = 0,
    OffsetOutOfRange = 1,
    CorruptMessage = 2,
    UnknownTopicOrPartition = 3,
    NotLeaderOrFollower = 6,
    MessageTooLarge = 10,
    OffsetMetadataTooLarge = 12,
    CoordinatorNotAvailable = 15,
    InvalidTopic = 17,
    RecordListTooLarge = 18,
    InvalidRequiredAcks = 21,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    InvalidCommitOffsetSize = 28,
    TopicAuthorizationFailed = 29,
    InvalidTimestamp = 32,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidReplicaAssignment = 39,
    InvalidConfig = 40,
    InvalidRequest = 42,
    PolicyViolation = 44,
    OutOfOrderSequenceNumber = 45,
    InvalidProducerEpoch = 47,
    TransactionalIdAuthorizationFailed = 53,
    KafkaStorageError = 56,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    FetchSessionIdNotFound = 70,
    UnsupportedCompressionType = 76,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    GroupSubscribedToTopic = 86,
    InvalidRecord = 87,
    UnknownTopicId = 100,
}

/// A code, with words for the responses that have room for some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal(pub(crate) Code, pub(crate) Option<&'static str>);

impl Code {
    pub(crate) fn of<T>(outcome: &Result<T, Self>) -> Self {
        outcome.as_ref().err().copied().unwrap_or(Self::None)
    }

    pub(crate) const fn because(self, reason: &'static str) -> Refusal {
        Refusal(self, Some(reason))
    }

    /// The client learns only the code, so the operator is told the rest.
    pub(crate) fn storage(error: impl fmt::Display) -> Self {
        warn!("a Kafka request failed: {error}");
        Self::KafkaStorageError
    }
}

impl Refusal {
    pub(crate) fn of<T>(outcome: &Result<T, Self>) -> Self {
        outcome.as_ref().err().copied().unwrap_or(Code::None.into())
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self(code, None)
    }
}
