//! Bad, slow and silent clients cost only their own connections.

use std::io::Write;

use kafka_protocol::messages::*;
use penstock::batch::{BatchBuilder, Compression, NewRecord};
use penstock::log::StandardCodecs;

use crate::support::*;

#[test]
fn a_malformed_or_unknown_request_closes_its_connection() {
    let server = Server::new();
    let mut honest = server.client_of_t();
    let with_body = |key: u8, body: &[u8]| {
        [&(10 + body.len() as u32).to_be_bytes()[..], &[0, key, 0, 1, 0, 0, 0, 0, 255, 255], body]
            .concat()
    };
    let many = [&300_000u32.to_be_bytes()[..], &vec![0; 600_000]].concat();
    for bytes in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0; 4],
        vec![255; 4],
        with_body(3, &i32::MAX.to_be_bytes()),
        with_body(3, &[0, 0, 0, 1, 127, 255]),
        with_body(3, &many),
        with_body(99, &[]),
        framed(13, &MetadataRequest::default()),
    ] {
        let mut client = server.client();
        client.0.write_all(&bytes).unwrap();
        client.assert_is_dismissed();
        assert_eq!(honest.partitions("t"), Ok(1));
    }
}

#[test]
fn a_small_request_cannot_have_a_vast_response() {
    let server = Server::new();
    let (mut client, mut noted, mut request) =
        (server.client_of_t(), commit("g", 1), committed("g"));
    noted.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4096)));
    assert_eq!(client.commit(&noted), 0);
    request.topics.as_mut().unwrap()[0].partition_indexes = vec![0; 200_000];
    client.send(5, &request);
    client.assert_is_dismissed();
}

#[test]
fn a_batch_that_inflates_past_the_limit_is_refused() {
    let (server, value) = (Server::new(), vec![0; 1 << 20]);
    let (mut builder, codecs) =
        (BatchBuilder::new(vec![0; 2 << 20]), &mut StandardCodecs::default());
    builder.push(&NewRecord::new(&value)).unwrap();
    let sound = builder
        .finish_compressed(Compression::Zstd, codecs, |len| vec![0; len].leak())
        .unwrap()
        .bytes()
        .to_vec();
    let mut bomb = [&sound[..61], &sound[61..].repeat(66)].concat();
    mend(&mut bomb);
    let mut client = server.client_of_t();
    assert_eq!((client.produce("t", bomb), client.produce("t", sound)), (Err(10), Ok(0)));
}

#[test]
fn those_who_stall_in_large_requests_lose_the_memory_to_those_who_do_not() {
    let server = Server::with(|it| it.request_memory(8 << 20));
    let mut honest = server.client_of_t();
    let stall = |sent: usize| {
        let mut client = server.client();
        client.0.write_all(&[&(3u32 << 20).to_be_bytes()[..], &vec![0; sent]].concat()).unwrap();
        client
    };
    let (mut polling, mut wide) = (server.client(), fetch("quiet", 0, 500_000));
    polling.partitions("quiet").unwrap();
    wide.topics = vec![wide.topics[0].clone(); 40];
    polling.send(11, &wide);
    let mut announcers: Vec<_> = (0..50).map(|_| stall(0)).collect();
    let (mut largest, _other) = (stall(2_500_000), stall(1_700_000));
    for offset in 0..20 {
        assert_eq!(honest.produce("t", batch(&[0; 1_000_000], None)), Ok(offset));
    }
    largest.assert_is_dismissed();
    honest.produce("quiet", batch(b"news", None)).unwrap();
    assert_eq!(values(&polling.receive(11)).unwrap(), [b"news"]);
    announcers[0].0.write_all(&[0]).unwrap();
}

#[test]
fn clients_that_never_read_their_responses_hold_up_no_other() {
    let server = Server::with(|it| it.threads(1));
    let mut honest = server.client_of_t();
    (0..30).for_each(|_| _ = honest.produce("t", batch(&[7; 1_000_000], None)).unwrap());
    let mut deaf: Vec<_> = (0..8).map(|_| server.client()).collect();
    deaf.iter_mut().for_each(|client| client.send(11, &fetch("t", 0, 0)));
    assert_eq!(honest.fetch("t", 0).unwrap().len(), 30);
    assert_eq!(values(&deaf[0].receive(11)).unwrap().len(), 30);
}

#[test]
fn silent_connections_give_way_and_a_client_that_leaves_a_long_poll_frees_its_place() {
    let server = Server::with(|it| it.connections_max(3));
    let mut first = server.client_of_t();
    let mut silent: Vec<_> = (0..100).map(|_| server.client()).collect();
    let [mut polling, _third] = [(); 2].map(|()| server.client_of_t());
    silent.iter_mut().for_each(Client::assert_is_dismissed);
    server.client().assert_is_dismissed();

    polling.send(11, &fetch("t", 0, 500_000));
    polling.0.shutdown(std::net::Shutdown::Write).unwrap();
    polling.assert_is_dismissed();
    assert_eq!(first.partitions("t"), Ok(1));
}
