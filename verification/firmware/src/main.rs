//! Shuffles from an interrupt handler, and then offers a shuffle and a log over the UART for ever.

#![no_std]
#![no_main]

mod board;
mod interrupt;

use core::fmt::Write;
use core::task::{Context, Waker};
use core::time::Duration;

use penstock_core::batch::{BatchBuilder, NewRecord, NoCodecs};
use penstock_core::log::{Log, LogConfig, LogError, RamFile, RamStorage};
use penstock_core::transport::{EmbeddedIo, SerialTransport};
use penstock_core::*;
use semihosting::println;

/// What `penstock recv` asks for.
const LINES: PartitionId = PartitionId::new("lines", 0);
const LINE_COUNT: u32 = 100_000;
const FILE_BYTES: usize = 192;

const LIMITS: Limits = {
    let mut limits = Limits::new(1);
    (limits.segment_size, limits.segments) = (128, 2);
    (limits.fetches, limits.links) = (1, 1);
    limits
};

static FILES: [RamFile<FILE_BYTES>; 2] = [const { RamFile::new() }; 2];
static STORAGE: RamStorage<FILE_BYTES> = RamStorage::new(&FILES);

type Readings = Log<&'static RamStorage<FILE_BYTES>>;

enum Lines {
    Closed,
    Writing(ResultPartition, u32),
    Written(Watch),
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut MEMORY: [u8; LIMITS.bytes()] = [0; LIMITS.bytes()];

    interrupt::start_clock(cortex_m::Peripherals::take().expect("the first call").SYST);
    let (node, mut driver) = start_node(MEMORY);
    interrupt::shuffle(&node);
    let Ok(log) = &mut open_log() else { panic!("the storage is empty") };
    write_log(log);
    println!("ready");
    serve(&node, &mut driver, log)
}

// Each step has a frame of its own, so that their stacks do not add up.
#[inline(never)]
fn start_node(memory: &'static mut [u8]) -> (Exchange, Driver) {
    let mut config = Config::new(LIMITS);
    config.peer_timeout = Duration::from_secs(5);
    start(Region::new(memory), &config).expect("valid limits")
}

#[inline(never)]
fn open_log() -> Result<Readings, LogError> {
    let mut config = LogConfig::new(1);
    config.segment_bytes = FILE_BYTES as u32;
    Log::open(&STORAGE, config, &mut [0; 64])
}

#[inline(never)]
fn write_log(log: &mut Readings) {
    let mut buffer = [0; 128];
    for readings in [b"abcd", b"efgh", b"ijkl"] {
        let mut builder = BatchBuilder::new(&mut buffer);
        readings.chunks(1).for_each(|value| builder.push(&NewRecord::new(value)).expect("room"));
        log.append(&builder.finish().expect("a batch"), 0, &mut NoCodecs).expect("room");
    }
}

#[inline(never)]
fn open_line() -> SerialTransport<EmbeddedIo<board::Uart>> {
    SerialTransport::new(EmbeddedIo(board::Uart::start()))
}

#[inline(never)]
fn serve(node: &Exchange, driver: &mut Driver, log: &Readings) -> ! {
    let mut serial = open_line();
    let mut lines = Lines::Closed;
    loop {
        lines = write_lines(lines, node);
        let (cx, logs) = (&mut Context::from_waker(Waker::noop()), &mut ("readings-0", log.view()));
        driver.poll_serving(cx, interrupt::now(), &mut [&mut serial], logs);
    }
}

/// Starts again from the first line whenever a consumer has finished or failed.
#[inline(never)]
fn write_lines(lines: Lines, node: &Exchange) -> Lines {
    match lines {
        Lines::Closed => {
            let opened = node.partition(LINES, Route::forward(), PartitionOptions::new());
            opened.map_or(Lines::Closed, |partition| Lines::Writing(partition, 0))
        }
        Lines::Writing(partition, LINE_COUNT) => {
            partition.finish().map_or(Lines::Closed, Lines::Written)
        }
        Lines::Writing(mut partition, first) => {
            for number in first..LINE_COUNT {
                match partition.try_draft(0, 8) {
                    Ok(mut draft) => {
                        writeln!(draft, "{number}").map(|()| draft.commit()).expect("room")
                    }
                    Err(EmitError::Full { .. }) => return Lines::Writing(partition, number),
                    Err(_) => return Lines::Closed,
                }
            }
            Lines::Writing(partition, LINE_COUNT)
        }
        Lines::Written(mut watch) => {
            if watch.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                return Lines::Written(watch);
            }
            println!("untouched {}", board::untouched_ram());
            Lines::Closed
        }
    }
}
