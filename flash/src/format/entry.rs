//! The entries of a block: records, and notes of the log's first offset.
//!
//! An entry begins with a 32-bit *tag*, whose low four bits give its kind, and ends with a *seal*.
//! The seal is a CRC that is mixed with the count of records before the entry in its block.
//! So a reader that has skipped some damage learns its offset again, and that costs no bytes.

use crc::{Digest, NoTable};

use super::CRC_32C;
use super::header::Header;

pub(crate) const TAG_SIZE: u32 = 4;
pub(crate) const TIME_SIZE: u32 = 8;
pub(crate) const SEAL_SIZE: u32 = 4;
pub(crate) const SIZE_MIN: u32 = TAG_SIZE + SEAL_SIZE;

/// A long record's tag has 12 bits for the value's length.
pub(crate) const VALUE_MAX: u32 = 0xFFF;

/// Each kind up to this is a short record whose value has that many bytes.
const SHORT_MAX: u32 = 12;
const LONG: u32 = 13;
const START: u32 = 14;

/// The bits of a tag above its kind.
const NUMBER_MAX: u32 = u32::MAX >> 4;

/// A count is multiplied by this odd number, or one wrong bit in a seal would give a count that is
/// nearly right. The second number undoes that.
const SPREAD: u32 = 0x9E37_79B1;
const GATHER: u32 = 0x0E8B_2F51;
const _: () = assert!(SPREAD.wrapping_mul(GATHER) == 1);

type Checksum = Digest<'static, u32, NoTable>;

/// What a tag says.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    /// A record whose time is this many milliseconds after its block's.
    Short { len: u32, delay: u32 },
    /// A record whose whole time follows the tag.
    Long { len: u32 },
    /// From here on, the log starts this many records before this entry.
    Start { kept: u32 },
}

impl Tag {
    pub(crate) fn of_record(header: &Header, time: i64, len: u32) -> Self {
        match time.checked_sub(header.time).and_then(|delay| u32::try_from(delay).ok()) {
            Some(delay @ ..=NUMBER_MAX) if len <= SHORT_MAX => Self::Short { len, delay },
            _ => Self::Long { len },
        }
    }

    pub(crate) fn decode(word: u32, header: &Header, position: u32) -> Option<Self> {
        match word & 0xF {
            len @ ..=SHORT_MAX => Some(Self::Short { len, delay: word >> 4 }),
            LONG => {
                let tag = Self::Long { len: word >> 4 & VALUE_MAX };
                (tag.encode(header, position) == word).then_some(tag)
            }
            START => Some(Self::Start { kept: word >> 4 }),
            _ => None,
        }
    }

    pub(crate) fn encode(self, header: &Header, position: u32) -> u32 {
        match self {
            Self::Short { len, delay } => delay << 4 | len,
            // The length has a check of its own, so that a damaged record can be stepped over.
            Self::Long { len } => {
                checksum_from(header, position, len).finalize() << 16 | len << 4 | LONG
            }
            Self::Start { kept } => kept << 4 | START,
        }
    }

    /// How many bytes of the record's time follow the tag.
    pub(crate) fn time_len(self) -> u32 {
        if let Self::Long { .. } = self { TIME_SIZE } else { 0 }
    }

    pub(crate) fn value_len(self) -> u32 {
        match self {
            Self::Short { len, .. } | Self::Long { len } => len,
            Self::Start { .. } => 0,
        }
    }

    /// The size of the whole entry, without padding.
    pub(crate) fn entry_size(self) -> u32 {
        SIZE_MIN + self.time_len() + self.value_len()
    }
}

/// Begins the CRC of an entry whose tag is `word`. It also covers where the entry is, so that
/// neither a value that looks like an entry nor the remains of an earlier lap can pass for one.
pub(crate) fn checksum_from(header: &Header, position: u32, word: u32) -> Checksum {
    let mut checksum = CRC_32C.digest();
    for number in [header.identity as u32, header.block, position, word] {
        checksum.update(&number.to_le_bytes());
    }
    checksum
}

pub(crate) fn seal(count: u32, checksum: Checksum) -> u32 {
    checksum.finalize() ^ count.wrapping_mul(SPREAD)
}

/// If the entry is damaged, this is as good as random.
pub(crate) fn count_in(seal: u32, checksum: Checksum) -> u32 {
    (checksum.finalize() ^ seal).wrapping_mul(GATHER)
}
