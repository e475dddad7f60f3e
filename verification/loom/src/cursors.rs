//! A segment is read while it is written.

use std::task::{Context, Waker};
use std::time::Duration;

use penstock_core::*;

use crate::support::*;

/// Nothing but the published position orders this reader after this writer.
#[test]
fn a_timed_flush_shows_only_bytes_that_are_complete() {
    model(1, |node, driver| {
        let mut partition =
            node.partition(EDGE, Route::forward(), PartitionOptions::new()).unwrap();
        let mut gate = gate(node, EDGE, 0);
        partition.try_emit(b"a").unwrap();
        let writer = spawn(move || {
            partition.try_emit(b"b").unwrap();
            partition.try_emit(b"c").unwrap();
            partition
        });
        // Loom finds the race only by working back from a schedule in which the writer goes first.
        loom::thread::yield_now();
        for seconds in [0, 1] {
            let now = Instant::ORIGIN + Duration::from_secs(seconds);
            driver.poll_local(&mut Context::from_waker(Waker::noop()), now);
        }
        assert_eq!(next(&mut gate), Ok(Some(b"a".to_vec())));
        writer.join().unwrap().finish().unwrap();
        assert_eq!(read_all(gate), [b"b", b"c"]);
    });
}

#[test]
fn both_cursors_of_a_broadcast_see_everything_in_its_one_segment() {
    model(1, |node, _| {
        let mut partition = node.partition(EDGE, Route::broadcast(2), UNTIMED).unwrap();
        let mut gates = [0, 1].map(|index| gate(node, EDGE, index));
        partition.try_emit(b"a").unwrap();
        partition.flush().unwrap();
        let writer = spawn(move || {
            partition.try_emit(b"b").unwrap();
            partition.finish().unwrap();
        });
        for expected in [Some(b"a"), Some(b"b"), None] {
            for gate in &mut gates {
                assert_eq!(next(gate), Ok(expected.map(Vec::from)));
            }
        }
        writer.join().unwrap();
    });
}
