//! One record per call from a writer's thread to a reader's, in records per second.

use std::thread;
use std::time::Duration;

use penstock::{Gate, GateOptions, Node, PartitionId, Route, Source, Writer};
use penstock_bench::{Tally, transfer, warmed, write_records};

const EDGE: PartitionId = PartitionId::new("bench", 0);
pub(crate) const LOOPBACK: &str = "tcp://127.0.0.1:0";

/// The producer's node and the consumer's, with the default memory and room for the channels.
pub(crate) fn nodes(via: &str, channels: usize) -> [Node; 2] {
    let node = || {
        let node = Node::builder().memory((64 << 20) + channels * (160 << 10));
        if via == "tcp-own-threads" { node } else { node.caller_driven() }
    };
    if via == "local" {
        let node = node().start().unwrap();
        return [node.clone(), node];
    }
    [node().listen(LOOPBACK), node()].map(|node| node.start().unwrap())
}

pub(crate) fn run(time: Duration, via: &str, route: &str, len: usize, channels: usize) -> f64 {
    let keyed = route == "key";
    over_one_edge(time, via, keyed, channels, |writer, gate, time| {
        transfer(|| write(writer, keyed, len, time), || read(gate))
    })
}

/// Gives `measure` a fresh writer and gate, first to warm up and then for `time`.
pub(crate) fn over_one_edge(
    time: Duration,
    via: &str,
    keyed: bool,
    channels: usize,
    measure: impl Fn(Writer, Gate, Duration) -> f64,
) -> f64 {
    let [a, b] = nodes(via, channels);
    let mut attempt = 0;
    warmed(time, |time| {
        attempt += 1;
        let id = EDGE.attempt(attempt);
        let route = if keyed { Route::by_key(channels) } else { Route::rebalance(channels) };
        let writer = a.writer(id, route).unwrap();
        // A gate for each channel, as in Flink's benchmark.
        let gates = (0..channels).map(|channel| b.gate([(a.url(), id)], channel).unwrap());
        let gate = gates.reduce(|all, gate| all.union(gate).unwrap()).unwrap();
        measure(writer, gate, time)
    })
}

/// One reader of that many nodes, each with a writer's thread and a connection of its own.
pub(crate) fn from_peers(time: Duration, peers: usize, len: usize) -> f64 {
    let node = || Node::builder().caller_driven();
    let producers: Vec<_> = (0..peers).map(|_| node().listen(LOOPBACK).start().unwrap()).collect();
    let consumer = node().start().unwrap();
    let mut attempt = 0;
    warmed(time, |time| {
        attempt += 1;
        let id = EDGE.attempt(attempt);
        let sources: Vec<_> = producers.iter().map(|it| Source::new(it.url(), id, 0)).collect();
        let gate = consumer.gate_with(&sources, GateOptions::new()).unwrap();
        let start = |node: &Node| {
            let writer = node.writer(id, Route::forward()).unwrap();
            thread::spawn(move || write(writer, false, len, time))
        };
        let write_all = || {
            let writers: Vec<_> = producers.iter().map(start).collect();
            writers.into_iter().map(|it| it.join().unwrap()).fold(Tally::default(), Tally::and)
        };
        transfer(write_all, || read(gate))
    })
}

pub(crate) fn write(mut writer: Writer, keyed: bool, len: usize, time: Duration) -> Tally {
    let written = match keyed {
        true => write_records(len, time, |key, record| writer.emit_keyed(key, record).unwrap()),
        false => write_records(len, time, |_, record| writer.emit(record).unwrap()),
    };
    writer.finish().unwrap().wait().unwrap();
    written
}

#[inline(never)]
pub(crate) fn read(mut gate: Gate) -> Tally {
    let mut read = Tally::default();
    while let Some(record) = gate.next_record().unwrap() {
        read.add(&record);
    }
    read
}
