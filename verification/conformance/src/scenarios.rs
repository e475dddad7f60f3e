//! What [`suite!`](crate::suite) runs. Each panics if the transport fails it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, thread};

use penstock::batch::NewRecord;
use penstock::log::{Durability, FileKind, Log, ReadOptions};
use penstock::*;

use crate::Subject;
use crate::checked::Switches;
use crate::subject::eventually;

const EDGE: PartitionId = PartitionId::new("edge", 0);

fn record(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number * 31 + at * 7 + at / 251) as u8).collect()
}

/// Sends records of these lengths on `channels` channels in turn, and checks what arrives.
fn transfer(from: &Node, to: &Node, id: PartitionId, channels: usize, lens: &[usize]) {
    let mut writer = from.writer(id, Route::rebalance(channels)).unwrap();
    let sources: Vec<_> = (0..channels).map(|index| Source::new(from.url(), id, index)).collect();
    let mut gate = to.gate_with(&sources, GateOptions::new()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            for (number, &len) in lens.iter().enumerate() {
                writer.emit_to(number % channels, &record(number, len)).unwrap();
            }
            writer.finish().unwrap().wait().unwrap();
        });
        let mut due: Vec<_> = (0..channels).collect();
        while let Some(arrived) = gate.next_record().unwrap() {
            let number = due[arrived.channel()];
            assert!(*arrived == record(number, lens[number]), "record {number} differs");
            due[arrived.channel()] += channels;
        }
        assert!(due.iter().all(|&number| number >= lens.len()), "records are missing");
    });
}

fn mixed(count: usize, largest: usize) -> Vec<usize> {
    (0..count).map(|number| [0, 1, 100, number * 37 % largest, largest][number % 5]).collect()
}

fn log_of(batches: usize, len: usize) -> (tempfile::TempDir, Log) {
    let directory = tempfile::tempdir().unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(directory.path()).unwrap();
    (0..batches)
        .for_each(|number| _ = log.append(&[NewRecord::new(&record(number, len))]).unwrap());
    (directory, log)
}

/// Both nodes send at once on one connection, up to records that are larger than their pools.
pub fn records_of_every_size_cross_both_ways(subject: &Subject) {
    let (a, b) = subject.pair(|node| node.memory(2 << 20).channels(32));
    transfer(&a, &b, EDGE, 1, &[1]);
    let lens = [mixed(200, 32 << 10), vec![3 << 20, 5]].concat();
    thread::scope(|scope| {
        scope.spawn(|| transfer(&a, &b, EDGE.attempt(1), 3, &lens));
        transfer(&b, &a, EDGE, 3, &lens);
    });
}

/// The smallest segments there are talk to large ones.
pub fn segments_may_differ_in_size(subject: &Subject) {
    let a = subject
        .node()
        .segment_size(64)
        .channels(32)
        .memory(256 << 10)
        .listen(subject.url())
        .start()
        .unwrap();
    let b = subject.node().segment_size(128 << 10).start().unwrap();
    transfer(&a, &b, EDGE, 2, &mixed(50, 5000));
    transfer(&b, &a, EDGE, 2, &mixed(50, 5000));
}

/// Heads can be longer than a small node's segments.
pub fn the_longest_heads_arrive(subject: &Subject) {
    let tiny = || subject.node().segment_size(64).channels(32).memory(256 << 10);
    let a = tiny().listen(subject.url()).start().unwrap();
    let b = tiny().advertise("n".repeat(NODE_NAME_MAX)).keep_connected(a.url()).start().unwrap();
    let (id, reason) =
        (PartitionId::new(&"e".repeat(EDGE_NAME_MAX), 0), "r".repeat(Detail::LEN_MAX));
    b.writer(id, Route::forward()).unwrap().fail(&reason);
    let failure = a.gate([(b.url(), id)], 0).unwrap().next_record().unwrap_err();
    assert_eq!(failure.cause(), Cause::ProducerFailed(Detail::new(reason)));

    let ((_directory, log), name) = (log_of(1, 10), "l".repeat(255));
    a.serve_log(&name, &log);
    assert!(b.log_reader(a.url(), &name, ReadOptions::new()).next_record().unwrap().is_some());
}

/// A channel that is full and never read leaves its connection free.
pub fn a_stalled_reader_stalls_none_of_100_channels(subject: &Subject) {
    let (a, b) = subject.pair(|node| node.segment_size(4 << 10));
    let mut stalled = a.writer(EDGE.attempt(1), Route::forward()).unwrap();
    let _never_read = b.gate([(a.url(), EDGE.attempt(1))], 0).unwrap();
    for round in 2..5 {
        while stalled.try_emit(&[0; 4000]).is_ok() {}
        transfer(&a, &b, EDGE.attempt(round), 99, &mixed(1500, 4000));
    }
}

/// Both nodes have gone to sleep before each record, and no timer comes to their aid.
pub fn a_quiet_connection_wakes_for_each_record(subject: &Subject) {
    let (a, b) = subject.pair(|node| node.peer_timeout(Duration::from_secs(3600)));
    let mut writer = a
        .writer_with(EDGE, Route::forward(), PartitionOptions::new().flush(Flush::EachRecord))
        .unwrap();
    let mut gate = b.gate([(a.url(), EDGE)], 0).unwrap();
    for number in 0..300_u64 {
        thread::sleep(Duration::from_micros(number * number % 3000));
        writer.emit(&number.to_le_bytes()).unwrap();
        assert_eq!(*gate.next_record().unwrap().unwrap(), number.to_le_bytes());
    }
}

/// Four nodes dial one.
pub fn several_peers_share_a_listener(subject: &Subject) {
    let a = &subject.node().listen(subject.url()).start().unwrap();
    let peers = [0, 1, 2, 3].map(|number| (EDGE.attempt(number), subject.node().start().unwrap()));
    thread::scope(|scope| {
        peers.iter().for_each(|(id, peer)| {
            _ = scope.spawn(move || transfer(a, peer, *id, 2, &mixed(100, 20_000)))
        });
    });
}

/// The frame that is sent just before a connection is closed still arrives.
pub fn a_full_node_says_so(subject: &Subject) {
    let a = subject.node().links(1).listen(subject.url()).start().unwrap();
    let mut writer = a.writer(EDGE, Route::forward()).unwrap();
    let mut gate = subject.node().start().unwrap().gate([(a.url(), EDGE)], 0).unwrap();
    writer.emit(b"the one link is in use").unwrap();
    gate.next_record().unwrap();

    let late = subject.node().connect_timeout(Duration::from_secs(2)).start().unwrap();
    let refusal = late.gate([(a.url(), EDGE.attempt(1))], 0).unwrap().next_record().unwrap_err();
    assert!(refusal.to_string().contains("as many links as it can"), "{refusal}");
}

/// A refusal is an error that passes, and an address can be listened on again.
pub fn dialling_is_retried_until_the_peer_listens(subject: &Subject) {
    let url = subject.node().listen(subject.url()).start().unwrap().url().to_owned();
    let impatient = subject.node().connect_timeout(Duration::from_millis(100)).start().unwrap();
    let refusal = impatient.gate([(&url, EDGE)], 0).unwrap().next_record().unwrap_err();
    assert!(matches!(refusal.cause(), Cause::Unreachable(_)), "{refusal}");

    let mut gate = subject.node().start().unwrap().gate([(&url, EDGE)], 0).unwrap();
    thread::sleep(Duration::from_millis(100));
    let mut delivery = subject
        .node()
        .listen(url)
        .start()
        .unwrap()
        .writer(EDGE, Route::forward())
        .unwrap()
        .finish()
        .unwrap();
    assert!(gate.next_record().unwrap().is_none());
    delivery.wait().unwrap();
}

/// The survivor hears of it without waiting for a timeout, and takes a new connection.
pub fn a_dead_peer_fails_its_channels_and_returns_every_segment(subject: &Subject) {
    let (a, switches) =
        (subject.node().listen(subject.url()).start().unwrap(), Arc::<Switches>::default());
    let doomed = subject.node_with(&switches).start().unwrap();
    let mut writer = a.writer(EDGE, Route::forward()).unwrap();
    let mut gate = doomed.gate([(a.url(), EDGE)], 0).unwrap();
    while writer.try_emit(&[0; 30_000]).is_ok() {}
    gate.next_record().unwrap();
    switches.dead.store(true, Ordering::Relaxed);
    doomed.poll(Duration::ZERO);
    drop(gate);

    let failure = writer.watch().unwrap().wait().unwrap_err();
    assert!(matches!(failure.cause, Cause::ConnectionLost(_)), "{failure}");
    drop(writer);
    eventually(|| a.usage() == Usage::default());
    transfer(&a, &subject.node().start().unwrap(), EDGE.attempt(1), 1, &mixed(20, 1000));
}

/// Fetches, large and tiny, beside a shuffle on the same connection.
pub fn files_are_sent_with_or_without_a_descriptor(subject: &Subject) {
    let ((_directory, log), switches) = (log_of(100, 50_000), Arc::<Switches>::default());
    let a =
        subject.node_with(&switches).segment_size(8 << 10).listen(subject.url()).start().unwrap();
    let b = subject.node().start().unwrap();
    a.serve_log("log", &log);
    for (attempt, (hidden, max_bytes)) in
        (0..).zip([(false, u32::MAX), (false, 10), (true, u32::MAX)])
    {
        switches.hides_descriptors.store(hidden, Ordering::Relaxed);
        let mut reader = b.log_reader(a.url(), "log", ReadOptions::new().max_bytes(max_bytes));
        thread::scope(|scope| {
            scope.spawn(|| transfer(&a, &b, EDGE.attempt(attempt), 1, &mixed(100, 8000)));
            for number in 0..100 {
                assert!(
                    reader.next_record().unwrap().unwrap().value == Some(&record(number, 50_000))
                );
            }
        });
    }
}

/// A frame that was begun is finished, whatever has become of its file.
pub fn a_file_that_shrinks_spoils_only_its_fetch(subject: &Subject) {
    let ((directory, log), (a, b)) = (log_of(150, 100_000), subject.pair(|node| node));
    a.serve_log("log", &log);
    let mut writer = a.writer(EDGE, Route::forward()).unwrap();
    let mut gate = b.gate([(a.url(), EDGE)], 0).unwrap();
    let mut reader = b.log_reader(a.url(), "log", ReadOptions::new());
    reader.next_record().unwrap();
    fs::File::create(directory.path().join(FileKind::Log.of(0).to_string())).unwrap();

    while let Ok(read) = reader.next_record() {
        let read = read.expect("a cut log has no proper end");
        assert!(read.value == Some(&record(read.offset as usize, 100_000)));
    }
    writer.emit(b"unharmed").unwrap();
    assert_eq!(gate.next_record().unwrap().unwrap().bytes(), b"unharmed");
}
