//! A peer sends any frames while the node writes, reads, fetches and serves.
//!
//! The input is a list of moves. One below `FRAME` is a thing for the node to do. Any other is followed
//! by the length of a head, that of a payload, and both.

use std::collections::VecDeque;
use std::hint::black_box;
use std::ptr::NonNull;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use penstock_core::batch::{BatchBuilder, NewRecord, NoCodecs};
use penstock_core::log::{FetchRequest, Log, LogConfig, Start};
use penstock_core::transport::{self, ConnectionId, Head, Payload, ReceiveBuffer, TransportError};
use penstock_core::*;
use penstock_simulator::{Cluster, Disk};

use crate::no_waker;

const FRAME: u8 = 16;
const EDGE: PartitionId = PartitionId::new("edge", 0);
const HONEST_MOVES: [u8; 22] =
    [0, 1, 2, 3, 0, 4, 5, 0, 0, 6, 1, 7, 0, 8, 9, 0, 10, 11, 0, 0, 0, 12];

type Frame = (Vec<u8>, Vec<u8>);

/// One connection, which opens again whenever it is closed.
#[derive(Default)]
struct Wire {
    is_open: bool,
    inbox: VecDeque<Frame>,
    outbox: Vec<Frame>,
    buffer: Option<ReceiveBuffer>,
    /// The end that dials does not open by itself.
    dials: bool,
    is_dialling: bool,
}

struct Node {
    partition: Option<ResultPartition>,
    gate: Option<InputGate>,
    fetch: Option<Fetch>,
    wire: Wire,
    log: Log<Box<Disk>>,
    exchange: Exchange,
    driver: Driver,
    now: Instant,
    peer: &'static str,
    marks: u64,
}

pub fn run(mut input: &[u8]) {
    let mut node = Node::start(false);
    while let Some(&choice) = input.split_off_first() {
        match (choice, input) {
            (..FRAME, _) => node.act(choice),
            (_, &[head, payload, ref rest @ ..]) => {
                let Some((frame, rest)) =
                    rest.split_at_checked(usize::from(head) + usize::from(payload))
                else {
                    break;
                };
                let (head, payload) = frame.split_at(head.into());
                node.wire.inbox.push_back((head.into(), payload.into()));
                input = rest;
            }
            _ => break,
        }
        node.poll();
    }
    node.driver.close();
    (node.partition, node.gate, node.fetch) = (None, None, None);
    (0..3).for_each(|_| node.act(13));
    let mut usage = node.exchange.usage();
    usage.links = 0;
    assert_eq!(usage, Usage::default());
}

impl Node {
    fn start(dials: bool) -> Self {
        unsafe fn free(bytes: NonNull<[u8]>) {
            // SAFETY: these are the bytes that were leaked below.
            drop(unsafe { Box::from_raw(bytes.as_ptr()) });
        }
        let (mut config, peer) = (Cluster::config(12), if dials { "wire://a" } else { "b" });
        (config.name, config.limits.segment_size, config.limits.record_size_max) =
            (if dials { "b" } else { "wire://a" }, 128, 1000);
        config.clock = Some(|| Instant::ORIGIN);
        let bytes = NonNull::from(Box::leak(vec![0; config.limits.bytes()].into_boxed_slice()));
        // SAFETY: the allocation is initialised and unshared.
        let (exchange, driver) =
            start(unsafe { Region::with_release(bytes, free) }, &config).expect("valid");
        let mut log = Log::open(Box::new(Disk::new()), LogConfig::new(1), &mut [0; 64])
            .expect("an empty disk");
        let mut builder = BatchBuilder::new([0; 300]);
        builder.push(&NewRecord::new(&[7; 200])).expect("room");
        log.append(&builder.finish().expect("a batch"), 0, &mut NoCodecs).expect("room");
        let (sources, options) = (
            [0, 1].map(|index| Source::new(peer, EDGE, index)),
            GateOptions::new().debloat(Duration::from_secs(1)),
        );
        Self {
            partition: exchange.partition(EDGE, Route::rebalance(2), PartitionOptions::new()).ok(),
            gate: exchange.gate(&sources, options).ok(),
            fetch: None,
            wire: Wire { dials, ..Wire::default() },
            log,
            exchange,
            driver,
            now: Instant::ORIGIN,
            peer,
            marks: 0,
        }
    }

    fn act(&mut self, choice: u8) {
        self.marks += 1;
        let mut emit =
            |event| self.partition.as_mut().map(|it| it.try_emit_event(event).and(Ok(it.flush())));
        match choice {
            0 => {
                while let Some(gate) = &mut self.gate
                    && let Ok(step) = gate.try_advance()
                    && !matches!(step, Step::Empty | Step::End)
                {
                    black_box((gate.bytes().iter().max(), gate.in_flight().len(), gate.event()));
                }
                while let Some(Poll::Ready(Ok(Some(bytes)))) =
                    self.fetch.as_mut().map(|it| it.poll_advance(&mut no_waker()))
                {
                    black_box(bytes.iter().max());
                }
            }
            1 => _ = self.partition.as_mut().map(|it| it.try_emit(&[1; 100])),
            2 => _ = emit(Event::Watermark(self.marks as i64)),
            3 => _ = emit(Event::Custom(b"own")),
            4 => {
                _ = self
                    .partition
                    .as_mut()
                    .map(|it| it.try_write(&mut PendingRecord::new(0, 200), &[2; 200]))
            }
            5 => _ = emit(Event::Barrier(Barrier::aligned(self.marks))),
            6 => _ = emit(Event::Barrier(Barrier::unaligned(self.marks))),
            7 => {
                _ = emit(Event::Barrier(Barrier::aligned_for(self.marks, Duration::from_millis(5))))
            }
            8 => _ = emit(Event::Cancel(self.marks)),
            9 => {
                self.fetch = self
                    .exchange
                    .fetch(self.peer, "log", &FetchRequest::new(Start::First), GateOptions::new())
                    .ok()
            }
            10 => self.now = self.now + Duration::from_secs(8),
            11 => _ = self.partition.take().map(ResultPartition::finish),
            12 => self.gate = None,
            13 => self.now = self.now + Duration::from_secs(100),
            paused => self.gate.iter_mut().for_each(|gate| gate.set_paused(0, paused == 14)),
        }
        self.poll();
    }

    fn poll(&mut self) {
        for _ in 0..2 {
            self.driver.poll_serving(
                &mut no_waker(),
                self.now,
                &mut [&mut self.wire],
                &mut ("log", self.log.view()),
            );
        }
    }
}

impl Transport for Wire {
    fn scheme(&self) -> &str {
        "wire"
    }

    fn listen(&mut self, _: &str, _: &mut dyn fmt::Write) -> Result<(), TransportError> {
        Ok(())
    }

    fn connect(&mut self, _: &str) -> Result<ConnectionId, TransportError> {
        self.is_dialling = true;
        Ok(ConnectionId(0))
    }

    fn poll(&mut self, _: &mut Context<'_>, _: Instant) -> Poll<(ConnectionId, transport::Event)> {
        let opens = mem::take(&mut self.is_dialling) || (!self.dials && !self.inbox.is_empty());
        let event = match self.inbox.front() {
            _ if opens && !mem::replace(&mut self.is_open, true) => transport::Event::Opened,
            None => return Poll::Pending,
            Some((_, payload)) if !payload.is_empty() && self.buffer.is_none() => {
                transport::Event::NeedsBuffers(1)
            }
            Some((head, bytes)) => {
                let (head, mut payload) =
                    (Head::new(head).expect("a short head"), self.buffer.take());
                if let Some(buffer) = &mut payload {
                    let len = bytes.len().min(buffer.unfilled().len());
                    buffer.unfilled()[..len].copy_from_slice(&bytes[..len]);
                    buffer.advance(len);
                }
                self.inbox.pop_front();
                transport::Event::Received { head, payload }
            }
        };
        Poll::Ready((ConnectionId(0), event))
    }

    fn lend(&mut self, _: ConnectionId, buffer: ReceiveBuffer) {
        self.buffer = Some(buffer);
    }

    fn can_send(&self, _: ConnectionId, _: usize) -> bool {
        true
    }

    fn send(&mut self, _: ConnectionId, head: &[u8], payload: Option<Payload>) {
        let payload = match payload {
            Some(Payload::Buffer(buffer)) => buffer.to_vec(),
            Some(Payload::File(range)) => transport::copy_or_pad(&range, &mut [0; 255]).to_vec(),
            _ => Vec::new(),
        };
        self.outbox.push((head.into(), payload));
    }

    fn flush(&mut self, _: ConnectionId) {}

    fn close(&mut self, _: ConnectionId) {
        (self.is_open, self.buffer) = (false, None);
    }
}

/// Has two real nodes talk, and gives `visit` each move with what the dialling one then sends.
fn converse(mut visit: impl FnMut(u8, &[Frame])) {
    let [mut a, mut b] = [false, true].map(Node::start);
    for choice in HONEST_MOVES {
        b.act(choice);
        let frames = mem::take(&mut b.wire.outbox);
        visit(choice, &frames);
        a.wire.inbox.extend(frames);
        a.poll();
        a.act(choice);
        b.wire.inbox.extend(mem::take(&mut a.wire.outbox));
    }
}

pub(crate) fn honest_frames() -> Vec<Frame> {
    let mut all = Vec::new();
    converse(|_, frames| all.extend_from_slice(frames));
    assert!(
        [1, 16, 17, 20, 32, 33, 35, 36]
            .iter()
            .all(|kind| all.iter().any(|(head, _)| head[0] == *kind))
    );
    all
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut seed, mut seeds) = (Vec::new(), Vec::new());
    converse(|choice, frames| {
        frames.iter().for_each(|(head, payload)| {
            seed.extend(
                [&[FRAME, head.len() as u8, payload.len() as u8][..], head, payload].concat(),
            )
        });
        seed.push(choice);
        seeds.push(seed.clone());
    });
    seeds
}
