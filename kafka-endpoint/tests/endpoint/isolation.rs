//! What a consumer of committed records gets of a sink's transactions.

use std::time::Duration;

use kafka_protocol::messages::*;
use penstock::batch::NewRecord;
use penstock::log::{Durability, Log};

use crate::support::*;

fn committed_fetch(offset: i64, wait: i32) -> FetchRequest {
    fetch("t", offset, wait).with_isolation_level(1)
}

/// The log's end as a consumer with this isolation level has it.
fn end(client: &mut Client, level: i8) -> i64 {
    use list_offsets_request::*;
    let partitions = vec![ListOffsetsPartition::default().with_timestamp(-1)];
    let topic = ListOffsetsTopic::default().with_name(text("t")).with_partitions(partitions);
    let request = ListOffsetsRequest::default().with_topics(vec![topic]);
    client.call(8, &request.with_isolation_level(level)).topics[0].partitions[0].offset
}

/// The log's end as a consumer of uncommitted records has it, and as one of committed ones does.
fn ends(client: &mut Client) -> [i64; 2] {
    [0, 1].map(|level| end(client, level))
}

#[test]
fn a_waiting_fetch_is_answered_when_a_transaction_ends_and_no_sooner() {
    let server = Server::new();
    let log =
        Log::builder(Durability::OperatingSystem).open(server.root.path().join("t-0")).unwrap();
    server.endpoint.serve("t", [log.clone()]).unwrap();
    let (mut consumer, mut other, mut sink) =
        (server.client(), server.client(), log.sink(None).unwrap());

    consumer.send(12, &committed_fetch(0, 600_000));
    sink.append(&NewRecord::new(b"kept")).unwrap();
    let checkpoint = sink.prepare(1).unwrap();
    assert_eq!(other.produce("t", batch(b"held back", None)), Ok(1));
    assert_eq!((ends(&mut other), other.fetch("t", 0).unwrap().len()), ([2, 0], 2));
    std::thread::sleep(Duration::from_millis(200));
    sink.commit(1).unwrap();
    let response: FetchResponse = consumer.receive(12);
    assert_eq!(values(&response).unwrap(), [&b"kept"[..], b"held back"]);
    assert_eq!(response.responses[0].partitions[0].aborted_transactions, Some(Vec::new()));
    assert_eq!(ends(&mut other), [3, 3]);

    consumer.send(12, &committed_fetch(3, 600_000));
    sink.append(&NewRecord::new(b"taken back")).unwrap();
    sink.prepare(2).unwrap();
    drop(sink);
    log.sink(Some(checkpoint)).unwrap();
    let partition = consumer.receive::<FetchResponse>(12).responses.remove(0).partitions.remove(0);
    let aborted = partition.aborted_transactions.unwrap();
    assert_eq!((partition.last_stable_offset, aborted.len(), aborted[0].first_offset), (5, 1, 3));
}

#[test]
fn the_committed_end_of_a_log_that_another_program_writes_is_up_to_date() {
    let mut server = Server::new();
    let log =
        Log::builder(Durability::OperatingSystem).open(server.root.path().join("t-0")).unwrap();
    let mut client = server.restart();
    let mut sink = log.sink(None).unwrap();
    for checkpoint in 1..=3 {
        sink.append(&NewRecord::new(b"result")).unwrap();
        sink.prepare(checkpoint).unwrap();
        sink.commit(checkpoint).unwrap();
        // Each transaction has one record and its marker.
        assert_eq!(end(&mut client, 1), 2 * checkpoint.cast_signed());
    }
}
