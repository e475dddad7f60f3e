//! What a sync has failed to store is not durable until it has been written again.

use penstock_core::batch::NoCodecs;
use penstock_core::log::*;
use penstock_simulator::Disk;

use crate::support::*;

fn disks() -> [Disk; 2] {
    let ext4 = Disk::new();
    ext4.set_like_ext4(true);
    [Disk::new(), ext4]
}

/// Appends a batch of 700 bytes at each offset up to `end`, and syncs after every other one.
fn fill(disk: &Disk, end: u8) -> Result<(), LogError> {
    let mut log = open(disk, config(2100))?;
    for filler in log.extent().end_offset() as u8..end {
        append(&mut log, &sized(700, &[filler.into()], filler))?;
        if filler % 2 == 1 {
            log.sync()?;
        }
    }
    log.close()
}

#[track_caller]
fn assert_survives(disk: &Disk, end: u8) {
    let disk = disk.after_power_cut(0);
    let expected: Vec<_> = (0..end).map(|filler| (filler.into(), filler)).collect();
    assert_eq!(contents(open(&disk, config(2100)).unwrap().view()), Ok(expected));
    assert_eq!(damage(&disk), []);
}

#[test]
fn whichever_sync_fails_the_next_writer_makes_it_good() {
    for syncs in 0.. {
        for disk in disks() {
            disk.fail_one_sync_after(syncs);
            if fill(&disk, 8).is_ok() {
                return assert!(syncs > 20);
            }
            fill(&disk, 10).unwrap();
            assert_survives(&disk, 10);
        }
    }
}

#[test]
fn a_repair_makes_it_good_too() {
    for disk in disks() {
        let mut log = open(&disk, config(2100)).unwrap();
        for filler in 0..5 {
            append(&mut log, &sized(700, &[filler.into()], filler)).unwrap();
        }
        disk.fail_one_sync_after(0);
        log.sync().unwrap_err();
        // The torn tail makes the repair save a checkpoint of its own before it opens the log.
        disk.write(FileKind::Log.of(3), 1400, &[&[1; 100]]).unwrap();
        repair(&disk, config(2100), &mut [0; 200], &mut NoCodecs, &mut drop).unwrap();
        assert_survives(&disk, 5);
    }
}

#[test]
fn a_failed_sync_of_another_programs_bytes_is_remembered() {
    let written = Disk::new();
    fill(&written, 2).unwrap();
    for syncs in 0..5 {
        for disk in disks() {
            disk.create(FIRST).unwrap();
            disk.write(FIRST, 0, &[&written.files()[&FIRST]]).unwrap();
            disk.fail_one_sync_after(syncs);
            open(&disk, config(2100)).unwrap_err();
            fill(&disk, 3).unwrap();
            assert_survives(&disk, 3);
        }
    }
}

#[test]
fn no_index_is_rebuilt_on_the_word_of_a_checkpoint_that_a_power_cut_can_take_back() {
    for in_truncation in 0..4 {
        for in_opening in 0..30 {
            let disk = Disk::new();
            disk.set_like_ext4(true);
            // Closing gives a segment a time entry that its rebuilt index lacks.
            for time in 1..6 {
                let mut log = open(&disk, config(250)).unwrap();
                append(&mut log, &sized(100, &[time], 1)).unwrap();
                log.close().unwrap();
            }
            let mut log = open(&disk, config(250)).unwrap();
            disk.fail_one_sync_after(in_truncation);
            let _ = log.truncate(1, &mut [0; 1024]);
            disk.fail_one_sync_after(in_opening);
            let _ = open(&disk, config(250));
            for seed in 0..20 {
                let disk = disk.after_power_cut(seed);
                open(&disk, config(250)).unwrap();
                assert_eq!(damage(&disk), []);
            }
        }
    }
}
