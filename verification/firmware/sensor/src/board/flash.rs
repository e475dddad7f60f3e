//! The chip's own flash, which is written a word at a time and erased a KiB at a time.

use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use cortex_m::register::primask;
use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};

use super::{registers, set};

/// Addresses count from the start of the flash, and those below this are the program's.
const PROGRAM_END: u32 = 64 << 10;

const READING: u32 = 0;
const WRITING: u32 = 1;
const ERASING: u32 = 2;

pub(crate) struct Flash;

/// Does one write or erase at `address`.
fn change(mode: u32, address: u32, step: impl FnOnce()) {
    assert!(address >= PROGRAM_END);
    assert!(primask::read().is_active(), "interrupts must not wait for the flash");
    let controller = registers().NVMC;
    set(&controller.config, mode);
    step();
    while controller.ready.read().ready().is_busy() {}
    set(&controller.config, READING);
}

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        for (address, byte) in (offset as usize..).zip(bytes) {
            // SAFETY: the flash is mapped from address 0, and the range has been checked.
            *byte = unsafe { with_exposed_provenance::<u8>(address).read_volatile() };
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        256 << 10
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = 1024;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        for address in (from..to).step_by(Self::ERASE_SIZE) {
            change(ERASING, address, || set(registers().NVMC.erasepage(), address));
        }
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        for (address, word) in (offset..).step_by(4).zip(bytes.as_chunks().0) {
            let place = with_exposed_provenance_mut::<u32>(address as usize);
            // SAFETY: the word is aligned, and lies in the flash above the program.
            change(WRITING, address, || unsafe { place.write_volatile(u32::from_le_bytes(*word)) });
        }
        Ok(())
    }
}
