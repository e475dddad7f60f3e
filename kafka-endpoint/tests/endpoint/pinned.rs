//! Files that released versions have stored. Every later one must open them whole.
//!
//! Each folder of `tests/data` is what `store` wrote in that version, and none is ever changed.

use std::fs;
use std::path::Path;

use kafka_protocol::messages::{DeleteGroupsRequest, DescribeGroupsRequest};
use penstock::batch::{Compression, Header, NewRecord};
use penstock::log::{Durability, Log, LogBuilder, Position, ReadOnlyLog, ReadOptions, Start};
use penstock::logged::{LoggedOptions, LoggedSource, Restore};
use penstock::*;

use crate::support::*;

const WORDS: PartitionId = PartitionId::new("words", 0);
const GROUPS: &str = "__penstock_offsets-0/groups";
const HEADERS: &[Header<'_>] = &[Header { key: b"unit", value: Some(b"kPa") }];
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

fn small_segments() -> LogBuilder {
    Log::builder(Durability::EachAppend).segment_bytes(2000).index_interval(300)
}

fn value(offset: u64) -> Vec<u8> {
    format!("reading {offset}; ").repeat(5).into()
}

fn append(log: &Log, offsets: std::ops::Range<u64>) {
    for offset in offsets {
        let value = value(offset);
        let record = NewRecord::new(&value).key(b"gauge").headers(HEADERS);
        assert_eq!(log.append(&[record.timestamp(offset as i64 * 10)]).unwrap().start, offset);
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

fn store(root: &Path) {
    store_what_clients_sent(root);
    for (first, codec) in (0..).step_by(8).zip(CODECS) {
        let log = small_segments().compression(codec).open(root.join("closed-0")).unwrap();
        append(&log, first..first + 8);
    }
    let log = small_segments().open(root.join("closed-0")).unwrap();
    log.truncate(38).unwrap();
    append(&log, 38..40);
    log.delete_before(3).unwrap();
    copy(log.path(), &root.join("crashed-0"));

    let (node, options) =
        (Node::builder().start().unwrap(), LoggedOptions::new(root, Restore::Nothing));
    let (mut writer, logs) = node.logged_writer(WORDS, Route::forward(), options).unwrap();
    writer.emit(b"to").unwrap();
    writer.emit_event(Event::Watermark(5)).unwrap();
    writer.emit_event(Event::Barrier(Barrier::aligned(1))).unwrap();
    writer.emit(b"be").unwrap();
    writer.finish().unwrap().wait().unwrap();
    logs.sync().unwrap();

    let mut writer = node.writer(WORDS.attempt(1), Route::forward()).unwrap();
    writer.emit(b"overtaken").unwrap();
    writer.emit_event(Event::Barrier(Barrier::unaligned(1))).unwrap();
    fs::write(root.join("in-flight"), writer.take_in_flight().as_bytes()).unwrap();
}

/// Producer 1 is left only in the snapshot, and producer 2 in a batch too.
fn store_what_clients_sent(root: &Path) {
    let large = |sequence| batch(&[0; 500_000], Some((3, sequence)));
    let settings = Log::builder(Durability::OperatingSystem).segment_bytes(large(0).len() as u64);
    let server = Server::with(|it| it.logs(settings));
    let (mut client, partition) = (server.client_of_t(), server.root.path().join("t-0"));
    client.produce("t", batch(b"early", Some((1, 0)))).unwrap();
    for sequence in (0..200).take_while(|_| !partition.join("penstock.producers").exists()) {
        client.produce("t", large(sequence)).unwrap();
    }
    let offset = client.produce("t", batch(b"late", Some((2, 0)))).unwrap();
    assert_eq!(client.commit(&commit("readers", offset)), 0);
    server.endpoint.close().unwrap();
    small_segments().open(partition).unwrap().delete_before(offset as u64).unwrap();
    copy(server.root.path(), root);
}

/// Release 0.1 stored no groups.
fn store_groups(root: &Path) {
    let server = Server::new();
    let mut client = server.client();
    let request = join("stable", "", &["range", "sticky"]).with_rebalance_timeout_ms(70_000);
    client.join_alone(&request.with_group_instance_id(Some(text("instance"))));
    for name in ["emptied", "deleted"] {
        let joined = client.join_alone(&join(name, "", &["range"]));
        assert_eq!(client.leave(name, &joined), 0);
    }
    client.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("deleted")]));
    server.endpoint.close().unwrap();
    copy(&server.root.path().join(GROUPS), root);
}

fn check_groups(stored: &Path) {
    let mut server = Server::new();
    server.endpoint.close().unwrap();
    let groups = server.root.path().join(GROUPS);
    copy(stored, &groups);
    // Members are restored only within the boot in which they were stored.
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    fs::write(groups.join("penstock.boot"), boot).unwrap();
    let mut client = server.restart();
    assert_eq!(client.groups(), ["emptied Empty consumer", "stable Stable consumer"]);
    let request = DescribeGroupsRequest::default().with_groups(vec![text("stable")]);
    let group = client.call(5, &request).groups.remove(0);
    let member = &group.members[0];
    assert_eq!((&*group.protocol_data, &*member.client_host), ("range", "/127.0.0.1"));
    assert_eq!(member.group_instance_id, Some(text("instance")));
    assert_eq!(member.member_metadata, &b"wish"[..]);
    assert_eq!(member.member_assignment, member.member_id.as_bytes());
    let request = commit("stable", 1).with_member_id(member.member_id.clone());
    client.partitions("t").unwrap();
    assert_eq!(client.commit(&request.with_generation_id_or_member_epoch(1)), 0);
    assert_eq!(client.call(9, &join("emptied", "", &["range"])).generation_id, 3);
}

fn check(stored: &Path) {
    let mut server = Server::new();
    server.endpoint.close().unwrap();
    let root = &server.root.path().to_owned();
    copy(stored, root);
    ["closed-0", "crashed-0"].into_iter().for_each(|name| check_log(&root.join(name)));
    check_edges(root);

    let mut client = server.restart();
    let offset = client.committed("readers");
    assert_eq!(client.produce("t", batch(b"early", Some((1, 0)))), Ok(0));
    assert_eq!(client.produce("t", batch(b"late", Some((2, 0)))), Ok(offset));
    assert_eq!(client.fetch("t", offset).unwrap(), [b"late"]);
}

fn check_log(directory: &Path) {
    assert_eq!(ReadOnlyLog::open(directory).unwrap().verify().unwrap().1, []);
    let log = small_segments().open(directory).unwrap();
    append(&log, 40..41);
    let mut reader = log.reader(ReadOptions::new());
    for offset in 3..41 {
        let record = reader.next_record().unwrap().unwrap();
        assert_eq!((record.offset, record.timestamp), (offset, offset as i64 * 10));
        assert_eq!((record.key, record.value), (Some(&b"gauge"[..]), Some(&*value(offset))));
        assert_eq!(record.headers.iter().collect::<Vec<_>>(), HEADERS);
    }
    assert_eq!(log.find_time(255).unwrap(), Some((26, 260)));

    // A reader that was beyond the cut is still refused.
    let resumes = |offset| {
        let position = Position { epoch: 0, offset, ..reader.position().unwrap() };
        log.reader(ReadOptions::new().start(Start::Resume(position))).next_record().is_ok()
    };
    assert_eq!([38, 39].map(resumes), [true, false]);
}

fn check_edges(root: &Path) {
    let node = Node::builder().start().unwrap();
    let options = LoggedOptions::new(root, Restore::Checkpoint(1));
    let (mut writer, _logs) = node.logged_writer(WORDS, Route::forward(), options).unwrap();
    writer.emit(b"do").unwrap();
    writer.finish().unwrap();
    let gate = node.logged_gate(&[LoggedSource::new(LOCAL, WORDS, 0)], GateOptions::new());
    assert_eq!(items(gate.unwrap()), ["to", "watermark 5", "barrier 1", "do"]);

    let in_flight = InFlight::from_bytes(fs::read(root.join("in-flight")).unwrap()).unwrap();
    let mut writer = node.writer(WORDS.attempt(1), Route::forward()).unwrap();
    writer.restore(&in_flight).unwrap();
    writer.finish().unwrap();
    assert_eq!(items(node.gate([(LOCAL, WORDS.attempt(1))], 0).unwrap()), ["overtaken"]);
}

fn items(mut gate: Gate) -> Vec<String> {
    let mut items = Vec::new();
    while let Some(item) = gate.next_item().unwrap() {
        items.push(match item {
            Item::Record(record) => record.escape_ascii().to_string(),
            Item::Event(Event::Watermark(time)) => format!("watermark {time}"),
            Item::Event(Event::Barrier(barrier)) => format!("barrier {}", barrier.checkpoint),
            _ => continue,
        });
    }
    items
}

#[test]
fn what_each_release_stored_opens_whole() {
    check(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/0.1").as_ref());
}

/// `tests/data/groups-0` is what `store_groups` wrote when the records had version 0.
#[test]
fn stored_groups_open_whole() {
    let root = Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/groups"));
    // Only an earlier run leaves anything to remove.
    let _ = fs::remove_dir_all(root);
    store_groups(root);
    check_groups(root);
    check_groups(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/groups-0").as_ref());
}

/// It leaves the folder that the next release pins.
#[test]
fn what_is_stored_today_opens_the_same() {
    let root = Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/stored"));
    // Only an earlier run leaves anything to remove.
    let _ = fs::remove_dir_all(root);
    store(root);
    check(root);
}
