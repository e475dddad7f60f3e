//! Every kind of reader sees the same records.

use std::fs;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use penstock::batch::{Marker, NewRecord};
use penstock::log::*;
use tempfile::tempdir;

use crate::support::*;

fn from(start: Start) -> ReadOptions {
    ReadOptions::new().start(start)
}

#[test]
fn records_are_the_same_wherever_fetches_and_segments_cut_them() {
    bounded(|| {
        let directory = tempdir().unwrap();
        let log = lazy().segment_bytes(50_000).open(directory.path()).unwrap();
        let len = |at: usize| if at == 100 { 2 << 20 } else { at * 13 % 3000 };
        for first in (0..300).step_by(3) {
            let values = [first, first + 1, first + 2].map(|at| record(at, len(at)));
            log.append(&values.each_ref().map(|value| NewRecord::new(value))).unwrap();
        }
        for max_bytes in [10, 3500, 20_000, u32::MAX] {
            let (readers, _server) = readers(&log, from(Start::Offset(4)).max_bytes(max_bytes));
            for mut reader in readers {
                for at in 4..300 {
                    let read = reader.next_record().unwrap().unwrap();
                    assert!(read.offset == at as u64 && read.value == Some(&record(at, len(at))));
                    assert_eq!(reader.position().unwrap().offset, at as u64 + 1);
                }
                assert!(reader.next_record().unwrap().is_none());
            }
        }
    });
}

/// kafka-backup and kafkajs took the next offset from the last record that was left.
#[test]
fn compacted_and_empty_batches_are_passed() {
    let directory = tempdir().unwrap();
    let log = lazy().open(directory.path()).unwrap();
    append_built(&log, |batch| {
        batch.push(&NewRecord::new(b"0")).map(|()| _ = batch.skip(4)).unwrap()
    });
    append_built(&log, |batch| _ = batch.skip(2));
    log.append(&[NewRecord::new(b"7")]).unwrap();
    assert_reads(&log, ReadOptions::new().max_bytes(0), &[0, 7]);
    assert_reads(&log, from(Start::Offset(3)).max_bytes(0), &[7]);
}

/// Redpanda gave the start of the batch.
#[test]
fn a_lookup_by_time_finds_the_record_and_not_its_batch() {
    let directory = tempdir().unwrap();
    let log = lazy().open(directory.path()).unwrap();
    log.append(&[10, 20, 30, 5].map(|time| NewRecord::new(b"").timestamp(time))).unwrap();
    assert_eq!([15, 31].map(|time| log.find_time(time).unwrap()), [Some((1, 20)), None]);
    assert_reads(&log, from(Start::Time(15)), &[1, 2, 3]);
    assert_reads(&log, from(Start::Time(31)), &[]);
}

/// brod let aborted records through after their producer's earlier commit.
#[test]
fn committed_reading_hides_aborted_transactions_and_stops_at_an_open_one() {
    bounded(|| {
        let directory = tempdir().unwrap();
        let log = lazy().segment_bytes(200).open(directory.path()).unwrap();
        let write = |id, marker: Option<Marker>| {
            append_built(&log, |batch| {
                batch
                    .producer(penstock::batch::ProducerStamp { id, epoch: 0, sequence: 0 })
                    .transactional();
                match marker {
                    Some(marker) => batch.push_marker(marker, 0).unwrap(),
                    None => batch.push(&NewRecord::new(b"data")).unwrap(),
                }
            });
        };
        let (commit, abort) = (Some(Marker::Commit), Some(Marker::Abort));
        for (id, marker) in [
            (1, None),
            (1, commit),
            (1, None),
            (2, None),
            (1, abort),
            (1, None),
            (3, None),
            (2, commit),
            (1, commit),
        ] {
            write(id, marker);
        }
        log.append(&[NewRecord::new(b"plain")]).unwrap();
        assert_reads(&log, ReadOptions::new(), &[0, 2, 3, 5, 6, 9]);
        assert_reads(&log, ReadOptions::new().committed(), &[0, 3, 5]);

        let (mut followers, _server) = readers(&log, from(Start::Offset(6)).committed().follow());
        followers
            .iter_mut()
            .for_each(|reader| assert!(reader.try_next_record().unwrap().is_pending()));
        write(3, abort);
        followers
            .iter_mut()
            .for_each(|reader| assert_eq!(reader.next_record().unwrap().unwrap().offset, 9));
    });
}

#[test]
fn followers_keep_up_with_a_writer_that_rolls_and_deletes() {
    const RECORDS: usize = 20_000;
    bounded(|| {
        let directory = tempdir().unwrap();
        let log =
            lazy().segment_bytes(20_000).retention_bytes(100_000).open(directory.path()).unwrap();
        let (readers, _server) = readers(&log, from(Start::Offset(0)).follow());
        thread::scope(|scope| {
            for mut reader in readers {
                scope.spawn(move || {
                    let mut due = 0;
                    while due < RECORDS {
                        due = match reader.next_record() {
                            Ok(read) => {
                                assert_eq!(
                                    read.map(|it| (it.offset, it.value)),
                                    Some((due as u64, Some(&*record(due, 100))))
                                );
                                due + 1
                            }
                            Err(error) => match error.log_error() {
                                Some(LogError::OutOfRange { start, .. }) if start > due as u64 => {
                                    start as usize
                                }
                                _ => panic!("{error}"),
                            },
                        };
                    }
                });
            }
            fill(&log, 0..RECORDS, 100);
        });
        eventually(|| log.segments().unwrap().len() <= 7);
    });
}

#[test]
fn retention_and_truncation_during_a_fetch_change_no_byte_of_it() {
    bounded(|| {
        let directory = tempdir().unwrap();
        let log = lazy().open(directory.path()).unwrap();
        fill(&log, 0..1000, 10_000);
        let (mut readers, _server) = readers(&log, ReadOptions::new().follow());
        readers.iter_mut().for_each(|reader| assert!(reader.next_record().unwrap().is_some()));

        assert_eq!(log.truncate(5).unwrap(), 5);
        fill(&log, 5..2000, 5000);
        log.delete_before(2000).unwrap();
        for mut reader in readers {
            (1..1000).for_each(|at| {
                assert!(reader.next_record().unwrap().unwrap().value == Some(&record(at, 10_000)))
            });
            assert_eq!(
                reader.next_record().unwrap_err().log_error(),
                Some(LogError::Truncated { offset: 5 })
            );
        }
    });
}

#[test]
fn damage_is_reported_where_it_is_each_time() {
    for (at, flip) in [(168 + 90, 1), (168 + 7, 4), (168 + 8, 0x70)] {
        let directory = tempdir().unwrap();
        let log = lazy().index_interval(0).open(directory.path()).unwrap();
        fill(&log, 0..3, 98);
        let path = directory.path().join(FileKind::Log.of(0).to_string());
        let byte = fs::read(&path).unwrap()[at] ^ flip;
        fs::File::options()
            .write(true)
            .open(path)
            .unwrap()
            .write_all_at(&[byte], at as u64)
            .unwrap();

        let (readers, _server) = readers(&log, ReadOptions::new());
        for mut reader in readers {
            assert_eq!(reader.next_record().unwrap().unwrap().offset, 0);
            for _ in 0..2 {
                let error = reader.next_record().unwrap_err().to_string();
                assert!(
                    error.contains("00000000000000000000.log is damaged at position 168, offset 1"),
                    "{error}"
                );
            }
        }
    }
}

/// A broker compacts by writing a `.swap` file, removing what it replaces, and renaming it.
#[test]
fn a_reader_misses_nothing_at_any_step_of_a_brokers_compaction() {
    let directory = tempdir().unwrap();
    fill(&lazy().segment_bytes(1).open(directory.path()).unwrap(), 0..4, 10);
    let path = |base: u64, suffix: &str| directory.path().join(format!("{base:020}.{suffix}"));
    fs::remove_file(directory.path().join("penstock.checkpoint")).unwrap();
    fs::write(
        path(0, "log.cleaned"),
        [0, 1, 2].map(|base| fs::read(path(base, "log")).unwrap()).concat(),
    )
    .unwrap();

    let mut readers = Vec::new();
    for (base, old, new) in [
        (0, "log.cleaned", "log.swap"),
        (0, "log", "log.deleted"),
        (1, "log", "log.deleted"),
        (2, "log", "log.deleted"),
        (0, "log.swap", "log"),
    ] {
        fs::rename(path(base, old), path(base, new)).unwrap();
        let open =
            || ReadOnlyLog::open(directory.path()).unwrap().reader(ReadOptions::new().max_bytes(0));
        assert_eq!(offsets(&mut open()), [0, 1, 2, 3]);
        readers.push(open());
        readers.last_mut().unwrap().next_record().unwrap();
    }
    readers.iter_mut().for_each(|reader| assert_eq!(offsets(reader), [1, 2, 3]));
}

#[test]
fn a_root_serves_its_partitions_and_nothing_else() {
    let parent = tempdir().unwrap();
    let root = parent.path().join("root");
    for name in ["root/events-0", "root/private", "outside-0"] {
        fill(&lazy().open(parent.path().join(name)).unwrap(), 0..1, 1);
    }
    let server = small().listen(LOOPBACK).serve_logs_in(root).start().unwrap();
    let reader =
        |name: &str| small().start().unwrap().log_reader(server.url(), name, ReadOptions::new());
    assert_eq!(offsets(&mut reader("events-0")), [0]);
    for name in [
        "events-1",
        "private",
        "../outside-0",
        parent.path().join("outside-0").to_str().unwrap(),
        "",
    ] {
        assert_eq!(reader(name).next_record().unwrap_err().log_error(), Some(LogError::NoSuchLog));
    }
}

#[tokio::test]
async fn async_followers_and_durability() {
    let directory = tempdir().unwrap();
    let log =
        Log::builder(Durability::Every(Duration::from_millis(5))).open(directory.path()).unwrap();
    let (readers, _server) = readers(&log, ReadOptions::new().follow());
    let follow = |mut reader: Reader| {
        tokio::spawn(async move { reader.next_record_async().await.unwrap().unwrap().offset })
    };
    let followers: Vec<_> = readers.into_iter().map(follow).collect();
    let all = async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        fill(&log, 0..1, 1);
        log.wait_durable_async(1).await.unwrap();
        for follower in followers {
            assert_eq!(follower.await.unwrap(), 0);
        }
    };
    tokio::time::timeout(Duration::from_secs(60), all).await.unwrap();
}

#[test]
fn where_gaps_are_allowed_a_damaged_offset_is_still_no_gap() {
    for (at, max_bytes) in [(5, u32::MAX), (7, u32::MAX), (7, 200)] {
        let directory = tempdir().unwrap();
        fill(&lazy().index_interval(0).open(directory.path()).unwrap(), 0..20, 1);
        fs::remove_file(directory.path().join("penstock.checkpoint")).unwrap();
        let path = directory.path().join(FileKind::Log.of(0).to_string());
        fs::File::options().write(true).open(path).unwrap().write_all_at(&[9], 69 + at).unwrap();

        let log = ReadOnlyLog::open(directory.path()).unwrap();
        let mut reader = log.reader(ReadOptions::new().max_bytes(max_bytes));
        assert_eq!(reader.next_record().unwrap().unwrap().offset, 0);
        assert!(reader.next_record().unwrap_err().to_string().contains("out of order"));
    }
}

#[test]
fn a_log_that_is_being_written_is_not_taken_for_damaged() {
    let directory = tempdir().unwrap();
    let log =
        Log::builder(Durability::EachAppend).segment_bytes(500).open(directory.path()).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| fill(&log, 0..300, 100));
        while !writer.is_finished() {
            assert_sound(directory.path());
            assert_eq!(log.verify().unwrap().1, []);
        }
    });
}
