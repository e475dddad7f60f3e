//! What compaction keeps, for how long, and when it is due. The simulator covers crashes.

use std::time::Duration;

use penstock_core::batch::*;
use penstock_core::log::*;
use penstock_simulator::Disk;

use crate::support::*;

const DAY: i64 = 24 * 3600 * 1000;

fn compact_with(log: &mut Log<&Disk>, config: &CompactionConfig, now: i64) -> Compacted {
    log.compact(config, now, &mut [0; 4096], &mut [0; 4 << 14], &mut NoCodecs).unwrap()
}

fn compact(log: &mut Log<&Disk>, now: i64) -> Compacted {
    log.roll().unwrap();
    compact_with(log, &CompactionConfig::new(), now)
}

/// `None` is a tombstone.
fn put(log: &mut Log<&Disk>, key: &str, value: Option<&str>, time: i64) {
    let mut record = NewRecord::default().key(key.as_bytes()).timestamp(time);
    record.value = value.map(str::as_bytes);
    append(log, &build(|builder| builder.push(&record).unwrap())).unwrap();
}

fn transact(log: &mut Log<&Disk>, id: i64, key: &str) {
    let batch = build(|builder| {
        builder.producer(ProducerStamp { id, epoch: 0, sequence: 0 }).transactional();
        builder.push(&NewRecord::new(b"v").key(key.as_bytes()).timestamp(1)).unwrap();
    });
    append(log, &batch).unwrap();
}

fn end(log: &mut Log<&Disk>, id: i64, marker: Marker) {
    let batch = build(|builder| {
        builder.producer(ProducerStamp { id, epoch: 0, sequence: -1 });
        builder.push_marker(marker, 1).unwrap();
    });
    append(log, &batch).unwrap();
}

fn all_bytes(log: &Log<&Disk>) -> Vec<u8> {
    let from = |segment| fetch(log.view(), Start::Offset(segment), u32::MAX).unwrap();
    log.view().segments().flat_map(from).collect()
}

/// The offset and the time of each record, with markers.
fn left(log: &Log<&Disk>) -> Vec<(u64, i64)> {
    let bytes = all_bytes(log);
    whole_batches(&bytes).iter().flat_map(|batch| records(batch.bytes()).unwrap()).collect()
}

fn offsets_left(log: &Log<&Disk>) -> Vec<u64> {
    left(log).into_iter().map(|(offset, _)| offset).collect()
}

#[test]
fn ten_times_more_keys_than_the_map_holds_take_more_passes() {
    let disk = Disk::new();
    let mut log = open(&disk, config(20_000)).unwrap();
    let keys = 10 * 4096 / 35;
    for number in 0..3 * keys {
        put(&mut log, &(number % keys).to_string(), Some("v"), 1);
    }
    let done = compact(&mut log, 1);
    assert_eq!((done.records_removed, done.end_offset), (2 * keys, 3 * keys));
    assert!((10..=30).contains(&done.passes), "{} passes", done.passes);
    assert_eq!(offsets_left(&log), Vec::from_iter(2 * keys..3 * keys));
    assert_eq!(damage(&disk), []);
}

#[test]
fn a_tombstone_stays_for_its_time_from_the_first_compaction() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    put(&mut log, "gone", Some("v"), 5);
    put(&mut log, "gone", None, 7);
    put(&mut log, "empty", Some(""), 9);
    for now in [10 * DAY, 11 * DAY - 1] {
        compact(&mut log, now);
        assert_eq!(left(&log), [(1, 7), (2, 9)]);
    }
    compact(&mut log, 11 * DAY);
    assert_eq!(left(&log), [(2, 9)]);
}

#[test]
fn a_thinned_batch_keeps_its_offsets_its_producer_and_its_records_headers() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    let producer = ProducerStamp { id: 7, epoch: 2, sequence: 40 };
    let headers = [Header { key: b"h", value: None }, Header { key: b"h", value: Some(b"x") }];
    let batch = build(|builder| {
        builder.producer(producer);
        builder.push(&NewRecord::new(b"1").key(b"a").timestamp(900)).unwrap();
        builder.push(&NewRecord::new(b"2").key(b"b").timestamp(20).headers(&headers)).unwrap();
        builder.push(&NewRecord::new(b"no key").timestamp(10)).unwrap();
        builder.push(&NewRecord::new(b"3").key(b"a").timestamp(30)).unwrap();
    });
    append(&mut log, &batch).unwrap();
    put(&mut log, "a", Some("4"), 40);
    compact(&mut log, 50);

    let bytes = all_bytes(&log);
    let thinned = whole_batches(&bytes)[0];
    let header = thinned.header();
    assert_eq!((header.base_offset(), header.next_offset()), (0, 4));
    assert_eq!((header.producer(), header.max_timestamp()), (Some(producer), 20));
    let codecs = &mut NoCodecs;
    let first = thinned.records(codecs).unwrap().next().unwrap().unwrap();
    assert_eq!(Vec::from_iter(first.headers.iter()), headers);
    assert_eq!(left(&log), [(1, 20), (2, 10), (4, 40)]);
}

#[test]
fn the_headers_of_a_producers_last_five_batches_outlive_their_records_by_a_day() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    for sequence in 0..7 {
        let batch = build(|builder| {
            builder.producer(ProducerStamp { id: 7, epoch: 0, sequence });
            builder.push(&NewRecord::new(b"v").key(b"k").timestamp(1)).unwrap();
        });
        append(&mut log, &batch).unwrap();
    }
    put(&mut log, "k", Some("v"), 1);
    let mut sequences_at = |now| {
        // The smallest map has no room for five batches, and would keep all the headers.
        log.roll().unwrap();
        let (map, buffer) = (&mut [0; 8192], &mut [0; 1000]);
        log.compact(&CompactionConfig::new(), now, map, buffer, &mut NoCodecs).unwrap();
        let bytes = all_bytes(&log);
        let batches = whole_batches(&bytes);
        Vec::from_iter(batches.iter().filter_map(|it| Some(it.header().producer()?.sequence)))
    };
    assert_eq!(sequences_at(10 * DAY), [2, 3, 4, 5, 6]);
    assert_eq!(sequences_at(11 * DAY - 1), [2, 3, 4, 5, 6]);
    assert_eq!(sequences_at(11 * DAY), []);
}

#[test]
fn only_a_committed_record_replaces_another_and_markers_go_last() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    put(&mut log, "k", Some("v"), 1);
    transact(&mut log, 7, "k");
    end(&mut log, 7, Marker::Abort);
    transact(&mut log, 7, "k");
    put(&mut log, "k", Some("v"), 1);
    assert_eq!(compact(&mut log, 0).end_offset, 3);
    assert_eq!(offsets_left(&log), [0, 2, 3, 4]);

    end(&mut log, 7, Marker::Commit);
    assert_eq!(compact(&mut log, 0).end_offset, 6);
    assert_eq!(offsets_left(&log), [2, 4, 5]);
    // The second marker stays with the header of its producer's last batch.
    for (day, offsets) in [(1, &[4, 5][..]), (2, &[4, 5]), (3, &[4])] {
        compact(&mut log, day * DAY);
        assert_eq!(offsets_left(&log), offsets);
    }
}

#[test]
fn more_aborted_transactions_than_the_memory_holds_take_more_passes() {
    let disk = Disk::new();
    let mut log = open(&disk, config(5000)).unwrap();
    put(&mut log, "k", Some("v"), 1);
    // This one begins first and ends last, after the list of aborted ones has filled.
    transact(&mut log, 1, "k");
    for _ in 0..100 {
        transact(&mut log, 2, "k");
        end(&mut log, 2, Marker::Abort);
    }
    end(&mut log, 1, Marker::Abort);
    let done = compact(&mut log, 0);
    assert_eq!((done.records_removed, done.end_offset), (101, 203));
    assert_eq!(offsets_left(&log)[..2], [0, 3]);
}

#[test]
fn a_changelog_stays_small_and_goes_on_where_it_was_after_reopening() {
    let disk = Disk::new();
    for round in 0..30 {
        let mut log = open(&disk, config(2000)).unwrap();
        assert_eq!(log.compaction_due(&CompactionConfig::new()), Ok(None));
        for number in 0..100 {
            put(&mut log, &(number % 5).to_string(), Some("v"), round);
        }
        log.roll().unwrap();
        assert!(log.compaction_due(&CompactionConfig::new()).unwrap().unwrap() <= round);
        compact(&mut log, round);
        // Each round adds four segments, which the next one merges.
        assert!(log.view().segments().count() <= 6 && all_bytes(&log).len() < 700);
    }
}

#[test]
fn the_lags_hold_compaction_back_and_make_it_due() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    let mut settings = CompactionConfig::new();
    settings.min_lag = Duration::from_millis(100);
    settings.max_lag = Some(Duration::from_millis(500));
    for time in [1000, 1010] {
        put(&mut log, "k", Some("v"), time);
    }
    assert_eq!(log.compaction_due(&settings), Ok(Some(1500)));
    assert_eq!(compact_with(&mut log, &settings, 1499).records_removed, 0);
    assert_eq!(compact_with(&mut log, &settings, 1500).records_removed, 1);

    put(&mut log, "k", Some("v"), 2000);
    put(&mut log, "k", Some("v"), 2000);
    put(&mut log, "k", Some("v"), 2050);
    log.roll().unwrap();
    assert_eq!(log.compaction_due(&settings), Ok(Some(2150)));
    assert_eq!(compact_with(&mut log, &settings, 2149).end_offset, 2);
    assert_eq!(compact_with(&mut log, &settings, 2150).end_offset, 5);
}

#[test]
fn damage_stops_a_compaction_and_a_later_loss_is_still_seen() {
    let disk = Disk::new();
    let mut log = open(&disk, config(200)).unwrap();
    for key in ["a", "b", "a", "c", "d", "e"] {
        put(&mut log, key, Some("v"), 1);
    }
    log.close().unwrap();
    let (flipped, lost) = (copy(&disk), copy(&disk));
    edit(&flipped, FileKind::Log.of(2), |bytes| bytes[67] ^= 1);
    lost.lose_file(FileKind::Log.of(2));
    for broken in [flipped, lost] {
        let mut log = open(&broken, config(200)).unwrap();
        let before = broken.files();
        let (map, buffer) = (&mut [0; 4096], &mut [0; 3000]);
        let outcome = log.compact(&CompactionConfig::new(), 0, map, buffer, &mut NoCodecs);
        assert!(matches!(outcome, Err(LogError::Damaged(_))), "{outcome:?}");
        assert!(broken.files() == before);
    }

    let mut log = open(&disk, config(200)).unwrap();
    compact(&mut log, 0);
    log.close().unwrap();
    disk.lose_file(FileKind::Log.of(2));
    assert_eq!(damage(&disk)[0].missing_offsets(), Some(2..4));
}

#[test]
fn a_truncation_or_a_deletion_that_overtakes_a_compaction_ends_it() {
    for truncates in [true, false] {
        let disk = Disk::new();
        let mut log = open(&disk, config(1)).unwrap();
        for _ in 0..3 {
            put(&mut log, "k", Some("v"), 1);
        }
        let (map, buffer) = (&mut [0; 4096], &mut [0; 3000]);
        let mut compaction =
            log.begin_compaction(&CompactionConfig::new(), 0, map, buffer).unwrap();
        let cleaned = compaction.run(&disk, &mut NoCodecs, &|| false).unwrap().unwrap();
        if truncates {
            log.truncate(1, &mut [0; 200]).unwrap();
            put(&mut log, "other", Some("v"), 1);
            put(&mut log, "other", Some("v"), 1);
        } else {
            log.delete_before(1).unwrap();
        }
        assert!(log.install(&cleaned).is_err());
        assert_eq!(offsets_left(&log), if truncates { &[0, 1, 2][..] } else { &[1, 2] });
        assert!(disk.files().keys().all(|name| name.kind != FileKind::Scratch));
    }
}

#[test]
fn the_checkpoint_notes_how_far_a_log_is_compacted_and_whether_it_has_transactions() {
    let disk = Disk::new();
    let words_50_and_51 = || {
        let bytes = &disk.files()[&FileName::CHECKPOINT];
        let word = |slot: usize, at: usize| u64::from_le_bytes(bytes.as_chunks().0[64 * slot + at]);
        let newer = usize::from(word(1, 1) > word(0, 1));
        [word(newer, 50), word(newer, 51)]
    };
    let mut log = open(&disk, config(1000)).unwrap();
    put(&mut log, "k", Some("v"), 1);
    assert_eq!(words_50_and_51(), [0, 1]);
    compact(&mut log, 0);
    assert_eq!(words_50_and_51(), [1, 1]);
    transact(&mut log, 7, "k");
    assert_eq!(words_50_and_51(), [1, 0]);
    log.truncate(0, &mut [0; 200]).unwrap();
    assert_eq!(words_50_and_51(), [0, 0]);
}

#[test]
fn four_times_a_batch_is_room_for_the_longest_delete_horizon() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    let batch = build(|builder| {
        (0..60).for_each(|_| builder.push(&NewRecord::default().timestamp(1)).unwrap());
        builder.push(&NewRecord::default().key(b"").timestamp(1)).unwrap();
    });
    append(&mut log, &batch).unwrap();
    log.roll().unwrap();
    let buffer = &mut vec![0; 4 * batch.len()];
    log.compact(&CompactionConfig::new(), i64::MAX, &mut [0; 4096], buffer, &mut NoCodecs).unwrap();
    assert_eq!(left(&log), Vec::from_iter((0..61).map(|offset| (offset, 1))));
}

#[test]
fn markers_go_in_as_many_compactions_whatever_the_size_of_the_map() {
    let disk = Disk::new();
    let mut log = open(&disk, config(5000)).unwrap();
    for _ in 0..40 {
        transact(&mut log, 7, "k");
        end(&mut log, 7, Marker::Commit);
    }
    for day in 0..3 {
        compact(&mut log, day * DAY);
    }
    assert_eq!(offsets_left(&log), [78, 79]);
}

#[test]
fn a_segment_that_compaction_has_emptied_expires_with_the_next() {
    let disk = Disk::new();
    let mut settings = config(1);
    settings.retention_age = Some(Duration::from_millis(100));
    let mut log = open(&disk, settings).unwrap();
    for (key, time) in [("a", 10), ("a", 20), ("b", 500)] {
        put(&mut log, key, Some("v"), time);
    }
    compact(&mut log, 0);
    assert_eq!(log.next_expiry(), Ok(Some(121)));
    assert_eq!([120, 121, 601].map(|now| log.retention_limit(now).unwrap()), [0, 2, 3]);
}
