//! A plan that needs a logged edge, in a process of its own because it lowers a limit.

#![cfg(target_os = "linux")]

use std::time::Duration;
use std::{fs, thread};

use penstock::logged::{LoggedOptions, LoggedSource, Restore};
use penstock::*;
use rustix::process::{Resource, Rlimit, setrlimit};

const SUBPARTITIONS: usize = 1000;
const RECORDS: usize = 400_000;
const RECORD: [u8; 1000] = [7; 1000];
const BUILD: PartitionId = PartitionId::new("build", 0);
const PROBE: PartitionId = PartitionId::new("probe", 0);

fn peak_resident() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<usize>()
        .unwrap()
        << 10
}

/// One producer feeds both inputs of a join, which reads all of one before any of the other.
#[test]
fn a_join_that_deadlocks_on_bounded_edges_completes_on_a_logged_one() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();
    let node = || Node::builder().memory(48 << 20).segment_size(8 << 10).fetches(SUBPARTITIONS);
    let (a, b) = (node().listen("tcp://127.0.0.1:0").start().unwrap(), node().start().unwrap());

    let mut build = a.writer(BUILD, Route::forward()).unwrap();
    let mut probe = a.writer(PROBE, Route::rebalance(SUBPARTITIONS)).unwrap();
    let mut first = b.gate([(a.url(), BUILD)], 0).unwrap();
    let written = (0..RECORDS)
        .take_while(|_| build.emit(b"key").and(probe.try_emit(&RECORD)).is_ok())
        .count();
    build.flush().unwrap();
    (0..=written).for_each(|_| assert!(first.next_record().unwrap().is_some()));
    thread::sleep(Duration::from_millis(200));
    assert!(first.try_next_record().unwrap().is_pending() && probe.try_emit(&RECORD).is_err());
    drop((build, probe, first));

    let (directory, build_id) = (tempfile::tempdir().unwrap(), BUILD.attempt(1));
    let options = LoggedOptions::new(directory.path(), Restore::Nothing).without_syncs();
    let (mut probe, logs) =
        a.logged_writer(PROBE.attempt(1), Route::rebalance(SUBPARTITIONS), options).unwrap();
    let mut build = a.writer(build_id, Route::forward()).unwrap();
    let producer = thread::spawn(move || {
        (0..RECORDS).for_each(|_| build.emit(b"key").and(probe.emit(&RECORD)).unwrap());
        [build.finish(), probe.finish()].map(|watch| watch.unwrap().wait().unwrap())
    });
    let mut first = b.gate([(a.url(), build_id)], 0).unwrap();
    assert_eq!(std::iter::from_fn(|| first.next_record().unwrap().map(drop)).count(), RECORDS);
    producer.join().unwrap();

    let sources: Vec<_> =
        (0..SUBPARTITIONS).map(|index| LoggedSource::new(a.url(), PROBE, index)).collect();
    for reading in [&a, &b] {
        let (mut second, mut counts) =
            (reading.logged_gate(&sources, GateOptions::new()).unwrap(), [0; SUBPARTITIONS]);
        while let Some(record) = second.next_record().unwrap() {
            counts[record.channel()] += usize::from(*record == RECORD);
        }
        assert_eq!(counts, [RECORDS / SUBPARTITIONS; SUBPARTITIONS]);
    }
    assert!(logs.disk_bytes() > 400_000_000 && peak_resident() < 160 << 20, "{}", peak_resident());
}
