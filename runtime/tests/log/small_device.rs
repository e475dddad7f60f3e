//! A collector and a device that behaves as a chip with a flash does, on the core alone.

use std::ops::Range;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use penstock::SocketTransport;
use penstock::log::*;
use penstock_core::log::Logs;
use penstock_core::{Config, Limits};

use crate::support::*;

const RECORDS: usize = 300;
const DAMAGED: Range<u64> = 100..110;

/// Answers with one batch at a time, and refuses its first acknowledgements.
struct Flash {
    log: Log,
    refusals_left: usize,
    acknowledgements: Vec<u64>,
    /// How long the last fetch would wait for a record.
    wait: Duration,
}

impl Logs for Flash {
    fn poll_plan(
        &mut self,
        cx: &mut Context<'_>,
        _: &str,
        request: &FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        let gap = LogError::OutOfRange { start: DAMAGED.end, end: RECORDS as u64 };
        match request.start {
            // A collector never asks for this, so it stands for a log whose first record is damaged.
            Start::First => return Poll::Ready(Err(gap)),
            Start::Resume(at) if DAMAGED.contains(&at.offset) => return Poll::Ready(Err(gap)),
            Start::Acknowledge(_) if self.refusals_left > 0 => {
                self.refusals_left -= 1;
                return Poll::Ready(Err(StorageError::full("the flash").into()));
            }
            Start::Acknowledge(position) => self.acknowledgements.push(position.offset),
            _ => self.wait = request.max_wait,
        }
        let mut request = *request;
        request.max_bytes = 0;
        self.log.poll_plan(cx, &request)
    }
}

/// Starts a node named `chip` that dials `url`. Each call of what is returned gives it one turn.
fn chip(url: &str) -> impl FnMut(&mut Flash) + use<> {
    let mut limits = Limits::new(2);
    limits.segment_size = 128;
    limits.fetches = 2;
    limits.links = 1;
    let mut config = Config::new(limits);
    config.name = "chip";
    let region = penstock_simulator::heap_region(limits.bytes());
    let (exchange, mut driver) = penstock_core::start(region, &config).unwrap();
    exchange.keep_connected(url).unwrap();
    let mut transport = SocketTransport::tcp().unwrap();
    let began = std::time::Instant::now();
    move |flash| {
        assert!(began.elapsed() < Duration::from_secs(30), "{:?}", flash.acknowledgements);
        let now = penstock::Instant::ORIGIN + began.elapsed();
        let cx = &mut Context::from_waker(Waker::noop());
        driver.poll_serving(cx, now, &mut [&mut transport], flash);
        thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn a_reader_is_told_once_of_damage_before_its_first_answer_and_goes_on() {
    let scratch = tempfile::tempdir().unwrap();
    let log = lazy().open(scratch.path()).unwrap();
    fill(&log, 0..RECORDS, 200);
    let mut flash =
        Flash { log, refusals_left: 0, acknowledgements: Vec::new(), wait: Duration::ZERO };
    let host = small().listen(LOOPBACK).start().unwrap();
    let mut turn = chip(host.url());
    let mut reader = host.log_reader("chip", "chip-0", ReadOptions::new());
    let mut next = || loop {
        turn(&mut flash);
        match reader.try_next_record() {
            Ok(Poll::Pending) => {}
            Ok(Poll::Ready(record)) => return Ok(record.map(|record| record.offset)),
            Err(error) => return Err(error.log_error()),
        }
    };
    let gap = LogError::OutOfRange { start: DAMAGED.end, end: RECORDS as u64 };
    assert_eq!([next(), next()], [Err(Some(gap)), Ok(Some(DAMAGED.end))]);
}

#[test]
fn a_chip_that_refuses_acknowledgements_and_has_damage_is_collected_and_may_then_sleep() {
    let scratch = tempfile::tempdir().unwrap();
    let gateway = small().listen(LOOPBACK).start().unwrap();
    let _collector = Collector::builder(scratch.path().join("root")).start(&gateway).unwrap();
    let log = lazy().open(scratch.path().join("flash")).unwrap();
    fill(&log, 0..RECORDS, 200);
    let mut flash =
        Flash { log, refusals_left: 3, acknowledgements: Vec::new(), wait: Duration::ZERO };

    let mut turn = chip(gateway.url());
    while flash.acknowledgements.last() != Some(&(RECORDS as u64)) || flash.wait.as_secs() < 60 {
        turn(&mut flash);
    }
    assert!(flash.acknowledgements.len() < 40, "a backlog is not acknowledged batch by batch");

    let copy = ReadOnlyLog::open(scratch.path().join("root/chip-0")).unwrap();
    let mut reader = copy.reader(ReadOptions::new());
    for number in (0..RECORDS).filter(|&it| !DAMAGED.contains(&(it as u64))) {
        assert_eq!(reader.next_record().unwrap().unwrap().value, Some(&*record(number, 200)));
    }
    assert!(reader.next_record().unwrap().is_none());
}
