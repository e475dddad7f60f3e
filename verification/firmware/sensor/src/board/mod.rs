//! Drivers for the nRF51, as far as QEMU's `microbit` emulates it.
//!
//! `embassy-nrf` has no UART for this chip, and its clock needs an RTC that QEMU lacks.

mod clock;
mod console;
mod flash;
mod uart;

pub(crate) use console::{fail, say};
pub(crate) use flash::Flash;
use nrf51_pac::Peripherals;
use nrf51_pac::generic::{Reg, RegisterSpec};
pub(crate) use uart::Uart;

/// Call this once.
pub(crate) fn start() -> (Flash, Uart) {
    clock::start();
    (Flash, uart::start())
}

pub(crate) fn random() -> u64 {
    let rng = registers().RNG;
    set(&rng.tasks_start, 1);
    let mut number = 0;
    for _ in 0..8 {
        set(&rng.events_valrdy, 0);
        while rng.events_valrdy.read().bits() == 0 {}
        number = number << 8 | u64::from(rng.value.read().value().bits());
    }
    set(&rng.tasks_stop, 1);
    number
}

fn registers() -> Peripherals {
    // SAFETY: each peripheral is used by one driver here, which minds its own interrupt.
    unsafe { Peripherals::steal() }
}

fn set<R: RegisterSpec<Ux = u32>>(register: &Reg<R>, value: u32) {
    // SAFETY: the registers that these drivers set take any value, and none starts a transfer.
    unsafe { register.as_ptr().write_volatile(value) }
}
