//! Rolling, retention, truncation, and storage that fails.

use std::time::Duration;

use penstock_core::batch::*;
use penstock_core::log::*;
use penstock_simulator::Disk;

use crate::support::*;

fn segments(log: &Log<&Disk>) -> Vec<u64> {
    log.view().segments().collect()
}

#[test]
fn a_log_rolls_by_size_by_record_time_and_by_the_span_of_its_offsets() {
    let (disk, mut settings) = (Disk::new(), config(300));
    settings.segment_age = Duration::from_secs(1);
    let mut log = open(&disk, settings).unwrap();
    for (size, time) in
        [(100, 0), (200, 0), (100, 0), (100, 1000), (100, 1001), (900, 1001), (100, 1001)]
    {
        append(&mut log, &sized(size, &[time], 0)).unwrap();
    }
    append(&mut log, &build(|builder| _ = builder.skip(1 << 31))).unwrap();
    assert_eq!(segments(&log), [0, 2, 4, 5, 6, 7]);

    log.roll().unwrap();
    for now in [5, 1005, 1006] {
        log.append(
            &Batch::parse(&sized(80, &[NO_TIMESTAMP], 0)).unwrap().unwrap(),
            now,
            &mut NoCodecs,
        )
        .unwrap();
    }
    assert_eq!(segments(&log)[6..], [7 + (1 << 31), 9 + (1 << 31)]);
}

#[test]
fn retention_deletes_whole_segments_and_offsets_never_go_back() {
    let (disk, mut settings) = (Disk::new(), config(200));
    (settings.retention_bytes, settings.retention_age) = (Some(600), Some(Duration::from_secs(1)));
    let mut log = open(&disk, settings).unwrap();
    (0..9).for_each(|time| _ = append(&mut log, &sized(100, &[time * 100], 0)).unwrap());
    for (now, kept) in [(0, &[2, 4, 6, 8][..]), (1500, &[4, 6, 8]), (1801, &[9])] {
        log.apply_retention(now).unwrap();
        assert_eq!((segments(&log), disk.files().len()), (kept.to_vec(), 3 * kept.len() + 1));
    }
    assert_eq!(
        fetch(log.view(), Start::Offset(8), 0),
        Err(LogError::OutOfRange { start: 9, end: 9 })
    );
    assert_eq!(append(&mut open(&disk, settings).unwrap(), &sized(100, &[0], 0)), Ok(9..10));
}

#[test]
fn retention_by_size_looks_only_at_the_oldest_segments() {
    let (disk, mut settings) = (Disk::new(), config(100));
    settings.retention_bytes = Some(5000);
    let mut log = open(&disk, settings).unwrap();
    for round in 0..200 {
        append(&mut log, &sized(100, &[0], 0)).unwrap();
        match round {
            80 => _ = log.truncate(75, &mut [0; 200]).unwrap(),
            120 => log = open(&disk, settings).unwrap(),
            _ => {}
        }
        let opened = disk.openings();
        log.apply_retention(0).unwrap();
        assert!(disk.openings() - opened < 10, "in round {round}");
    }
    assert_eq!(segments(&log), (144..194).collect::<Vec<_>>());
}

#[test]
fn truncation_and_retention_leave_a_planned_range_as_it_was() {
    let disk = Disk::new();
    let mut log = open(&disk, config(300)).unwrap();
    (0..5).for_each(|_| _ = append(&mut log, &sized(100, &[0, 0], 1)).unwrap());
    let range = log.view().plan(&FetchRequest::new(Start::First)).unwrap().range.unwrap();
    let (before, stale) = (bytes_of(&range), log.extent().end());

    assert_eq!(log.truncate(3, &mut [0; 64]), Ok(2));
    (0..9).for_each(|_| _ = append(&mut log, &sized(100, &[0], 2)).unwrap());
    assert_eq!(contents(log.view()).unwrap()[..3], [(0, 1), (2, 2), (3, 2)]);
    let resume = |position| fetch(log.view(), Start::Resume(position), 0).map(drop);
    assert_eq!(resume(stale), Err(LogError::Truncated { offset: 2 }));
    assert_eq!(resume(Position { offset: 2, ..stale }), Ok(()));
    assert_eq!(resume(Position { log: 8, ..log.extent().end() }), Err(LogError::OtherLog));

    log.delete_before(5).unwrap();
    assert_eq!(with_view(&disk, contents).unwrap()[0], (5, 2));
    assert_eq!(bytes_of(&range), before);
    assert_eq!(damage(&disk), []);
}

#[test]
fn a_full_disk_refuses_appends_loses_nothing_and_can_be_cleaned_up() {
    for room in 0..700 {
        let (disk, mut settings) = (Disk::new(), config(250));
        settings.index_interval = 50;
        let mut log = open(&disk, settings).unwrap();
        disk.set_capacity(Some(disk.files().values().map(Vec::len).sum::<usize>() + 240 + room));
        let mut expected = Vec::new();
        let refusal = loop {
            match append(&mut log, &sized(100, &[expected.len() as i64], 1)) {
                Ok(offsets) => expected.push((offsets.start, 1)),
                Err(error) => break error,
            }
        };
        assert!(matches!(refusal, LogError::Storage(error) if error.is_full()), "{refusal}");
        log.sync().unwrap();
        assert_eq!(
            contents(open(&disk.after_power_cut(0), settings).unwrap().view()).unwrap(),
            expected
        );

        log.delete_before(expected.len() as u64).unwrap();
        disk.set_capacity(None);
        assert_eq!(append(&mut log, &sized(100, &[9], 2)).unwrap().start, expected.len() as u64);
        log.close().unwrap();
        assert_eq!(damage(&disk), []);
    }
}

#[test]
fn a_roll_on_a_full_disk_leaves_no_part_of_an_index_entry() {
    for room in 0..12 {
        let disk = Disk::new();
        let mut log = open(&disk, config(1000)).unwrap();
        append(&mut log, &sized(100, &[5], 1)).unwrap();
        disk.set_capacity(Some(disk.files().values().map(Vec::len).sum::<usize>() + room));
        assert!(matches!(log.roll(), Err(LogError::Storage(error)) if error.is_full()));
        assert_eq!(damage(&disk), []);
    }
}

#[test]
fn a_failed_sync_stops_the_log() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    append(&mut log, &sized(100, &[0], 0)).unwrap();
    disk.fail_syncs(true);
    let stopped = log.sync().unwrap_err();
    disk.fail_syncs(false);
    assert!(matches!(stopped, LogError::Stopped(_)));
    assert_eq!((log.sync(), log.durable_offset()), (Err(stopped), 0));
    assert_eq!(append(&mut log, &sized(100, &[0], 0)), Err(stopped));
}

#[test]
fn a_sync_covers_only_what_was_appended_before_it_began() {
    let disk = Disk::new();
    let mut log = open(&disk, config(100)).unwrap();
    append(&mut log, &sized(100, &[0], 0)).unwrap();
    let pending = log.begin_sync().unwrap().unwrap().run(&disk);
    append(&mut log, &sized(100, &[0], 0)).unwrap();
    log.finish_sync(pending).unwrap();
    assert_eq!(log.durable_offset(), 1);
}
