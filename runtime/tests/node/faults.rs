//! The simulator's fault-injecting transport, on real sockets, as an embedder would use it.

use std::thread;
use std::time::Duration;

use penstock::*;
use penstock_simulator::Faults;

use crate::support::*;

fn pair(faults: &Faults) -> (Node, Node) {
    let faulty = faults.wrap(SocketTransport::tcp().unwrap());
    let consumer = small().transport(faulty).peer_timeout(Duration::from_secs(1));
    (small().listen(LOOPBACK).start().unwrap(), consumer.start().unwrap())
}

#[test]
fn a_cut_fails_the_channel_after_a_prefix_and_the_next_one_works() {
    bounded(|| {
        let faults = Faults::new();
        let (a, b) = pair(&faults);
        let mut writer = a.writer(EDGE, Route::forward()).unwrap();
        let writing = thread::spawn(move || {
            (0..).try_for_each(|number| writer.emit(&record(number, SEGMENT_SIZE)))
        });
        faults.cut_after(10);
        let mut gate = b.gate([(a.url(), EDGE)], 0).unwrap();
        let mut next = |number| {
            let read = gate.next_record().map(|it| it.expect("a cut stream has no end").to_vec());
            read.map(|read| assert_eq!(read, record(number, SEGMENT_SIZE)))
        };
        let error = (0..).try_for_each(&mut next).unwrap_err();
        assert!(matches!(error.cause(), Cause::ConnectionLost(_)), "{error}");
        assert!(writing.join().unwrap().is_err());

        let _delivery = send_one(&a, OTHER);
        assert_eq!(read_all(b.gate([(a.url(), OTHER)], 0).unwrap()).unwrap(), [b"one"]);
    });
}

#[test]
fn a_stall_is_a_silent_peer() {
    bounded(|| {
        let faults = Faults::new();
        let (a, b) = pair(&faults);
        let mut writer = a.writer(EDGE, Route::forward()).unwrap();
        writer.emit(b"one").unwrap();
        let mut gate = b.gate([(a.url(), EDGE)], 0).unwrap();
        assert!(gate.next_record().unwrap().is_some());
        faults.stall(true);
        assert_eq!(read_all(gate).unwrap_err().cause(), Cause::PeerSilent);
    });
}
