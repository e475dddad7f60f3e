//! Indexes, lookups and fetch plans.

use std::cell::Cell;

use penstock_core::batch::*;
use penstock_core::log::*;
use penstock_simulator::Disk;

use crate::support::*;

const OFFSETS: FileName = FileKind::OffsetIndex.of(0);
const TIMES: FileName = FileKind::TimeIndex.of(0);

fn bases(bytes: &[u8]) -> Vec<u64> {
    whole_batches(bytes).iter().map(|batch| batch.header().base_offset()).collect()
}

fn numbers(index: &[u8]) -> Vec<u32> {
    index.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)).collect()
}

#[test]
fn a_search_starts_at_the_greatest_entry_below_its_target() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1 << 20)).unwrap();
    for (size, count) in [(8200, 110), (100, 1), (2000, 4), (2700, 5), (100, 1)] {
        append(&mut log, &sized(size, &vec![1; count], 0)).unwrap();
    }
    assert_eq!(numbers(&disk.files()[&OFFSETS]), [110, 8200, 120, 13_000]);
    disk.take_reads(FIRST);
    let plan = log.view().plan(&FetchRequest::new(Start::Offset(115))).unwrap();
    assert_eq!(plan.info.segment_position, 10_300);
    assert_eq!(disk.take_reads(FIRST), [8200..8261, 8300..8361, 10_300..10_361]);
}

#[test]
fn a_fetch_honours_max_bytes_and_always_has_its_first_batch() {
    let disk = Disk::new();
    let mut log = open(&disk, config(4000)).unwrap();
    (0..5).for_each(|_| _ = append(&mut log, &sized(1000, &[1; 10], 0)).unwrap());
    let from = |offset, max_bytes| fetch(log.view(), Start::Offset(offset), max_bytes);
    assert_eq!(
        (from(0, 3500).unwrap().len(), bases(&from(0, 3500).unwrap())),
        (3500, vec![0, 10, 20])
    );
    assert_eq!(bases(&from(30, 3500).unwrap()), [30]);
    assert_eq!((from(15, 10).unwrap().len(), bases(&from(15, 10).unwrap())), (1000, vec![10]));
    assert_eq!(from(50, 10), Ok(vec![]));
    assert_eq!(from(51, 10), Err(LogError::OutOfRange { start: 0, end: 50 }));
}

#[test]
fn any_lookup_scans_at_most_one_interval_and_one_batch() {
    let (disk, mut rng) = (Disk::new(), fastrand::Rng::with_seed(1));
    let mut settings = config(1 << 30);
    settings.index_interval = 500;
    let (mut log, mut times) = (open(&disk, settings).unwrap(), Vec::new());
    // Enough entries to have a warm section, and with times that stall, jump and go back.
    for number in 0..4000 {
        times.push(number / 300 * 1000 + rng.i64(0..3) * rng.i64(0..600));
        append(&mut log, &sized(rng.usize(80..400), &times[times.len() - 1..], 0)).unwrap();
        if number % 1000 == 0 {
            log.close().unwrap();
            log = open(&disk, settings).unwrap();
        }
    }
    assert!(disk.files()[&OFFSETS].len() > 8192 + 8);
    let by_time = (0..15_000)
        .step_by(7)
        .map(|time| (Start::Time(time), times.iter().position(|&it| it >= time)));
    for (start, expected) in
        (0..4000).map(|offset| (Start::Offset(offset as u64), Some(offset))).chain(by_time)
    {
        disk.take_reads(FIRST);
        let plan = log.view().plan(&FetchRequest::new(start)).unwrap();
        assert_eq!(plan.info.position.offset, expected.unwrap_or(4000) as u64, "{start:?}");
        let reads = disk.take_reads(FIRST);
        assert!(reads[reads.len() - 1].start - reads[0].start <= 500 + 400, "{start:?}");
        assert!(reads.iter().all(|read| read.end - read.start <= 61));
    }
    disk.take_reads(OFFSETS);
    fetch(log.view(), Start::Offset(3990), 0).unwrap();
    let size = disk.files()[&OFFSETS].len() as u64;
    assert!(disk.take_reads(OFFSETS).iter().all(|read| read.end >= size - 8192));
    assert_eq!(damage(&disk), []);
}

#[test]
fn large_batches_are_found_while_their_entries_wait_to_be_written() {
    let (disk, mut settings) = (Disk::new(), config(1 << 20));
    settings.index_interval = 500;
    let mut log = open(&disk, settings).unwrap();
    let entries = || disk.files()[&OFFSETS].len() / 8;
    for number in 0..11 {
        append(&mut log, &sized(1000, &[number as i64], 0)).unwrap();
        // The first batch needs no entry.
        assert_eq!(entries(), number / 4 * 4);
        for start in [Start::Offset(number as u64), Start::Time(number as i64)] {
            disk.take_reads(FIRST);
            assert_eq!(bases(&fetch(log.view(), start, 0).unwrap()), [number as u64]);
            assert!(disk.take_reads(FIRST)[0].start + 4000 >= number as u64 * 1000, "{start:?}");
        }
    }
    let crashed = copy(&disk);
    log.close().unwrap();
    assert_eq!((entries(), damage(&disk)), (10, vec![]));
    open(&crashed, settings).unwrap().close().unwrap();
    assert!([OFFSETS, TIMES].iter().all(|name| crashed.files()[name] == disk.files()[name]));
}

/// A disk as it was for so many openings of a file, and then as it became.
struct Changing([Disk; 2], Cell<usize>);

impl Storage for Changing {
    fn open(&self, name: FileName) -> Result<Option<File>, StorageError> {
        self.0[usize::from(self.1.replace(self.1.get().saturating_sub(1)) == 0)].open(name)
    }

    fn segment_at_or_before(&self, offset: u64) -> Option<u64> {
        self.0[0].segment_at_or_before(offset)
    }

    fn segment_at_or_after(&self, offset: u64) -> Option<u64> {
        self.0[0].segment_at_or_after(offset)
    }

    fn create(&self, _: FileName) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }

    fn write(&self, _: FileName, _: u64, _: &[&[u8]]) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }

    fn cut(&self, _: FileName, _: u64) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }

    fn rename(&self, _: FileName, _: FileName) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }

    fn remove(&self, _: FileName) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }

    fn sync(&self, _: FileName) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }

    fn sync_directory(&self) -> Result<(), StorageError> {
        unreachable!("a reader changes nothing")
    }
}

#[test]
fn a_lookup_by_time_misses_nothing_whenever_the_waiting_entries_are_written() {
    for times in [[0, 1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 2, 3, 4, 9, 3, 3, 3]] {
        let (disk, mut settings) = (Disk::new(), config(1 << 20));
        settings.index_interval = 500;
        let mut log = open(&disk, settings).unwrap();
        times[..8].iter().for_each(|&time| _ = append(&mut log, &sized(1000, &[time], 0)).unwrap());
        let (before, extent) = (copy(&disk), *log.extent());
        append(&mut log, &sized(1000, &[times[8]], 0)).unwrap();
        for openings in 0..8 {
            let storage = Changing([before.clone(), disk.clone()], Cell::new(openings));
            let found = fetch(View::new(&storage, &extent), Start::Time(5), 0).unwrap();
            assert_eq!(bases(&found), [5], "{times:?} after {openings}");
        }
    }
}

#[test]
fn a_disk_that_fills_between_the_two_indexes_leaves_both_in_order() {
    let (disk, mut settings) = (Disk::new(), config(1 << 20));
    settings.index_interval = 500;
    let mut log = open(&disk, settings).unwrap();
    (0..4).for_each(|time| _ = append(&mut log, &sized(1000, &[time], 0)).unwrap());
    let used: usize = disk.files().values().map(Vec::len).sum();
    disk.set_capacity(Some(used + 1000 + 4 * 12));
    append(&mut log, &sized(1000, &[4], 0)).unwrap();
    disk.set_capacity(None);
    append(&mut log, &sized(100, &[50], 0)).unwrap();
    assert_eq!(damage(&disk), []);
}

/// Redpanda stored a client's unset maximum as it was, which hid the batch from a lookup by time.
#[test]
fn an_unset_maximum_timestamp_is_worked_out() {
    let disk = Disk::new();
    let (mut log, mut batch) = (open(&disk, config(1000)).unwrap(), sized(100, &[1000], 0));
    batch[35..43].fill(0xff);
    reseal(&mut batch);
    append(&mut log, &batch).unwrap();
    assert_eq!(fetch(log.view(), Start::Time(1000), 0).unwrap(), sized(100, &[1000], 0));
}

/// Kafka took the zeroes of an untrimmed time index for the newest timestamp, and deleted early.
#[test]
fn zero_padded_indexes_are_read_up_to_their_padding() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1 << 20)).unwrap();
    (0..22).for_each(|time| _ = append(&mut log, &sized(1000, &[5000 + time], 0)).unwrap());
    disk.remove(FileName::CHECKPOINT).unwrap();
    let trimmed = disk.files();
    edit(&disk, OFFSETS, |index| index.resize(10_485_760, 0));
    edit(&disk, TIMES, |index| index.resize(10_485_756, 0));
    with_view(&disk, |view| {
        assert_eq!(view.max_timestamp(0), Ok(5021));
        assert_eq!(bases(&fetch(view, Start::Time(5017), 0).unwrap()), [17]);
    });
    assert_eq!(damage(&disk), []);

    let mut settings = config(1 << 20);
    settings.retention_age = Some(std::time::Duration::from_secs(1));
    let mut log = open(&disk, settings).unwrap();
    log.apply_retention(6021).unwrap();
    assert_eq!(log.extent().start_offset(), 0);
    assert!([OFFSETS, TIMES].iter().all(|name| disk.files()[name] == trimmed[name]));
}

#[test]
fn a_wrong_index_costs_time_and_never_records() {
    let (disk, mut rng) = (Disk::new(), fastrand::Rng::with_seed(2));
    let mut log = open(&disk, config(1 << 20)).unwrap();
    (0..30).for_each(|time| _ = append(&mut log, &sized(1000, &[time], 0)).unwrap());
    log.close().unwrap();
    for _ in 0..200 {
        let (disk, name) = (copy(&disk), [OFFSETS, TIMES][rng.usize(..2)]);
        edit(&disk, name, |index| *rng.choice(index.iter_mut()).unwrap() ^= 1 << rng.u8(..8));
        assert_eq!(
            damage(&disk).iter().map(|it| (it.file, it.fault)).collect::<Vec<_>>(),
            [(name, Fault::Index)]
        );
        assert_eq!(with_view(&disk, contents).unwrap().len(), 30);
        repair(&disk, config(1 << 20), &mut [0; 100], &mut NoCodecs, &mut |loss| {
            assert_eq!(loss.bytes, 0)
        })
        .unwrap();
        assert_eq!(damage(&disk), []);
    }
}

#[test]
fn a_time_index_that_was_cut_short_hides_nothing() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1 << 20)).unwrap();
    (0..30).for_each(|time| _ = append(&mut log, &sized(1000, &[time], 0)).unwrap());
    disk.cut(TIMES, 12).unwrap();
    assert_eq!(bases(&fetch(log.view(), Start::Time(17), 0).unwrap()), [17]);
}

#[test]
fn an_index_that_ends_inside_an_entry_is_damaged() {
    for name in [OFFSETS, TIMES] {
        let disk = Disk::new();
        let mut log = open(&disk, config(1 << 20)).unwrap();
        (0..10).for_each(|time| _ = append(&mut log, &sized(1000, &[time], 0)).unwrap());
        log.close().unwrap();
        edit(&disk, name, |index| index.push(1));
        let found: Vec<_> = damage(&disk).iter().map(|it| (it.file, it.fault)).collect();
        assert_eq!(found, [(name, Fault::Index)]);
    }
}

#[test]
fn a_search_for_a_recent_offset_reads_only_the_warm_end_of_a_long_index() {
    let (disk, batch, mut settings) = (Disk::new(), sized(80, &[1], 0), config(1 << 20));
    settings.index_interval = 1;
    let mut log = open(&disk, settings).unwrap();
    (0..3000).for_each(|_| _ = append(&mut log, &batch).unwrap());
    disk.take_reads(OFFSETS);
    assert_eq!(bases(&fetch(log.view(), Start::Offset(2000), 0).unwrap()), [2000]);
    let coldest = disk.take_reads(OFFSETS).iter().map(|read| read.end).min();
    assert_eq!(coldest, Some(disk.files()[&OFFSETS].len() as u64 - 8192));
}
