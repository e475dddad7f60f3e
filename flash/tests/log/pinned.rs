//! A flash as version 1 of the format wrote it. Every later version must read it.

use crate::support::*;

const SAMPLE: &[u8] = include_bytes!("../data/format-1.bin");

/// Short and long records, a reset, an acknowledgement, and more than one lap.
fn write_sample() -> Vec<u8> {
    let flash = Flash::<4, 256>::new(4, 0);
    for numbers in [0..60, 60..70] {
        let log = mount(&flash, DROP);
        for number in numbers {
            append(&log, reading(number)).unwrap();
        }
    }
    block_on(mount(&flash, DROP).acknowledge(55)).unwrap();
    flash.contents()
}

fn reading(number: u64) -> Reading {
    if number % 8 == 3 { (-1, b"a value of many bytes".into()) } else { small(number) }
}

#[test]
fn the_sample_opens_whole() {
    let flash = Flash::<4, 256>::new(4, 0);
    flash.overwrite(0, SAMPLE);
    let log = mount(&flash, Config::new(8, WhenFull::Refuse));
    assert_eq!((log.identity(), log.epoch(), log.cut_bytes()), (7, 0, 0));
    assert_eq!(read_all(&log), (55..70).map(|number| (number, reading(number))).collect());
}

#[test]
fn the_sample_is_what_a_log_writes_today() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/flash.bin");
    std::fs::write(path, write_sample()).unwrap();
    assert!(write_sample() == SAMPLE, "give the format a new version, and add {path} as a sample");
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let mut header = SAMPLE[..48].to_vec();
    header[3] = 2;
    let crc = penstock_core::in_flight_checksum(&header[..44]);
    header[44..].copy_from_slice(&crc.to_le_bytes());
    let flash = Flash::<4, 256>::new(4, 0);
    flash.overwrite(0, &header);
    assert_eq!(try_mount(&flash, DROP).unwrap_err(), Error::LaterVersion);
    assert_eq!(flash.erases(), [0; 4]);
}
