//! The file by which `send --log` knows its input again, once the lines are gone from the logs.
//!
//! ```text
//! | "PSIN" | version: 1 u32 | a fingerprint for each consumer | CRC of all before it u64 |
//! fingerprint: | log's identity u64 | start offset u64 | end offset u64 | CRC of those lines u64 |
//! ```
//!
//! Numbers are little-endian, and each CRC is CRC-64/XZ.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use crc::{CRC_64_XZ, Crc, Table};

use crate::durable;

pub(super) const FILE_NAME: &str = "penstock.input";
pub(super) static CRC: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_XZ);

const MAGIC: &[u8] = b"PSIN";
const VERSION: u32 = 1;

/// Stands for the lines at the offsets `start..end` of one consumer's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub(super) log: u64,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) crc: u64,
}

/// Returns no fingerprints if there is no such file.
pub(super) fn load(path: &Path) -> Result<Vec<Fingerprint>> {
    match fs::read(path) {
        Ok(bytes) => decode(&bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
    .with_context(|| format!("cannot read {path:?}, which tells what input was sent before"))
}

pub(super) fn save(path: &Path, fingerprints: &[Fingerprint]) -> Result<()> {
    durable::replace(path, &encode(fingerprints))
}

fn encode(fingerprints: &[Fingerprint]) -> Vec<u8> {
    let mut bytes = [MAGIC, &VERSION.to_le_bytes()].concat();
    for &Fingerprint { log, start, end, crc } in fingerprints {
        bytes.extend([log, start, end, crc].map(u64::to_le_bytes).as_flattened());
    }
    bytes.extend(CRC.checksum(&bytes).to_le_bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Result<Vec<Fingerprint>> {
    const DAMAGED: &str = "it is damaged; remove it to go on without that check";
    let (checked, crc) = bytes.split_last_chunk().context(DAMAGED)?;
    ensure!(CRC.checksum(checked) == u64::from_le_bytes(*crc), DAMAGED);
    let (version, entries) =
        checked.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).context(DAMAGED)?;
    let version = u32::from_le_bytes(*version);
    ensure!(version == VERSION, "it has version {version}, and needs a later penstock");
    let (words, []) = entries.as_chunks::<8>() else { bail!(DAMAGED) };
    let (entries, []) = words.as_chunks::<4>() else { bail!(DAMAGED) };
    let fingerprint = |words: &[[u8; 8]; 4]| {
        let [log, start, end, crc] = words.map(u64::from_le_bytes);
        Fingerprint { log, start, end, crc }
    };
    Ok(entries.iter().map(fingerprint).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later version must read this.
    const VERSION_1: &[u8] = b"PSIN\x01\0\0\0\
        \x08\x07\x06\x05\x04\x03\x02\x01\x02\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\
        \x57\xf5\x99\x94\x57\x0e\xbf\xff\
        \xf3\xc3\x2a\x38\x50\xae\x31\x8d";

    #[test]
    fn the_first_version_is_pinned() {
        let crc = CRC.checksum(b"c\nd\n");
        let fingerprints = [Fingerprint { log: 0x0102_0304_0506_0708, start: 2, end: 4, crc }];
        assert_eq!(decode(VERSION_1).unwrap(), fingerprints);
        assert_eq!(encode(&fingerprints), VERSION_1);
    }

    #[test]
    fn any_cut_or_changed_byte_is_an_error() {
        for at in 0..VERSION_1.len() {
            let mut changed = VERSION_1.to_vec();
            changed[at] ^= 1;
            assert!(decode(&changed).is_err(), "byte {at}");
            assert!(decode(&VERSION_1[..at]).is_err(), "{at} bytes");
        }
    }

    #[test]
    fn a_later_version_is_named() {
        let mut later = b"PSIN\x02\0\0\0".to_vec();
        later.extend(CRC.checksum(&later).to_le_bytes());
        assert!(decode(&later).unwrap_err().to_string().contains("version 2"));
    }
}
