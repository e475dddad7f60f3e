//! QEMU's console, by semihosting. A real chip needs a debugger attached for this.

const WRITE_TEXT: u32 = 4;
const EXIT: u32 = 0x18;
const RUN_TIME_ERROR: usize = 0x20023;

fn semihost(operation: u32, argument: usize) {
    // SAFETY: QEMU handles this breakpoint, and changes only `r0`.
    unsafe { core::arch::asm!("bkpt 0xab", inout("r0") operation => _, in("r1") argument) }
}

/// Prints a line of up to 14 bytes, in one step that a reset cannot cut short.
pub(crate) fn say(text: &[u8]) {
    let mut line = [0; 16];
    line[..text.len()].copy_from_slice(text);
    line[..15][text.len()] = b'\n';
    semihost(WRITE_TEXT, line.as_ptr() as usize);
}

/// Stops QEMU with an error.
pub(crate) fn fail() -> ! {
    loop {
        semihost(EXIT, RUN_TIME_ERROR);
    }
}

/// Formatting the message would take more flash than the log does.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    fail()
}
