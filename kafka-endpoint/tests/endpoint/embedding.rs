//! Logs that the embedding program writes itself.

use penstock::batch::NewRecord;
use penstock::log::{Durability, Log};
use penstock::logged::{LoggedOptions, Restore};
use penstock::{Event, Node, PartitionId, Route};
use penstock_kafka::{Endpoint, Error};

use crate::support::*;

const READ_ONLY: i16 = 29;
const LONG: i32 = 500_000;

#[test]
fn the_program_and_its_clients_share_a_log() {
    let (server, elsewhere) = (Server::new(), tempfile::tempdir().unwrap());
    let log = Log::builder(Durability::EachAppend).open(elsewhere.path().join("own-0")).unwrap();
    server.endpoint.serve("t", [log.clone()]).unwrap();
    let (mut client, mut waiting) = (server.client_of_t(), server.client());
    waiting.send(11, &fetch("t", 0, LONG));
    assert!(client.fetch("t", 0).unwrap().is_empty());
    log.append(&[NewRecord::new(b"ours")]).unwrap();
    assert_eq!(values(&waiting.receive(11)).unwrap(), [b"ours"]);
    assert_eq!((client.produce("t", batch(b"theirs", None)), log.durable_offset()), (Ok(1), 2));
    assert_eq!(client.delete("t"), READ_ONLY);

    waiting.send(11, &fetch("t", 2, LONG));
    server.endpoint.stop_serving("t");
    assert_eq!(values(&waiting.receive(11)), Err(3));
    server.endpoint.serve("t", [log.clone()]).unwrap();
    server.endpoint.close().unwrap();
    assert_eq!(log.append(&[NewRecord::new(b"still ours")]).unwrap(), 2..3);
}

#[test]
fn a_logged_edge_is_only_read_whether_it_is_lent_or_found() {
    let (server, node) = (Server::new(), Node::builder().start().unwrap());
    let options = LoggedOptions::new(server.root.path(), Restore::Nothing);
    let (mut writer, edge) =
        node.logged_writer(PartitionId::new("e", 0), Route::rebalance(2), options).unwrap();
    server.endpoint.serve_read_only("lent", [edge.log(0).clone()]).unwrap();
    let mut client = server.client();
    assert_eq!(client.partitions("e.0"), Ok(2));
    for (offset, topic) in [(0, "lent"), (1, "e.0")] {
        client.send(11, &fetch(topic, offset, LONG));
        writer.emit_to(0, b"record").unwrap();
        assert_eq!(values(&client.receive(11)).unwrap(), [b"record"]);
        assert_eq!(client.produce(topic, batch(b"", None)), Err(READ_ONLY));
    }
    writer.emit_event(Event::Watermark(1)).unwrap();
    writer.finish().unwrap().wait().unwrap();
    drop(edge);
    assert_eq!(
        (client.produce("e.0", batch(b"", None)), client.delete("e.0")),
        (Err(READ_ONLY), READ_ONLY)
    );
    assert_eq!(client.fetch("e.0", 0).unwrap().len(), 2);
}

#[test]
fn a_log_is_written_once_another_writer_has_let_go() {
    let server = Server::new();
    let log = Log::builder(Durability::EachAppend).open(server.root.path().join("t-0")).unwrap();
    let (mut client, mut waiting) = (server.client_of_t(), server.client());
    waiting.send(11, &fetch("t", 0, LONG));
    assert_eq!(
        (client.produce("t", batch(b"early", None)), client.delete("t")),
        (Err(READ_ONLY), READ_ONLY)
    );
    drop(log);
    assert_eq!(client.produce("t", batch(b"late", None)), Ok(0));
    assert_eq!(values(&waiting.receive(11)).unwrap(), [b"late"]);
}

#[tokio::test]
async fn it_opens_and_closes_inside_a_runtime_of_the_programs() {
    let server = Server::with(|it| it.advertise("[::1]:9092"));
    let brokers =
        server.client().call(8, &kafka_protocol::messages::MetadataRequest::default()).brokers;
    assert_eq!((&*brokers[0].host, brokers[0].port), ("::1", 9092));
    server.endpoint.close().unwrap();
    assert!(matches!(server.endpoint.listen("127.0.0.1:0"), Err(Error::Closed)));
}

#[test]
fn mistakes_are_refused_at_the_start() {
    let server = Server::new();
    let again = || Endpoint::builder(&server.root);
    assert!(matches!(again().open(), Err(Error::Log(penstock::log::Error::Locked(_)))));
    for settings in
        [again().partitions(0), again().advertise("host"), again().request_memory(1 << 20)]
    {
        assert!(matches!(settings.open(), Err(Error::Invalid(_))));
    }
    assert!(matches!(server.endpoint.serve("t", []), Err(Error::Invalid(_))));
    assert!(matches!(
        server.endpoint.listen(&server.address.to_string()),
        Err(Error::Listen { .. })
    ));
}
