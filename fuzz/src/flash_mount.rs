//! A flash that has been changed in any way mounts within its budget of reads, gives no wrong
//! record, and keeps what is appended next.
//!
//! The input is a list of changes, of five bytes each: a kind, a position, a length and a byte.

use std::sync::LazyLock;

use embassy_futures::block_on;
use penstock_core::in_flight_checksum;
use penstock_flash::{Blocking, Config, Error, FlashLog, WhenFull};

const BLOCKS: usize = 6;
const BLOCK: usize = 1024;
const HEADER: usize = 48;
const RECORDS: u64 = 260;

type Flash = penstock_simulator::Flash<4, BLOCK>;
type Log = FlashLog<Blocking<Flash>>;

fn mount(flash: &Flash) -> Result<Log, Error<penstock_simulator::PowerCut>> {
    let config = Config::new(1, WhenFull::DropOldest);
    block_on(FlashLog::mount(Blocking(flash.clone()), 0..(BLOCKS * BLOCK) as u32, config))
}

fn value(number: u64) -> Vec<u8> {
    vec![number as u8; number as usize % 20]
}

/// More than a lap, with resets and an acknowledgement.
fn written() -> Vec<u8> {
    let flash = Flash::new(BLOCKS, 0);
    for first in (0..RECORDS).step_by(26) {
        let log = mount(&flash).expect("a sound flash");
        for number in first..first + 26 {
            block_on(log.append(number as i64, &value(number))).expect("room");
        }
        block_on(log.acknowledge(first / 2)).expect("room");
    }
    flash.contents()
}

pub fn run(input: &[u8]) {
    static SOUND: LazyLock<Vec<u8>> = LazyLock::new(written);
    let mut bytes = SOUND.clone();
    let mut is_forged = false;
    for &[kind, high, low, len, byte] in input.as_chunks().0.iter().take(30) {
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
        let end = bytes.len().min(at + usize::from(len));
        match kind % 5 {
            0 => bytes[at] ^= byte,
            1 => bytes[at..end].fill(byte),
            2 => bytes[at / BLOCK * BLOCK..][..BLOCK].fill(byte),
            3 => bytes.copy_within(at..end, usize::from(byte) * 8),
            // A header says something else, and its checksum agrees.
            _ => {
                let header = &mut bytes[at / BLOCK * BLOCK..][..HEADER];
                let (fields, crc) = header.split_at_mut(HEADER - 4);
                fields[usize::from(len) % (HEADER - 4)] = byte;
                crc.copy_from_slice(&in_flight_checksum(fields).to_le_bytes());
                bytes.copy_within(
                    at / BLOCK * BLOCK..at / BLOCK * BLOCK + HEADER,
                    (at / BLOCK + 1) * BLOCK - HEADER,
                );
                is_forged = true;
            }
        }
    }
    let flash = Flash::new(BLOCKS, 0);
    flash.overwrite(0, &bytes);
    let log = match mount(&flash) {
        Ok(log) => log,
        Err(Error::OtherRange | Error::LaterVersion) => return assert_eq!(flash.contents(), bytes),
        Err(error) => panic!("{error}"),
    };
    // Each of a block's two headers is read in two chunks of 32 bytes.
    assert!(
        flash.bytes_read() <= BLOCKS * 128 + 2 * BLOCK,
        "{} bytes were read",
        flash.bytes_read()
    );

    let mut offset = log.offsets().start;
    loop {
        match block_on(log.read(offset, &mut [0; 20])) {
            Ok(Some(record)) => {
                assert!(
                    is_forged || (record.time, record.value) == (offset as i64, &value(offset))
                );
                offset += 1;
            }
            Ok(None) => break,
            Err(Error::Damaged { next }) if next > offset => offset = next,
            Err(error) => panic!("at offset {offset}, {error}"),
        }
    }

    let offset = block_on(log.append(-1, b"new")).expect("a log that drops has room");
    let log = mount(&flash).expect("it mounted before");
    let mut buffer = [0; 3];
    let record = block_on(log.read(offset, &mut buffer)).expect("it is sound");
    assert_eq!(record.map(|record| record.value), Some(&b"new"[..]));
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..BLOCKS as u8)
        .flat_map(|block| (0..5).map(move |kind| vec![kind, 4 * block, 60, 9, 1]))
        .collect()
}
