//! RAM that stands in for a flash with words of 4 bytes and blocks of 1 KiB, and counts its erases.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use embedded_storage::nor_flash::{check_erase, check_read, check_write};
use embedded_storage_async::nor_flash as asynchronous;

static ERASES: AtomicU32 = AtomicU32::new(0);

/// How many blocks have been erased.
pub fn erases() -> u32 {
    ERASES.load(Relaxed)
}

/// It has both the blocking and the async traits.
pub struct RamFlash<'a>(&'a mut [u8]);

impl<'a> RamFlash<'a> {
    /// An erased flash.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        bytes.fill(0xFF);
        Self(bytes)
    }
}

impl ErrorType for RamFlash<'_> {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for RamFlash<'_> {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        bytes.copy_from_slice(&self.0[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl NorFlash for RamFlash<'_> {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = 1024;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        ERASES.store(erases() + (to - from) / 1024, Relaxed);
        self.0[from as usize..to as usize].fill(0xFF);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        for (stored, byte) in self.0[offset as usize..].iter_mut().zip(bytes) {
            *stored &= byte;
        }
        Ok(())
    }
}

impl asynchronous::ReadNorFlash for RamFlash<'_> {
    const READ_SIZE: usize = <Self as ReadNorFlash>::READ_SIZE;

    async fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        ReadNorFlash::read(self, offset, bytes)
    }

    fn capacity(&self) -> usize {
        ReadNorFlash::capacity(self)
    }
}

impl asynchronous::NorFlash for RamFlash<'_> {
    const WRITE_SIZE: usize = <Self as NorFlash>::WRITE_SIZE;
    const ERASE_SIZE: usize = <Self as NorFlash>::ERASE_SIZE;

    async fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        NorFlash::erase(self, from, to)
    }

    async fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        NorFlash::write(self, offset, bytes)
    }
}

impl asynchronous::MultiwriteNorFlash for RamFlash<'_> {}
