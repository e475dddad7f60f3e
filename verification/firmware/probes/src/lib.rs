//! What the probes share. It formats nothing, so that their sizes are the core's own.

#![no_std]

pub mod flash;

use core::ffi::CStr;

use cortex_m as _;

const WRITE_TEXT: u32 = 4;
const EXIT: u32 = 0x18;
const PAINT: u32 = 0xCCCC_CCCC;

fn semihost(operation: u32, argument: usize) {
    // SAFETY: QEMU handles this breakpoint, and changes only `r0`.
    unsafe { core::arch::asm!("bkpt 0xab", inout("r0") operation => _, in("r1") argument) }
}

/// Stops QEMU.
pub fn exit(has_succeeded: bool) -> ! {
    loop {
        semihost(EXIT, if has_succeeded { 0x20026 } else { 0x20023 })
    }
}

/// Prints `label` and eight hexadecimal digits.
#[inline(never)]
pub fn say(label: &CStr, value: u32) {
    let mut text = [0u8; 10];
    for (index, place) in text.iter_mut().take(8).enumerate() {
        let digit = (value >> (28 - 4 * index)) as u8 & 15;
        *place = if digit < 10 { b'0' + digit } else { b'a' - 10 + digit };
    }
    text[8] = b'\n';
    semihost(WRITE_TEXT, label.as_ptr() as usize);
    semihost(WRITE_TEXT, text.as_ptr() as usize);
}

/// Prints how deep the stack has been, and stops. The stack was painted at the start.
pub fn done() -> ! {
    unsafe extern "C" {
        static _stack_start: u8;
    }
    let mut deepest = cortex_m_rt::heap_start();
    // SAFETY: the paint ends at the stack's deepest point, which is within the RAM.
    while unsafe { deepest.read_volatile() } == PAINT {
        deepest = deepest.wrapping_add(1);
    }
    say(c"stack ", (&raw const _stack_start) as u32 - deepest as u32);
    exit(true)
}

/// Unwraps a result without `Debug`.
#[macro_export]
macro_rules! ok {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(_) => $crate::exit(false),
        }
    };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(false)
}
