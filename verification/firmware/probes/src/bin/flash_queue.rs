//! The work of `flash_log`, with a queue of `sequential-storage`. Its records have no time.

#![no_std]
#![no_main]

use embassy_futures::block_on;
use probes::flash::{RamFlash, erases};
use probes::{ok, say};
use sequential_storage::cache::Cache;
use sequential_storage::queue::{QueueConfig, QueueStorage};

async fn work(flash: RamFlash<'_>) {
    let mut queue = QueueStorage::new(flash, QueueConfig::new(0..16 << 10), Cache::new_uncached());
    let may_drop = core::hint::black_box(false);
    let mut appended = 0u32;
    let mut taken = 0u32;
    let mut held = 0;
    while taken < 10_000 {
        let has_room = queue.push(&appended.to_le_bytes(), may_drop).await.is_ok();
        appended += u32::from(has_room);
        if !has_room {
            held = appended;
        }
        while held > 0 && taken < appended {
            let mut buffer = [0; 4];
            // A reading is sent before it is deleted, so it is looked at first.
            let record = ok!(queue.peek(&mut buffer).await);
            assert!(record.is_some_and(|record| *record == taken.to_le_bytes()));
            taken += 1;
            ok!(queue.pop(&mut buffer).await);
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
