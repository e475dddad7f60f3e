//! A sound request of each kind, in any version, with an element in each of its arrays.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use penstock_core::batch::{BatchBuilder, NewRecord, ProducerStamp};

/// Each placeholder is as long as what replaces it.
pub(super) const TOPIC_ID: [u8; 16] = *b"the id of topic ";
pub(super) const GROUP: &str = "my group";
pub(super) const MEMBER: &str = "the group's first";

const TOPIC_RESOURCE: i8 = 2;
/// A consumer's subscription to the topic `t`.
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff");

/// The message with these fields, and the defaults for the others.
macro_rules! new {
    ($message:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$message>::default();
        $(message.$field = $value;)*
        message
    }};
}

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// The encoder refuses a field that its version lacks, unless it has the default.
fn only_if<T: Default>(is_in_version: bool, value: T) -> T {
    if is_in_version { value } else { T::default() }
}

fn topic_id<T: TryFrom<Vec<u8>, Error: std::fmt::Debug>>() -> T {
    TOPIC_ID.to_vec().try_into().expect("sixteen bytes")
}

pub(super) fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header = new!(RequestHeader { request_api_key: R::KEY, request_api_version: version });
    let mut bytes = Vec::new();
    header.encode(&mut bytes, R::header_version(version)).expect("a header");
    request.encode(&mut bytes, version).expect("the fields of that version");
    bytes
}

pub(super) fn request(key: i16, version: i16) -> Vec<u8> {
    let groups = || vec![text(GROUP), text("g")];
    match ApiKey::try_from(key).expect("one of Kafka's requests") {
        ApiKey::Produce if version < 3 => old_produce(version),
        ApiKey::Produce => encode(version, &produce()),
        ApiKey::Fetch => encode(version, &fetch(version)),
        ApiKey::ListOffsets => encode(version, &list_offsets(version)),
        ApiKey::Metadata if version >= 12 => encode(version, &metadata_by_id()),
        ApiKey::Metadata => encode(version, &metadata()),
        ApiKey::OffsetCommit => encode(version, &offset_commit()),
        ApiKey::OffsetFetch => encode(version, &offset_fetch(version)),
        ApiKey::OffsetDelete => encode(version, &offset_delete()),
        ApiKey::FindCoordinator => encode(version, &find_coordinator(version)),
        ApiKey::JoinGroup => encode(version, &join(version, GROUP, MEMBER)),
        ApiKey::SyncGroup => encode(version, &sync()),
        ApiKey::Heartbeat => encode(version, &heartbeat()),
        ApiKey::LeaveGroup => encode(version, &leave(version)),
        ApiKey::ListGroups => encode(version, &list_groups(version)),
        ApiKey::DescribeGroups => {
            encode(version, &new!(DescribeGroupsRequest { groups: groups() }))
        }
        ApiKey::DeleteGroups => {
            encode(version, &new!(DeleteGroupsRequest { groups_names: groups() }))
        }
        ApiKey::ApiVersions => encode(version, &ApiVersionsRequest::default()),
        ApiKey::InitProducerId => {
            encode(version, &new!(InitProducerIdRequest { transactional_id: None }))
        }
        ApiKey::CreateTopics => encode(version, &create_topics()),
        ApiKey::DeleteTopics => encode(version, &delete_topics(version)),
        ApiKey::CreatePartitions => encode(version, &create_partitions()),
        ApiKey::DeleteRecords => encode(version, &delete_records()),
        ApiKey::DescribeConfigs => encode(version, &describe_configs()),
        ApiKey::AlterConfigs => encode(version, &alter_configs()),
        ApiKey::IncrementalAlterConfigs => encode(version, &incremental_alter_configs()),
        ApiKey::DescribeLogDirs => encode(version, &describe_log_dirs()),
        other => panic!("the endpoint serves {other:?}, so add a sample of it"),
    }
}

fn produce() -> ProduceRequest {
    use produce_request::*;
    let mut batch = BatchBuilder::new([0; 128]);
    batch.producer(ProducerStamp { id: 1, epoch: 0, sequence: 0 });
    batch.push(&NewRecord::new(b"value").key(b"key").timestamp(1)).expect("room");
    let batch = Bytes::copy_from_slice(batch.finish().expect("a batch").bytes());
    let partitions = vec![new!(PartitionProduceData { records: Some(batch) })];
    let topic = new!(TopicProduceData { name: text("t"), partition_data: partitions });
    new!(ProduceRequest { acks: 1, topic_data: vec![topic] })
}

/// The encoder no longer has these versions, which only lack the transactional id.
fn old_produce(version: i16) -> Vec<u8> {
    let mut request = encode(3, &produce());
    request[2..4].copy_from_slice(&version.to_be_bytes());
    request.drain(10..12);
    request
}

fn fetch(version: i16) -> FetchRequest {
    use fetch_request::*;
    let partitions = vec![new!(FetchPartition { partition_max_bytes: 1000 })];
    let topic = new!(FetchTopic { topic: text("t"), topic_id: topic_id(), partitions: partitions });
    new!(FetchRequest { min_bytes: 1, isolation_level: version as i8 % 2, topics: vec![topic] })
}

fn list_offsets(version: i16) -> ListOffsetsRequest {
    use list_offsets_request::*;
    let partitions = (-4..=1).map(|time| new!(ListOffsetsPartition { timestamp: time }));
    let topic = new!(ListOffsetsTopic { name: text("t"), partitions: partitions.collect() });
    new!(ListOffsetsRequest { isolation_level: only_if(version >= 2, 1), topics: vec![topic] })
}

/// It makes the topic `t`.
pub(super) fn metadata() -> MetadataRequest {
    let topic = new!(metadata_request::MetadataRequestTopic { name: Some(text("t")) });
    new!(MetadataRequest { topics: Some(vec![topic]) })
}

fn metadata_by_id() -> MetadataRequest {
    let topic = new!(metadata_request::MetadataRequestTopic { name: None, topic_id: topic_id() });
    new!(MetadataRequest { topics: Some(vec![topic]) })
}

fn offset_commit() -> OffsetCommitRequest {
    use offset_commit_request::*;
    let partitions = vec![new!(OffsetCommitRequestPartition { committed_offset: 1 })];
    let topic = new!(OffsetCommitRequestTopic { name: text("t"), partitions: partitions });
    new!(OffsetCommitRequest { group_id: text("g"), topics: vec![topic] })
}

fn offset_fetch(version: i16) -> OffsetFetchRequest {
    use offset_fetch_request::*;
    if version < 8 {
        let topic = new!(OffsetFetchRequestTopic { name: text("t"), partition_indexes: vec![0] });
        return new!(OffsetFetchRequest { group_id: text("g"), topics: Some(vec![topic]) });
    }
    let topic = new!(OffsetFetchRequestTopics { name: text("t"), partition_indexes: vec![0] });
    let group = |topics| new!(OffsetFetchRequestGroup { group_id: text("g"), topics: topics });
    new!(OffsetFetchRequest { groups: vec![group(Some(vec![topic])), group(None)] })
}

fn offset_delete() -> OffsetDeleteRequest {
    use offset_delete_request::*;
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    let topic = new!(OffsetDeleteRequestTopic { name: text("t"), partitions: partitions });
    new!(OffsetDeleteRequest { group_id: text(GROUP), topics: vec![topic] })
}

fn find_coordinator(version: i16) -> FindCoordinatorRequest {
    match version {
        ..4 => new!(FindCoordinatorRequest { key: text("g") }),
        _ => new!(FindCoordinatorRequest { coordinator_keys: vec![text("g")] }),
    }
}

pub(super) fn join(version: i16, group: &str, member: &str) -> JoinGroupRequest {
    use join_group_request::*;
    let protocol = new!(JoinGroupRequestProtocol { name: text("range"), metadata: SUBSCRIPTION });
    new!(JoinGroupRequest {
        group_id: text(group),
        member_id: text(member),
        group_instance_id: only_if(version >= 5, Some(text("i"))),
        session_timeout_ms: 6000,
        rebalance_timeout_ms: 6000,
        protocol_type: text("consumer"),
        protocols: vec![protocol],
        reason: Some(text("why")),
    })
}

fn sync() -> SyncGroupRequest {
    use sync_group_request::*;
    let own =
        new!(SyncGroupRequestAssignment { member_id: text(MEMBER), assignment: SUBSCRIPTION });
    new!(SyncGroupRequest {
        group_id: text(GROUP),
        member_id: text(MEMBER),
        generation_id: 1,
        protocol_type: Some(text("consumer")),
        protocol_name: Some(text("range")),
        assignments: vec![own],
    })
}

fn heartbeat() -> HeartbeatRequest {
    new!(HeartbeatRequest { group_id: text(GROUP), member_id: text(MEMBER), generation_id: 1 })
}

fn leave(version: i16) -> LeaveGroupRequest {
    let member = new!(leave_group_request::MemberIdentity { member_id: text(MEMBER) });
    match version {
        ..3 => new!(LeaveGroupRequest { group_id: text(GROUP), member_id: text(MEMBER) }),
        _ => new!(LeaveGroupRequest { group_id: text(GROUP), members: vec![member] }),
    }
}

fn list_groups(version: i16) -> ListGroupsRequest {
    new!(ListGroupsRequest { states_filter: only_if(version >= 4, vec![text("Empty")]) })
}

fn create_topics() -> CreateTopicsRequest {
    use create_topics_request::*;
    let policy =
        new!(CreatableTopicConfig { name: text("cleanup.policy"), value: Some(text("compact")) });
    let counted = new!(CreatableTopic {
        name: text("t"),
        num_partitions: 1,
        replication_factor: 1,
        configs: vec![policy],
    });
    let placed = new!(CreatableTopic {
        name: text("u"),
        num_partitions: -1,
        replication_factor: -1,
        assignments: vec![new!(CreatableReplicaAssignment { broker_ids: vec![BrokerId(1)] })],
    });
    new!(CreateTopicsRequest { topics: vec![counted, placed] })
}

fn delete_topics(version: i16) -> DeleteTopicsRequest {
    use delete_topics_request::*;
    let by_id = new!(DeleteTopicState { name: None, topic_id: topic_id() });
    let by_name = new!(DeleteTopicState { name: Some(text("u")) });
    match version {
        ..6 => new!(DeleteTopicsRequest { topic_names: vec![text("t")] }),
        _ => new!(DeleteTopicsRequest { topics: vec![by_id, by_name] }),
    }
}

fn create_partitions() -> CreatePartitionsRequest {
    use create_partitions_request::*;
    let nodes = vec![new!(CreatePartitionsAssignment { broker_ids: vec![BrokerId(1)] })];
    let topic = new!(CreatePartitionsTopic { name: text("t"), count: 2, assignments: Some(nodes) });
    new!(CreatePartitionsRequest { topics: vec![topic] })
}

fn delete_records() -> DeleteRecordsRequest {
    use delete_records_request::*;
    let partitions = vec![new!(DeleteRecordsPartition { offset: 1 })];
    let topic = new!(DeleteRecordsTopic { name: text("t"), partitions: partitions });
    new!(DeleteRecordsRequest { topics: vec![topic] })
}

fn describe_configs() -> DescribeConfigsRequest {
    let resource = new!(describe_configs_request::DescribeConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: text("t"),
        configuration_keys: Some(vec![text("retention.ms")]),
    });
    new!(DescribeConfigsRequest { resources: vec![resource], include_synonyms: true })
}

fn alter_configs() -> AlterConfigsRequest {
    use alter_configs_request::*;
    let resource = new!(AlterConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: text("t"),
        configs: vec![new!(AlterableConfig {
            name: text("retention.ms"),
            value: Some(text("1000"))
        })],
    });
    new!(AlterConfigsRequest { resources: vec![resource] })
}

fn incremental_alter_configs() -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::*;
    const APPEND: i8 = 2;
    let policy = new!(AlterableConfig {
        name: text("cleanup.policy"),
        config_operation: APPEND,
        value: Some(text("compact")),
    });
    let resource = new!(AlterConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: text("t"),
        configs: vec![policy],
    });
    new!(IncrementalAlterConfigsRequest { resources: vec![resource] })
}

fn describe_log_dirs() -> DescribeLogDirsRequest {
    use describe_log_dirs_request::*;
    let topic = new!(DescribableLogDirTopic { topic: text("t"), partitions: vec![0] });
    new!(DescribeLogDirsRequest { topics: Some(vec![topic]) })
}
