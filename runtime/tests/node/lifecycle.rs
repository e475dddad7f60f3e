//! Cancelling, closing and dropping end every wait and give everything back.

use std::net::ToSocketAddrs;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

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

/// A TCP transport that tells when it is dropped, and so when its node has stopped.
fn watched_tcp() -> (SocketTransport, mpsc::Receiver<()>) {
    struct Witness(mpsc::Sender<()>);

    impl Drop for Witness {
        fn drop(&mut self) {
            // The test may be over.
            let _ = self.0.send(());
        }
    }

    let (sender, stopped) = mpsc::channel();
    let witness = Witness(sender);
    let resolve = move |address: &str| {
        let _owned = &witness;
        address.to_socket_addrs().map(Iterator::collect)
    };
    (SocketTransport::tcp_with_resolver(resolve).unwrap(), stopped)
}

/// A node that runs only when it is polled, with a gate that waits at `producer`.
fn connect_to(producer: &Node) -> (Node, Gate) {
    let consumer = small().caller_driven().start().unwrap();
    let gate = consumer.gate([(producer.url(), EDGE)], 0).unwrap();
    eventually(|| {
        producer.poll(Duration::ZERO);
        consumer.poll(Duration::ZERO);
        producer.usage().requests == 1
    });
    (consumer, gate)
}

#[test]
fn a_node_has_stopped_by_the_time_that_it_has_been_dropped() {
    bounded(|| {
        let (tcp, stopped) = watched_tcp();
        let a = small().transport(tcp).listen(LOOPBACK).start().unwrap();
        let _silent_peer = connect_to(&a);
        drop(a);
        assert!(stopped.try_recv().is_ok());
    });
}

#[test]
fn a_node_closes_on_the_thread_that_drives_its_peer() {
    bounded(|| {
        let a = small().caller_driven().listen(LOOPBACK).start().unwrap();
        let (b, gate) = connect_to(&a);
        while a.try_close().is_pending() {
            b.poll(Duration::ZERO);
        }
        assert_eq!(a.usage().requests, 0);
        assert_eq!(read_all(gate).unwrap_err().cause(), Cause::NodeClosed);
    });
}

#[tokio::test(flavor = "current_thread")]
async fn closing_is_awaited_while_other_tasks_run() {
    let (tcp, stopped) = watched_tcp();
    let a = small().transport(tcp).listen(LOOPBACK).start().unwrap();
    let (_b, gate) = connect_to(&a);
    let closing = async {
        a.close_async().await;
        assert!(stopped.try_recv().is_ok());
    };
    let peer = async { assert_eq!(read_all(gate).unwrap_err().cause(), Cause::NodeClosed) };
    // The timer goes first, so that its wake-up cannot stand in for one that was lost.
    let both = async { tokio::join!(biased; closing, peer) };
    tokio::select! {
        biased;
        () = tokio::time::sleep(Duration::from_secs(60)) => panic!("it hangs"),
        _ = both => {}
    }
}

/// Opens ten writers, each with a gate, and then drops or reads each gate.
fn open_and_end_ten_edges(a: &Node, b: &Node, attempt: u32) {
    let ids = (0..10).map(|producer| PartitionId::new("edge", producer).attempt(attempt));
    let open = |id| (send_one(a, id), b.gate([(a.url(), id)], 0).unwrap());
    let edges: Vec<_> = ids.map(open).collect();
    for (at, (mut delivery, gate)) in edges.into_iter().enumerate() {
        if at % 3 == 0 {
            drop(gate);
            assert_eq!(delivery.wait().unwrap_err().cause, Cause::ConsumerDropped);
        } else {
            assert_eq!(read_all(gate).unwrap(), [b"one"]);
        }
    }
}

#[test]
fn every_segment_and_slot_is_back_after_100_000_writers_and_gates() {
    for (a, b) in pairs(small) {
        // Each part is bounded alone, since a sanitizer slows the whole until it looks like a hang.
        for first in (0..10_000).step_by(500) {
            let (a, b) = (a.clone(), b.clone());
            bounded(move || {
                for attempt in first..first + 500 {
                    open_and_end_ten_edges(&a, &b, attempt);
                }
            });
        }
        bounded(move || eventually(|| holds_nothing(&a) && holds_nothing(&b)));
    }
}
