//! Shorthands that the scenarios share.

use std::thread;
use std::time::{Duration, Instant};

use penstock::*;

pub(crate) const EDGE: PartitionId = PartitionId::new("edge", 0);
pub(crate) const OTHER: PartitionId = PartitionId::new("other", 0);
pub(crate) const LOOPBACK: &str = "tcp://127.0.0.1:0";
pub(crate) const SEGMENT_SIZE: usize = 4 << 10;
pub(crate) const MEMORY: usize = 512 << 10;

pub(crate) fn small() -> NodeBuilder {
    Node::builder().memory(MEMORY).segment_size(SEGMENT_SIZE)
}

/// Fewer repetitions where `PENSTOCK_TEST_DIVISOR` asks for that, as under a sanitizer.
pub(crate) fn scaled(count: usize) -> usize {
    count / std::env::var("PENSTOCK_TEST_DIVISOR").map_or(1, |divisor| divisor.parse().unwrap())
}

/// A producing and a consuming node: first one and the same, then two that are joined by TCP.
pub(crate) fn pairs(node: impl Fn() -> NodeBuilder) -> [(Node, Node); 2] {
    let local = node().start().unwrap();
    let remote = (node().listen(LOOPBACK).start().unwrap(), node().start().unwrap());
    [(local.clone(), local), remote]
}

/// `len` bytes that differ from those of nearby numbers.
pub(crate) fn record(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number * 31 + at * 7 + at / 251) as u8).collect()
}

pub(crate) fn read_all(mut gate: Gate) -> Result<Vec<Vec<u8>>, ReadError> {
    std::iter::from_fn(|| gate.next_record().map(|it| it.map(|it| it.to_vec())).transpose())
        .collect()
}

pub(crate) fn send_one(node: &Node, id: PartitionId) -> Watch {
    let mut writer = node.writer(id, Route::forward()).unwrap();
    writer.emit(b"one").unwrap();
    writer.finish().unwrap()
}

pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never came to hold");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Fails a test that would otherwise hang.
pub(crate) fn bounded(test: impl FnOnce() + Send + 'static) {
    let test = thread::spawn(test);
    let start = Instant::now();
    while !test.is_finished() {
        assert!(start.elapsed() < Duration::from_secs(120), "the test hangs");
        thread::sleep(Duration::from_millis(2));
    }
    test.join().unwrap();
}
