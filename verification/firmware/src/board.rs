//! The UART and the stack of QEMU's `microbit` (Cortex-M0) and `mps2-an386` (Cortex-M4).

use core::convert::Infallible;

use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};

pub(crate) struct Uart(());

fn get(offset: usize) -> u32 {
    // SAFETY: the offsets below are those of this UART's registers.
    unsafe { core::ptr::with_exposed_provenance::<u32>(chip::BASE + offset).read_volatile() }
}

fn set(offset: usize, value: u32) {
    // SAFETY: as above.
    unsafe {
        core::ptr::with_exposed_provenance_mut::<u32>(chip::BASE + offset).write_volatile(value)
    }
}

#[cfg(not(target_abi = "eabihf"))]
mod chip {
    use super::{get, set};

    pub(crate) const HERTZ: u32 = 16_000_000;
    pub(super) const BASE: usize = 0x4000_2000;
    const START_RECEIVING: usize = 0;
    const START_SENDING: usize = 8;
    const RECEIVED: usize = 0x108;
    const SENT: usize = 0x11C;
    const ENABLE: usize = 0x500;
    const INPUT: usize = 0x518;
    const OUTPUT: usize = 0x51C;

    pub(super) fn start() {
        set(ENABLE, 4);
        [START_RECEIVING, START_SENDING, SENT].into_iter().for_each(|register| set(register, 1));
    }

    pub(super) fn can_read() -> bool {
        get(RECEIVED) != 0
    }

    pub(super) fn read() -> u8 {
        set(RECEIVED, 0);
        get(INPUT) as u8
    }

    pub(super) fn can_write() -> bool {
        get(SENT) != 0
    }

    pub(super) fn write(byte: u8) {
        set(SENT, 0);
        set(OUTPUT, byte.into());
    }
}

#[cfg(target_abi = "eabihf")]
mod chip {
    use super::{get, set};

    pub(crate) const HERTZ: u32 = 25_000_000;
    pub(super) const BASE: usize = 0x4000_4000;
    const DATA: usize = 0;
    const STATE: usize = 4;
    const CONTROL: usize = 8;
    const DIVIDER: usize = 16;

    pub(super) fn start() {
        set(DIVIDER, 16);
        set(CONTROL, 3);
    }

    pub(super) fn can_read() -> bool {
        get(STATE) & 2 != 0
    }

    pub(super) fn read() -> u8 {
        get(DATA) as u8
    }

    pub(super) fn can_write() -> bool {
        get(STATE) & 1 == 0
    }

    pub(super) fn write(byte: u8) {
        set(DATA, byte.into());
    }
}

pub(crate) use chip::HERTZ;

impl Uart {
    pub(crate) fn start() -> Self {
        chip::start();
        Self(())
    }
}

impl ErrorType for Uart {
    type Error = Infallible;
}

impl ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(chip::can_read())
    }
}

impl WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(chip::can_write())
    }
}

impl Read for Uart {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        while !chip::can_read() {}
        Ok(buffer
            .iter_mut()
            .take_while(|_| chip::can_read())
            .map(|byte| *byte = chip::read())
            .count())
    }
}

impl Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        while !chip::can_write() {}
        Ok(bytes.iter().take_while(|_| chip::can_write()).map(|&byte| chip::write(byte)).count())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// The bytes of RAM that neither the statics nor the stack have ever touched.
pub(crate) fn untouched_ram() -> usize {
    let words = (0..).map(|word| cortex_m_rt::heap_start().wrapping_add(word));
    // SAFETY: the paint ends at the stack's deepest point, which is within the RAM.
    4 * words.take_while(|word| unsafe { word.read_volatile() } == 0xCCCC_CCCC).count()
}
