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
const BARRIERS: u64 = 3;

pub(crate) fn run() {
    cross("aligned", Barrier::aligned, GateOptions::new());
    cross("unaligned", Barrier::unaligned, GateOptions::new());
    cross("aligned, debloated to 0.2 s", Barrier::aligned, GateOptions::new().debloat(TARGET));
}

/// Times each barrier from its emission until the gate has saved its part of the checkpoint.
fn cross(contender: &str, barrier: fn(u64) -> Barrier, options: GateOptions) {
    let a = Node::builder().listen("tcp://127.0.0.1:0").start().unwrap();
    let b = Node::builder().start().unwrap();
    let mut gate = b.gate_with(&[Source::new(a.url(), EDGE, 0)], options).unwrap();
    let (mut writer, (emitted, times)) =
        (a.writer(EDGE, Route::forward()).unwrap(), mpsc::channel());
    let producer = thread::spawn(move || {
        for checkpoint in 0..BARRIERS {
            let start = Instant::now();
            while start.elapsed() < Duration::from_secs(3) {
                writer.emit(&RECORD).unwrap();
            }
            while writer.try_emit(&RECORD).is_ok() {}
            emitted.send(Instant::now()).unwrap();
            writer.emit_event(Event::Barrier(barrier(checkpoint))).unwrap();
            writer.in_flight();
        }
        while writer.emit(&RECORD).is_ok() {}
    });
    loop {
        match gate.next_item().unwrap().unwrap() {
            Item::Record(record) => {
                let start = Instant::now();
                assert!(*record == RECORD);
                while start.elapsed() < WORK {}
            }
            Item::Saved { checkpoint, .. } => {
                println!("{contender}\t{}", times.recv().unwrap().elapsed().as_secs_f64());
                if checkpoint + 1 == BARRIERS {
                    break;
                }
            }
            _ => {}
        }
    }
    drop(gate);
    producer.join().unwrap();
}
