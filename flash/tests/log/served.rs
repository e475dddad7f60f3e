//! A device and a gateway on one simulated line, each a core node that is run by its futures.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use embassy_futures::join::join;
use embassy_futures::select::{Either, select};
use embedded_io_async::{ErrorType, Read, Write};
use penstock_core::batch::NoCodecs;
use penstock_core::log::{FetchRequest, Position, Start};
use penstock_core::{
    Cause, Driver, Exchange, FetchError, FetchedBatches, GateOptions, Instant, Timer,
};
use penstock_simulator::{Cluster, heap_region};

use crate::support::*;

/// A clock that jumps to the next deadline whenever the task has nothing to do.
#[derive(Default)]
struct Clock {
    now: Cell<Instant>,
    deadline: Cell<Option<Instant>>,
    polls: Cell<u32>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Clock {
    /// Runs `work` beside futures that never end.
    fn run<T>(&self, background: impl Future, work: impl Future<Output = T>) -> T {
        let woken = Arc::new(Woken(false.into()));
        let waker = Waker::from(woken.clone());
        let mut task = pin!(select(work, background));
        loop {
            self.polls.set(self.polls.get() + 1);
            assert!(self.polls.get() < 1_000_000, "the task never finishes");
            self.deadline.set(None);
            if let Poll::Ready(Either::First(outcome)) =
                task.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return outcome;
            }
            if !woken.0.swap(false, Ordering::Relaxed) {
                self.now.set(self.deadline.get().expect("something is waited for"));
            }
        }
    }
}

impl Timer for Clock {
    fn now(&self) -> Instant {
        self.now.get()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        let due = self.now() + duration;
        poll_fn(move |_| {
            if due <= self.now() {
                return Poll::Ready(());
            }
            self.deadline.set(Some(self.deadline.get().map_or(due, |other| other.min(due))));
            Poll::Pending
        })
    }
}

/// One direction of a line.
#[derive(Default)]
struct Wire {
    bytes: RefCell<VecDeque<u8>>,
    reader: Cell<Option<Waker>>,
}

impl ErrorType for &Wire {
    type Error = Infallible;
}

impl Read for &Wire {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        poll_fn(|cx| {
            self.reader.set(Some(cx.waker().clone()));
            match std::io::Read::read(&mut *self.bytes.borrow_mut(), buffer).unwrap() {
                0 => Poll::Pending,
                len => Poll::Ready(Ok(len)),
            }
        })
        .await
    }
}

impl Write for &Wire {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        // A write that is dropped here has sent nothing, as with a transfer that is cancelled.
        embassy_futures::yield_now().await;
        self.bytes.borrow_mut().extend(bytes);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        Ok(bytes.len())
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

fn node(name: &str) -> (Exchange, Driver) {
    let mut config = Cluster::config(16);
    config.name = name;
    penstock_core::start(heap_region(config.limits.bytes()), &config).unwrap()
}

struct Gateway<'a> {
    node: &'a Exchange,
    clock: &'a Clock,
}

impl Gateway<'_> {
    /// The records of one answer, and where the next starts.
    async fn fetch(&self, start: Start) -> Result<(Vec<(u64, Reading)>, Position), Cause> {
        let mut request = FetchRequest::new(start);
        request.max_wait = Duration::from_secs(600);
        let fetch = self.node.fetch("sensor", "sensor-0", &request, GateOptions::new()).unwrap();
        let mut batches = FetchedBatches::new(fetch, [0; 512]);
        let mut records = Vec::new();
        loop {
            let batch = match batches.next().await {
                Ok(Some(batch)) => batch,
                Ok(None) => return Ok((records, batches.position().unwrap())),
                Err(FetchError::Failed(cause)) => return Err(cause),
                Err(error) => panic!("{error}"),
            };
            for record in batch.records(&mut NoCodecs).unwrap().map(Result::unwrap) {
                records.push((record.offset, (record.timestamp, record.value.unwrap().into())));
            }
        }
    }

    async fn read(&self, mut start: Start, end: u64) -> (Vec<(u64, Reading)>, Position) {
        let mut all = Vec::new();
        loop {
            let (records, position) = self.fetch(start).await.unwrap();
            all.extend(records);
            if position.offset >= end {
                return (all, position);
            }
            start = Start::Resume(position);
        }
    }
}

/// Runs `work` on a gateway, which starts after the device has been dialling for `alone`.
fn connect<T>(log: &Log<4, 256>, alone: Duration, work: impl AsyncFnOnce(Gateway<'_>) -> T) -> T {
    let (device, mut device_driver) = node("sensor");
    let (gateway, mut gateway_driver) = node("gateway");
    let server = Server::new(log, &device, Box::leak(Box::new(FetchBuffer::<256>::new()))).unwrap();
    let (up, down, clock) = <(Wire, Wire, Clock)>::default();
    device.keep_connected("stream://gateway").unwrap();
    let logs = &mut &server;
    let device_side =
        join(server.run(), device_driver.run_link_serving(&clock, (&down, &up), logs));
    let gateway_side = async {
        clock.sleep(alone).await;
        gateway_driver.run_link(&clock, (&up, &down)).await
    };
    clock.run(join(device_side, gateway_side), async {
        clock.sleep(alone + Duration::from_secs(30)).await;
        work(Gateway { node: &gateway, clock: &clock }).await
    })
}

fn filled(flash: &Flash<4, 256>, config: Config, count: u64) -> Log<4, 256> {
    let log = mount(flash, config);
    for number in 0..count {
        append(&log, small(number)).unwrap();
    }
    log
}

fn numbered(numbers: std::ops::Range<u64>) -> Vec<(u64, Reading)> {
    numbers.map(|number| (number, small(number))).collect()
}

#[test]
fn a_gateway_reads_and_acknowledges_however_many_hellos_the_line_has_kept() {
    for seconds in [0, 15, 100] {
        let flash = Flash::new(8, 0);
        let log = filled(&flash, REFUSE, 60);
        connect(&log, Duration::from_secs(seconds), async |gateway| {
            let (records, position) = gateway.read(Start::First, 60).await;
            assert_eq!(records, numbered(0..60));
            assert_eq!(gateway.read(Start::Time(NOW + 41_500), 60).await.0, numbered(42..60));
            let at = Position { offset: 50, ..position };
            gateway.fetch(Start::Acknowledge(at)).await.unwrap();
            assert_eq!(gateway.read(Start::First, 60).await.0, numbered(50..60));

            let other = Position { log: 8, ..position };
            assert_eq!(gateway.fetch(Start::Acknowledge(other)).await, Err(Cause::OtherLog));
            let beyond = Start::Acknowledge(Position { offset: 61, ..position });
            assert_eq!(gateway.fetch(beyond).await, Err(Cause::OutOfRange { start: 50, end: 60 }));
        });
        assert_eq!(mount(&flash, REFUSE).offsets(), 50..60);
    }
}

#[test]
fn a_fetch_at_the_end_lets_the_chip_sleep_until_there_is_a_record() {
    let log = filled(&Flash::new(8, 0), REFUSE, 1);
    connect(&log, Duration::ZERO, async |gateway| {
        let clock = gateway.clock;
        let (polls, began) = (clock.polls.get(), clock.now());
        let append_later = async {
            clock.sleep(Duration::from_secs(300)).await;
            let (time, value) = small(1);
            log.append(time, &value).await.unwrap();
        };
        let (fetched, ()) = join(gateway.fetch(Start::End), append_later).await;
        assert_eq!(fetched.unwrap().0, numbered(1..2));
        assert_eq!(clock.now().since(began), Duration::from_secs(300));
        // Each end has sent 40 heartbeats.
        assert!(clock.polls.get() - polls < 500, "{} polls", clock.polls.get() - polls);
    });
}

#[test]
fn fetches_that_overlap_each_get_their_own_records() {
    let log = filled(&Flash::new(8, 0), REFUSE, 80);
    connect(&log, Duration::ZERO, async |gateway| {
        let (all, half) =
            join(gateway.read(Start::First, 80), gateway.read(Start::Offset(40), 80)).await;
        assert_eq!((all.0, half.0), (numbered(0..80), numbered(40..80)));
    });
}

#[test]
fn a_reader_is_told_of_what_was_dropped_and_what_is_damaged() {
    let flash = Flash::new(4, 0);
    filled(&flash, DROP, 60);
    // This is in the third record of the block that starts at offset 39.
    flash.overwrite(3 * 256 + 48 + 2 * 12 + 5, &[0x55]);
    connect(&mount(&flash, DROP), Duration::ZERO, async |gateway| {
        let gone = |start| Err(Cause::OutOfRange { start, end: 60 });
        assert_eq!(gateway.fetch(Start::Offset(0)).await, gone(26));
        let (records, position) = gateway.read(Start::Offset(26), 41).await;
        assert_eq!(records, numbered(26..41));
        assert_eq!(gateway.fetch(Start::Resume(position)).await, gone(42));
        assert_eq!(gateway.read(Start::Offset(42), 60).await.0, numbered(42..60));
    });
}

#[test]
fn a_reader_of_a_record_that_was_taken_back_does_not_skip_its_successor() {
    let flash = Flash::new(8, 0);
    let log = filled(&flash, REFUSE, 3);
    let position = connect(&log, Duration::ZERO, async |it| it.read(Start::First, 3).await.1);
    flash.overwrite(48 + 2 * 12 + 5, &[0x55]);

    let log = mount(&flash, REFUSE);
    assert_eq!((append(&log, small(7)), append(&log, small(8))), (Ok(2), Ok(3)));
    connect(&log, Duration::ZERO, async |gateway| {
        for start in [Start::Resume(position), Start::Acknowledge(position)] {
            assert_eq!(gateway.fetch(start).await, Err(Cause::LogTruncated { offset: 2 }));
        }
        let cut = Start::Resume(Position { offset: 2, ..position });
        assert_eq!(gateway.read(cut, 4).await.0, [(2, small(7)), (3, small(8))]);
    });
}

#[test]
fn a_server_that_could_not_deliver_is_refused() {
    static SMALL: FetchBuffer<197> = FetchBuffer::new();
    static ENOUGH: FetchBuffer<198> = FetchBuffer::new();
    let log = mount(&Flash::<4, 256>::new(2, 0), REFUSE);
    let refusal = Server::new(&log, &node("sensor").0, &SMALL).unwrap_err();
    assert_eq!(refusal, ServerError::BufferTooSmall { needed: 198 });
    assert_eq!(Server::new(&log, &node("").0, &ENOUGH).unwrap_err(), ServerError::BadNode);
}
