//! The clock, and a local shuffle whose writer is the clock's interrupt handler.

use core::cell::{Cell, RefCell};
use core::time::Duration;

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;
use critical_section::Mutex;
use penstock_core::*;

const SAMPLES: PartitionId = PartitionId::new("samples", 0);
const COUNT: u32 = 1000;

static MILLISECONDS: Mutex<Cell<u32>> = Mutex::new(Cell::new(0));
static WRITER: Mutex<RefCell<Option<(ResultPartition, u32)>>> = Mutex::new(RefCell::new(None));

pub(crate) fn start_clock(mut timer: SYST) {
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(crate::board::HERTZ / 1000);
    timer.enable_interrupt();
    timer.enable_counter();
}

pub(crate) fn now() -> Instant {
    let milliseconds = critical_section::with(|section| MILLISECONDS.borrow(section).get());
    Instant::ORIGIN + Duration::from_millis(milliseconds.into())
}

#[cortex_m_rt::exception]
fn SysTick() {
    critical_section::with(|section| {
        MILLISECONDS.borrow(section).update(|count| count + 1);
        if let Some((partition, next)) = &mut *WRITER.borrow_ref_mut(section) {
            write_samples(partition, next);
        }
    });
}

#[inline(never)]
fn write_samples(partition: &mut ResultPartition, next: &mut u32) {
    for _ in 0..5 {
        *next += u32::from(*next < COUNT && partition.try_emit_to(0, &next.to_le_bytes()).is_ok());
    }
    partition.flush().expect("the reader is there");
}

#[inline(never)]
pub(crate) fn shuffle(node: &Exchange) {
    let options = PartitionOptions::new().flush(Flush::OnDemand);
    let partition = node.partition(SAMPLES, Route::forward(), options).expect("room");
    critical_section::with(|section| WRITER.replace(section, Some((partition, 0))));

    let mut gate = node.gate(&[Source::local(SAMPLES, 0)], GateOptions::new()).expect("room");
    for due in 0..COUNT {
        while gate.try_advance().expect("no failure") != Step::Record {}
        assert!(gate.bytes() == due.to_le_bytes());
    }
    drop(critical_section::with(|section| WRITER.take(section)));
}
