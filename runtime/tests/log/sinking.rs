//! The two-phase sink, and what committed readers and servers make of its transactions.

use std::fs;
use std::time::Duration;

use penstock::batch::*;
use penstock::log::*;
use tempfile::tempdir;

use crate::support::*;

fn add(sink: &mut Sink, value: &str) {
    sink.append(&NewRecord::new(value.as_bytes()).key(value.as_bytes())).unwrap();
}

fn rest(reader: &mut Reader) -> Vec<String> {
    let text = |record: Record<'_>| str::from_utf8(record.value.unwrap()).unwrap().to_owned();
    std::iter::from_fn(|| reader.next_record().unwrap().map(text)).collect()
}

fn shown(log: &ReadOnlyLog) -> Vec<String> {
    rest(&mut log.reader(ReadOptions::new().committed()))
}

/// The size of the answer to a committed fetch, and what the client is told with it.
fn fetch(log: &ReadOnlyLog, offset: u64) -> (usize, u64, Vec<u64>) {
    let mut plan = log.plan(&FetchRequest::new(Start::Offset(offset))).unwrap();
    let stable = log.keep_stable(&mut plan).unwrap();
    let firsts = stable.aborted.iter().map(|&(_, first)| first).collect();
    (plan.range.map_or(0, |range| range.size()), stable.offset, firsts)
}

fn without_waiting() -> CompactionOptions {
    CompactionOptions::new().tombstone_retention(Duration::ZERO)
}

#[test]
fn results_show_when_their_checkpoint_or_a_later_one_is_committed() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let files = ReadOnlyLog::open(&directory).unwrap();
    let mut sink = log.sink(None).unwrap();
    for (checkpoint, value) in [(1, "a"), (2, "b"), (3, "c")] {
        add(&mut sink, value);
        assert_eq!(sink.prepare(checkpoint).unwrap().offset, log.durable_offset());
    }
    add(&mut sink, "never");
    assert_eq!((shown(&files).len(), files.stable_offset().unwrap()), (0, 0));

    for _ in 0..2 {
        sink.commit(2).unwrap();
        assert_eq!(shown(&files), ["a", "b"]);
        assert_eq!([&files, &*log].map(|it| it.stable_offset().unwrap()), [2, 2]);
    }
    sink.abort().unwrap();
    add(&mut sink, "d");
    assert!(sink.prepare(3).is_err());
    sink.prepare(4).unwrap();
    sink.commit(4).unwrap();
    assert_eq!(shown(&files), ["a", "b", "c", "d"]);
    assert_eq!(files.stable_offset().unwrap(), log.extent().unwrap().end_offset());
}

#[test]
fn a_restore_that_would_lose_or_repeat_results_is_refused() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let mut sink = log.sink(None).unwrap();
    assert!(matches!(log.sink(None), Err(Error::SinkInUse(_))));
    let positions = [(1, "a"), (2, "b"), (3, "c")].map(|(checkpoint, value)| {
        add(&mut sink, value);
        sink.prepare(checkpoint).unwrap()
    });
    drop((sink, log));

    let log = lazy().open(&directory).unwrap();
    for _ in 0..2 {
        drop(log.sink(Some(positions[1])).unwrap());
        assert_eq!(shown(&log), ["a", "b"]);
    }
    assert!(matches!(log.sink(Some(positions[0])), Err(Error::SinkCommitted(_))));
    assert!(matches!(log.sink(Some(positions[2])), Err(Error::SinkAborted(_))));
    log.truncate(1).unwrap();
    let cut = log.sink(Some(positions[1])).unwrap_err().log_error();
    assert_eq!(cut, Some(LogError::Truncated { offset: 1 }));

    let elsewhere = tempdir().unwrap();
    let other = lazy().open(&elsewhere).unwrap().sink(Some(positions[0])).unwrap_err();
    assert_eq!(other.log_error(), Some(LogError::OtherLog));
}

#[test]
fn a_sink_that_is_never_committed_is_refused_at_its_limit_and_loses_nothing() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let mut sink = log.sink(None).unwrap();
    for checkpoint in 0..1024 {
        add(&mut sink, "v");
        sink.prepare(checkpoint).unwrap();
    }
    add(&mut sink, "last");
    assert!(sink.prepare(1024).unwrap_err().to_string().contains("at most 1,024"));
    sink.commit(0).unwrap();
    sink.prepare(1024).unwrap();
    sink.commit(1024).unwrap();
    assert_eq!(shown(&log).len(), 1025);
}

#[test]
fn a_fetch_stops_at_an_open_transaction_and_names_the_aborted_ones_in_it() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let files = ReadOnlyLog::open(&directory).unwrap();
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "aborted");
    sink.prepare(1).unwrap();
    drop(sink);
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "committed");
    sink.prepare(1).unwrap();
    sink.commit(1).unwrap();
    let decided = log.segments().unwrap()[0].bytes as usize;
    add(&mut sink, "open");
    sink.prepare(2).unwrap();
    for log in [&*log, &files] {
        assert_eq!(fetch(log, 0), (decided, 4, vec![0]));
        assert_eq!(fetch(log, 2).2, []);
        assert_eq!(fetch(log, 4), (0, 4, vec![]));
    }
    let index = directory.path().join(format!("{:020}.txnindex", 0));
    let entry = [&[0, 0, 0x50, 0x53][..], &[0; 14], &1u64.to_be_bytes(), &2u64.to_be_bytes()];
    assert_eq!(fs::read(&index).unwrap(), entry.concat());

    // Once the marker has gone, naming the transaction would hide the producer's next one.
    for _ in 0..3 {
        log.compact(without_waiting()).unwrap();
    }
    assert_eq!([&*log, &files].map(|log| fetch(log, 0).2), [[], []]);
    assert_eq!(fs::read(&index).unwrap(), []);
}

#[test]
fn readers_that_compaction_overtakes_show_no_aborted_record_and_wait_for_no_marker() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    log.append(&[NewRecord::new(b"first")]).unwrap();
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "aborted");
    sink.prepare(1).unwrap();
    let files = ReadOnlyLog::open(&directory).unwrap();
    assert_eq!(files.stable_offset().unwrap(), 1);
    let (mut paused, _server) = readers(&log, ReadOptions::new().committed().follow());
    for reader in &mut paused {
        assert_eq!(reader.next_record().unwrap().unwrap().offset, 0);
    }

    drop(sink);
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "committed");
    sink.prepare(1).unwrap();
    sink.commit(1).unwrap();
    for _ in 0..3 {
        log.compact(without_waiting()).unwrap();
    }
    for reader in &mut paused {
        assert_eq!(reader.next_record().unwrap().unwrap().value, Some(&b"committed"[..]));
    }
    assert_eq!(files.stable_offset().unwrap(), 5);
}

#[test]
fn a_log_without_a_checkpoint_is_scanned_once_for_transactions() {
    let directory = tempdir().unwrap();
    fill(&lazy().open(&directory).unwrap(), 0..3, 10);
    assert_eq!(ReadOnlyLog::open(&directory).unwrap().known_stable_offset(), Some(3));

    fs::remove_file(directory.path().join("penstock.checkpoint")).unwrap();
    let log = lazy().open(&directory).unwrap();
    assert_eq!(log.known_stable_offset(), None);
    assert_eq!(log.stable_offset().unwrap(), 3);
    fill(&log, 3..4, 10);
    assert_eq!(log.known_stable_offset(), Some(4));
    drop(log);
    assert_eq!(ReadOnlyLog::open(&directory).unwrap().known_stable_offset(), Some(4));
}
