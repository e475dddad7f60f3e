//! A server, and a client that sends one request at a time.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use penstock::batch::{Batch, BatchBuilder, NewRecord, NoCodecs, ProducerStamp};
use penstock_kafka::{Endpoint, EndpointBuilder};
use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) endpoint: Endpoint,
    pub(crate) address: SocketAddr,
    pub(crate) root: TempDir,
}

impl Server {
    pub(crate) fn new() -> Self {
        Self::with(|settings| settings)
    }

    pub(crate) fn with(change: impl FnOnce(EndpointBuilder) -> EndpointBuilder) -> Self {
        let root = tempfile::tempdir().unwrap();
        let endpoint = change(Endpoint::builder(&root)).open().unwrap();
        Self { address: endpoint.listen("127.0.0.1:0").unwrap(), endpoint, root }
    }

    pub(crate) fn restart(&mut self) -> Client {
        self.endpoint.close().unwrap();
        self.endpoint = Endpoint::builder(&self.root).open().unwrap();
        self.address = self.endpoint.listen("127.0.0.1:0").unwrap();
        self.client()
    }

    pub(crate) fn client(&self) -> Client {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(stream)
    }

    /// A client that has made the topic `t`.
    pub(crate) fn client_of_t(&self) -> Client {
        let mut client = self.client();
        assert_eq!(client.partitions("t"), Ok(1));
        client
    }
}

pub(crate) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub(crate) fn unless<T>(code: i16, value: T) -> Result<T, i16> {
    if code == 0 { Ok(value) } else { Err(code) }
}

/// A batch of one record, with a producer's id and sequence number if they are given.
pub(crate) fn batch(value: &[u8], from: Option<(i64, i32)>) -> Vec<u8> {
    let mut builder = BatchBuilder::new(vec![0; value.len() + 128]);
    if let Some((id, sequence)) = from {
        builder.producer(ProducerStamp { id, epoch: 0, sequence });
    }
    builder.push(&NewRecord::new(value).timestamp(1)).unwrap();
    builder.finish().unwrap().bytes().to_vec()
}

/// Gives a batch whose bytes have been changed the right length and CRC.
pub(crate) fn mend(batch: &mut [u8]) {
    let crc = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&batch[21..]);
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
}

pub(crate) fn produce(topic: &str, batch: Vec<u8>) -> ProduceRequest {
    use produce_request::*;
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic =
        TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

pub(crate) fn fetch(topic: &str, offset: i64, wait: i32) -> FetchRequest {
    use fetch_request::*;
    let partition =
        FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default().with_topic(text(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_min_bytes(1).with_max_wait_ms(wait).with_topics(vec![topic])
}

pub(crate) fn values(response: &FetchResponse) -> Result<Vec<Vec<u8>>, i16> {
    let partition = &response.responses[0].partitions[0];
    let (mut rest, mut values) = (partition.records.as_deref().unwrap(), Vec::new());
    while let Some(batch) = Batch::parse(rest).unwrap() {
        rest = &rest[batch.bytes().len()..];
        if !batch.header().is_control() {
            values.extend(
                batch.records(&mut NoCodecs).unwrap().map(|it| it.unwrap().value.unwrap().to_vec()),
            );
        }
    }
    unless(partition.error_code, values)
}

pub(crate) fn commit(group: &str, offset: i64) -> OffsetCommitRequest {
    use offset_commit_request::*;
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

pub(crate) fn committed(group: &str) -> OffsetFetchRequest {
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default();
    let topic = topic.with_name(text("t")).with_partition_indexes(vec![0]);
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]))
}

pub(crate) fn join(group: &str, member: &str, protocols: &[&str]) -> JoinGroupRequest {
    let protocol = |name: &&str| {
        let protocol = join_group_request::JoinGroupRequestProtocol::default();
        protocol.with_name(text(name)).with_metadata(Bytes::from_static(b"wish"))
    };
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_member_id(text(member))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocols.iter().map(protocol).collect())
}

/// A leader gives each member its own id as its assignment.
pub(crate) fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assign = |it: &join_group_response::JoinGroupResponseMember| {
        let assignment = sync_group_request::SyncGroupRequestAssignment::default();
        assignment.with_member_id(it.member_id.clone()).with_assignment(it.member_id.clone().into())
    };
    SyncGroupRequest::default()
        .with_group_id(text(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(joined.protocol_name.clone())
        .with_assignments(joined.members.iter().map(assign).collect())
}

pub(crate) fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    let request = HeartbeatRequest::default().with_group_id(text(group));
    request.with_generation_id(joined.generation_id).with_member_id(joined.member_id.clone())
}

pub(crate) fn create(topic: &str, partitions: i32) -> CreateTopicsRequest {
    let topic = create_topics_request::CreatableTopic::default().with_name(text(topic));
    let topic = topic.with_num_partitions(partitions).with_replication_factor(1);
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub(crate) fn delete(topic: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_topic_names(vec![text(topic)])
}

pub(crate) fn framed<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut bytes = Vec::new();
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    [&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat()
}

pub(crate) struct Client(pub(crate) TcpStream);

impl Client {
    pub(crate) fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.0.write_all(&framed(version, request)).unwrap();
    }

    pub(crate) fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut size = [0; 4];
        self.0.read_exact(&mut size).unwrap();
        let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut bytes).unwrap();
        let mut bytes = Bytes::from(bytes);
        ResponseHeader::decode(&mut bytes, R::header_version(version)).unwrap();
        let response = R::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty(), "bytes follow the response");
        response
    }

    pub(crate) fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    /// Reads what is left, and then demands the end.
    #[track_caller]
    pub(crate) fn assert_is_dismissed(&mut self) {
        let error = self.0.read_to_end(&mut Vec::new()).err();
        assert!(
            error.as_ref().is_none_or(|it| it.kind() == std::io::ErrorKind::ConnectionReset),
            "{error:?}"
        );
    }

    pub(crate) fn partitions(&mut self, topic: &str) -> Result<usize, i16> {
        let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(text(topic)));
        let response = self.call(8, &MetadataRequest::default().with_topics(Some(vec![topic])));
        unless(response.topics[0].error_code, response.topics[0].partitions.len())
    }

    pub(crate) fn produce(&mut self, topic: &str, batch: Vec<u8>) -> Result<i64, i16> {
        let response = self.call(8, &produce(topic, batch));
        let partition = &response.responses[0].partition_responses[0];
        unless(partition.error_code, partition.base_offset)
    }

    pub(crate) fn fetch(&mut self, topic: &str, offset: i64) -> Result<Vec<Vec<u8>>, i16> {
        values(&self.call(11, &fetch(topic, offset, 0)))
    }

    pub(crate) fn commit(&mut self, request: &OffsetCommitRequest) -> i16 {
        self.call(7, request).topics[0].partitions[0].error_code
    }

    pub(crate) fn committed(&mut self, group: &str) -> i64 {
        self.call(5, &committed(group)).topics[0].partitions[0].committed_offset
    }

    /// Makes a group of one, which has its assignment.
    pub(crate) fn join_alone(&mut self, request: &JoinGroupRequest) -> JoinGroupResponse {
        let joined = self.call(9, request);
        assert_eq!(self.call(5, &sync(&request.group_id, &joined)).error_code, 0);
        joined
    }

    pub(crate) fn leave(&mut self, group: &str, joined: &JoinGroupResponse) -> i16 {
        let request = LeaveGroupRequest::default().with_group_id(text(group));
        self.call(2, &request.with_member_id(joined.member_id.clone())).error_code
    }

    /// Each group's name, state and protocol type.
    pub(crate) fn groups(&mut self) -> Vec<String> {
        let groups = self.call(4, &ListGroupsRequest::default()).groups.into_iter();
        groups
            .map(|it| format!("{} {} {}", *it.group_id, it.group_state, it.protocol_type))
            .collect()
    }

    pub(crate) fn delete(&mut self, topic: &str) -> i16 {
        self.call(3, &delete(topic)).responses[0].error_code
    }
}
