//! Shorthands that the scenarios share.

use std::collections::BTreeMap;

pub(crate) use embassy_futures::block_on;
use embedded_storage::nor_flash::ReadNorFlash;
pub(crate) use penstock_flash::*;
pub(crate) use penstock_simulator::{Flash, PowerCut};

pub(crate) type Log<const UNIT: usize, const BLOCK: usize> = FlashLog<Blocking<Flash<UNIT, BLOCK>>>;

/// A record's time and value.
pub(crate) type Reading = (i64, Vec<u8>);

pub(crate) const REFUSE: Config = Config::new(7, WhenFull::Refuse);
pub(crate) const DROP: Config = Config::new(7, WhenFull::DropOldest);
pub(crate) const NOW: i64 = 1_700_000_000_000;

pub(crate) fn try_mount<const UNIT: usize, const BLOCK: usize>(
    flash: &Flash<UNIT, BLOCK>,
    config: Config,
) -> Result<Log<UNIT, BLOCK>, Error<PowerCut>> {
    block_on(FlashLog::mount(Blocking(flash.clone()), 0..flash.capacity() as u32, config))
}

pub(crate) fn mount<const UNIT: usize, const BLOCK: usize>(
    flash: &Flash<UNIT, BLOCK>,
    config: Config,
) -> Log<UNIT, BLOCK> {
    try_mount(flash, config).unwrap()
}

/// Four bytes, a second after the reading before.
pub(crate) fn small(number: u64) -> Reading {
    (NOW + 1000 * number as i64, (number as u32).to_le_bytes().into())
}

/// Short and long values, some of them all ones or all zeroes, at times that sometimes go back.
pub(crate) fn varied(number: u64) -> Reading {
    let mut rng = fastrand::Rng::with_seed(number);
    let len = rng.choice([0, 1, 4, 4, 12, 13, 70]).unwrap();
    let fill = rng.choice([None, None, Some(0), Some(0xFF)]).unwrap();
    let time = if rng.u8(..8) == 0 { rng.i64(..) } else { NOW + number as i64 };
    (time, (0..len).map(|_| fill.unwrap_or_else(|| rng.u8(..))).collect())
}

pub(crate) fn append<const UNIT: usize, const BLOCK: usize>(
    log: &Log<UNIT, BLOCK>,
    (time, value): Reading,
) -> Result<u64, Error<PowerCut>> {
    block_on(log.append(time, &value))
}

/// Every record that can be read, by its offset. Those that are left out were reported as damaged.
pub(crate) fn read_all<const UNIT: usize, const BLOCK: usize>(
    log: &Log<UNIT, BLOCK>,
) -> BTreeMap<u64, Reading> {
    let mut records = BTreeMap::new();
    let mut offset = log.offsets().start;
    loop {
        match block_on(log.read(offset, &mut [0; 4096])) {
            Ok(Some(record)) => {
                records.insert(offset, (record.time, record.value.into()));
                offset += 1;
            }
            Ok(None) => return records,
            Err(Error::Damaged { next }) if next > offset => offset = next,
            Err(error) => panic!("offset {offset}: {error}"),
        }
    }
}
