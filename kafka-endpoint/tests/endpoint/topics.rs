//! Making, finding and deleting topics.

use std::fs;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::create_topics_request::CreatableTopicConfig;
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
    let mut compacted = create("t", 1);
    let setting = CreatableTopicConfig::default().with_name(text("cleanup.policy"));
    compacted.topics[0].configs.push(setting.with_value(Some(text("compact"))));
    for (request, code) in [
        (create("t", 5), 44),
        (create("t", i32::MAX), 44),
        (compacted, 40),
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
