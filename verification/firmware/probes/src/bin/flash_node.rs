//! A log on flash that is served over the UART, from a plain loop with no executor.

#![no_std]
#![no_main]

#[allow(unused)]
#[path = "../../../src/board.rs"]
mod board;

use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use embassy_futures::block_on;
use penstock_core::transport::{EmbeddedIo, SerialTransport};
use penstock_core::*;
use penstock_flash::{Blocking, FetchBuffer, FlashLog, Server, WhenFull};
use probes::flash::RamFlash;
use probes::ok;

const LIMITS: Limits = {
    let mut limits = Limits::new(0);
    limits.segment_size = 64;
    limits.links = 1;
    limits.fetches = 2;
    limits
};

#[inline(never)]
fn begin(memory: &'static mut [u8]) -> (Exchange, Driver) {
    let mut config = Config::new(LIMITS);
    config.name = "sensor";
    ok!(start(Region::new(memory), &config))
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut MEMORY: [u8; LIMITS.bytes()] = [0; _];
    static mut FLASH: [u8; 16 << 10] = [0; _];
    static BUFFER: FetchBuffer<384> = FetchBuffer::new();
    let config = penstock_flash::Config::new(1, WhenFull::Refuse);
    let log = ok!(block_on(FlashLog::mount(Blocking(RamFlash::new(FLASH)), 0..16 << 10, config)));
    for _ in 0..1000 {
        ok!(block_on(log.append(0, b"21.5")));
    }

    let (node, mut driver) = begin(MEMORY);
    let server = ok!(Server::new(&log, &node, &BUFFER));
    let mut serving = pin!(server.run());
    let mut serial = SerialTransport::new(EmbeddedIo(board::Uart::start()));
    let cx = &mut Context::from_waker(Waker::noop());
    let mut has_had_link = false;
    // Counting turns stands in for a clock.
    for turn in 0.. {
        let now = Instant::ORIGIN + Duration::from_micros(turn);
        driver.poll_serving(cx, now, &mut [&mut serial], &mut &server);
        let Poll::Pending = serving.as_mut().poll(cx);
        if has_had_link && driver.connections() == 0 {
            break;
        }
        has_had_link = driver.connections() > 0;
    }
    probes::done()
}
