//! `try_` calls with a timeout.

use std::time::{Duration, Instant};

use penstock::{LOCAL, Node, PartitionId, Route};

#[test]
fn a_retry_times_out_and_leaves_other_wake_ups_for_poll() {
    let node = Node::builder().caller_driven().start().unwrap();
    let [busy, unread] = [0, 1].map(|producer| PartitionId::new("retried", producer));
    let mut writer = node.writer(busy, Route::forward()).unwrap();
    let mut gate = node.gate([(LOCAL, busy)], 0).unwrap();
    let mut delivery = node.writer(unread, Route::forward()).unwrap().finish().unwrap();

    assert!(gate.try_next_record().unwrap().is_pending());
    writer.emit(b"wakes the reader").unwrap();
    writer.flush().unwrap();

    let start = Instant::now();
    let timeout = Duration::from_millis(20);
    assert!(node.retry_for(timeout, || delivery.try_wait()).unwrap().is_pending());
    assert!(start.elapsed() >= timeout);

    node.poll(Duration::from_secs(60));
    assert!(start.elapsed() < Duration::from_secs(30));
}
