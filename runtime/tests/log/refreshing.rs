//! A log that is opened to read notices each kind of change that another writer makes.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use penstock::log::*;
use tempfile::tempdir;

use crate::support::*;

/// Readers cache nothing of a directory that has just changed, which would hide a stale cache.
fn set_age(path: &Path, seconds: u64) {
    let time = SystemTime::now() - Duration::from_secs(seconds);
    fs::File::open(path).unwrap().set_modified(time).unwrap();
}

/// Writes a broker's note of the first offset of `t-0`.
fn note_start(root: &Path, start: u64, age_in_seconds: u64) {
    let path = root.join("log-start-offset-checkpoint");
    fs::write(&path, format!("0\n1\nt 0 {start}\n")).unwrap();
    set_age(&path, age_in_seconds);
}

#[test]
fn a_deletion_that_removes_no_file_shows_to_readers_of_the_files() {
    let directory = tempdir().unwrap();
    let log = lazy().index_interval(0).open(&directory).unwrap();
    fill(&log, 0..10, 100);
    set_age(directory.path(), 60);
    let files = ReadOnlyLog::open(&directory).unwrap();
    for start in [0, 3, 4] {
        log.delete_before(start).unwrap();
        assert_eq!(files.extent().unwrap().start_offset(), start);
        let mut reader = files.reader(ReadOptions::new());
        assert_eq!(reader.next_record().unwrap().unwrap().offset, start);
    }
}

#[test]
fn a_deletion_that_removes_no_file_overtakes_every_kind_of_reader() {
    let directory = tempdir().unwrap();
    let log = lazy().index_interval(0).open(&directory).unwrap();
    fill(&log, 0..10, 100);
    set_age(directory.path(), 60);
    for (log_to_read, first) in [(&*log, 0), (&ReadOnlyLog::open(&directory).unwrap(), 3)] {
        let mut reader = log_to_read.reader(ReadOptions::new().max_bytes(0));
        assert_eq!(reader.next_record().unwrap().unwrap().offset, first);
        log.delete_before(first + 3).unwrap();
        let overtaken = reader.next_record().unwrap_err().log_error();
        assert_eq!(overtaken, Some(LogError::OutOfRange { start: first + 3, end: 10 }));
    }
}

#[test]
fn a_deletion_that_a_broker_notes_later_shows_to_readers_of_the_files() {
    let root = tempdir().unwrap();
    let directory = root.path().join("t-0");
    fill(&lazy().open(&directory).unwrap(), 0..10, 1);
    fs::remove_file(directory.join("penstock.checkpoint")).unwrap();
    set_age(&directory, 60);
    let files = ReadOnlyLog::open(&directory).unwrap();
    for start in [0, 3, 4] {
        // A broker renames the file into place, so it can be older than the directory's last change.
        note_start(root.path(), start, 120 - start);
        assert_eq!(files.extent().unwrap().start_offset(), start);
    }
}

#[test]
fn a_directory_that_is_replaced_by_an_older_one_is_read_afresh() {
    let root = tempdir().unwrap();
    let [directory, backup] = ["t-0", "backup"].map(|name| root.path().join(name));
    fill(&lazy().open(&backup).unwrap(), 0..20, 1);
    fill(&lazy().open(&directory).unwrap(), 0..10, 1);
    set_age(&backup, 180);
    set_age(&directory, 120);
    note_start(root.path(), 0, 60);
    let files = ReadOnlyLog::open(&directory).unwrap();
    assert_eq!(files.extent().unwrap().end_offset(), 10);

    fs::remove_dir_all(&directory).unwrap();
    fs::rename(&backup, &directory).unwrap();
    assert_eq!(files.extent().unwrap().end_offset(), 20);
}

#[test]
fn an_append_that_changes_neither_the_size_nor_the_time_of_a_preallocated_segment_shows() {
    let directory = tempdir().unwrap();
    fill(&lazy().open(&directory).unwrap(), 0..4, 1);
    fs::remove_file(directory.path().join("penstock.checkpoint")).unwrap();
    let path = directory.path().join(FileKind::Log.of(0).to_string());
    let batches = fs::read(&path).unwrap();
    let segment = fs::File::create(&path).unwrap();
    segment.set_len(1 << 14).unwrap();
    set_age(directory.path(), 60);

    // A time that is still to come stands for a tick of the clock that has not ended.
    let this_tick = SystemTime::now() + Duration::from_secs(3600);
    let files = ReadOnlyLog::open(&directory).unwrap();
    for (offset, batch) in (0..).zip(batches.chunks(batches.len() / 4)) {
        segment.write_all_at(batch, offset * batch.len() as u64).unwrap();
        segment.set_modified(this_tick).unwrap();
        assert_eq!(files.extent().unwrap().end_offset(), offset + 1);
    }
}
