//! A link over a line that loses or changes a byte.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use penstock_core::transport::{ByteStream, SerialTransport, TransportError};
use penstock_core::*;
use penstock_simulator::Cluster;

use crate::support::*;

#[derive(Clone, Copy)]
enum Noise {
    Drop,
    Flip,
}

#[derive(Default)]
struct Wire {
    bytes: VecDeque<u8>,
    written: usize,
    noise: Option<(Noise, usize)>,
}

struct Port {
    input: Rc<RefCell<Wire>>,
    output: Rc<RefCell<Wire>>,
}

impl ByteStream for Port {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        match self.input.borrow_mut().bytes.read(slices[0]).unwrap() {
            0 => Poll::Pending,
            len => Poll::Ready(Ok(len)),
        }
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        let wire = &mut *self.output.borrow_mut();
        for &byte in slices[0] {
            match wire.noise.filter(|&(_, at)| at == wire.written) {
                Some((Noise::Drop, _)) => {}
                Some((Noise::Flip, _)) => wire.bytes.push_back(byte ^ 1),
                None => wire.bytes.push_back(byte),
            }
            wire.written += 1;
        }
        Poll::Ready(Ok(slices[0].len()))
    }
}

/// A device and the host that reads from it.
struct Bench {
    nodes: [(Exchange, Driver, SerialTransport<Port>); 2],
    now: Instant,
}

impl Bench {
    fn new(to_host: &Rc<RefCell<Wire>>) -> Self {
        let to_device = Rc::default();
        let ends = [("serial://device", &to_device, to_host), ("host", to_host, &to_device)];
        let nodes = ends.map(|(name, input, output)| {
            let mut config = Cluster::config(16);
            (config.name, config.peer_timeout) = (name, SECOND);
            let region = vec![0; config.limits.bytes()].leak();
            let (exchange, driver) = start(Region::new(region), &config).unwrap();
            let port = Port { input: Rc::clone(input), output: Rc::clone(output) };
            (exchange, driver, SerialTransport::new(port))
        });
        Self { nodes, now: Instant::ORIGIN }
    }

    fn poll(&mut self, node: usize) {
        let (_, driver, line) = &mut self.nodes[node];
        driver.poll(&mut Context::from_waker(Waker::noop()), self.now, &mut [line]);
    }

    fn step(&mut self) {
        self.now = self.now + Duration::from_millis(50);
        self.poll(0);
        self.poll(1);
    }

    /// What the host reads, and whether that looked finished.
    fn shuffle(&mut self, id: PartitionId, sent: &[Vec<u8>]) -> (Vec<Vec<u8>>, bool) {
        let mut partition = self.nodes[0].0.partition(id, Route::forward(), UNTIMED).unwrap();
        sent.iter().for_each(|record| partition.try_emit(record).unwrap());
        let _delivery = partition.finish().unwrap();
        let source = Source::new("serial://device", id, 0);
        let mut reader = Reader::new(self.nodes[1].0.gate(&[source], GateOptions::new()).unwrap());
        let mut records = Vec::new();
        for _ in 0..200 {
            self.step();
            reader.read_into(&mut records);
        }
        assert!(reader.ended || !reader.failures.is_empty(), "the reader hangs");
        (records.into_iter().map(|(_, record)| record).collect(), reader.failures.is_empty())
    }
}

/// Has the host read one record, from whatever state the line is in.
fn assert_carries_a_record(bench: &mut Bench) {
    let sent = vec![record(0, 100)];
    assert_eq!(bench.shuffle(EDGE, &sent), (sent, true));
}

#[test]
fn a_host_that_dials_reaches_a_device_whose_own_hello_it_has_missed() {
    let to_host = Rc::default();
    let mut bench = Bench::new(&to_host);
    bench.nodes[0].0.keep_connected("serial://gateway").unwrap();
    bench.poll(0);
    to_host.borrow_mut().bytes.clear();
    assert_carries_a_record(&mut bench);
}

#[test]
fn two_ends_that_dial_at_once_get_one_link() {
    let mut bench = Bench::new(&Rc::default());
    bench.nodes[0].0.keep_connected("serial://gateway").unwrap();
    bench.poll(0);
    assert_carries_a_record(&mut bench);
}

#[test]
fn hellos_that_the_line_has_kept_do_not_start_links_for_ever() {
    let to_host = Rc::default();
    let mut bench = Bench::new(&to_host);
    bench.nodes[0].0.keep_connected("serial://gateway").unwrap();
    for _ in 0..100 {
        bench.now = bench.now + Duration::from_millis(50);
        bench.poll(0);
    }
    let mut written = Vec::new();
    for _ in 0..100 {
        bench.step();
        written.push(to_host.borrow().written);
    }
    // In the last second, the device has sent nothing but four heartbeats of 19 bytes.
    assert_eq!(written[99] - written[79], 4 * 19);
    assert_carries_a_record(&mut bench);
}

#[test]
fn noise_at_any_byte_is_never_wrong_data_and_the_link_comes_back() {
    let sent: Vec<_> = (0..4).map(|number| record(number, 100)).collect();
    let mut failures = 0;
    for noise in (0..650).flat_map(|at| [(Noise::Drop, at), (Noise::Flip, at)]) {
        let wire = Rc::new(RefCell::new(Wire { noise: Some(noise), ..Wire::default() }));
        let mut bench = Bench::new(&wire);
        let (received, is_finished) = bench.shuffle(EDGE, &sent);
        assert!(if is_finished { received == sent } else { sent.starts_with(&received) });
        failures += usize::from(!is_finished);
        wire.borrow_mut().noise = None;
        assert_eq!(bench.shuffle(OTHER, &sent), (sent.clone(), true), "at byte {}", noise.1);
    }
    assert!(failures >= 800, "the noise reached only {failures} runs");
}
