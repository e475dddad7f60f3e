//! Damage is reported where it is, and only a repair removes anything.

use penstock_core::batch::*;
use penstock_core::log::*;
use penstock_simulator::Disk;

use crate::support::*;

/// Nine synced batches of 100 bytes, three to a segment, whose writer then crashed.
fn nine_batches() -> Disk {
    let disk = Disk::new();
    let mut log = open(&disk, config(300)).unwrap();
    (0..9).for_each(|filler| _ = append(&mut log, &sized(100, &[0], filler)).unwrap());
    log.sync().unwrap();
    disk
}

fn mend(disk: &Disk) -> Vec<Loss> {
    let mut losses = Vec::new();
    repair(disk, config(300), &mut [0; 64], &mut NoCodecs, &mut |loss| losses.push(loss)).unwrap();
    assert_eq!(damage(disk), []);
    losses
}

fn all_but(lost: std::ops::Range<u64>) -> Vec<(u64, u8)> {
    (0..9).filter(|offset| !lost.contains(offset)).map(|offset| (offset, offset as u8)).collect()
}

#[test]
fn any_changed_byte_costs_only_its_batch_and_only_on_repair() {
    let sound = nine_batches();
    // Nothing covers or depends on the leader epoch.
    for at in (0..900).filter(|at| !(12..16).contains(&(at % 100))) {
        let (disk, offset) = (copy(&sound), at / 100);
        let (file, position) = (FileKind::Log.of(offset / 3 * 3), offset % 3 * 100);
        edit(&disk, file, |bytes| bytes[at as usize % 300] ^= 0x04);
        let [found] = damage(&disk)[..] else { panic!("byte {at}: {:?}", damage(&disk)) };
        assert_eq!(
            (found.file, found.position, found.offset),
            (file, position, offset),
            "byte {at}"
        );
        assert!(with_view(&disk, contents).is_err(), "byte {at}");

        let damaged = disk.files();
        assert_eq!(open(&disk, config(300)).is_err(), offset >= 6, "byte {at}");
        assert!(
            damaged
                .iter()
                .all(|(name, bytes)| name.kind != FileKind::Log || disk.files()[name] == *bytes)
        );

        assert_eq!(
            mend(&disk).iter().map(|loss| loss.bytes).collect::<Vec<_>>(),
            [100],
            "byte {at}"
        );
        assert_eq!(with_view(&disk, contents).unwrap(), all_but(offset..offset + 1));
        assert_eq!(
            disk.files()[&FileKind::Damaged.of(file.segment)],
            damaged[&file][position as usize..][..100]
        );
    }
}

#[test]
fn without_a_checkpoint_damage_before_a_sound_batch_is_not_taken_for_a_tail() {
    for at in [7, 9, 16, 50, 107, 109, 150] {
        let disk = nine_batches();
        disk.remove(FileName::CHECKPOINT).unwrap();
        edit(&disk, FileKind::Log.of(6), |bytes| bytes[at] ^= 0x40);
        let Err(LogError::Damaged(found)) = open(&disk, config(300)) else { panic!("byte {at}") };
        assert_eq!(found.position, at as u64 / 100 * 100);
    }
}

#[test]
fn a_missing_or_shortened_segment_is_never_a_silent_gap() {
    for (size, lost) in [(None, 3..6), (Some(200), 5..6), (Some(150), 4..6)] {
        let (disk, middle) = (nine_batches(), FileKind::Log.of(3));
        match size {
            Some(size) => disk.cut(middle, size).unwrap(),
            None => disk.remove(middle).unwrap(),
        }
        assert!(
            matches!(with_view(&disk, contents), Err(LogError::Damaged(it)) if it.offset == lost.start)
        );
        assert_eq!(mend(&disk)[0].resumes_at, Some(6));
        assert_eq!(with_view(&disk, contents).unwrap(), all_but(lost));
    }
}

#[test]
fn missing_indexes_are_rebuilt_as_they_were() {
    let disk = nine_batches();
    open(&disk, config(300)).unwrap().close().unwrap();
    let indexes =
        || disk.files().into_iter().filter(|(name, _)| name.to_string().ends_with("index"));
    let before: Vec<_> = indexes().collect();
    before.iter().for_each(|(name, _)| disk.remove(*name).unwrap());
    open(&disk, config(300)).unwrap().close().unwrap();
    assert_eq!(indexes().collect::<Vec<_>>(), before);
}

#[test]
fn a_lost_last_segment_is_damage_and_a_shortened_one_is_reported() {
    let disk = nine_batches();
    disk.cut(FileKind::Log.of(6), 200).unwrap();
    assert_eq!(damage(&disk)[0].fault, Fault::Missing);
    assert_eq!(open(&disk, config(300)).unwrap().recovered().missing_bytes, 100);

    disk.remove(FileKind::Log.of(6)).unwrap();
    assert!(open(&disk, config(300)).is_err() && with_view(&disk, contents).is_err());
    assert_eq!(mend(&disk)[0].damage.file, FileKind::Log.of(6));
    assert_eq!(with_view(&disk, contents).unwrap(), all_but(6..9));
}

#[test]
fn a_repair_does_not_adopt_a_batch_that_is_only_a_records_value() {
    let disk = Disk::new();
    let mut log = open(&disk, config(9000)).unwrap();
    let inner = build(|builder| _ = builder.base_offset(999).skip(1));
    append(&mut log, &build(|builder| builder.push(&NewRecord::new(&inner)).unwrap())).unwrap();
    (1..9).for_each(|filler| _ = append(&mut log, &sized(100, &[0], filler)).unwrap());
    edit(&disk, FIRST, |bytes| bytes[30] ^= 1);
    mend(&disk);
    assert_eq!(with_view(&disk, contents).unwrap(), all_but(0..1));
}

#[test]
fn a_last_batch_with_only_a_wrong_length_is_no_torn_tail() {
    let disk = nine_batches();
    disk.remove(FileName::CHECKPOINT).unwrap();
    edit(&disk, FileKind::Log.of(6), |bytes| bytes[210] ^= 0x10);
    assert!(open(&disk, config(300)).is_err() && with_view(&disk, contents).is_err());
}

#[test]
fn a_checkpoint_that_was_cut_short_loses_no_record() {
    let sound = nine_batches();
    for size in (0..1536).step_by(128) {
        let disk = copy(&sound);
        edit(&disk, FileName::CHECKPOINT, |bytes| bytes.truncate(size));
        let mut log = open(&disk, config(1000)).unwrap();
        append(&mut log, &sized(100, &[0], 9)).unwrap();
        log.sync().unwrap();
        assert_eq!((log.extent().end_offset(), damage(&disk)), (10, vec![]), "at {size}");
    }
}

#[test]
fn no_changed_byte_of_an_offset_index_makes_a_fetch_skip_a_batch() {
    let (sound, mut settings) = (Disk::new(), config(1000));
    settings.index_interval = 150;
    let mut log = open(&sound, settings).unwrap();
    (0..8).for_each(|filler| _ = append(&mut log, &sized(100, &[0], filler)).unwrap());
    log.close().unwrap();
    for (at, byte) in (0..24).flat_map(|at| [0, 1, 5, 200].map(|byte| (at, byte))) {
        let disk = copy(&sound);
        edit(&disk, FileKind::OffsetIndex.of(0), |bytes| bytes[at] = byte);
        let extent = Extent::discover(&disk, &mut [0; 128]).unwrap();
        for offset in 0..8 {
            let plan = View::new(&disk, &extent).plan(&FetchRequest::new(Start::Offset(offset)));
            assert_eq!(plan.unwrap().info.segment_position, 100 * offset, "{byte} at {at}");
        }
    }
}

#[test]
fn without_a_checkpoint_an_offset_beyond_the_end_is_still_damage() {
    let disk = nine_batches();
    disk.remove(FileName::CHECKPOINT).unwrap();
    edit(&disk, FileKind::Log.of(0), |bytes| bytes[205] = 1);
    let planned =
        open(&disk, config(300)).unwrap().view().plan(&FetchRequest::new(Start::Offset(2)));
    assert!(matches!(planned, Err(LogError::Damaged(Damage { offset: 2, .. }))), "{planned:?}");
}
