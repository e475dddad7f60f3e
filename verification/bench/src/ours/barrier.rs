//! How long a barrier takes to cross full buffers to a slow consumer over TCP, in seconds.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use penstock::{Barrier, Event, GateOptions, Item, Node, PartitionId, Route, Source};

const EDGE: PartitionId = PartitionId::new("bench", 0);
/// The consumer takes 2 MB a second.
const RECORD: [u8; 1000] = [7; 1000];
const WORK: Duration = Duration::from_micros(500);
const TARGET: Duration = Duration::from_millis(200);

/// Aligned, unaligned, and aligned with debloating.
pub(crate) fn run() -> [f64; 3] {
    let plain = GateOptions::new();
    [
        cross(Barrier::aligned, plain),
        cross(Barrier::unaligned, plain),
        cross(Barrier::aligned, plain.debloat(TARGET)),
    ]
}

/// Times a barrier from its emission until the gate has saved its part of the checkpoint.
fn cross(barrier: fn(u64) -> Barrier, options: GateOptions) -> f64 {
    let a = Node::builder().listen("tcp://127.0.0.1:0").start().unwrap();
    let b = Node::builder().start().unwrap();
    let mut gate = b.gate_with(&[Source::new(a.url(), EDGE, 0)], options).unwrap();
    let (mut writer, (emitted, times)) =
        (a.writer(EDGE, Route::forward()).unwrap(), mpsc::channel());
    let producer = thread::spawn(move || {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(3) {
            writer.emit(&RECORD).unwrap();
        }
        while writer.try_emit(&RECORD).is_ok() {}
        emitted.send(Instant::now()).unwrap();
        writer.emit_event(Event::Barrier(barrier(0))).unwrap();
        writer.take_in_flight();
        while writer.emit(&RECORD).is_ok() {}
    });
    let crossing = loop {
        match gate.next_item().unwrap().unwrap() {
            Item::Record(record) => {
                let start = Instant::now();
                assert!(*record == RECORD);
                while start.elapsed() < WORK {}
            }
            Item::Saved { .. } => break times.recv().unwrap().elapsed(),
            _ => {}
        }
    };
    drop(gate);
    producer.join().unwrap();
    crossing.as_secs_f64()
}
