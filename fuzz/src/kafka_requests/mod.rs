//! Any requests to the Kafka endpoint get whole responses in order, or cost their connection.
//!
//! The input is a list of requests, each after a length of two bytes. The endpoint outlives an
//! input, so a finding may need earlier ones too.
//!
//! The endpoint makes up the ids of topics and members, and a fuzzer would never guess one. So an
//! input has placeholders, which are replaced with the id of the topic `t`, and with a new group and
//! its one member.

mod samples;

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use penstock::log::{Durability, Log};
use penstock_core::batch::BatchHeader;
use penstock_kafka::Endpoint;
use samples::{GROUP, MEMBER, TOPIC_ID};
use tempfile::TempDir;

const CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
const BATCH_START: &[u8] = b"\0\0\0\0\0\0\0\0\0\0\0";

static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

struct Server {
    address: SocketAddr,
    _endpoint: Endpoint,
    _root: TempDir,
}

impl Server {
    fn start() -> Self {
        let root = tempfile::tempdir().expect("a temporary directory");
        let logs = Log::builder(Durability::OperatingSystem)
            .segment_bytes(1 << 16)
            .retention_bytes(1 << 17);
        let settings = Endpoint::builder(&root).logs(logs).partitions_max(8).threads(1);
        let endpoint = settings.open().expect("a new root");
        let address = endpoint.listen("127.0.0.1:0").expect("a free port");
        Self { address, _endpoint: endpoint, _root: root }
    }

    fn exchange(&self, request: &[u8]) -> io::Result<Bytes> {
        let mut client = TcpStream::connect(self.address)?;
        client.set_read_timeout(Some(Duration::from_secs(15)))?;
        client.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat())?;
        let mut size = [0; 4];
        client.read_exact(&mut size)?;
        let mut response = vec![0; u32::from_be_bytes(size) as usize];
        client.read_exact(&mut response)?;
        Ok(response.into())
    }

    fn call<R: Request>(&self, version: i16, request: &R) -> R::Response {
        let mut response = self.exchange(&samples::encode(version, request)).expect("an answer");
        let header_version = R::Response::header_version(version);
        ResponseHeader::decode(&mut response, header_version).expect("a header");
        R::Response::decode(&mut response, version).expect("a response")
    }

    fn replace_placeholders(&self, input: &mut [u8]) {
        static GROUPS: AtomicU32 = AtomicU32::new(0);
        if find(input, &TOPIC_ID).is_some() {
            let id = self.call(12, &samples::metadata()).topics[0].topic_id;
            replace(input, &TOPIC_ID, id.as_bytes());
        }
        if find(input, GROUP.as_bytes()).is_some() {
            let group = format!("{:08x}", GROUPS.fetch_add(1, Ordering::Relaxed));
            let joined = self.call(9, &samples::join(9, &group, ""));
            replace(input, GROUP.as_bytes(), group.as_bytes());
            // Members that earlier inputs left behind may have taken all the room.
            if joined.error_code == 0 {
                replace(input, MEMBER.as_bytes(), joined.member_id.as_bytes());
            }
        }
    }
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|it| it == wanted)
}

fn replace(mut bytes: &mut [u8], old: &[u8], new: &[u8]) {
    while let Some(start) = find(bytes, old) {
        let (found, rest) = bytes[start..].split_at_mut(old.len());
        found.copy_from_slice(new);
        bytes = rest;
    }
}

pub fn run(input: &[u8]) {
    let mut input = input.to_vec();
    SERVER.replace_placeholders(&mut input);
    let mut input = &input[..];
    let (mut sent, mut count) = (Vec::new(), 0i32);
    while let Some((len, rest)) = input.split_first_chunk() {
        let (request, rest) = rest.split_at(rest.len().min(u16::from_be_bytes(*len).into()));
        let mut request = request.to_vec();
        if let Some(id) = request.get_mut(4..8) {
            id.copy_from_slice(&count.to_be_bytes());
        }
        mend_crc(&mut request);
        sent.extend([&(request.len() as u32).to_be_bytes()[..], &request].concat());
        input = rest;
        count += 1;
    }
    // A request that waits is given up once its client has left, but only if it is the last.
    let mut client = TcpStream::connect(SERVER.address).expect("the endpoint goes on listening");
    client.set_read_timeout(Some(Duration::from_millis(20))).expect("a socket");
    // These fail if the endpoint has already dismissed the client.
    let _ = client.write_all(&sent).and_then(|()| client.shutdown(Shutdown::Write));
    let mut received = Vec::new();
    let is_whole = client.read_to_end(&mut received).is_ok();

    let (mut rest, mut last) = (&received[..], -1);
    while let Some((size, body)) = rest.split_first_chunk()
        && let Some((response, after)) = body.split_at_checked(u32::from_be_bytes(*size) as usize)
    {
        let id = i32::from_be_bytes(*response.first_chunk().expect("a correlation id"));
        assert!((last + 1..count).contains(&id), "response {id} follows {last}");
        rest = after;
        last = id;
    }
    assert!(rest.is_empty() || !is_whole, "a response was cut short");
}

/// Or no changed batch would get past its CRC.
fn mend_crc(request: &mut [u8]) -> Option<()> {
    let start = find(request, BATCH_START)?;
    let size = BatchHeader::parse(&request[start..]).ok()??.size();
    let batch = request[start..].get_mut(..size).filter(|batch| batch[16] == 2)?;
    let crc = CRC.checksum(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    Some(())
}

/// Each version of each request that the endpoint advertises, and all in their newest in a row.
pub fn seeds() -> Vec<Vec<u8>> {
    let server = Server::start();
    let (mut seeds, mut newest) = (Vec::new(), Vec::new());
    for api in server.call(0, &ApiVersionsRequest::default()).api_keys {
        for version in api.min_version..=api.max_version {
            let request = samples::request(api.api_key, version);
            let seed = [&(request.len() as u16).to_be_bytes(), &request[..]].concat();
            let mut sent = request;
            server.replace_placeholders(&mut sent);
            let answer = server.exchange(&sent);
            assert!(answer.is_ok(), "version {version} of request {} is refused", api.api_key);
            if version == api.max_version {
                newest.extend_from_slice(&seed);
            }
            seeds.push(seed);
        }
    }
    seeds.push(newest);
    seeds
}
