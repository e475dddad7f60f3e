//! A log whose files and indexes have been changed in any way gives no wrong record, and can be repaired.
//!
//! The input is a list of changes, of five bytes each: a file, a kind, a position and a byte.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use penstock_core::batch::{Batch, BatchBuilder, NewRecord, NoCodecs};
use penstock_core::log::*;
use penstock_simulator::Disk;

const RECORDS: u8 = 24;

fn config() -> LogConfig {
    let mut config = LogConfig::new(1);
    (config.segment_bytes, config.index_interval) = (700, 100);
    config
}

/// Several segments, synced part of the way, and left as a crash leaves them.
fn written() -> Disk {
    let disk = Disk::new();
    let mut log = Log::open(&disk, config(), &mut [0; 128]).expect("an empty disk");
    for number in 0..RECORDS {
        let mut builder = BatchBuilder::new([0; 128]);
        builder.push(&NewRecord::new(&[number; 20]).timestamp(number.into())).expect("room");
        log.append(&builder.finish().expect("a batch"), 0, &mut NoCodecs).expect("room");
        if number == RECORDS / 2 {
            log.sync().expect("a sound disk");
        }
    }
    disk
}

pub fn run(input: &[u8]) {
    static SOUND: LazyLock<BTreeMap<FileName, Vec<u8>>> = LazyLock::new(|| written().files());
    let (mut files, disk) = (SOUND.clone(), Disk::new());
    let mut changed = Vec::new();
    for &[file, kind, high, low, byte] in input.as_chunks().0.iter().take(20) {
        let Some(&name) = files.keys().nth(usize::from(file) % files.len().max(1)) else { break };
        let bytes = files.get_mut(&name).expect("just found");
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        changed.push(name.kind);
        match kind % 8 {
            0 => drop(files.remove(&name)),
            1 => bytes.truncate(at),
            2 => bytes.resize(bytes.len() + usize::from(low), byte),
            3 => bytes.extend_from_within(at..(at + usize::from(byte)).min(bytes.len())),
            _ if at < bytes.len() => bytes[at] = byte,
            _ => {}
        }
    }
    files.iter().for_each(|(name, bytes)| disk.put(*name, bytes));

    // Two changed offsets can vouch for each other.
    changed.retain(|kind| [FileKind::Log, FileKind::OffsetIndex].contains(kind));
    let look_up =
        |view: View<'_>| look_up(view, changed.len() < 2 || !changed.contains(&FileKind::Log));
    let buffer = &mut [0; 4096];
    if let Ok(extent) = Extent::discover(&disk, buffer) {
        let view = View::new(&disk, &extent);
        // Any finding will do, as long as the check ends without a panic.
        let _ = view.verify(buffer, &mut NoCodecs, &mut drop);
        look_up(view);
    }
    if let Ok(log) = Log::open(&disk, config(), buffer) {
        look_up(log.view());
    }
    if repair(&disk, config(), buffer, &mut NoCodecs, &mut drop).is_ok() {
        let log = Log::open(&disk, config(), buffer).expect("a repaired log opens");
        let verified = log
            .view()
            .verify(buffer, &mut NoCodecs, &mut |damage| panic!("after a repair, {damage}"));
        verified.expect("a repaired log can be read");
    }
}

/// No CRC covers an offset. Only the checkpoint tells a changed one from a gap that compaction left.
fn look_up(view: View<'_>, is_exact: bool) {
    let starts = |at: u8| [(at, Start::Offset(at.into())), (at, Start::Time(at.into()))];
    for (wanted, start) in (0..=RECORDS).step_by(3).flat_map(starts) {
        let Ok(FetchPlan { range: Some(range), info, .. }) = view.plan(&FetchRequest::new(start))
        else {
            continue;
        };
        let mut bytes = [0; 128];
        range.read(&mut bytes).expect("a plan is within its file");
        let Ok(Some(batch)) = Batch::parse(&bytes[..range.size().min(128)]) else { continue };
        let codecs = &mut NoCodecs;
        let record = batch.records(codecs).expect("plain").next().expect("one").expect("sound");
        let number = record.timestamp as u8;
        assert_eq!(record.value, Some(&[number; 20][..]));
        assert!(number < RECORDS && record.offset >= info.position.offset);
        if is_exact && info.gapless && info.position.log != 0 {
            assert_eq!(record.offset, number.into());
            assert!(matches!(start, Start::Time(_)) || number == wanted, "{start:?} gave {number}");
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..written().files().len() as u8)
        .flat_map(|file| (0..5).map(move |kind| vec![file, kind, 0, 7, 1]))
        .collect()
}
