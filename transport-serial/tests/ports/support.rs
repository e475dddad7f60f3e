//! What the tests share.

use std::thread;
use std::time::{Duration, Instant};

use penstock::{Node, NodeBuilder, PartitionId, Route};
use penstock_serial::SerialPortTransport;

pub(crate) const EDGE: PartitionId = PartitionId::new("edge", 0);
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn node() -> NodeBuilder {
    let transport = SerialPortTransport::new().unwrap();
    Node::builder().memory(4 << 20).connect_timeout(PATIENCE).transport(transport)
}

/// Every value of a byte occurs, so a terminal that is not in raw mode would spoil it.
pub(crate) fn record(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number + at) as u8).collect()
}

/// Sends one record of `len` bytes to a node that reaches its producer at `url`.
pub(crate) fn transfer(from: &Node, to: &Node, url: &str, id: PartitionId, len: usize) {
    let mut writer = from.writer(id, Route::forward()).unwrap();
    writer.emit(&record(0, len)).unwrap();
    let mut delivery = writer.finish().unwrap();
    let mut gate = to.gate([(url, id)], 0).unwrap();
    assert!(*gate.next_record().unwrap().unwrap() == record(0, len));
    assert!(gate.next_record().unwrap().is_none());
    delivery.wait().unwrap();
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        thread::sleep(Duration::from_millis(10));
    }
}
