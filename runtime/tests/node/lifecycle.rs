//! Cancelling, closing and dropping end every wait and give everything back.

use std::thread;

use penstock::*;

use crate::support::*;

fn holds_nothing(node: &Node) -> bool {
    let mut usage = node.usage();
    usage.links = 0;
    usage == Usage::default()
}

/// A writer and a reader that are each blocked on a channel of their own.
fn block(a: &Node, b: &Node, attempt: Attempt) -> impl FnOnce() -> [Cause; 2] + use<> {
    let [full, quiet] = [EDGE, OTHER].map(|id| id.attempt(attempt));
    let [mut writer, mut idle_writer] =
        [full, quiet].map(|id| a.writer(id, Route::forward()).unwrap());
    let [mut idle_gate, mut gate] = [full, quiet].map(|id| b.gate([(a.url(), id)], 0).unwrap());
    for (writer, gate) in [(&mut writer, &mut idle_gate), (&mut idle_writer, &mut gate)] {
        writer.emit(&[0; SEGMENT_SIZE]).unwrap();
        gate.next_record().unwrap();
    }
    let writer = thread::spawn(move || {
        loop {
            if let Err(EmitError::Failed(failure)) = writer.emit(&[0; 1000]) {
                return failure.cause;
            }
        }
    });
    let reader = thread::spawn(|| read_all(gate).unwrap_err().cause());
    move || {
        let causes = [writer, reader].map(|thread| thread.join().unwrap());
        drop((idle_writer, idle_gate));
        causes
    }
}

#[test]
fn cancelling_an_attempt_ends_its_waits_and_spares_other_jobs() {
    bounded(|| {
        for (a, b) in pairs(small) {
            let doomed = Attempt { job: 1, number: 0 };
            let causes = block(&a, &b, doomed);
            let mut delivery = send_one(&a, EDGE);
            let spared = b.gate([(a.url(), EDGE)], 0).unwrap();
            b.cancel(doomed);
            assert_eq!(causes(), [Cause::Cancelled; 2]);
            assert_eq!(read_all(spared).unwrap(), [b"one"]);
            delivery.wait().unwrap();
            drop(delivery);
            eventually(|| holds_nothing(&a) && holds_nothing(&b));
        }
    });
}

#[test]
fn closing_either_node_ends_the_waits_on_both() {
    bounded(|| {
        for producer in [true, false] {
            for (a, b) in pairs(small) {
                let causes = block(&a, &b, 0.into());
                if producer { &a } else { &b }.close();
                assert_eq!(causes(), [Cause::NodeClosed; 2]);
            }
        }
    });
}

#[test]
fn dropping_a_node_frees_its_port() {
    let url = small().listen(LOOPBACK).start().unwrap().url().to_owned();
    assert_eq!(small().listen(&url).start().unwrap().url(), url);
}

#[test]
fn every_segment_and_slot_is_back_after_100_000_writers_and_gates() {
    bounded(|| {
        for (a, b) in pairs(small) {
            for round in 0..10_000 {
                let ids = (0..10).map(|producer| PartitionId::new("edge", producer).attempt(round));
                let open = |id| (send_one(&a, id), b.gate([(a.url(), id)], 0).unwrap());
                for (at, (mut delivery, gate)) in
                    ids.map(open).collect::<Vec<_>>().into_iter().enumerate()
                {
                    if at % 3 == 0 {
                        drop(gate);
                        assert_eq!(delivery.wait().unwrap_err().cause, Cause::ConsumerDropped);
                    } else {
                        assert_eq!(read_all(gate).unwrap(), [b"one"]);
                    }
                }
            }
            eventually(|| holds_nothing(&a) && holds_nothing(&b));
        }
    });
}
