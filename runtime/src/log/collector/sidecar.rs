//! The file in a copy that says whose records it holds. `docs/collecting.md` gives its layout.
//!
//! It is not written for each batch. The latest stretch reaches to the copy's end, so the copy's own
//! recovery decides how far collecting had come, and the two cannot disagree after a crash.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use penstock_core::batch::in_flight_checksum as crc32c;

use super::failure::Failure;
use crate::log::{Error, Position};

const NAME: &str = "penstock.copy";
pub(super) const DRAFT_NAME: &str = "penstock.copy.new";

/// The magic and the version.
const HEADER: &[u8; 8] = b"PSCP\x01\0\0\0";
const ENTRY_SIZE: usize = 40;
const IS_REFUSED: u64 = 1 << 32;

/// How many logs of different identities one copy remembers.
pub(super) const SOURCES_MAX: usize = 4096;

/// Whether `directory` is a collector's copy.
pub(in crate::log) fn is_copy(directory: &Path) -> bool {
    directory.join(NAME).exists()
}

/// The latest run of one source's offsets that the copy holds without a break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    /// Where it starts in the source, with the latest epoch in which it is known to hold.
    pub(super) source: Position,
    /// Where it starts in the copy.
    pub(super) copy_offset: u64,
    /// How many offsets it has.
    pub(super) len: u64,
    /// Whether the source has gone back, and is never collected again.
    pub(super) is_refused: bool,
}

impl Stretch {
    /// Where to go on in the source.
    pub(super) fn end(&self) -> Position {
        Position { offset: self.source.offset.saturating_add(self.len), ..self.source }
    }
}

/// A stretch for each source. The last is the current one, whose stored length does not count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Sidecar(Vec<Stretch>);

impl Sidecar {
    pub(super) fn load(directory: &Path) -> Result<Self, Failure> {
        let path = directory.join(NAME);
        let bytes = fs::read(&path).map_err(Error::io(&path))?;
        Self::decode(&bytes).ok_or(Failure::BadSidecar(path))
    }

    /// Replaces the file, durably and wholly or not at all.
    pub(super) fn save(&self, directory: &Path) -> Result<(), Error> {
        let draft = directory.join(DRAFT_NAME);
        let save = || -> io::Result<()> {
            let mut file = File::create(&draft)?;
            file.write_all(&self.encode())?;
            file.sync_all()?;
            fs::rename(&draft, directory.join(NAME))?;
            File::open(directory)?.sync_all()
        };
        save().map_err(Error::io(&draft))
    }

    pub(super) fn current(&self) -> Option<Stretch> {
        self.0.last().copied()
    }

    pub(super) fn find(&self, identity: u64) -> Option<Stretch> {
        self.0.iter().rfind(|stretch| stretch.source.log == identity).copied()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= SOURCES_MAX
    }

    /// Makes the current stretch reach to the copy's end.
    pub(super) fn extend_to(&mut self, copy_end: u64) {
        if let Some(current) = self.0.last_mut() {
            current.len = copy_end.saturating_sub(current.copy_offset);
        }
    }

    /// Makes `stretch` the current one, in place of any other of its source.
    pub(super) fn set_current(&mut self, stretch: Stretch) {
        self.0.retain(|other| other.source.log != stretch.source.log);
        self.0.push(stretch);
    }

    pub(super) fn refuse(&mut self, identity: u64) {
        for stretch in &mut self.0 {
            stretch.is_refused |= stretch.source.log == identity;
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = HEADER.to_vec();
        for &Stretch { source, copy_offset, len, is_refused } in &self.0 {
            let flags = if is_refused { IS_REFUSED } else { 0 };
            let epoch_and_flags = u64::from(source.epoch) | flags;
            for word in [source.log, epoch_and_flags, source.offset, copy_offset, len] {
                bytes.extend(word.to_le_bytes());
            }
        }
        bytes.extend(crc32c(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (checked, crc) = bytes.split_last_chunk()?;
        let (entries, rest) = checked.strip_prefix(HEADER)?.as_chunks::<ENTRY_SIZE>();
        if crc32c(checked) != u32::from_le_bytes(*crc) || !rest.is_empty() {
            return None;
        }
        let decode_entry = |entry: &[u8; ENTRY_SIZE]| {
            let word = |index: usize| u64::from_le_bytes(entry.as_chunks().0[index]);
            Stretch {
                source: Position { log: word(0), epoch: word(1) as u32, offset: word(2) },
                copy_offset: word(3),
                len: word(4),
                is_refused: word(1) & IS_REFUSED != 0,
            }
        };
        Some(Self(entries.iter().map(decode_entry).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Later versions must go on reading these bytes.
    const PINNED: &[u8] = b"PSCP\x01\0\0\0\
        \x11\x22\x33\x44\x55\x66\x77\x88\x03\0\0\0\x01\0\0\0\
        \x0a\0\0\0\0\0\0\0\x00\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\
        \x02\0\0\0\0\0\0\0\x00\0\0\0\x00\0\0\0\
        \x00\x01\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x00\0\0\0\0\0\0\0\
        \xb8\xe1\x30\x58";

    #[test]
    fn the_stored_form_is_pinned() {
        let old = Position { log: 0x8877_6655_4433_2211, epoch: 3, offset: 10 };
        let new = Position { log: 2, epoch: 0, offset: 256 };
        let sidecar = Sidecar(vec![
            Stretch { source: old, copy_offset: 0, len: 5, is_refused: true },
            Stretch { source: new, copy_offset: 5, len: 0, is_refused: false },
        ]);
        assert_eq!(sidecar.encode(), PINNED);
        assert_eq!(Sidecar::decode(PINNED), Some(sidecar));
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        for at in 0..PINNED.len() {
            let mut changed = PINNED.to_vec();
            changed[at] ^= 1;
            assert_eq!(Sidecar::decode(&changed), None);
            assert_eq!(Sidecar::decode(&PINNED[..at]), None);
        }
    }
}
