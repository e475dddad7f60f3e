//! Only a log on flash. `flash_queue` does the same work with `sequential-storage`.

#![no_std]
#![no_main]

use embassy_futures::block_on;
use penstock_flash::{Config, FlashLog, WhenFull};
use probes::flash::{RamFlash, erases};
use probes::{ok, say};

async fn work(flash: RamFlash<'_>) {
    let config = Config::new(1, core::hint::black_box(WhenFull::Refuse));
    let log = ok!(FlashLog::mount(flash, 0..16 << 10, config).await);
    let mut appended = 0u32;
    let mut taken = 0u32;
    let mut held = 0;
    // It is filled once, and then emptied after each reading.
    while taken < 10_000 {
        let has_room =
            log.append(i64::from(appended * 1000), &appended.to_le_bytes()).await.is_ok();
        appended += u32::from(has_room);
        if !has_room {
            held = appended;
        }
        while held > 0 && taken < appended {
            let mut buffer = [0; 4];
            let record = ok!(log.read(taken.into(), &mut buffer).await);
            assert!(record.is_some_and(|record| record.value == taken.to_le_bytes()));
            taken += 1;
            ok!(log.acknowledge(taken.into()).await);
        }
    }
    say(c"held ", held);
    say(c"erases ", erases());
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut FLASH: [u8; 16 << 10] = [0; _];
    block_on(work(RamFlash::new(FLASH)));
    probes::done()
}
