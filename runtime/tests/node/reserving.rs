//! Reserving room for a record, and committing it.

use penstock::{Barrier, Event, Gate, LOCAL, Node, PartitionId, Route};

const ID: PartitionId = PartitionId::new("reserved", 0);

fn read_all(mut gate: Gate) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| gate.next_record().unwrap().map(|record| record.to_vec())).collect()
}

#[test]
fn a_reservation_is_void_once_its_subpartition_has_moved_on() {
    let node = Node::builder().start().unwrap();
    let mut writer = node.writer(ID, Route::forward()).unwrap();
    assert!(!writer.commit(0));

    // The segment after the barrier is at position 0, just as the reserved one was.
    writer.try_reserve(0, 4).unwrap().copy_from_slice(b"lost");
    writer.emit_event(Event::Barrier(Barrier::aligned(1))).unwrap();
    writer.try_serialize(0, |_| Err(())).unwrap_err();
    assert!(!writer.commit(4));

    writer.try_reserve(0, 4).unwrap().copy_from_slice(b"lost");
    writer.emit(b"a").unwrap();
    assert!(!writer.commit(4));

    writer.try_reserve(0, 4).unwrap()[0] = b'b';
    assert!(!writer.commit(5));
    assert!(writer.commit(3));
    assert!(!writer.commit(0));
    writer.finish().unwrap();
    assert_eq!(read_all(node.gate([(LOCAL, ID)], 0).unwrap()), [&b"a"[..], b"b\0\0"]);
}

#[test]
fn a_broadcast_commits_though_one_consumer_has_failed_meanwhile() {
    let node = Node::builder().start().unwrap();
    let mut writer = node.writer(ID, Route::broadcast(2)).unwrap();
    let [failing, reading] = [0, 1].map(|index| node.gate([(LOCAL, ID)], index).unwrap());
    let mut watch = writer.watch().unwrap();

    writer.try_reserve(0, 4).unwrap().copy_from_slice(b"kept");
    failing.fail("enough");
    watch.wait().unwrap_err();
    assert!(writer.commit(4));
    writer.finish().unwrap_err();
    assert_eq!(read_all(reading), [b"kept"]);
}
