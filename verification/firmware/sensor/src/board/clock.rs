//! Embassy's clock, on a timer that counts microseconds in 32 bits.

use core::cell::RefCell;
use core::task::Waker;

use cortex_m::peripheral::NVIC;
use critical_section::Mutex;
use embassy_time_queue_utils::Queue;
use nrf51_pac::{Interrupt, interrupt};

use super::{registers, set};

/// The count is read at least this often, so that it never wraps unseen.
const SLEEP_MAX: u64 = 1 << 30;

struct Clock(Mutex<RefCell<State>>);

struct State {
    now: u64,
    queue: Queue,
}

embassy_time_driver::time_driver_impl!(
    static CLOCK: Clock = Clock(Mutex::new(RefCell::new(State { now: 0, queue: Queue::new() })))
);

pub(super) fn start() {
    let timer = registers().TIMER0;
    timer.bitmode.write(|w| w.bitmode()._32bit());
    set(&timer.prescaler, 4);
    timer.intenset.write(|w| w.compare0().set());
    set(&timer.tasks_start, 1);
    // SAFETY: nothing relies on this interrupt being masked.
    unsafe { NVIC::unmask(Interrupt::TIMER0) }
}

impl State {
    fn read(&mut self) -> u64 {
        let timer = registers().TIMER0;
        set(&timer.tasks_capture[1], 1);
        self.now += u64::from(timer.cc[1].read().bits().wrapping_sub(self.now as u32));
        self.now
    }

    /// Wakes the tasks that are due, and sets the alarm for the next.
    fn set_alarm(&mut self) {
        loop {
            let now = self.read();
            let due = self.queue.next_expiration(now).min(now + SLEEP_MAX);
            set(&registers().TIMER0.cc[0], due as u32);
            if self.read() < due {
                return;
            }
        }
    }
}

impl embassy_time_driver::Driver for Clock {
    fn now(&self) -> u64 {
        critical_section::with(|section| self.0.borrow_ref_mut(section).read())
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        critical_section::with(|section| {
            let mut state = self.0.borrow_ref_mut(section);
            if state.queue.schedule_wake(at, waker) {
                state.set_alarm();
            }
        });
    }
}

#[interrupt]
fn TIMER0() {
    set(&registers().TIMER0.events_compare[0], 0);
    critical_section::with(|section| CLOCK.0.borrow_ref_mut(section).set_alarm());
}
