//! Controls of a writer or gate that the other scenarios leave alone.

use penstock::*;

use crate::support::*;

#[test]
fn a_paused_channel_gives_nothing_until_it_is_resumed() {
    let node = small().start().unwrap();
    let mut gate = node.gate([(LOCAL, EDGE), (LOCAL, OTHER)], 0).unwrap();
    gate.pause(0);
    let _deliveries = [EDGE, OTHER].map(|id| send_one(&node, id));
    assert_eq!(gate.next_record().unwrap().unwrap().channel(), 1);
    assert!(gate.try_next_record().unwrap().is_pending());
    gate.resume(0);
    assert_eq!(gate.next_record().unwrap().unwrap().channel(), 0);
}

#[test]
fn an_error_is_final_only_once_the_other_channels_are_read() {
    let node = small().start().unwrap();
    let mut gate = node.gate([(LOCAL, EDGE), (LOCAL, OTHER)], 0).unwrap();
    node.writer(EDGE, Route::forward()).unwrap().fail("broken");
    assert!(!gate.next_record().unwrap_err().is_final());
    let _delivery = send_one(&node, OTHER);
    assert!(gate.next_record().unwrap().is_some());
    assert!(gate.next_record().unwrap_err().is_final());
}

#[test]
fn a_partition_is_guaranteed_the_segments_that_it_asks_for() {
    let (node, options) = (small().start().unwrap(), PartitionOptions::new());
    let _writer = node.writer_with(EDGE, Route::rebalance(2), options.segments_per_subpartition(3));
    assert_eq!(node.usage().segments_guaranteed, 6);
}
