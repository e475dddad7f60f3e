//! Reading and writing any bytes of a log's blocks, in the units that the flash insists on.

use core::ops::Range;

use embedded_storage_async::nor_flash::NorFlash;

use crate::error::Error;

/// The most that is read or written in one call, and so the most that one power cut can spoil.
pub(crate) const CHUNK: u32 = 32;

/// What an erased byte reads as.
pub(crate) const BLANK: u8 = 0xFF;

const BLOCK_MIN: u32 = 256;

/// An entry counts the records before it in 28 bits, and each takes at least 8 bytes.
const RANGE_MAX: u32 = 1 << 30;

/// No chunk has this address, since it is odd.
const NOWHERE: u32 = u32::MAX;

/// Some drivers hand a buffer to hardware that needs whole words.
#[derive(Clone, Copy)]
#[repr(align(4))]
struct Chunk([u8; CHUNK as usize]);

/// Blocks are numbered in the order in which they are written. Numbers that differ by a whole lap
/// of the ring share one place on the flash.
pub(crate) struct Device<F> {
    flash: F,
    start: u32,
    blocks: u32,
    /// The last even and the last odd chunk that were read, with their addresses. A search for the
    /// next entry steps back a few bytes at a time, and so still reads each chunk once.
    cached: [(u32, Chunk); 2],
}

impl<F: NorFlash> Device<F> {
    pub(crate) const UNIT: u32 = F::WRITE_SIZE as u32;
    pub(crate) const BLOCK: u32 = F::ERASE_SIZE as u32;

    pub(crate) fn new(flash: F, Range { start, end }: Range<u32>) -> Result<Self, Error<F::Error>> {
        let size = end.saturating_sub(start);
        let is_usable = CHUNK.is_multiple_of(Self::UNIT)
            && CHUNK.is_multiple_of(F::READ_SIZE as u32)
            && Self::BLOCK >= BLOCK_MIN
            && Self::BLOCK.is_multiple_of(CHUNK)
            && start.is_multiple_of(Self::BLOCK)
            && end.is_multiple_of(Self::BLOCK)
            && end as usize <= flash.capacity()
            && (2 * Self::BLOCK..=RANGE_MAX).contains(&size);
        if !is_usable {
            return Err(Error::BadRange);
        }
        let cached = [(NOWHERE, Chunk([0; _])); 2];
        Ok(Self { flash, start, blocks: size / Self::BLOCK, cached })
    }

    pub(crate) fn blocks(&self) -> u32 {
        self.blocks
    }

    /// The room that `len` bytes take.
    pub(crate) const fn padded(len: u32) -> u32 {
        len.next_multiple_of(Self::UNIT)
    }

    pub(crate) fn address(&self, block: u32, position: u32) -> u32 {
        self.start + block % self.blocks * Self::BLOCK + position
    }

    pub(crate) async fn read(&mut self, from: u32, bytes: &mut [u8]) -> Result<(), F::Error> {
        for (address, byte) in (from..).zip(bytes) {
            let wanted = address - address % CHUNK;
            let (held, chunk) = &mut self.cached[(address / CHUNK % 2) as usize];
            if *held != wanted {
                *held = NOWHERE;
                self.flash.read(wanted, &mut chunk.0).await?;
                *held = wanted;
            }
            *byte = chunk.0[(address % CHUNK) as usize];
        }
        Ok(())
    }

    /// Writes `parts` one after another, and pads them to a whole unit.
    pub(crate) async fn write(&mut self, to: u32, parts: &[&[u8]]) -> Result<(), F::Error> {
        self.forget();
        let mut bytes = parts.iter().copied().flatten();
        let mut address = to;
        loop {
            let mut chunk = Chunk([BLANK; _]);
            let mut len = 0;
            for (place, byte) in chunk.0.iter_mut().zip(&mut bytes) {
                *place = *byte;
                len += 1;
            }
            if len == 0 {
                return Ok(());
            }
            let units = &chunk.0[..Self::padded(len) as usize];
            self.flash.write(address, units).await?;
            address += CHUNK;
        }
    }

    pub(crate) async fn erase(&mut self, block: u32) -> Result<(), F::Error> {
        self.forget();
        let from = self.address(block, 0);
        self.flash.erase(from, from + Self::BLOCK).await
    }

    fn forget(&mut self) {
        for (address, _) in &mut self.cached {
            *address = NOWHERE;
        }
    }
}
