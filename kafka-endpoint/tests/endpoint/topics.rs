//! Making, finding and deleting topics.

use std::fs;
use std::time::Duration;

use kafka_protocol::messages::*;
use penstock::Node;
use penstock::batch::NewRecord;
use penstock::log::{Collector, Durability, Log, LogError, ReadOnlyLog, ReadOptions};
use penstock_kafka::Endpoint;

use crate::support::*;

#[test]
fn no_name_reaches_outside_the_root_or_the_offsets() {
    let mut server = Server::new();
    let (outer, long) = (server.root.path().to_owned(), "x".repeat(250));
    fs::create_dir(outer.join("victim-0")).unwrap();
    server.endpoint = Endpoint::builder(outer.join("root")).open().unwrap();
    server.address = server.endpoint.listen("127.0.0.1:0").unwrap();
    let (mut client, absolute) = (server.client(), outer.join("victim"));
    for name in [
        "../victim",
        absolute.to_str().unwrap(),
        "",
        ".",
        "..",
        "a\0",
        "é",
        &long,
        "__penstock_offsets",
    ] {
        assert_eq!(client.partitions(name), Err(17), "{name}");
        assert_eq!(client.call(4, &create(name, 1)).topics[0].error_code, 17);
        assert_eq!(client.produce(name, batch(b"", None)), Err(3));
        assert_eq!((client.fetch(name, 0), client.delete(name)), (Err(3), 3));
    }
    let count = |name| fs::read_dir(outer.join(name)).unwrap().count();
    assert_eq!((count("victim-0"), count("root")), (0, 1));
    assert_eq!(client.partitions(&long[1..]), Ok(1));
    assert_eq!(client.delete(&long[1..]), 0);
}

#[test]
fn a_topic_that_was_only_read_becomes_a_collected_copy_which_is_neither_written_nor_deleted() {
    let server = Server::with(|settings| settings.beside_collector());
    let (mut client, mut waiting) = (server.client_of_t(), server.client());
    assert_eq!(client.fetch("t", 0), Ok(vec![]));
    waiting.send(11, &fetch("t", 0, 500_000));

    let directory = tempfile::tempdir().unwrap();
    let log = Log::builder(Durability::EachAppend).open(&directory).unwrap();
    log.append(&[NewRecord::new(b"21.5")]).unwrap();
    let gateway = Node::builder().listen("tcp://127.0.0.1:0").start().unwrap();
    let collector = Collector::builder(&server.root).start(&gateway).unwrap();
    let device = Node::builder().advertise("t").keep_connected(gateway.url()).start().unwrap();
    device.serve_log("t-0", &log);
    assert_eq!(values(&waiting.receive(11)), Ok(vec![b"21.5".to_vec()]));

    // The copy's lock is free now, so only its mark guards it.
    collector.close();
    assert_eq!((client.produce("t", batch(b"x", None)), client.delete("t")), (Err(29), 29));
    assert_eq!((client.partitions("u"), client.fetch("u", 0)), (Ok(1), Ok(vec![])));
    assert_eq!(client.produce("u", batch(b"x", None)), Ok(0));
}

#[test]
fn a_deleted_topic_takes_its_records_commits_and_waiting_fetches_with_it() {
    let mut server = Server::new();
    let (mut client, mut waiting) = (server.client_of_t(), server.client());
    client.produce("t", batch(b"old", None)).unwrap();
    assert_eq!(client.commit(&commit("g", 1)), 0);
    waiting.send(11, &fetch("t", 1, 500_000));
    assert_eq!(client.delete("t"), 0);
    assert_eq!(values(&waiting.receive(11)), Err(3));
    assert_eq!(fs::read_dir(&server.root).unwrap().count(), 1);
    let mut client = server.restart();
    assert_eq!(
        (client.partitions("t"), client.fetch("t", 0), client.committed("g")),
        (Ok(1), Ok(vec![]), -1)
    );
}

#[test]
fn creation_can_be_limited_tried_and_turned_off() {
    let mut server = Server::with(|it| it.auto_create(false).partitions_max(4));
    let mut client = server.client();
    for (request, code) in [
        (create("t", 5), 44),
        (create("t", i32::MAX), 44),
        (create("t", 4).with_validate_only(true), 0),
    ] {
        assert_eq!(client.call(4, &request).topics[0].error_code, code);
        assert_eq!(client.partitions("t"), Err(3));
    }
    assert_eq!(client.call(4, &create("t", 3)).topics[0].error_code, 0);
    assert_eq!(client.call(4, &create("u", 2)).topics[0].error_code, 44);
    assert_eq!(server.restart().partitions("t"), Ok(3));
}

#[test]
fn what_a_crash_left_of_one_topic_is_no_part_of_the_next() {
    let mut server = Server::new();
    assert_eq!(server.client().call(4, &create("t", 6)).topics[0].error_code, 0);
    let trash = server.root.path().join("deleted-0.0123-delete");
    fs::rename(server.root.path().join("t-0"), &trash).unwrap();
    let mut client = server.restart();
    assert_eq!(client.call(4, &create("t", 3)).topics[0].error_code, 0);
    assert_eq!((client.partitions("t"), trash.exists()), (Ok(3), false));
    let unused = ReadOnlyLog::open(server.root.path().join("t-2")).unwrap();
    assert_eq!(unused.verify().unwrap().1, []);
}

/// The name is pinned, since a later version must finish what this one began.
#[test]
fn a_deletion_that_was_cut_short_is_finished_at_the_next_start() {
    let mut server = Server::new();
    let mut client = server.client();
    for topic in ["t", "t-1"] {
        assert_eq!(client.call(4, &create(topic, 3)).topics[0].error_code, 0);
    }
    assert_eq!(client.commit(&commit("g", 1)), 0);
    server.endpoint.close().unwrap();
    let root = server.root.path().to_owned();
    let tombstone = root.join("deleted-3.d228cb697c1a8caf78912b704e4a9963-delete");
    fs::rename(root.join("t-0"), &tombstone).unwrap();

    let mut client = server.restart();
    assert_eq!([tombstone, root.join("t-1"), root.join("t-2")].map(|it| it.exists()), [false; 3]);
    assert_eq!((client.partitions("t"), client.committed("g")), (Ok(1), -1));
    assert_eq!(client.partitions("t-1"), Ok(3));
}

#[test]
fn a_brokers_own_logs_are_never_listed_written_or_trimmed() {
    const INTERNAL: [&str; 4] =
        ["__cluster_metadata", "__consumer_offsets", "__transaction_state", "__share_group_state"];
    let keep_all = Log::builder(Durability::OperatingSystem);
    let server = Server::with(|it| it.logs(keep_all.retention_age(Duration::from_secs(60))));
    let path = |topic: &str| server.root.path().join(format!("{topic}-0"));
    for topic in INTERNAL.into_iter().chain(["t"]) {
        keep_all.open(path(topic)).unwrap().append(&[NewRecord::new(b"old").timestamp(1)]).unwrap();
    }
    let node = Node::builder().listen("tcp://127.0.0.1:0").serve_logs_in(server.root.path());
    let node = node.start().unwrap();
    let other = Node::builder().start().unwrap();

    let mut client = server.client();
    let listed = client.call(8, &MetadataRequest::default().with_topics(None)).topics;
    assert_eq!(listed.into_iter().map(|it| it.name).collect::<Vec<_>>(), [Some(text("t"))]);
    for topic in INTERNAL {
        assert_eq!(client.partitions(topic), Err(17));
        assert_eq!(client.produce(topic, batch(b"", None)), Err(3));
        assert_eq!((client.fetch(topic, 0), client.delete(topic)), (Err(3), 3));
        let mut reader = other.log_reader(node.url(), &format!("{topic}-0"), ReadOptions::new());
        assert_eq!(reader.next_record().unwrap_err().log_error(), Some(LogError::NoSuchLog));
    }
    assert_eq!(client.fetch("t", 1), Ok(vec![]));
    server.endpoint.close().unwrap();
    let start = |topic| ReadOnlyLog::open(path(topic)).unwrap().extent().unwrap().start_offset();
    assert_eq!((INTERNAL.map(start), start("t")), ([0; 4], 1));
}

pub(crate) fn delete_named(topic: &str) -> DeleteTopicsRequest {
    let topic = delete_topics_request::DeleteTopicState::default().with_name(Some(text(topic)));
    DeleteTopicsRequest::default().with_topics(vec![topic])
}

fn grow(count: i32) -> CreatePartitionsRequest {
    let topic = create_partitions_request::CreatePartitionsTopic::default().with_name(text("t"));
    let topic = topic.with_count(count).with_assignments(None);
    CreatePartitionsRequest::default().with_topics(vec![topic])
}

/// Returns the start of `t` afterwards.
fn delete_records(client: &mut Client, version: i16, offset: i64) -> Result<i64, i16> {
    use delete_records_request::*;
    let partitions = vec![DeleteRecordsPartition::default().with_offset(offset)];
    let topic = DeleteRecordsTopic::default().with_name(text("t")).with_partitions(partitions);
    let response = client.call(version, &DeleteRecordsRequest::default().with_topics(vec![topic]));
    let partition = &response.topics[0].partitions[0];
    unless(partition.error_code, partition.low_watermark)
}

#[test]
fn an_id_outlives_a_restart_and_is_no_other_topics() {
    let mut server = Server::new();
    let root = server.root.path().to_owned();
    let mut client = server.client();
    let [kept, of_broker] =
        ["t", "v"].map(|name| client.call(7, &create(name, 1)).topics[0].topic_id.as_u128());
    server.endpoint.close().unwrap();
    fs::create_dir(root.join("a-0")).unwrap();
    fs::copy(root.join("t-0/penstock.topic"), root.join("a-0/penstock.topic")).unwrap();
    let metadata = "version: 0\ntopic_id: _-8AAAAAAAUAAAAAAAAABQ";
    fs::write(root.join("v-0/partition.metadata"), metadata).unwrap();

    let mut client = server.restart();
    let [t, copy, v] = ["t", "a", "v"]
        .map(|name| client.call(6, &delete_named(name)).responses[0].topic_id.as_u128());
    assert_eq!((t, v), (kept, 0xffef_0000_0000_0005_0000_0000_0000_0005));
    assert!(![0, kept, of_broker].contains(&copy));
    assert_ne!(client.call(7, &create("t", 1)).topics[0].topic_id.as_u128(), kept);
}

#[test]
fn a_topic_can_be_deleted_though_it_has_lost_a_directory() {
    let server = Server::new();
    let mut client = server.client();
    client.create_t(300, &[]);
    fs::remove_dir_all(server.root.path().join("t-1")).unwrap();
    assert_eq!(client.delete("t"), 0);
    assert_eq!(fs::read_dir(server.root.path()).unwrap().count(), 1);
}

#[test]
fn no_topic_gets_an_id_that_a_brokers_files_give_to_two() {
    let mut server = Server::new();
    for name in ["copy-0", "original-0"] {
        let partition = server.root.path().join(name);
        fs::create_dir(&partition).unwrap();
        let metadata = "version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAABQ";
        fs::write(partition.join("partition.metadata"), metadata).unwrap();
    }
    let mut client = server.restart();
    let [copy, original] = ["copy", "original"]
        .map(|name| client.call(6, &delete_named(name)).responses[0].topic_id.as_u128());
    assert!(copy != original && copy > 5 && original > 5, "{copy} {original}");
}

#[test]
fn a_topic_that_was_made_without_a_collector_is_still_free_for_a_device() {
    let server = Server::new();
    server.client_of_t();
    server.endpoint.close().unwrap();
    let _endpoint = Endpoint::builder(&server.root).beside_collector().open().unwrap();
    assert_eq!(fs::read_dir(server.root.path().join("t-0")).unwrap().count(), 1);
}

#[test]
fn a_change_that_is_only_tried_or_is_refused_leaves_the_topic_free_for_a_device() {
    let server = Server::with(|it| it.beside_collector().partitions_max(4));
    let mut client = server.client_of_t();
    let is_free = || fs::read_dir(server.root.path().join("t-0")).unwrap().count() == 1;
    for (request, code) in [(grow(2).with_validate_only(true), 0), (grow(1), 37), (grow(5), 44)] {
        assert_eq!(client.call(3, &request).results[0].error_code, code);
        assert!(is_free());
    }
    let tried = crate::settings::set(&["retention.ms=1"]).with_validate_only(true);
    assert_eq!(client.call(1, &tried).responses[0].error_code, 0);
    assert!(is_free());
    assert_eq!(client.call(3, &grow(2)).results[0].error_code, 0);
    assert!(!is_free());
}

#[test]
fn partitions_are_added_up_to_the_limit_and_have_the_topics_settings() {
    let mut server = Server::with(|it| it.partitions_max(6));
    let mut client = server.client();
    client.create_t(1, &["cleanup.policy=compact"]);
    // A crash has left these of an earlier attempt.
    for left in ["t-2", "t-3"] {
        fs::create_dir(server.root.path().join(left)).unwrap();
    }
    for version in 0..=3 {
        let count = i32::from(version) + 2;
        assert_eq!(client.call(version, &grow(count)).results[0].error_code, 0);
        assert_eq!(client.partitions("t"), Ok(count as usize));
    }
    for count in [7, i32::MAX] {
        assert_eq!(client.call(3, &grow(count)).results[0].error_code, 44);
    }
    let mut keyless = produce("t", batch(b"", None));
    keyless.topic_data[0].partition_data[0].index = 4;
    assert_eq!(client.call(9, &keyless).responses[0].partition_responses[0].error_code, 87);
    assert_eq!(server.restart().partitions("t"), Ok(5));
}

#[test]
fn deleted_records_stay_deleted_and_their_producer_is_remembered() {
    let mut server = Server::new();
    let mut client = server.client_of_t();
    for sequence in 0..3 {
        client.produce("t", batch(b"old", Some((1, sequence)))).unwrap();
    }
    // As after a crash, only the log's headers tell of the producer.
    server.endpoint.close().unwrap();
    fs::remove_file(server.root.path().join("t-0/penstock.producers")).unwrap();
    let mut client = server.restart();
    for version in 0..=2 {
        let start = i64::from(version) + 1;
        assert_eq!(delete_records(&mut client, version, start), Ok(start));
    }
    let mut client = server.restart();
    assert_eq!((client.fetch("t", 2), client.fetch("t", 3)), (Err(1), Ok(vec![])));
    assert_eq!(client.produce("t", batch(b"old", Some((1, 1)))), Ok(1));
}

#[test]
fn a_log_of_another_writers_is_measured_but_neither_trimmed_nor_grown() {
    let server = Server::new();
    let path = server.root.path().join("t-0");
    let log = Log::builder(Durability::OperatingSystem).open(path).unwrap();
    log.append(&[NewRecord::new(b"21.5")]).unwrap();
    let size = log.segments().unwrap()[0].bytes as i64;
    let mut client = server.client();
    for is_lent in [false, true] {
        if is_lent {
            server.endpoint.serve("t", [log.clone()]).unwrap();
        }
        for version in 1..=4 {
            let all = DescribeLogDirsRequest::default().with_topics(None);
            let topics = client.call(version, &all).results.remove(0).topics;
            assert_eq!((topics.len(), topics[0].partitions[0].partition_size), (1, size));
        }
        assert_eq!(delete_records(&mut client, 2, 1), Err(29));
        assert_eq!(client.call(3, &grow(2)).results[0].error_code, 29);
    }
}

#[test]
fn a_log_of_another_writers_wakes_each_fetch_that_waits_for_it() {
    let server = Server::new();
    let path = server.root.path().join("t-0");
    let log = Log::builder(Durability::OperatingSystem).open(path).unwrap();
    let mut client = server.client_of_t();
    for offset in 0..3 {
        client.send(11, &fetch("t", offset, 500_000));
        // The fetch is to be waiting by then, and afterwards the polling is to have stopped.
        std::thread::sleep(Duration::from_millis(50));
        log.append(&[NewRecord::new(b"news")]).unwrap();
        assert_eq!(values(&client.receive(11)), Ok(vec![b"news".to_vec()]));
        std::thread::sleep(Duration::from_millis(50));
    }
}
