//! Compaction beside appends and readers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use penstock::batch::*;
use penstock::log::*;
use tempfile::tempdir;

use crate::support::*;

/// Every fourth record has a key of its own, and so outlives compaction.
fn key_at(offset: u64) -> String {
    if offset.is_multiple_of(4) { format!("kept {offset}") } else { format!("busy {}", offset % 7) }
}

fn churn(log: &Log, offsets: std::ops::Range<u64>) {
    for first in offsets.step_by(5) {
        let texts = [0, 1, 2, 3, 4].map(|at| (key_at(first + at), (first + at).to_string()));
        let records = texts
            .each_ref()
            .map(|(key, value)| NewRecord::new(value.as_bytes()).key(key.as_bytes()));
        assert_eq!(log.append(&records).unwrap().start, first);
    }
}

/// Reads up to the end or to `end_offset`, and returns how many records there were.
fn check_reading(mut reader: Reader, end_offset: u64) -> usize {
    let mut last = HashMap::new();
    let mut next = 0;
    let mut count = 0;
    while next < end_offset
        && let Some(record) = reader.next_record().unwrap()
    {
        assert!((next..=next.next_multiple_of(4)).contains(&record.offset), "after {next}");
        assert_eq!(record.key, Some(key_at(record.offset).as_bytes()));
        assert_eq!(record.value, Some(record.offset.to_string().as_bytes()));
        last.insert(key_at(record.offset), record.offset);
        next = record.offset + 1;
        count += 1;
    }
    if next == end_offset {
        assert!(last == HashMap::from_iter((0..next).map(|offset| (key_at(offset), offset))));
    }
    count
}

#[test]
fn appends_and_every_kind_of_reader_go_on_while_a_log_is_compacted() {
    bounded(|| {
        const END: u64 = 20_000;
        let directory = tempdir().unwrap();
        let log = lazy().segment_bytes(8 << 10).index_interval(200).open(&directory).unwrap();
        churn(&log, 0..5);
        let is_written = AtomicBool::new(false);
        let (followers, _server) = readers(&log, ReadOptions::new().follow().max_bytes(500));
        let files = ReadOnlyLog::open(&directory).unwrap();
        thread::scope(|scope| {
            for follower in followers {
                scope.spawn(|| check_reading(follower, END));
            }
            for source in [&*log, &files] {
                scope.spawn(|| {
                    while !is_written.load(Ordering::Relaxed) {
                        check_reading(source.reader(ReadOptions::new().max_bytes(500)), END);
                    }
                });
            }
            for first in (5..END).step_by(1000) {
                let compaction = scope.spawn(|| log.compact(CompactionOptions::new()).unwrap());
                churn(&log, first..END.min(first + 1000));
                compaction.join().unwrap();
            }
            is_written.store(true, Ordering::Relaxed);
        });
        log.compact(CompactionOptions::new().map_bytes(4096)).unwrap();
        assert_eq!(check_reading(files.reader(ReadOptions::new()), END), END as usize / 4 + 7);
        assert_sound(directory.path());
    });
}

#[test]
fn a_log_compacts_itself_after_rolls_and_at_its_greatest_lag() {
    let directory = tempdir().unwrap();
    let count = |log: &Log| check_reading(log.reader(ReadOptions::new()), u64::MAX);
    let settings = lazy().segment_bytes(2 << 10);
    let eager = CompactionOptions::new().min_dirty_ratio(0.0);
    let log = settings.compaction(eager).open(&directory).unwrap();
    churn(&log, 0..2000);
    eventually(|| count(&log) < 600);

    // No roll is coming, so only the lag can bring the last segment's turn.
    log.reconfigure(settings.compaction(eager.max_lag(Duration::from_millis(50)))).unwrap();
    eventually(|| count(&log) == 507);
    churn(&log, 2000..2020);
    eventually(|| count(&log) == 512);
}

#[cfg(all(feature = "gzip", feature = "lz4", feature = "snappy", feature = "zstd"))]
#[test]
fn what_is_left_of_a_batch_keeps_its_codec() {
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let directory = tempdir().unwrap();
        let log = lazy().compression(codec).open(&directory).unwrap();
        let records = [b"a", b"b", b"a"].map(|key| NewRecord::new(&[7; 1000]).key(key));
        log.append(&records).unwrap();
        log.compact(CompactionOptions::new()).unwrap();
        assert_reads(&log, ReadOptions::new(), &[1, 2]);
        let mut reader = log.reader(ReadOptions::new());
        assert_eq!(reader.next_batch().unwrap().unwrap().header().compression(), codec);
    }
}

#[test]
fn the_latest_record_is_found_among_those_that_are_left() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    assert_eq!(log.find_latest().unwrap(), None);
    let at = |time| NewRecord::new(b"v").timestamp(time);
    log.append(&[at(90), at(70), at(70)]).unwrap();
    log.append(&[at(50), at(60)]).unwrap();
    assert_eq!(log.find_latest().unwrap(), Some((0, 90)));
    log.delete_before(1).unwrap();
    assert_eq!(log.find_latest().unwrap(), Some((1, 70)));
    log.delete_before(3).unwrap();
    assert_eq!(log.find_latest().unwrap(), Some((4, 60)));
}

#[test]
fn settings_out_of_range_are_refused_before_anything_changes() {
    let directory = tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    churn(&log, 0..5);
    let options = CompactionOptions::new();
    let crossed = options.min_lag(Duration::from_secs(2)).max_lag(Duration::from_secs(1));
    for wrong in [options.map_bytes(4095), options.min_dirty_ratio(f64::NAN), crossed] {
        assert!(matches!(log.compact(wrong).unwrap_err().log_error(), Some(LogError::Invalid(_))));
        assert!(log.reconfigure(lazy().compaction(wrong)).is_err());
    }
    assert_eq!(log.segments().unwrap().len(), 1);
}
