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

/// A broker's segment that has its full size from the start, and holds only zeroes so far.
struct Preallocated {
    file: fs::File,
    /// Four batches of one record, for the test to write.
    batches: Vec<Vec<u8>>,
    modified: SystemTime,
}

impl Preallocated {
    fn new(directory: &Path) -> Self {
        fill(&lazy().open(directory).unwrap(), 0..4, 100);
        fs::remove_file(directory.join("penstock.checkpoint")).unwrap();
        let path = directory.join(FileKind::Log.of(0).to_string());
        let bytes = fs::read(&path).unwrap();
        let batches = bytes.chunks(bytes.len() / 4).map(<[u8]>::to_vec).collect();
        let file = fs::File::create(&path).unwrap();
        file.set_len(1 << 14).unwrap();
        set_age(directory, 60);
        set_age(&path, 60);
        let modified = file.metadata().unwrap().modified().unwrap();
        Self { file, batches, modified }
    }

    /// The file's time stays, as it does within one tick of the clock or during one slow write.
    fn write(&self, position: usize, bytes: &[u8]) {
        self.file.write_all_at(bytes, position as u64).unwrap();
        self.file.set_modified(self.modified).unwrap();
    }
}

#[test]
fn an_append_that_changes_neither_the_size_nor_the_time_of_a_preallocated_segment_shows() {
    let directory = tempdir().unwrap();
    let segment = Preallocated::new(directory.path());
    let files = ReadOnlyLog::open(&directory).unwrap();
    for (offset, batch) in segment.batches.iter().enumerate() {
        segment.write(offset * batch.len(), batch);
        assert_eq!(files.extent().unwrap().end_offset(), offset as u64 + 1);
    }
}

#[test]
fn a_batch_in_a_preallocated_segment_shows_only_once_it_is_whole() {
    let directory = tempdir().unwrap();
    let segment = Preallocated::new(directory.path());
    let files = ReadOnlyLog::open(&directory).unwrap();
    let count_records = || {
        let mut reader = files.reader(ReadOptions::new());
        std::iter::from_fn(|| reader.next_record().unwrap().map(drop)).count()
    };
    for (offset, batch) in segment.batches.iter().enumerate() {
        let last_to_write = batch.iter().rposition(|&byte| byte != 0).unwrap();
        for written in 0..=last_to_write {
            segment.write(offset * batch.len(), &batch[..written]);
            assert_eq!(files.extent().unwrap().end_offset(), offset as u64, "{written} bytes");
            assert_eq!(count_records(), offset, "{written} bytes");
        }
        segment.write(offset * batch.len(), batch);
        assert_eq!(count_records(), offset + 1);
    }
}

#[test]
fn a_spoilt_batch_that_a_broker_had_finished_is_damage_even_in_a_preallocated_segment() {
    let directory = tempdir().unwrap();
    let segment = Preallocated::new(directory.path());
    let mut bytes = segment.batches.concat();
    *bytes.last_mut().unwrap() ^= 1;
    segment.write(0, &bytes);
    fs::write(directory.path().join("00000000000000000004.snapshot"), []).unwrap();

    let mut reader = ReadOnlyLog::open(&directory).unwrap().reader(ReadOptions::new());
    for offset in 0..3 {
        assert_eq!(reader.next_record().unwrap().unwrap().offset, offset);
    }
    let error = reader.next_record().unwrap_err().log_error();
    assert!(matches!(error, Some(LogError::Damaged(damage)) if damage.offset == 3), "{error:?}");
}
