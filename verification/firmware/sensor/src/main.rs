//! A sensor that keeps its readings in flash until a gateway has them.
//!
//! `docs/firmware.md` walks through this file. `board` has what a chip's HAL usually gives.

#![no_std]
#![no_main]

mod board;

use core::time::Duration;

use embassy_executor::Spawner;
use embassy_futures::join::join;
use penstock_core::batch::NO_TIMESTAMP;
use penstock_core::{Config, Driver, Exchange, Instant, Limits, Region, Timer};
use penstock_flash::{Blocking, Error, FetchBuffer, FlashLog, Server, WhenFull};
use static_cell::{ConstStaticCell, StaticCell};

type Log = FlashLog<Blocking<board::Flash>>;

/// The gateway keeps the readings as the topic of this name.
const NAME: &str = "sensor";

/// Sixteen blocks, above the program.
const LOG_RANGE: core::ops::Range<u32> = 0x2_0000..0x2_4000;

/// A node that only serves a log needs no segments but its link's.
const LIMITS: Limits = {
    let mut limits = Limits::new(0);
    limits.segment_size = 64;
    limits.links = 1;
    limits.fetches = 2;
    limits
};

struct Embassy;

impl Timer for Embassy {
    fn now(&self) -> Instant {
        Instant::ORIGIN + Duration::from_micros(embassy_time::Instant::now().as_micros())
    }

    async fn sleep(&self, duration: Duration) {
        embassy_time::Timer::after_micros(duration.as_micros() as u64).await;
    }
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    static LOG: StaticCell<Log> = StaticCell::new();
    let (flash, uart) = board::start();
    let config = penstock_flash::Config::new(board::random().max(1), WhenFull::Refuse);
    let Ok(log) = FlashLog::mount(Blocking(flash), LOG_RANGE, config).await else { board::fail() };
    let log = &*LOG.init(log);
    let Ok(task) = serve(log, uart) else { board::fail() };
    spawner.spawn(task);

    loop {
        let reading = measure();
        // This chip has no calendar. One that has would pass milliseconds since 1970.
        match log.append(NO_TIMESTAMP, &reading).await {
            Ok(_) => board::say(&reading),
            Err(Error::Full) => board::say(b"full"),
            Err(_) => board::fail(),
        }
        embassy_time::Timer::after_millis(10).await;
    }
}

#[embassy_executor::task]
async fn serve(log: &'static Log, uart: board::Uart) {
    static BUFFER: FetchBuffer<384> = FetchBuffer::new();
    let (node, mut driver) = start_node();
    let Ok(server) = Server::new(log, &node, &BUFFER) else { board::fail() };
    let Ok(()) = node.keep_connected("stream://gateway") else { board::fail() };
    join(server.run(), driver.run_link_serving(&Embassy, uart, &mut &server)).await;
}

/// If this were inlined, its locals would stay on the stack below every turn of the driver.
#[inline(never)]
fn start_node() -> (Exchange, Driver) {
    static MEMORY: ConstStaticCell<[u8; LIMITS.bytes()]> = ConstStaticCell::new([0; _]);
    let mut config = Config::new(LIMITS);
    config.name = NAME;
    config.incarnation = board::random();
    // A UART does not show that the gateway has gone, so this is how long that takes to notice.
    config.peer_timeout = Duration::from_secs(3);
    let Ok(node) = penstock_core::start(Region::new(MEMORY.take()), &config) else { board::fail() };
    node
}

/// The emulated chip has nothing to measure but its noise, which this gives as hexadecimal digits.
fn measure() -> [u8; 12] {
    let noise = board::random();
    core::array::from_fn(|digit| b"0123456789abcdef"[(noise >> (4 * digit)) as usize & 15])
}
