//! A collector, and devices that come, go, lose records and are replaced.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock::Node;
use penstock::batch::*;
use penstock::log::*;
use tempfile::TempDir;

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(30);

/// A collector that takes a device has done so long before this.
const MOMENT: Duration = Duration::from_millis(300);

struct Gateway {
    collector: Collector,
    node: Node,
    scratch: TempDir,
}

impl Gateway {
    fn new() -> Self {
        Self::with(|settings| settings)
    }

    fn with(change: impl FnOnce(CollectorBuilder) -> CollectorBuilder) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let node = small().memory(2 << 20).listen(LOOPBACK).start().unwrap();
        let settings = change(Collector::builder(scratch.path().join("root")));
        Self { collector: settings.start(&node).unwrap(), node, scratch }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn log(&self, name: &str) -> Log {
        lazy().open(self.path(name)).unwrap()
    }

    fn restart(&mut self) {
        self.collector.close();
        self.collector = Collector::builder(self.path("root")).start(&self.node).unwrap();
    }

    /// Connects a device, which has heard no acknowledgement yet.
    fn dial(&self, name: &str, directory: &Path) -> (Node, ReadOnlyLog) {
        let log = ReadOnlyLog::open(directory).unwrap();
        let device = small().advertise(name).keep_connected(self.node.url()).start().unwrap();
        device.serve_log(&format!("{name}-0"), &log);
        (device, log)
    }

    /// Connects the device `d` until all of its log is acknowledged.
    #[track_caller]
    fn collect(&self, directory: &Path) {
        let (_device, log) = self.dial("d", directory);
        let end = log.extent().unwrap().end();
        assert_eq!(log.wait_acknowledged(end.offset, PATIENCE), Some(end));
    }

    #[track_caller]
    fn assert_ignores(&self, name: &str, directory: &Path) {
        let (_device, log) = self.dial(name, directory);
        assert_eq!(log.wait_acknowledged(0, MOMENT), None);
    }

    /// The numbers in the copy of `d`.
    fn numbers(&self) -> Vec<u32> {
        assert_sound(&self.path("root/d-0"));
        let mut reader = self.copy().reader(ReadOptions::new());
        let number = |it: Record<'_>| u32::from_be_bytes(it.value.unwrap().try_into().unwrap());
        std::iter::from_fn(|| reader.next_record().unwrap().map(number)).collect()
    }

    fn copy(&self) -> ReadOnlyLog {
        ReadOnlyLog::open(self.path("root/d-0")).unwrap()
    }

    fn entries(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("root")).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Appends a batch for each number.
fn write(log: &Log, numbers: Range<u32>) {
    for number in numbers {
        log.append(&[NewRecord::new(&number.to_be_bytes())]).unwrap();
    }
}

fn joined<const N: usize>(ranges: [Range<u32>; N]) -> Vec<u32> {
    ranges.into_iter().flatten().collect()
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

fn first_segment(directory: &Path) -> PathBuf {
    directory.join(FileKind::Log.of(0).to_string())
}

#[test]
fn batches_are_copied_as_they_are_and_collecting_goes_on_after_a_restart() {
    let mut gateway = Gateway::new();
    let log = gateway.log("a");
    append_built(&log, |batch| {
        let headers = [Header { key: b"unit", value: Some(b"K") }];
        batch.producer(ProducerStamp { id: 7, epoch: 1, sequence: 0 }).transactional();
        batch.push(&NewRecord::new(b"v").key(b"k").timestamp(5).headers(&headers)).unwrap();
        batch.skip(3).push(&NewRecord::default().timestamp(4)).unwrap();
    });
    append_built(&log, |batch| {
        batch.producer(ProducerStamp { id: 7, epoch: 1, sequence: -1 });
        batch.push_marker(Marker::Abort, 6).unwrap();
    });
    fill(&log, 6..200, 3000);
    let (_device, served) = gateway.dial("d", log.path());
    assert!(served.wait_acknowledged(200, PATIENCE).is_some());

    assert!(Collector::builder(gateway.path("other")).start(&gateway.node).is_err());
    gateway.restart();
    fill(&log, 200..202, 100_000);
    assert!(served.wait_acknowledged(202, PATIENCE).is_some());
    let bytes = |directory: &Path| fs::read(first_segment(directory)).unwrap();
    assert!(bytes(log.path()) == bytes(&gateway.path("root/d-0")));

    gateway.collector.close();
    assert!(matches!(lazy().open(gateway.path("root/d-0")), Err(Error::CollectedCopy(_))));
    write(&log, 0..1);
    assert_eq!(served.wait_acknowledged(203, MOMENT), None);
}

#[test]
fn a_replaced_device_overwrites_nothing_and_the_old_one_can_come_back() {
    let mut gateway = Gateway::new();
    let (old, new) = (gateway.log("old"), gateway.log("new"));
    write(&old, 0..5);
    write(&new, 100..103);
    gateway.collect(old.path());
    gateway.collect(new.path());
    gateway.restart();
    write(&old, 5..8);
    write(&new, 103..104);
    gateway.collect(old.path());
    gateway.collect(new.path());
    gateway.collect(old.path());
    assert_eq!(gateway.numbers(), joined([0..5, 100..103, 5..8, 103..104]));
}

#[test]
fn a_new_link_is_collected_from_while_the_old_one_is_still_open() {
    let gateway = Gateway::new();
    let log = gateway.log("a");
    write(&log, 0..2);
    let stale = gateway.path("stale");
    copy_files(log.path(), &stale);
    let (_old, served) = gateway.dial("d", &stale);
    assert!(served.wait_acknowledged(2, PATIENCE).is_some());
    write(&log, 2..4);
    gateway.collect(log.path());
    assert_eq!(gateway.numbers(), Vec::from_iter(0..4));
}

#[test]
fn dropped_records_are_passed_over_even_inside_a_batch() {
    let mut gateway = Gateway::new();
    let log = gateway.log("a");
    write(&log, 0..2);
    gateway.collect(log.path());
    let values = [2u32, 3, 4, 5].map(u32::to_be_bytes);
    log.append(&values.each_ref().map(|value| NewRecord::new(value).key(b"k"))).unwrap();
    log.delete_before(4).unwrap();
    gateway.collect(log.path());
    gateway.restart();
    write(&log, 6..7);
    gateway.collect(log.path());
    assert_eq!(gateway.numbers(), [0, 1, 4, 5, 6]);
    let mut reader = gateway.copy().reader(ReadOptions::new().start(Start::Offset(2)));
    assert_eq!(reader.next_record().unwrap().unwrap().key, Some(&b"k"[..]));
}

#[test]
fn a_brokers_old_and_compacted_log_is_collected() {
    let old_message = |number: u32| {
        let time = 77i64.to_be_bytes();
        let checked =
            [&[1, 0][..], &time, &[0xff; 4], &[0, 0, 0, 4], &number.to_be_bytes()].concat();
        let crc = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&checked);
        let len = checked.len() as u32 + 4;
        [&u64::from(number).to_be_bytes()[..], &len.to_be_bytes(), &crc.to_be_bytes(), &checked]
            .concat()
    };
    let new_batch = |number: u32| {
        let mut builder = BatchBuilder::new([0; 100]);
        builder.base_offset(number.into()).push(&NewRecord::new(&number.to_be_bytes())).unwrap();
        builder.finish().unwrap().bytes().to_vec()
    };
    let mut gateway = Gateway::new();
    let path = gateway.path("a");
    fs::create_dir(&path).unwrap();
    let batches = [old_message(0), old_message(3), new_batch(9), new_batch(20)];
    fs::write(first_segment(&path), batches.concat()).unwrap();
    gateway.assert_ignores("d", &path);
    assert_eq!(gateway.entries(), [""; 0], "a log without an identity has no copy");

    let log = gateway.log("a");
    gateway.collect(&path);
    gateway.restart();
    write(&log, 21..22);
    gateway.collect(&path);
    assert_eq!(gateway.numbers(), [0, 3, 9, 20, 21]);
    assert_eq!(gateway.copy().find_time(0).unwrap(), Some((0, 77)));
}

#[test]
fn records_that_take_the_place_of_truncated_ones_follow_them() {
    let gateway = Gateway::new();
    let log = gateway.log("a");
    write(&log, 0..5);
    gateway.collect(log.path());
    log.truncate(3).unwrap();
    gateway.collect(log.path());
    write(&log, 10..14);
    gateway.collect(log.path());
    assert_eq!(gateway.numbers(), joined([0..5, 10..14]));
}

#[test]
fn nothing_repeats_when_a_log_has_forgotten_its_cuts() {
    let gateway = Gateway::new();
    let log = gateway.log("a");
    let append_and_cut = |number| {
        write(&log, number..number + 2);
        log.truncate(number as u64 + 1).unwrap();
    };
    append_and_cut(0);
    write(&log, 1..10);
    gateway.collect(log.path());
    let collected = log.extent().unwrap().end();
    (10..30).for_each(append_and_cut);
    let refusal = log.plan(&FetchRequest::new(Start::Resume(collected))).unwrap_err();
    assert_eq!(refusal.log_error(), Some(LogError::Truncated { offset: 1 }));
    gateway.collect(log.path());
    assert_eq!(gateway.numbers(), Vec::from_iter(0..30));
}

#[test]
fn a_restored_backup_is_refused_for_good_until_it_has_a_new_identity() {
    let mut gateway = Gateway::new();
    let backup = gateway.path("backup");
    write(&gateway.log("a"), 0..2);
    copy_files(&gateway.path("a"), &backup);
    write(&gateway.log("a"), 2..4);
    gateway.collect(&gateway.path("a"));

    let sidecar = gateway.path("root/d-0/penstock.copy");
    let before = fs::read(&sidecar).unwrap();
    let device = gateway.dial("d", &backup);
    eventually(|| fs::read(&sidecar).unwrap() != before);
    drop(device);
    gateway.restart();
    write(&gateway.log("backup"), 12..16);
    gateway.assert_ignores("d", &backup);
    assert_eq!(gateway.numbers(), Vec::from_iter(0..4));

    fs::remove_file(backup.join("penstock.checkpoint")).unwrap();
    gateway.log("backup").close().unwrap();
    gateway.collect(&backup);
    assert_eq!(gateway.numbers(), joined([0..4, 0..2, 12..16]));
}

#[test]
fn a_copy_that_has_lost_its_end_is_filled_again_and_a_damaged_sidecar_stops_it() {
    let mut gateway = Gateway::new();
    let log = gateway.log("a");
    write(&log, 0..4);
    gateway.collect(log.path());
    gateway.collector.close();
    let segment = first_segment(&gateway.path("root/d-0"));
    let bytes = fs::read(&segment).unwrap();
    fs::write(&segment, &bytes[..bytes.len() / 2]).unwrap();
    gateway.restart();
    gateway.collect(log.path());
    assert_eq!(gateway.numbers(), Vec::from_iter(0..4));

    gateway.restart();
    fs::write(gateway.path("root/d-0/penstock.copy"), []).unwrap();
    gateway.assert_ignores("d", log.path());
    assert_eq!(gateway.numbers(), Vec::from_iter(0..4));
}

#[test]
fn bad_names_and_peers_without_a_log_leave_nothing_on_disk_and_no_url_is_dialled() {
    let gateway = Gateway::new();
    let log = gateway.log("a");
    write(&log, 0..1);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    let long = "x".repeat(250);
    let names =
        ["../up", ".", "..", "a\n", "__consumer_offsets", "__penstock_offsets", &long, &url];
    let devices = names.map(|name| gateway.dial(name, log.path()));
    let late = small().advertise("d").keep_connected(gateway.node.url()).start().unwrap();
    eventually(|| gateway.node.usage().links == 9);
    assert_eq!(log.wait_acknowledged(0, MOMENT), None);
    assert!(devices.iter().all(|(_, served)| served.acknowledged().is_none()));
    drop(devices);
    assert_eq!(gateway.entries(), [""; 0]);
    assert_eq!(fs::read_dir(&gateway.scratch).unwrap().count(), 2);

    late.serve_log("d-0", &log);
    assert!(log.wait_acknowledged(1, PATIENCE).is_some());
    let (_device, served) = gateway.dial(&long[1..], log.path());
    assert!(served.wait_acknowledged(1, PATIENCE).is_some());
    assert!(listener.accept().is_err());
}

#[test]
fn another_log_in_the_root_is_never_written_and_the_limit_counts_only_copies() {
    let gateway = Gateway::with(|settings| settings.devices(1));
    let log = gateway.log("a");
    write(&log, 0..3);
    write(&gateway.log("root/own-0"), 7..8);
    let before = fs::read(first_segment(&gateway.path("root/own-0"))).unwrap();
    gateway.assert_ignores("own", log.path());
    assert_eq!(fs::read(first_segment(&gateway.path("root/own-0"))).unwrap(), before);

    gateway.collect(log.path());
    let (_device, served) = gateway.dial("second", log.path());
    assert_eq!(served.wait_acknowledged(0, MOMENT), None);
    assert_eq!(gateway.entries(), ["d-0", "own-0"]);
    fs::rename(gateway.path("root/d-0"), gateway.path("retired")).unwrap();
    assert!(served.wait_acknowledged(3, PATIENCE).is_some());
}

#[test]
fn retention_trims_a_copy_without_moving_its_position() {
    let logs = lazy().segment_bytes(1).retention_bytes(1);
    let mut gateway = Gateway::with(|settings| settings.logs(logs));
    let log = gateway.log("a");
    write(&log, 0..5);
    gateway.collect(log.path());
    gateway.restart();
    write(&log, 5..6);
    gateway.collect(log.path());
    assert_eq!(gateway.numbers(), [4, 5]);
}

#[test]
fn what_is_acknowledged_after_a_copy_was_removed_is_in_a_new_one() {
    let gateway = Gateway::new();
    let log = gateway.log("device");
    write(&log, 0..3);
    let (_device, served) = gateway.dial("d", log.path());
    assert!(served.wait_acknowledged(3, PATIENCE).is_some_and(|it| it.offset == 3));
    log.delete_before(3).unwrap();

    fs::remove_dir_all(gateway.path("root/d-0")).unwrap();
    write(&log, 3..5);
    assert!(served.wait_acknowledged(5, PATIENCE).is_some_and(|it| it.offset == 5));
    assert_eq!(gateway.numbers(), [3, 4]);
}

#[test]
fn a_copy_is_not_collected_into_itself() {
    let gateway = Gateway::new();
    let log = gateway.log("device");
    write(&log, 0..3);
    gateway.collect(log.path());
    let _itself = gateway.dial("d", &gateway.path("root/d-0"));
    std::thread::sleep(5 * MOMENT);
    assert_eq!(gateway.numbers(), [0, 1, 2]);
}
