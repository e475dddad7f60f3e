//! A block's header, which says all that is known of the log when the block is begun.
//!
//! It is written at both ends of the block, so that damage to one does not cost the block's records.

use core::ops::Range;

use embedded_storage_async::nor_flash::NorFlash;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::CRC_32C;
use crate::device::{BLANK, Device};

const MAGIC: [u8; 3] = *b"PSF";
const VERSION: u8 = 1;

/// No log lives to reach these, and below them no sum can overflow.
const COUNT_MAX: u32 = u32::MAX - (1 << 24);
const OFFSET_MAX: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    /// The block's number. It rises by one with each block that is begun.
    pub(crate) block: u32,
    pub(crate) epoch: u32,
    pub(crate) identity: u64,
    /// The offset of the block's first record. Earlier blocks end here, whatever they hold.
    pub(crate) base: u64,
    /// The log's first offset.
    pub(crate) start: u64,
    /// The time from which the block's short records count theirs.
    pub(crate) time: i64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    magic: [u8; 3],
    version: u8,
    geometry: U32,
    block: U32,
    epoch: U32,
    identity: U64,
    base: U64,
    /// How far the log's first offset is below `base`.
    kept: U32,
    time: I64,
    crc: U32,
}

impl Stored {
    fn checksum(&self) -> u32 {
        CRC_32C.checksum(&self.as_bytes()[..size_of::<Self>() - size_of::<U32>()])
    }
}

/// Why a sound header is not one of a log that can be mounted here.
pub(crate) enum Foreign {
    LaterVersion,
    OtherRange,
}

/// What the two places for a block's header hold.
pub(crate) struct Found {
    pub(crate) header: Option<Header>,
    pub(crate) foreign: Option<Foreign>,
    /// Whether either holds something that is neither a header nor blank.
    pub(crate) has_garbage: bool,
}

/// The positions in a block that lie between its headers.
pub(crate) const fn body<F: NorFlash>() -> Range<u32> {
    let size = Device::<F>::padded(size_of::<Stored>() as u32);
    size..Device::<F>::BLOCK - size
}

/// With any other sizes, the same bytes would be read as other blocks and entries.
fn geometry<F: NorFlash>(device: &Device<F>) -> u32 {
    CRC_32C
        .checksum([Device::<F>::UNIT, Device::<F>::BLOCK, device.blocks()].map(U32::new).as_bytes())
}

impl Header {
    /// Reads what is in the place of `block`, which may be the header of another lap of the ring.
    pub(crate) async fn read<F: NorFlash>(
        device: &mut Device<F>,
        block: u32,
    ) -> Result<Found, F::Error> {
        let mut found = Found { header: None, foreign: None, has_garbage: false };
        for position in [0, body::<F>().end] {
            let mut stored = Stored::new_zeroed();
            device.read(device.address(block, position), stored.as_mut_bytes()).await?;
            if stored.magic == MAGIC && stored.crc.get() == stored.checksum() {
                match Self::decode(&stored, device, block) {
                    Ok(header) => found.header = Some(header),
                    Err(foreign) => found.foreign = Some(foreign),
                }
            } else {
                found.has_garbage |= stored.as_bytes().iter().any(|&byte| byte != BLANK);
            }
        }
        Ok(found)
    }

    /// Erases the block, and writes both of its headers.
    pub(crate) async fn write<F: NorFlash>(&self, device: &mut Device<F>) -> Result<(), F::Error> {
        let mut stored = Stored {
            magic: MAGIC,
            version: VERSION,
            geometry: geometry(device).into(),
            block: self.block.into(),
            epoch: self.epoch.into(),
            identity: self.identity.into(),
            base: self.base.into(),
            kept: ((self.base - self.start) as u32).into(),
            time: self.time.into(),
            crc: U32::ZERO,
        };
        stored.crc = stored.checksum().into();
        device.erase(self.block).await?;
        for position in [0, body::<F>().end] {
            device.write(device.address(self.block, position), &[stored.as_bytes()]).await?;
        }
        Ok(())
    }

    fn decode<F: NorFlash>(
        stored: &Stored,
        device: &Device<F>,
        place: u32,
    ) -> Result<Self, Foreign> {
        let block = stored.block.get();
        let base = stored.base.get();
        let epoch = stored.epoch.get();
        if stored.version != VERSION {
            return Err(Foreign::LaterVersion);
        }
        let belongs_here = stored.geometry.get() == geometry(device)
            && device.address(block, 0) == device.address(place, 0)
            && (device.blocks()..COUNT_MAX).contains(&block)
            && epoch < COUNT_MAX
            && base < OFFSET_MAX;
        if !belongs_here {
            return Err(Foreign::OtherRange);
        }
        Ok(Self {
            block,
            epoch,
            identity: stored.identity.get(),
            base,
            start: base.saturating_sub(stored.kept.get().into()),
            time: stored.time.get(),
        })
    }
}
