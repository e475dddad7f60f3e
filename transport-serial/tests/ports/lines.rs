//! Lines that are several, slow or noisy.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use penstock::batch::NewRecord;
use penstock::log::{Durability, Log, ReadOptions, Start};

use crate::cable::Cable;
use crate::support::{EDGE, PATIENCE, node, record, transfer};

#[test]
fn a_node_uses_several_ports_at_once() {
    let cables = [Cable::new(), Cable::new(), Cable::new()];
    let listening = cables.iter().fold(node(), |node, cable| node.listen(cable.url(0)));
    let listening = &listening.start().unwrap();
    let dialling = &node().start().unwrap();
    thread::scope(|scope| {
        for (attempt, cable) in (0..).zip(&cables) {
            let id = EDGE.attempt(attempt);
            scope.spawn(move || transfer(listening, dialling, &cable.url(1), id, 100_000));
        }
    });
}

#[test]
fn a_frame_may_take_longer_than_the_peer_timeout() {
    // The relay is faster than the nodes believe, so that a busy machine does not look silent.
    let mut cable = Cable::unplugged();
    cable.plug_with(|_, piece| thread::sleep(Duration::from_micros(100) * piece.len() as u32));
    let timeout = Duration::from_millis(1500);
    let url = |end| format!("{}?baud=9600", cable.url(end));
    let producer = node().peer_timeout(timeout).listen(url(0)).start().unwrap();
    let consumer = node().peer_timeout(timeout).start().unwrap();
    let start = Instant::now();
    transfer(&producer, &consumer, &url(1), EDGE, 32_000);
    assert!(start.elapsed() > 2 * timeout);
}

#[test]
fn noise_ends_links_and_never_changes_a_record() {
    const RECORDS: usize = 200;
    let passed = AtomicUsize::new(0);
    let mut cable = Cable::unplugged();
    cable.plug_with(move |from, piece| {
        if from == 1 {
            return;
        }
        let before = passed.fetch_add(piece.len(), Ordering::Relaxed);
        let passes = |mark| (before..before + piece.len()).contains(&mark);
        match [0, 10_000, 30_000, 50_000].map(passes) {
            [true, ..] => drop(piece.splice(..0, *b"a boot loader's banner\r\n\xB5")),
            [_, true, ..] => piece[0] ^= 0x10,
            [_, _, true, _] => drop(piece.pop()),
            [.., true] => piece.push(0xB5),
            _ => {}
        }
    });
    let directory = tempfile::tempdir().unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(directory.path()).unwrap();
    for number in 0..RECORDS {
        log.append(&[NewRecord::new(&record(number, 300))]).unwrap();
    }
    let timeout = Duration::from_secs(1);
    let server = node().peer_timeout(timeout).listen(cable.url(0)).start().unwrap();
    server.serve_log("log", &log);
    let client = node().peer_timeout(timeout).start().unwrap();

    let start = Instant::now();
    let mut next = 0;
    let mut readers = 0;
    while next < RECORDS {
        assert!(start.elapsed() < PATIENCE, "the link does not come back");
        let options = ReadOptions::new().start(Start::Offset(next as u64)).max_bytes(2000);
        let mut reader = client.log_reader(&cable.url(1), "log", options);
        readers += 1;
        while let Ok(Some(read)) = reader.next_record() {
            assert!(read.value == Some(&record(next, 300)), "record {next} differs");
            next += 1;
        }
    }
    assert!(readers > 1, "no link was damaged");
}
