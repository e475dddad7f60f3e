//! Kafka's names for its requests, so that the operator is told which one was refused.

use std::fmt;

use crate::wire::Decoder;

/// In the order of their keys, as of Kafka 4.1.
const NAMES: &str = "\
    Produce Fetch ListOffsets Metadata LeaderAndIsr StopReplica UpdateMetadata ControlledShutdown \
    OffsetCommit OffsetFetch FindCoordinator JoinGroup Heartbeat LeaveGroup SyncGroup \
    DescribeGroups ListGroups SaslHandshake ApiVersions CreateTopics DeleteTopics DeleteRecords \
    InitProducerId OffsetForLeaderEpoch AddPartitionsToTxn AddOffsetsToTxn EndTxn WriteTxnMarkers \
    TxnOffsetCommit DescribeAcls CreateAcls DeleteAcls DescribeConfigs AlterConfigs \
    AlterReplicaLogDirs DescribeLogDirs SaslAuthenticate CreatePartitions CreateDelegationToken \
    RenewDelegationToken ExpireDelegationToken DescribeDelegationToken DeleteGroups ElectLeaders \
    IncrementalAlterConfigs AlterPartitionReassignments ListPartitionReassignments OffsetDelete \
    DescribeClientQuotas AlterClientQuotas DescribeUserScramCredentials AlterUserScramCredentials \
    Vote BeginQuorumEpoch EndQuorumEpoch DescribeQuorum AlterPartition UpdateFeatures Envelope \
    FetchSnapshot DescribeCluster DescribeProducers BrokerRegistration BrokerHeartbeat \
    UnregisterBroker DescribeTransactions ListTransactions AllocateProducerIds \
    ConsumerGroupHeartbeat ConsumerGroupDescribe ControllerRegistration GetTelemetrySubscriptions \
    PushTelemetry AssignReplicasToDirs ListConfigResources DescribeTopicPartitions \
    ShareGroupHeartbeat ShareGroupDescribe ShareFetch ShareAcknowledge AddRaftVoter \
    RemoveRaftVoter UpdateRaftVoter InitializeShareGroupState ReadShareGroupState \
    WriteShareGroupState DeleteShareGroupState ReadShareGroupStateSummary StreamsGroupHeartbeat \
    StreamsGroupDescribe DescribeShareGroupOffsets AlterShareGroupOffsets DeleteShareGroupOffsets";

/// The kind and the version of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestName {
    key: i16,
    version: i16,
}

impl RequestName {
    /// `None` if the request is too short to say.
    pub(crate) fn of(request: &[u8]) -> Option<Self> {
        let (key, version) = Decoder::new(request).get().ok()?;
        Some(Self { key, version })
    }
}

impl fmt::Display for RequestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, version } = *self;
        match usize::try_from(key).ok().and_then(|index| NAMES.split(' ').nth(index)) {
            Some(name) => write!(f, "{name} version {version}"),
            None => write!(f, "request {key} version {version}"),
        }
    }
}
