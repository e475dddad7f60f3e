//! Cursors and queues on a bare store.

use core::iter;
use std::vec::Vec;

use super::*;
use crate::memory::Counted;
use crate::testing::carve;

fn store() -> (Counted<()>, Store) {
    carve(|carver| Store::new(carver, 4, 64))
}

/// Queues a segment that holds `bytes`, and returns its builder.
fn queue_up(store: &mut Store, queue: &mut SegmentQueue, bytes: &[u8]) -> BufferBuilder {
    let mut builder = store.allocate();
    let consumer = store.consumer(&builder);
    store.push(queue, consumer);
    let mut spare = builder.spare_exact(bytes.len()).unwrap();
    spare.bytes_mut().copy_from_slice(bytes);
    assert_eq!(spare.bytes(), bytes);
    spare.publish(bytes.len());
    builder
}

/// What each segment of the queue has unread.
fn unread(store: &mut Store, queue: &SegmentQueue) -> Vec<Vec<u8>> {
    (0..).map_while(|place| Some(store.peek(queue, place)?.bytes().to_vec())).collect()
}

#[test]
fn the_area_holds_every_segment_with_its_room_for_framing() {
    let (_region, mut store) = store();
    assert_eq!((store.area().buffer_capacity(), store.area().as_ptr().len()), (128, 4 * 128));
    let start = store.area().as_ptr().addr().get();
    let next = || store.allocate().spare().bytes().as_ptr().addr() - start;
    assert!(iter::repeat_with(next).take(4).eq([0, 128, 256, 384]));
}

#[test]
fn a_builder_lends_up_to_its_limit_which_only_ever_falls() {
    let (_region, mut store) = store();
    let mut builder = queue_up(&mut store, &mut SegmentQueue::default(), b"abc");
    builder.shorten(10);
    builder.shorten(20);
    assert_eq!(builder.spare().position(), 3);
    assert!(builder.spare_exact(7).is_some() && builder.spare_exact(8).is_none());
}

#[test]
fn flushes_need_one_wake_up_until_they_are_read() {
    let (_region, mut store) = store();
    let builder = store.allocate();
    assert_eq!([builder.request_flush(), builder.request_flush()], [true, false]);
    store.consumer(&builder).accept_flush();
    assert!(builder.request_flush());
}

#[test]
fn a_read_goes_on_from_the_cursor_and_may_rewind() {
    let ((_region, mut store), mut queue) = (store(), SegmentQueue::default());
    let _builder = queue_up(&mut store, &mut queue, b"abcdef");
    assert_eq!(store.read(&mut queue, 0, 3).unwrap().bytes(), b"abc");
    assert_eq!(queue.head().unwrap().position(), 3);
    assert_eq!(store.read(&mut queue, 1, 9).unwrap().bytes(), b"cdef");
    assert!(store.read(&mut queue, 1, 9).is_none());
}

#[test]
fn only_the_last_segment_is_started_late() {
    let ((_region, mut store), mut queue) = (store(), SegmentQueue::default());
    let _first = queue_up(&mut store, &mut queue, b"-abc");
    store.start_tail_at(&mut queue, 1);
    let _second = queue_up(&mut store, &mut queue, b"--def");
    store.start_tail_at(&mut queue, 2);
    assert_eq!(unread(&mut store, &queue), [b"abc", b"def"]);
}

#[test]
fn a_shared_front_has_as_many_segments_as_were_asked_for_and_exist() {
    let ((_region, mut store), mut queue) = (store(), SegmentQueue::default());
    let contents = [b"a", b"b", b"c"];
    let _builders = contents.map(|bytes| queue_up(&mut store, &mut queue, bytes));
    for count in 0..5 {
        let front = store.share_front(&queue, count);
        assert_eq!(unread(&mut store, &front), contents[..count.min(3) as usize]);
    }
}

#[test]
fn an_interrupt_reaches_only_the_builder_of_the_queues_last_segment() {
    let ((_region, mut store), mut queue) = (store(), SegmentQueue::default());
    let mut builders = [b"a", b"b"].map(|bytes| queue_up(&mut store, &mut queue, bytes));
    store.interrupt_builder(&SegmentQueue::default());
    store.interrupt_builder(&queue);
    assert_eq!(builders.each_mut().map(|builder| builder.spare().bytes().len()), [127, 0]);
}

#[test]
fn each_segment_costs_only_its_header_and_its_entry() {
    let each = size_of::<Header>() + size_of::<Entry>();
    assert_eq!(Store::table_bytes(1000) - Store::table_bytes(0), 1000 * each as u64);
}

#[test]
fn records_are_counted_by_segment() {
    let ((_region, mut store), mut queue) = (store(), SegmentQueue::default());
    for records in [3, 0] {
        let mut builder = queue_up(&mut store, &mut queue, b"");
        (0..records).for_each(|_| builder.spare().count_record());
        assert_eq!(store.records_in_tail(&queue), records);
    }
}
