//! After any crash the log opens, holds a prefix, and holds all that it called durable.

use penstock_core::log::*;
use penstock_simulator::Disk;

use crate::support::*;

/// What the writer knew when the power went.
#[derive(Default)]
struct Known {
    /// Each batch has one record, so an index is an offset.
    written: Vec<u8>,
    durable: u64,
    deleted: u64,
}

fn settings() -> LogConfig {
    let mut settings = config(2500);
    settings.index_interval = 600;
    settings
}

fn work(disk: &Disk, seed: u64, known: &mut Known) -> Result<(), LogError> {
    let (mut rng, mut log) = (fastrand::Rng::with_seed(seed), open(disk, settings())?);
    for filler in 1..=40 {
        let (start, end) = (log.extent().start_offset(), log.extent().end_offset());
        match rng.u8(..20) {
            0..3 => log.sync()?,
            3 => {
                let offset = rng.u64(start..=end);
                known.durable = known.durable.min(offset);
                log.truncate(offset, &mut [0; 2000])?;
                known.written.truncate(offset as usize);
            }
            4 => {
                known.deleted = rng.u64(start..=end);
                log.delete_before(known.deleted)?;
            }
            choice @ 5..7 => {
                if choice == 5 {
                    log.close()?;
                }
                log = open(disk, settings())?;
            }
            _ => {
                known.written.push(filler);
                append(&mut log, &sized(rng.usize(80..1400), &[filler.into()], filler))?;
            }
        }
        known.durable = log.durable_offset();
    }
    log.close()
}

fn assert_recovers(disk: &Disk, known: &Known) {
    let log = open(disk, settings()).unwrap();
    let (start, end) = (log.extent().start_offset(), log.extent().end_offset());
    assert!(start <= known.deleted && end >= known.durable, "{start}..{end} of {}", known.durable);
    let expected: Vec<_> =
        (start..end).map(|offset| (offset, known.written[offset as usize])).collect();
    assert_eq!(contents(log.view()).unwrap(), expected);
    assert_eq!(damage(disk), []);
}

#[test]
fn a_power_cut_at_every_step_even_of_the_recovery() {
    for seed in 0..8 {
        for steps in 0.. {
            let (disk, mut known) = (Disk::new(), Known::default());
            disk.fail_after(steps);
            let finished = work(&disk, seed, &mut known).is_ok();
            for cut in (0..4).map(|number| (seed * 10_000 + steps) * 4 + number) {
                assert_recovers(&disk.after_power_cut(cut), &known);
                let interrupted = disk.after_power_cut(cut);
                interrupted.fail_after(cut % 23);
                // This recovery may be cut short, and then fails.
                let _ = open(&interrupted, settings());
                assert_recovers(&interrupted.after_power_cut(cut), &known);
            }
            if finished {
                assert!(steps > 100);
                break;
            }
        }
    }
}

#[test]
fn the_last_segment_cut_at_every_byte() {
    for (closed, foreign) in [(false, false), (true, false), (true, true)] {
        let (disk, mut settings) = (Disk::new(), config(500));
        settings.index_interval = 100;
        let mut log = open(&disk, settings).unwrap();
        (0..10).for_each(|filler| {
            _ = append(&mut log, &sized(100, &[filler.into()], filler)).unwrap()
        });
        closed.then(|| log.close().unwrap());
        foreign.then(|| disk.remove(FileName::CHECKPOINT).unwrap());
        for (cut, padding) in (0..500).flat_map(|cut| [(cut, 0), (cut, 30)]) {
            let (disk, kept) = (copy(&disk), 5 + (cut / 100) as u8);
            edit(&disk, FileKind::Log.of(5), |bytes| {
                bytes.truncate(cut);
                bytes.resize(if cut % 100 == 0 { cut + padding } else { cut }, 0);
            });
            let expected: Vec<_> = (0..kept).map(|filler| (filler.into(), filler)).collect();
            let untouched = disk.files();
            match with_view(&disk, contents) {
                // Only a checkpoint can tell that the bytes had been synced.
                Err(LogError::Damaged(damage)) if closed && !foreign => {
                    assert_eq!(damage.missing_offsets(), Some(kept.into()..10));
                }
                read => assert_eq!((read, closed && !foreign), (Ok(expected.clone()), false)),
            }
            assert_eq!(disk.files(), untouched);

            let mut log = open(&disk, settings).unwrap();
            assert_eq!(contents(log.view()).unwrap(), expected);
            assert_eq!(append(&mut log, &sized(100, &[99], 99)).unwrap().start, kept.into());
            assert_eq!(damage(&disk), []);
        }
    }
}

#[test]
fn an_index_that_was_rebuilt_under_an_older_checkpoint_is_not_added_to() {
    let disk = Disk::new();
    let mut log = open(&disk, config(10_000)).unwrap();
    append(&mut log, &sized(100, &[1], 1)).unwrap();
    // This adds a time entry, which the checkpoint counts and a rebuilt index does not have.
    log.close().unwrap();
    let mut settings = config(10_000);
    settings.index_interval = 50;
    let mut log = open(&disk, settings).unwrap();
    for time in 2..6 {
        append(&mut log, &sized(100, &[time], 1)).unwrap();
    }
    log.sync().unwrap();

    let older = disk.files().remove(&FileName::CHECKPOINT).unwrap();
    disk.lose_file(FileKind::TimeIndex.of(0));
    open(&disk, settings).unwrap();
    disk.put(FileName::CHECKPOINT, &older);
    open(&disk, settings).unwrap();
    assert_eq!(damage(&disk), []);
}

#[test]
fn a_part_of_an_index_entry_is_damage_only_if_no_crash_can_have_left_it() {
    for kind in [FileKind::OffsetIndex, FileKind::TimeIndex] {
        let disk = Disk::new();
        let add_a_byte = || edit(&disk, kind.of(0), |bytes| bytes.push(0));
        append(&mut open(&disk, config(1000)).unwrap(), &sized(100, &[1], 1)).unwrap();
        add_a_byte();
        assert_eq!(damage(&disk), []);

        open(&disk, config(1000)).unwrap().close().unwrap();
        assert_eq!(damage(&disk), []);
        add_a_byte();
        assert_eq!(damage(&disk).len(), 1);
    }
}

#[test]
fn a_reader_that_saw_what_a_crash_took_is_told() {
    let disk = Disk::new();
    let mut log = open(&disk, config(1000)).unwrap();
    let synced = copy(&disk);
    append(&mut log, &sized(100, &[0], 1)).unwrap();
    let mut recovered = open(&synced, config(1000)).unwrap();
    append(&mut recovered, &sized(100, &[0], 2)).unwrap();
    let resumed = fetch(recovered.view(), Start::Resume(log.extent().end()), 0);
    assert_eq!(resumed, Err(LogError::Truncated { offset: 0 }));
}

#[test]
fn a_torn_batch_whose_records_hold_batches_is_still_torn() {
    let disk = Disk::new();
    let inner = build(|builder| _ = builder.skip(1)).repeat(3);
    let outer =
        build(|builder| builder.push(&penstock_core::batch::NewRecord::new(&inner)).unwrap());
    disk.put(FIRST, &outer[..outer.len() - 20]);
    assert_eq!(open(&disk, config(1000)).unwrap().recovered().cut_bytes, outer.len() as u64 - 20);
}

#[test]
fn a_lost_sector_is_recognised_wherever_in_it_a_batch_starts() {
    for first in 960..=1024 {
        let disk = Disk::new();
        let mut log = open(&disk, config(1 << 20)).unwrap();
        for size in [first, 1100, 1100] {
            append(&mut log, &sized(size, &[0], 1)).unwrap();
        }
        edit(&disk, FIRST, |bytes| bytes[first..(first + 9).next_multiple_of(512)].fill(0));
        assert_eq!(with_view(&disk, contents).unwrap(), [(0, 1)], "{first}");
        assert_eq!(open(&disk, config(1 << 20)).unwrap().extent().end_offset(), 1, "{first}");
    }
}

#[test]
fn a_position_that_is_kept_outlasts_any_number_of_crashes_but_no_cut_below_it() {
    let disk = Disk::new();
    let crash_after_one = |kept: Option<Position>| {
        let mut log = open(&disk, settings()).unwrap();
        kept.inspect(|&position| log.keep_position(position).unwrap());
        append(&mut log, &sized(80, &[1], 1)).unwrap();
        log.extent().end()
    };
    crash_after_one(None);
    let position = crash_after_one(None);
    for _ in 0..40 {
        crash_after_one(Some(position));
    }
    let mut log = open(&disk, settings()).unwrap();
    log.truncate(1, &mut [0; 200]).unwrap();
    assert_eq!(log.keep_position(position), Err(LogError::Truncated { offset: 1 }));
}
