//! A retried batch is stored once, whatever happened in between.

use std::fs;

use penstock::batch::{BatchBuilder, NewRecord, ProducerStamp};
use penstock::log::{Durability, Log};

use crate::support::*;

const OUT_OF_ORDER: i16 = 45;

#[test]
fn a_restart_remembers_with_a_snapshot_a_torn_one_or_none() {
    let mut server = Server::new();
    let (mut client, large) = (server.client_of_t(), vec![0; 1_000_000]);
    assert_eq!(client.produce("t", batch(b"early", Some((1, 0)))), Ok(0));
    (0..70)
        .for_each(|sequence| _ = client.produce("t", batch(&large, Some((2, sequence)))).unwrap());
    let path = server.root.path().join("t-0/penstock.producers");
    let snapshot = fs::read(&path).unwrap();
    for kept in [snapshot.len(), snapshot.len() - 1, 0] {
        server.endpoint.close().unwrap();
        fs::write(&path, &snapshot[..kept]).unwrap();
        let mut client = server.restart();
        assert_eq!(client.produce("t", batch(b"early", Some((1, 0)))), Ok(0));
        assert_eq!(client.produce("t", batch(b"gap", Some((1, 2)))), Err(OUT_OF_ORDER));
        for sequence in 65..70 {
            assert_eq!(
                client.produce("t", batch(&large, Some((2, sequence)))),
                Ok(i64::from(sequence) + 1)
            );
        }
        assert_eq!(client.fetch("t", 71), Ok(vec![]));
    }

    // The snapshot is now ahead of the log, and later the log has grown past it again.
    server.endpoint.close().unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(path.parent().unwrap()).unwrap();
    log.truncate(3).unwrap();
    log.append(&[NewRecord::new(b""); 100]).unwrap();
    drop(log);
    assert_eq!(server.restart().produce("t", batch(b"", Some((2, 2)))), Ok(103));
}

#[test]
fn a_batch_that_the_program_truncated_away_is_stored_again() {
    let server = Server::new();
    let log =
        Log::builder(Durability::OperatingSystem).open(server.root.path().join("t-0")).unwrap();
    server.endpoint.serve("t", [log.clone()]).unwrap();
    let mut client = server.client();
    (0..2)
        .for_each(|sequence| _ = client.produce("t", batch(b"old", Some((1, sequence)))).unwrap());
    log.truncate(1).unwrap();
    assert_eq!(client.produce("t", batch(b"new", Some((1, 1)))), Ok(1));
    assert_eq!(client.fetch("t", 0).unwrap(), [b"old", b"new"]);
}

#[test]
fn a_crowd_of_passing_producers_does_not_displace_a_busy_one() {
    let server = Server::new();
    let mut client = server.client_of_t();
    for round in 0..10 {
        let offset = client.produce("t", batch(b"", Some((0, round))));
        for id in 1..=1000 {
            client.send(
                8,
                &produce("t", batch(b"", Some((i64::from(round) * 1000 + id, 0)))).with_acks(0),
            );
        }
        assert_eq!(client.produce("t", batch(b"", Some((0, round)))), offset);
    }
}

#[test]
fn a_first_batch_that_could_not_be_stored_is_not_overtaken() {
    let server = Server::new();
    let (mut client, obstacle) =
        (server.client_of_t(), server.root.path().join("t-0/penstock.checkpoint"));
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(client.produce("t", batch(b"first", Some((1, 0)))), Err(56));
    fs::remove_dir(&obstacle).unwrap();
    let answers = [1, 0, 1].map(|sequence| client.produce("t", batch(b"", Some((1, sequence)))));
    assert_eq!(answers, [Err(OUT_OF_ORDER), Ok(0), Ok(1)]);
}

#[test]
fn a_duplicate_is_answered_only_once_the_original_is_durable() {
    let server = Server::new();
    let log =
        Log::builder(Durability::OperatingSystem).open(server.root.path().join("t-0")).unwrap();
    server.endpoint.serve("t", [log.clone()]).unwrap();
    let mut client = server.client();
    assert_eq!((client.produce("t", batch(b"", Some((1, 0)))), log.durable_offset()), (Ok(0), 0));
    assert_eq!((client.produce("t", batch(b"", Some((1, 0)))), log.durable_offset()), (Ok(0), 1));

    // Nothing that a stopped log shows is taken on trust.
    log.close().unwrap();
    assert_eq!(client.produce("t", batch(b"", Some((1, 0)))), Err(56));
}

#[test]
fn a_batch_that_retention_has_deleted_is_still_known_after_a_restart() {
    let logs = Log::builder(Durability::OperatingSystem).segment_bytes(1).retention_bytes(1);
    let mut server = Server::with(|it| it.logs(logs));
    let mut client = server.client_of_t();
    assert_eq!(client.produce("t", batch(b"once", Some((1, 0)))), Ok(0));
    assert_eq!(client.produce("t", batch(b"other", None)), Ok(1));
    // A kill at this moment would find it too.
    assert!(server.root.path().join("t-0/penstock.producers").exists());
    let mut client = server.restart();
    assert_eq!(client.fetch("t", 0), Err(1));
    assert_eq!(client.produce("t", batch(b"once", Some((1, 0)))), Ok(0));
}

#[test]
fn the_transactions_of_a_sink_do_not_displace_a_producer() {
    let mut server = Server::new();
    assert_eq!(server.client_of_t().produce("t", batch(b"once", Some((1, 0)))), Ok(0));
    server.endpoint.close().unwrap();
    let log = Log::builder(Durability::OperatingSystem).open(server.root.path().join("t-0"));
    let log = log.unwrap();
    // A sink takes another id for each transaction that is pending. These are more than are kept.
    for id in 2..9000 {
        let mut builder = BatchBuilder::new([0; 128]);
        builder.producer(ProducerStamp { id, epoch: 0, sequence: 0 }).transactional();
        builder.push(&NewRecord::new(b"result")).unwrap();
        log.append_batch(&builder.finish().unwrap()).unwrap();
    }
    drop(log);
    assert_eq!(server.restart().produce("t", batch(b"once", Some((1, 0)))), Ok(0));
}
