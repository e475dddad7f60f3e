//! Times the longest critical section in the lives of edges with 1 channel and with 32.
//!
//! It needs more RAM than a micro:bit has, so QEMU's is given more. Under `-icount`, SysTick counts
//! instructions at a fixed rate, which is measured here with a loop of known length.

#![no_std]
#![no_main]

use core::cell::{Cell, RefCell};
use core::pin::pin;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;
use embassy_futures::block_on;
use heapless::{Deque, Vec};
use penstock_core::batch::{BatchBuilder, NewRecord, NoCodecs};
use penstock_core::log::{FetchRequest, Log, LogConfig, RamFile, RamStorage, Start};
use penstock_core::transport::{ByteStream, SerialTransport, TransportError};
use penstock_core::*;
use penstock_flash::{Blocking, FetchBuffer, FlashLog, Server, WhenFull};
use probes::flash::RamFlash;
use probes::ok;

const CHANNELS_MAX: usize = 32;
const EDGE: PartitionId = PartitionId::new("readings", 0);
const LIMITS: Limits = {
    let mut limits = Limits::new(CHANNELS_MAX as u32 + 1);
    limits.segment_size = 128;
    limits.segments = 4 * CHANNELS_MAX as u32;
    limits.partitions = 2;
    limits.gates = 2;
    limits.fetches = 1;
    limits.links = 1;
    limits
};

static FILES: [RamFile<1024>; 2] = [const { RamFile::new() }; 2];
static STORAGE: RamStorage<1024> = RamStorage::new(&FILES);

static DEPTH: AtomicU32 = AtomicU32::new(0);
static ENTERED_AT: AtomicU32 = AtomicU32::new(0);
static LONGEST: AtomicU32 = AtomicU32::new(0);

struct TimedSection;
critical_section::set_impl!(TimedSection);

// SAFETY: this program has one thread and enables no interrupt.
unsafe impl critical_section::Impl for TimedSection {
    unsafe fn acquire() -> u32 {
        let depth = DEPTH.load(Relaxed);
        DEPTH.store(depth + 1, Relaxed);
        if depth == 0 {
            ENTERED_AT.store(SYST::get_current(), Relaxed);
        }
        depth
    }

    unsafe fn release(depth: u32) {
        DEPTH.store(depth, Relaxed);
        if depth == 0 {
            let ticks = ticks_since(ENTERED_AT.load(Relaxed));
            LONGEST.store(LONGEST.load(Relaxed).max(ticks), Relaxed);
        }
    }
}

/// SysTick counts down, in 24 bits.
fn ticks_since(start: u32) -> u32 {
    start.wrapping_sub(SYST::get_current()) & 0xFF_FFFF
}

/// Prints the longest section since the last report.
fn report(label: &core::ffi::CStr) {
    probes::say(label, LONGEST.load(Relaxed));
    LONGEST.store(0, Relaxed);
}

type Pipe = RefCell<Deque<u8, 512>>;

/// One end of a line between the two nodes.
struct Line<'a> {
    incoming: &'a Pipe,
    outgoing: &'a Pipe,
}

impl ByteStream for Line<'_> {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        let mut pipe = self.incoming.borrow_mut();
        let len = slices[0].len().min(pipe.len());
        slices[0][..len].fill_with(|| pipe.pop_front().unwrap_or(0));
        if len == 0 { Poll::Pending } else { Poll::Ready(Ok(len)) }
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        let mut pipe = self.outgoing.borrow_mut();
        let len = slices[0].iter().take_while(|&&byte| pipe.push_back(byte).is_ok()).count();
        if len == 0 { Poll::Pending } else { Poll::Ready(Ok(len)) }
    }
}

/// A producing node, and the node that reads from it under the name `url`.
struct Edge<'a> {
    producer: &'a Exchange,
    consumer: &'a Exchange,
    url: &'a str,
    drive: &'a dyn Fn(),
}

impl Edge<'_> {
    fn open(&self, route: Route) -> (ResultPartition, InputGate) {
        let indexes = 0..route.subpartitions();
        let sources: Vec<_, CHANNELS_MAX> =
            indexes.map(|index| Source::new(self.url, EDGE, index)).collect();
        // The gate comes first, so that its requests have to wait for the partition.
        let gate = ok!(self.consumer.gate(&sources, GateOptions::new()));
        self.settle();
        (ok!(self.producer.partition(EDGE, route, PartitionOptions::new())), gate)
    }

    fn settle(&self) {
        for _ in 0..64 {
            (self.drive)();
        }
    }

    /// Returns how many records were read, and whether that was the end.
    fn read(&self, gate: &mut InputGate) -> (usize, bool) {
        let (mut records, mut quiet_rounds) = (0, 0);
        while quiet_rounds < 3 {
            match ok!(gate.try_advance()) {
                Step::Empty => {
                    self.settle();
                    quiet_rounds += 1;
                }
                Step::End => return (records, true),
                step => {
                    records += usize::from(step == Step::Record);
                    quiet_rounds = 0;
                }
            }
        }
        (records, false)
    }

    /// Fills every queue, and lets a barrier overtake all of it.
    fn run_to_the_end(&self, route: Route, copies: usize) {
        let (mut partition, mut gate) = self.open(route);
        let mut written = 0;
        while partition.try_emit(&[7; 100]).is_ok() {
            written += 1;
        }
        ok!(partition.try_emit_event(Event::Barrier(Barrier::unaligned(1))));
        let cx = &mut Context::from_waker(Waker::noop());
        while let Poll::Ready(Some(_)) = partition.poll_in_flight(cx) {}
        let (first, _) = self.read(&mut gate);
        ok!(partition.try_emit_event(Event::Watermark(1)));
        ok!(partition.try_emit_event(Event::Barrier(Barrier::aligned(2))));
        let _delivery = ok!(partition.finish());
        let (rest, has_ended) = self.read(&mut gate);
        if !has_ended || first + rest != written * copies {
            probes::exit(false)
        }
        drop(gate);
        self.settle();
    }

    /// Ends an edge whose queues are full in each of the ways that fail it.
    fn fail(&self, channels: usize) {
        for way in 0..3 {
            let (mut partition, gate) = self.open(Route::rebalance(channels));
            while partition.try_emit(&[7; 100]).is_ok() {}
            self.settle();
            match way {
                0 => drop((gate, partition)),
                1 => drop((partition, gate)),
                _ => {
                    self.producer.cancel(0);
                    drop((partition, gate));
                }
            }
            self.settle();
        }
    }
}

#[inline(never)]
fn start_node(memory: &'static mut [u8]) -> (Exchange, Driver) {
    let mut config = Config::new(LIMITS);
    config.name = "node";
    ok!(start(Region::new(memory), &config))
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut MEMORY: [[u8; LIMITS.bytes()]; 2] = [[0; LIMITS.bytes()]; 2];
    static mut FLASH: [u8; 4096] = [0; 4096];

    let Some(mut peripherals) = cortex_m::Peripherals::take() else { probes::exit(false) };
    peripherals.SYST.set_clock_source(SystClkSource::Core);
    peripherals.SYST.set_reload(0xFF_FFFF);
    peripherals.SYST.clear_current();
    peripherals.SYST.enable_counter();
    let start = SYST::get_current();
    // SAFETY: the loop touches only its own register.
    unsafe { core::arch::asm!("1: subs {0}, #1", "bne 1b", inout(reg) 5000 => _) };
    probes::say(c"10000 instructions ", ticks_since(start));
    LONGEST.store(0, Relaxed);

    let mut config = LogConfig::new(1);
    config.segment_bytes = 1024;
    let mut log = ok!(Log::open(&STORAGE, config, &mut [0; 128]));
    let mut batch = BatchBuilder::new([0; 600]);
    ok!(batch.push(&NewRecord::new(&[7; 500])));
    ok!(log.append(&ok!(batch.finish()), 0, &mut NoCodecs));
    report(c"appending ");

    let [(producer, first), (consumer, second)] = MEMORY.each_mut().map(|it| start_node(it));
    let pipes = [Pipe::default(), Pipe::default()];
    let serial = |from: usize| {
        SerialTransport::new(Line { incoming: &pipes[from], outgoing: &pipes[1 - from] })
    };
    let nodes = RefCell::new([(first, serial(0)), (second, serial(1))]);
    let now = Cell::new(Instant::ORIGIN);
    let drive = || {
        now.set(now.get() + Duration::from_millis(1));
        for (driver, serial) in nodes.borrow_mut().iter_mut() {
            let cx = &mut Context::from_waker(Waker::noop());
            driver.poll_serving(cx, now.get(), &mut [serial], &mut ("log-0", log.view()));
        }
    };

    let local = Edge { producer: &producer, consumer: &producer, url: LOCAL, drive: &drive };
    let remote = Edge { consumer: &consumer, url: "serial://line", ..local };
    for (edge, channels, label) in [
        (&local, 1, c"1 local channel "),
        (&local, CHANNELS_MAX, c"32 local channels "),
        (&remote, 1, c"1 remote channel "),
        (&remote, CHANNELS_MAX, c"32 remote channels "),
    ] {
        edge.run_to_the_end(Route::rebalance(channels), 1);
        edge.run_to_the_end(Route::broadcast(channels), channels);
        edge.fail(channels);
        report(label);
    }

    let request = FetchRequest::new(Start::First);
    let fetch = ok!(consumer.fetch(remote.url, "log-0", &request, GateOptions::new()));
    let mut batches = FetchedBatches::new(fetch, [0; 600]);
    loop {
        drive();
        let next = batches.poll_next(&mut Context::from_waker(Waker::noop()));
        if matches!(next, Poll::Ready(Ok(None) | Err(_))) {
            break;
        }
    }
    if batches.position().map(|position| position.offset) != Some(1) {
        probes::exit(false)
    }
    report(c"fetching ");

    let config = penstock_flash::Config::new(1, WhenFull::DropOldest);
    let flash = Blocking(RamFlash::new(FLASH));
    let flash_log = ok!(block_on(FlashLog::mount(flash, 0..4096, config)));
    for _ in 0..1000 {
        ok!(block_on(flash_log.append(0, b"21.5")));
    }
    ok!(block_on(flash_log.acknowledge(900)));
    ok!(block_on(flash_log.read(950, &mut [0; 4])));
    report(c"a log on flash ");

    static BUFFER: FetchBuffer<384> = FetchBuffer::new();
    let server = ok!(Server::new(&flash_log, &producer, &BUFFER));
    let mut serving = pin!(server.run());
    drop(batches);
    remote.settle();
    let fetch = ok!(consumer.fetch(remote.url, "node-0", &request, GateOptions::new()));
    let mut batches = FetchedBatches::new(fetch, [0; 600]);
    while batches.position().is_none_or(|position| position.offset <= 900) {
        let cx = &mut Context::from_waker(Waker::noop());
        let Poll::Pending = serving.as_mut().poll(cx);
        for (driver, serial) in nodes.borrow_mut().iter_mut() {
            driver.poll_serving(cx, now.get(), &mut [serial], &mut &server);
        }
        if let Poll::Ready(Ok(None) | Err(_)) = batches.poll_next(cx) {
            probes::exit(false)
        }
    }
    report(c"serving a log on flash ");

    let _open = remote.open(Route::rebalance(CHANNELS_MAX));
    nodes.borrow_mut()[0].0.close();
    remote.settle();
    report(c"closing ");
    probes::exit(true)
}
