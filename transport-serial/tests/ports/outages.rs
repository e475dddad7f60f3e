//! Ports that go and come, and what a node costs meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use penstock::{Cause, Node, Route};

use crate::cable::Cable;
use crate::probe::Probe;
use crate::support::{EDGE, node, transfer};

/// A hello is lost if the other end has yet to open its port, and is sent again after this time.
const TIMEOUT: Duration = Duration::from_secs(1);

#[test]
fn both_ends_wait_for_a_port_that_is_missing_and_then_comes_and_goes() {
    let mut cable = Cable::unplugged();
    let gateway = node().peer_timeout(TIMEOUT).listen(cable.url(0)).start().unwrap();
    let device = node().peer_timeout(TIMEOUT).advertise("device").keep_connected(cable.url(1));
    let device = device.start().unwrap();
    for attempt in 0..3 {
        cable.plug();
        transfer(&device, &gateway, "device", EDGE.attempt(attempt), 50_000);
        cable.unplug();
        // Both nodes see the hang-up before there is another line.
        thread::sleep(Duration::from_millis(300));
    }
}

#[test]
fn unplugging_fails_the_channels_at_both_ends_without_a_timeout() {
    let mut cable = Cable::new();
    let producer = node().listen(cable.url(0)).start().unwrap();
    let mut writer = producer.writer(EDGE, Route::forward()).unwrap();
    let mut gate = node().start().unwrap().gate([(&cable.url(1), EDGE)], 0).unwrap();
    writer.emit(b"first").unwrap();
    gate.next_record().unwrap();
    cable.unplug();

    let causes = [
        gate.next_record().unwrap_err().cause(),
        writer.watch().unwrap().wait().unwrap_err().cause,
    ];
    for cause in causes {
        assert!(matches!(cause, Cause::ConnectionLost(_)), "{cause}");
        assert!(cause.to_string().contains("the port has gone"), "{cause}");
    }
}

#[test]
fn an_idle_node_sleeps_whatever_the_state_of_its_port() {
    let polls = Arc::new(AtomicUsize::new(0));
    let probed = || Node::builder().memory(4 << 20).transport(Probe::new(polls.clone()));
    let assert_asleep = |state: &str| {
        polls.store(0, Ordering::Relaxed);
        thread::sleep(Duration::from_millis(600));
        let count = polls.load(Ordering::Relaxed);
        assert!(count < 40, "{count} polls while the port was {state}");
    };
    let mut cable = Cable::unplugged();
    let producer = probed().listen(cable.url(0)).start().unwrap();
    assert_asleep("missing");
    cable.plug();
    assert_asleep("open");
    let consumer = probed().start().unwrap();
    transfer(&producer, &consumer, &cable.url(1), EDGE, 10);
    assert_asleep("linked");
    cable.unplug();
    assert_asleep("hung up");
}
