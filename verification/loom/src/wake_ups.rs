//! Whoever waits is woken.

use std::future::poll_fn;

use loom::future::block_on;
use penstock_core::*;

use crate::support::*;

/// FLINK-8694: the writer stays open, so only its flush can deliver the last record.
#[test]
fn the_last_flushed_record_arrives_with_no_timer() {
    for flush in [Flush::EachRecord, Flush::OnDemand] {
        model(1, move |node, _| {
            let mut partition =
                node.partition(EDGE, Route::forward(), UNTIMED.flush(flush)).unwrap();
            let mut gate = gate(node, EDGE, 0);
            let writer = spawn(move || {
                for record in [b"a", b"b", b"c"] {
                    partition.try_emit(record).unwrap();
                    if flush == Flush::OnDemand {
                        partition.flush().unwrap();
                    }
                }
                partition
            });
            for record in [b"a", b"b", b"c"] {
                assert_eq!(next(&mut gate), Ok(Some(record.to_vec())));
            }
            writer.join().unwrap();
        });
    }
}

#[test]
fn a_gate_hears_from_two_writers_that_open_late() {
    model_within(2, 2, |node, _| {
        let ids = [0, 1].map(|producer| PartitionId::new("edge", producer));
        let gate = node.gate(&ids.map(|id| Source::local(id, 0)), GateOptions::new()).unwrap();
        let writers = ids.map(|id| {
            let node = node.clone();
            spawn(move || {
                let mut partition = node.partition(id, Route::forward(), UNTIMED).unwrap();
                partition.try_emit(b"a").unwrap();
                partition.finish().unwrap();
            })
        });
        assert_eq!(read_all(gate), [b"a"; 2]);
        writers.into_iter().for_each(|writer| writer.join().unwrap());
    });
}

#[test]
fn a_producer_hears_of_delivery() {
    model(1, |node, _| {
        let partition = node.partition(EDGE, Route::forward(), UNTIMED).unwrap();
        let gate = gate(node, EDGE, 0);
        let reader = spawn(move || read_all(gate));
        let mut delivery = partition.finish().unwrap();
        assert_eq!(block_on(poll_fn(|cx| delivery.poll(cx))), Ok(()));
        assert!(reader.join().unwrap().is_empty());
    });
}
