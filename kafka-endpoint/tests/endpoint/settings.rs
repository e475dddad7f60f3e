//! A topic's own settings, and what they do to its logs.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use kafka_protocol::messages::*;
use penstock::batch::{Batch, BatchBuilder, NewRecord, ProducerStamp};
use penstock::log::{CompactionOptions, Durability, Log, LogBuilder, ReadOnlyLog};
use penstock_kafka::Endpoint;

use crate::support::*;

const TOPIC: i8 = 2;
const INVALID_CONFIG: i16 = 40;
const KEEPS_EVERYTHING: [&str; 3] =
    ["cleanup.policy=delete", "retention.bytes=-1", "retention.ms=-1"];

fn pair(setting: &str) -> (&str, &str) {
    setting.split_once('=').unwrap()
}

/// A request for the topic `t`.
fn create_with(partitions: i32, settings: &[&str]) -> CreateTopicsRequest {
    let mut request = create("t", partitions);
    for (name, value) in settings.iter().copied().map(pair) {
        let setting = create_topics_request::CreatableTopicConfig::default().with_name(text(name));
        request.topics[0].configs.push(setting.with_value(Some(text(value))));
    }
    request
}

pub(crate) fn set(settings: &[&str]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::*;
    let config = |(name, value)| {
        AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text("t"))
        .with_configs(settings.iter().copied().map(pair).map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// A batch of one record with a key, as old as those of [`batch`].
fn keyed(key: &[u8], value: &[u8], from: Option<(i64, i32)>) -> Vec<u8> {
    let mut builder = BatchBuilder::new(vec![0; value.len() + 128]);
    if let Some((id, sequence)) = from {
        builder.producer(ProducerStamp { id, epoch: 0, sequence });
    }
    builder.push(&NewRecord::new(value).key(key).timestamp(1)).unwrap();
    builder.finish().unwrap().bytes().to_vec()
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it did not come to hold in a minute");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Logs in which every record of these tests has expired.
fn expiring() -> LogBuilder {
    Log::builder(Durability::OperatingSystem).retention_age(Duration::from_secs(60))
}

impl Client {
    pub(crate) fn create_t(&mut self, partitions: i32, settings: &[&str]) {
        assert_eq!(self.call(7, &create_with(partitions, settings)).topics[0].error_code, 0);
    }

    fn set(&mut self, settings: &[&str]) -> i16 {
        self.call(1, &set(settings)).responses[0].error_code
    }

    fn described(&mut self) -> Vec<describe_configs_response::DescribeConfigsResourceResult> {
        let topic = describe_configs_request::DescribeConfigsResource::default();
        let topic = topic.with_resource_type(TOPIC).with_resource_name(text("t"));
        let request = DescribeConfigsRequest::default().with_resources(vec![topic]);
        self.call(4, &request).results.remove(0).configs
    }

    fn own_settings(&mut self) -> Vec<String> {
        let own = self.described().into_iter().filter(|it| it.config_source == 1);
        own.map(|it| format!("{}={}", it.name, it.value.unwrap())).collect()
    }

    /// All of `t`, over however many segments.
    fn fetch_all(&mut self) -> Vec<Vec<u8>> {
        let (mut offset, mut all) = (0, Vec::new());
        loop {
            let response = self.call(11, &fetch("t", offset, 0));
            all.extend(values(&response).unwrap());
            let mut rest = response.responses[0].partitions[0].records.as_deref().unwrap();
            if rest.is_empty() {
                return all;
            }
            while let Some(batch) = Batch::parse(rest).unwrap() {
                offset = batch.header().next_offset() as i64;
                rest = &rest[batch.bytes().len()..];
            }
        }
    }
}

impl Server {
    fn restart_with(&mut self, logs: LogBuilder) -> Client {
        self.endpoint.close().unwrap();
        self.endpoint = Endpoint::builder(&self.root).logs(logs).open().unwrap();
        self.address = self.endpoint.listen("127.0.0.1:0").unwrap();
        self.client()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn start_of(&self, partition: &str) -> u64 {
        ReadOnlyLog::open(self.path(partition)).unwrap().extent().unwrap().start_offset()
    }
}

#[test]
fn settings_are_altered_in_every_version_and_outlive_a_restart() {
    let mut server = Server::new();
    let mut client = server.client();
    client.create_t(1, &["retention.bytes=5"]);
    for version in 0..=2 {
        use alter_configs_request::*;
        let value = Some(text(&format!("{version}")));
        let config = AlterableConfig::default().with_name(text("retention.ms")).with_value(value);
        let topic = AlterConfigsResource::default().with_resource_type(TOPIC);
        let topic = topic.with_resource_name(text("t")).with_configs(vec![config]);
        let request = AlterConfigsRequest::default().with_resources(vec![topic]);
        assert_eq!(client.call(version, &request).responses[0].error_code, 0);
        assert_eq!(client.own_settings(), [format!("retention.ms={version}")]);
    }
    for (version, setting) in [(0, "segment.ms=7"), (1, "min.insync.replicas=1")] {
        assert_eq!(client.call(version, &set(&[setting])).responses[0].error_code, 0);
    }
    let expected = ["min.insync.replicas=1", "retention.ms=2", "segment.ms=7"];
    assert_eq!(server.restart().own_settings(), expected);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let server = Server::new();
    let mut client = server.client_of_t();
    let long = format!("retention.ms={}", "\n".repeat(32_000));
    for setting in [
        "min.insync.replicas=2",
        "compression.type=zstd",
        "flush.messages=1",
        "preallocate=true",
        "remote.storage.enable=true",
        "segment.jitter.ms=5",
        "max.message.bytes=100000000",
        "no.such.setting=1",
        &long,
    ] {
        let altered = client.call(0, &set(&["segment.ms=5", setting])).responses.remove(0);
        let mut request = create_with(1, &[setting]);
        request.topics[0].name = text("u");
        let created = client.call(4, &request).topics.remove(0);
        assert_eq!((altered.error_code, created.error_code), (INVALID_CONFIG, INVALID_CONFIG));
        for message in [altered.error_message.unwrap(), created.error_message.unwrap()] {
            assert!(message.contains(pair(setting).0) && message.len() < 300, "{message}");
        }
    }
    assert_eq!((client.own_settings(), server.path("u-0").exists()), (vec![], false));
}

#[test]
fn a_topic_follows_the_servers_retention_unless_it_has_its_own_or_is_only_compacted() {
    for (settings, start) in [
        (&[][..], 1),
        (&["segment.ms=5"], 1),
        (&["cleanup.policy=compact,delete"], 1),
        (&["retention.ms=-1"], 0),
        (&["cleanup.policy=compact"], 0),
        (&["cleanup.policy=compact", "retention.ms=1", "retention.bytes=0"], 0),
    ] {
        let mut server = Server::new();
        let mut client = server.client();
        client.create_t(1, settings);
        assert_eq!(client.produce("t", keyed(b"k", b"old", None)), Ok(0));
        assert_eq!(server.restart_with(expiring()).fetch("t", 1), Ok(vec![]));
        // Closing applies retention.
        server.endpoint.close().unwrap();
        assert_eq!(server.start_of("t-0"), start, "{settings:?}");
    }
}

#[test]
fn a_change_reaches_logs_that_are_open_and_logs_that_nobody_uses() {
    for restarts in [false, true] {
        let mut server = Server::new();
        let mut client = server.client();
        client.create_t(2, &[]);
        let mut request = produce("t", batch(b"old", None));
        request.topic_data[0].partition_data[0].index = 1;
        assert_eq!(client.call(9, &request).responses[0].partition_responses[0].error_code, 0);
        if restarts {
            client = server.restart();
        }
        assert_eq!(client.set(&["retention.ms=10"]), 0);
        eventually(|| server.start_of("t-1") == 1);
    }
}

#[test]
fn a_lower_limit_of_size_reaches_a_log_that_is_closed() {
    for is_the_topics_own in [true, false] {
        let mut server = Server::new();
        server.client().create_t(1, &[]);
        server.endpoint.close().unwrap();
        let settings = Log::builder(Durability::OperatingSystem).segment_bytes(1000);
        let log = settings.open(server.path("t-0")).unwrap();
        for _ in 0..3 {
            log.append(&[NewRecord::new(&[0; 800])]).unwrap();
        }
        drop(log);
        if is_the_topics_own {
            assert_eq!(server.restart().set(&["retention.bytes=1"]), 0);
        } else {
            assert_eq!(server.restart_with(settings.retention_bytes(1)).fetch("t", 3), Ok(vec![]));
        }
        eventually(|| server.start_of("t-0") == 2);
    }
}

#[test]
fn a_topics_own_retention_goes_on_after_a_restart_without_any_client() {
    let mut server = Server::new();
    server.client().create_t(1, &["retention.ms=10"]);
    server.endpoint.close().unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(server.path("t-0")).unwrap();
    log.append(&[NewRecord::new(b"old").timestamp(1)]).unwrap();
    drop(log);
    server.restart();
    eventually(|| server.start_of("t-0") == 1);
}

#[test]
fn lost_or_damaged_settings_keep_every_record() {
    let damages: [fn(&PathBuf); 4] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, b"").unwrap(),
        |file| {
            let mut bytes = fs::read(file).unwrap();
            bytes[90] ^= 1;
            fs::write(file, bytes).unwrap();
        },
        |file| {
            let mut bytes = fs::read(file).unwrap();
            // The version is the first field of the record's value.
            assert_eq!(bytes[67..69], [0, 0]);
            bytes[68] = 1;
            mend(&mut bytes);
            fs::write(file, bytes).unwrap();
        },
    ];
    for damage in damages {
        let mut server = Server::new();
        let mut client = server.client();
        client.create_t(1, &["cleanup.policy=compact"]);
        client.produce("t", keyed(b"k", b"old", None)).unwrap();
        server.endpoint.close().unwrap();
        damage(&server.path("t-0/penstock.topic"));

        let mut client = server.restart_with(expiring());
        assert_eq!(client.own_settings(), KEEPS_EVERYTHING);
        assert_eq!(client.fetch("t", 0).unwrap(), [b"old"]);
        // A change to another setting must not bring the server's retention in either.
        assert_eq!(client.set(&["segment.ms=5"]), 0);
        let mut client = server.restart_with(expiring());
        assert_eq!(client.own_settings()[..3], KEEPS_EVERYTHING);
        assert_eq!(client.fetch("t", 0).unwrap(), [b"old"]);
    }
}

#[test]
fn partitions_that_outlive_partition_0_and_its_settings_keep_every_record() {
    let mut server = Server::new();
    let mut client = server.client();
    client.create_t(2, &["cleanup.policy=compact"]);
    let mut request = produce("t", keyed(b"k", b"old", None));
    request.topic_data[0].partition_data[0].index = 1;
    client.call(9, &request);
    server.endpoint.close().unwrap();
    fs::remove_dir_all(server.path("t-0")).unwrap();

    let mut client = server.restart_with(expiring());
    assert_eq!(client.partitions("t"), Ok(2));
    assert_eq!(client.own_settings(), KEEPS_EVERYTHING);
}

#[test]
fn a_compacted_topic_keeps_each_keys_last_value_and_its_producers() {
    let mut server = Server::new();
    let mut client = server.client();
    client.create_t(1, &["cleanup.policy=compact"]);
    assert_eq!(client.produce("t", batch(b"no key", Some((1, 0)))), Err(87));
    // All that producer 1 writes is replaced by producer 2.
    for (offset, from) in [(1, 0), (1, 1), (2, 0), (2, 1)].into_iter().enumerate() {
        let value = [offset as u8];
        assert_eq!(client.produce("t", keyed(b"k", &value, Some(from))), Ok(offset as i64));
    }
    assert_eq!(client.set(&["max.compaction.lag.ms=1"]), 0);
    eventually(|| client.fetch_all() == [[3]]);

    let retry = |client: &mut Client, from| client.produce("t", keyed(b"k", b"again", Some(from)));
    assert_eq!(retry(&mut client, (1, 0)), Ok(0));
    assert_eq!(retry(&mut server.restart(), (1, 0)), Ok(0));
    // Without the snapshot, the headers of each producer's last batches are left to go by.
    server.endpoint.close().unwrap();
    fs::remove_file(server.path("t-0/penstock.producers")).unwrap();
    let mut client = server.restart();
    let answers = [(1, 0), (1, 1), (1, 3), (2, 1)].map(|from| retry(&mut client, from));
    assert_eq!(answers, [Ok(0), Ok(1), Err(45), Ok(3)]);
    assert_eq!(client.fetch_all(), [[3]]);
    assert_eq!(retry(&mut client, (1, 2)), Ok(4));
}

#[test]
fn compaction_after_a_crash_hides_no_batch_from_a_producer_that_sends_it_again() {
    let mut server = Server::new();
    let mut client = server.client();
    client.create_t(1, &["cleanup.policy=compact", "max.compaction.lag.ms=1"]);
    let sent = [0, 1, 2].map(|sequence| keyed(b"k", &[sequence], Some((1, sequence.into()))));
    assert_eq!(client.produce("t", sent[0].clone()), Ok(0));

    // This is what a crash leaves: no snapshot, and batches that no answer was sent for.
    server.endpoint.close().unwrap();
    fs::remove_file(server.path("t-0/penstock.producers")).unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(server.path("t-0")).unwrap();
    for batch in &sent[1..] {
        log.append_batch(&Batch::parse(batch).unwrap().unwrap()).unwrap();
    }
    drop(log);

    let mut client = server.restart();
    eventually(|| client.fetch_all() == [[2]]);
    assert_eq!(sent.map(|batch| client.produce("t", batch)), [Ok(0), Ok(1), Ok(2)]);
}

#[test]
fn the_log_of_a_job_that_is_down_is_read_and_left_free() {
    let mut server = Server::new();
    let settings = Log::builder(Durability::OperatingSystem);
    let path = server.path("t-0");
    let mut sink = settings.open(&path).unwrap().sink(None).unwrap();
    sink.append(&NewRecord::new(b"result")).unwrap();
    let position = sink.prepare(1).unwrap();
    drop(sink);

    let mut client = server.restart();
    assert_eq!(client.fetch("t", 0).unwrap(), [b"result"]);
    assert_eq!(client.produce("t", batch(b"v", None)), Err(29));
    assert_eq!(client.set(&["retention.ms=1"]), 29);
    settings.open(&path).unwrap().sink(Some(position)).unwrap();
}

#[test]
fn a_program_can_make_compaction_the_default() {
    let options = CompactionOptions::new().max_lag(Duration::from_millis(1));
    let logs = Log::builder(Durability::OperatingSystem).compaction(options);
    let server = Server::with(|it| it.logs(logs));
    let mut client = server.client_of_t();
    assert_eq!(client.produce("t", batch(b"no key", None)), Err(87));
    for value in [b"old", b"new"] {
        client.produce("t", keyed(b"k", value, None)).unwrap();
    }
    eventually(|| client.fetch_all() == [b"new"]);
    assert_eq!(client.set(&["min.compaction.lag.ms=2"]), INVALID_CONFIG);
    assert_eq!(client.set(&["cleanup.policy=delete"]), 0);
    assert_eq!(client.produce("t", batch(b"no key", None)), Ok(2));
}

#[test]
fn a_log_of_another_writers_has_no_settings_to_alter() {
    let server = Server::new();
    let log = Log::builder(Durability::OperatingSystem).open(server.path("t-0")).unwrap();
    let mut client = server.client();
    assert_eq!(client.set(&["retention.ms=1"]), 29);
    server.endpoint.serve("t", [log]).unwrap();
    assert_eq!((client.set(&["retention.ms=1"]), client.described()), (29, vec![]));
    assert!(!server.path("t-0/penstock.topic").exists());
}

/// Later versions must read what this one wrote, so the sample never changes.
#[test]
fn the_file_of_a_topic_is_pinned() {
    let sample = include_bytes!("../data/penstock.topic");
    let mut server = Server::new();
    server.client_of_t();
    server.endpoint.close().unwrap();
    let file = server.path("t-0/penstock.topic");
    fs::write(&file, sample).unwrap();
    let mut client = server.restart();
    assert_eq!(client.own_settings(), ["cleanup.policy=compact,delete", "retention.ms=86400000"]);
    fs::remove_file(&file).unwrap();
    assert_eq!(client.set(&[]), 0);
    assert_eq!(fs::read(&file).unwrap(), sample);
    let deleted = client.call(6, &crate::topics::delete_named("t")).responses.remove(0);
    assert_eq!(deleted.topic_id.as_u128(), 0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);
}
