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
    CompactionOptions::new().tombstone_retention(Duration::ZERO).producer_retention(Duration::ZERO)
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
    for _ in 0..4 {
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
    for _ in 0..4 {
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

/// Leaves a log whose first record, `aborted`, has been taken back, and returns its sink.
fn with_an_abort(log: &Log) -> Sink {
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "aborted");
    sink.prepare(1).unwrap();
    drop(sink);
    log.sink(None).unwrap()
}

fn indexed_aborts(log: &ReadOnlyLog) -> u64 {
    let files = fs::read_dir(log.path()).unwrap().map(|entry| entry.unwrap().path());
    let indexes = files.filter(|path| path.extension().is_some_and(|it| it == "txnindex"));
    indexes.map(|path| path.metadata().unwrap().len() / 34).sum()
}

#[test]
fn a_producer_that_has_aborted_commits_nothing_later() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let mut sink = with_an_abort(&log);
    for checkpoint in 1..=2 {
        // This is too large to wait in the sink for another record.
        add(&mut sink, &"aborted too".repeat(10_000));
        add(&mut sink, "and this");
        sink.abort().unwrap();
        add(&mut sink, "committed");
        sink.prepare(checkpoint).unwrap();
        sink.commit(checkpoint).unwrap();
    }
    assert_eq!((shown(&log).len(), indexed_aborts(&log)), (2, 3));

    let mut aborted = Vec::new();
    let mut plan = log.plan(&FetchRequest::new(Start::First)).unwrap();
    let markers = log.keep_stable(&mut plan).unwrap().aborted;
    let scanned = log.scan(0, |_, header| {
        let id = header.producer().unwrap().id;
        assert!(!aborted.contains(&id));
        let is_aborted = |&(it, first)| it == id && first < header.base_offset();
        aborted.extend((header.is_control() && markers.iter().any(is_aborted)).then_some(id));
        true
    });
    assert_eq!((scanned.unwrap(), aborted.len()), ((), 3));
}

#[test]
fn damage_that_may_hide_a_transaction_keeps_a_sink_from_opening() {
    let directory = tempdir().unwrap();
    let log = lazy().index_interval(0).open(&directory).unwrap();
    fill(&log, 0..2, 10);
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "open");
    sink.prepare(1).unwrap();
    drop((sink, log));
    let segment = directory.path().join(FileKind::Log.of(0).to_string());
    let mut bytes = fs::read(&segment).unwrap();
    bytes[16] = 9;
    fs::write(&segment, bytes).unwrap();

    let log = lazy().open(&directory).unwrap();
    assert!(matches!(log.sink(None).unwrap_err().log_error(), Some(LogError::Damaged(_))));
    let mut plan = log.plan(&FetchRequest::new(Start::Offset(2))).unwrap();
    assert!(log.keep_stable(&mut plan).is_err());
}

#[test]
fn an_open_transaction_that_retention_has_deleted_holds_nobody_up() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let files = ReadOnlyLog::open(&directory).unwrap();
    let mut sink = log.sink(None).unwrap();
    add(&mut sink, "deleted");
    sink.prepare(1).unwrap();
    fill(&log, 1..3, 10);
    assert_eq!(files.stable_offset().unwrap(), 0);
    log.delete_before(1).unwrap();
    assert_eq!([&files, &*log].map(|log| log.stable_offset().unwrap()), [3, 3]);
}

#[test]
fn a_brokers_entries_outlast_hiding_and_are_mended_after_a_compaction_that_was_cut_short() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    drop(with_an_abort(&log));
    fill(&log, 2..4, 10);
    log.delete_before(3).unwrap();
    drop(with_an_abort(&log));
    assert_eq!(indexed_aborts(&log), 2);
    log.close().unwrap();

    let mark = directory.path().join("penstock.compacting");
    for repairs in [true, false] {
        fs::remove_file(directory.path().join(format!("{:020}.txnindex", 0))).unwrap();
        fs::write(&mark, "").unwrap();
        match repairs {
            true => drop(lazy().repair(&directory).unwrap()),
            false => drop(lazy().open(&directory).unwrap()),
        }
        assert_eq!((indexed_aborts(&log), mark.exists()), (1, false));
    }
}
