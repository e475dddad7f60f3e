//! A caller that spins on one connection has it read directly, and must still hear all other news.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use penstock_core::transport::Event;
use penstock_core::{Instant, Transport};
use penstock_tcp::SocketTransport;

struct Spinner {
    transport: SocketTransport,
    address: String,
    now: Instant,
    peer: TcpStream,
}

impl Spinner {
    /// A transport with one connection, which has been polled many times for nothing.
    fn new(tick: Duration) -> Self {
        let mut transport = SocketTransport::tcp().unwrap();
        let mut address = String::new();
        transport.listen("127.0.0.1:0", &mut address).unwrap();
        let peer = TcpStream::connect(&address).unwrap();
        let mut spinner = Self { transport, address, now: Instant::ORIGIN, peer };
        assert!(matches!(spinner.next_event(), Event::Opened));
        for _ in 0..10 {
            spinner.now = spinner.now + tick;
            assert!(spinner.poll().is_pending());
        }
        spinner
    }

    fn poll(&mut self) -> Poll<Event> {
        let cx = &mut Context::from_waker(Waker::noop());
        self.transport.poll(cx, self.now).map(|(_, event)| event)
    }

    /// The transport's clock stands still meanwhile.
    fn next_event(&mut self) -> Event {
        for _ in 0..10_000 {
            if let Poll::Ready(event) = self.poll() {
                return event;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        panic!("there was no event");
    }
}

#[test]
fn bytes_are_read_while_the_sweep_is_put_off() {
    let mut spinner = Spinner::new(Duration::from_micros(1));
    spinner.peer.write_all(b"not a train").unwrap();
    assert!(matches!(spinner.next_event(), Event::Failed(_)));
    assert!(spinner.transport.deadline().is_some());
}

#[test]
fn a_peer_that_dials_is_accepted_at_the_deadline() {
    let mut spinner = Spinner::new(Duration::from_micros(1));
    let _second = TcpStream::connect(&spinner.address).unwrap();
    let deadline = spinner.transport.deadline().expect("a sweep was put off");
    assert!(deadline.since(spinner.now) <= Duration::from_micros(50));
    spinner.now = deadline;
    assert!(matches!(spinner.next_event(), Event::Opened));
}

#[test]
fn no_deadline_outlives_the_last_connection_of_a_transport_that_only_dials() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut transport = SocketTransport::tcp().unwrap();
    let connection = transport.connect(&listener.local_addr().unwrap().to_string()).unwrap();
    let cx = &mut Context::from_waker(Waker::noop());
    let mut now = Instant::ORIGIN;
    while transport.poll(cx, now).is_pending() {
        std::thread::sleep(Duration::from_millis(1));
    }
    for _ in 0..10 {
        now = now + Duration::from_micros(1);
        assert!(transport.poll(cx, now).is_pending());
    }
    let deadline = transport.deadline().expect("a sweep was put off");

    transport.close(connection);
    assert!(transport.poll(cx, deadline).is_pending());
    assert_eq!(transport.deadline(), None, "the caller would never sleep again");
}

#[test]
fn a_clock_that_stands_still_puts_nothing_off() {
    let mut spinner = Spinner::new(Duration::ZERO);
    assert_eq!(spinner.transport.deadline(), None);
    let _second = TcpStream::connect(&spinner.address).unwrap();
    assert!(matches!(spinner.next_event(), Event::Opened));
}
