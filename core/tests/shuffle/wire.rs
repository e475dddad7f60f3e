//! What a real node says to a scripted peer, and what it does about one that breaks the protocol.

use std::task::Poll;

use penstock_core::transport::ByteStream;
use penstock_core::*;
use penstock_simulator::Cluster;

use crate::peer::*;
use crate::support::*;

/// With FLINK-11082: an open segment counts as backlog only once it has been flushed.
#[test]
fn a_producer_sends_against_credit_with_sequence_and_backlog() {
    let mut peer = Peer::connect();
    let mut partition = peer.pair.partition(EDGE, Route::forward());
    (0..2).for_each(|_| partition.try_emit(&SEGMENT).unwrap());
    partition.try_emit(b"open").unwrap();
    let long = [&le![192u8, 256u32][..], &SEGMENT].concat();
    let data = |sequence: u32, backlog: u32| le![DATA, 9u64, sequence, backlog, 0u8];

    peer.send(&Peer::request(9, 1), &[]);
    assert_eq!(peer.receive(), [(data(0, 1), long.clone())]);
    partition.flush().unwrap();
    assert_eq!(peer.receive(), []);
    peer.send(&le![CREDIT, 9u64, 2u32], &[]);
    assert_eq!(peer.receive(), [(data(1, 1), long), (data(2, 0), b"\x04open".to_vec())]);

    let mut delivery = partition.finish().unwrap();
    assert_eq!(peer.receive(), [(le![END, 9u64, 3u32], vec![])]);
    peer.send(&le![ACKNOWLEDGE, 9u64, 0u32], &[]);
    assert_eq!(outcome(&mut delivery), Poll::Ready(Ok(())));
}

#[test]
fn a_consumer_grants_credit_for_the_backlog_and_acknowledges_the_end() {
    let (mut peer, mut reader, channel) = Peer::produce();
    peer.send(&le![DATA, channel, 0u32, 5u32, 0u8], b"\x02hi");
    assert_eq!(peer.receive(), [(le![CREDIT, channel, 6u32], vec![])]);
    peer.send(&le![END, channel, 1u32], &[]);
    assert_eq!(peer.pair.payloads(&mut reader), [b"hi"]);
    assert_eq!(peer.receive(), [(le![ACKNOWLEDGE, channel, 0u32], vec![])]);
}

#[test]
fn a_gap_a_repeat_or_an_end_inside_a_record_fails_the_channel() {
    for (first, kind, sequence) in
        [(&b"\0"[..], DATA, 2u32), (b"\0", DATA, 0), (b"\0", END, 2), (b"\x05cut", END, 1)]
    {
        let (mut peer, mut reader, channel) = Peer::produce();
        peer.send(&le![DATA, channel, 0u32, 0u32, 0u8], first);
        match kind {
            DATA => peer.send(&le![DATA, channel, sequence, 0u32, 0u8], b"\0"),
            _ => peer.send(&le![END, channel, sequence], &[]),
        }
        assert!(matches!(peer.pair.failure(&mut reader), Some(Cause::Protocol(_))));
        assert_eq!(peer.receive().pop().unwrap().0[..10], le![CANCEL, channel, PROTOCOL_BROKEN]);
    }
}

#[test]
fn data_beyond_credit_costs_the_connection() {
    let (mut peer, mut reader, channel) = Peer::produce();
    let data = |sequence: u32| Peer::train(&le![DATA, channel, sequence, 0u32, 0u8], b"\0");
    peer.write(&[data(0), data(1), data(2)].concat());
    peer.assert_is_dismissed();
    assert!(matches!(peer.pair.failure(&mut reader), Some(Cause::Protocol(_))));
    drop(reader);
    peer.pair.assert_nothing_is_held();
}

#[test]
fn a_shuffle_on_the_same_node_carries_on_past_data_beyond_credit() {
    let (mut peer, offended, channel) = Peer::produce();
    peer.pair.b = peer.pair.cluster.start("honest", Cluster::config(16));
    let mut partition = peer.pair.partition(OTHER, Route::forward());
    let mut reader = peer.pair.gate(&[(OTHER, 0)]);
    say(&mut partition, "before");
    assert_eq!(peer.pair.payloads(&mut reader), [b"before"]);
    let data = |sequence: u32| Peer::train(&le![DATA, channel, sequence, 0u32, 0u8], b"\0");
    peer.write(&[data(0), data(1), data(2)].concat());
    peer.assert_is_dismissed();
    say(&mut partition, "after");
    assert_eq!(peer.pair.payloads(&mut reader), [b"after"]);
    drop((offended, partition, reader));
    peer.pair.assert_nothing_is_held();
}

#[test]
fn each_refused_request_gets_its_answer_whatever_its_name() {
    let mut peer = Peer::connect();
    let limit = u64::from(peer.pair.a.limits().requests);
    (0..limit).for_each(|channel| peer.send(&Peer::request(channel, 1), &[]));

    // The answers to the first few thousand fill the connection, since nothing reads them.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut names: Vec<_> = (limit..5000).chain((6000..9000).rev().step_by(3)).collect();
    names.extend((0..80).map(|_| rng.u64(..)));
    names.iter().for_each(|&channel| peer.send(&Peer::request(channel, 1), &[]));

    let answers = peer.receive();
    assert_eq!(answers.len(), names.len());
    for ((head, _), channel) in answers.iter().zip(names) {
        assert_eq!(head[..10], le![FAIL, channel, TOO_MANY_REQUESTS]);
    }
}

#[test]
fn a_later_version_is_served_if_it_still_speaks_this_one() {
    let mut peer = Peer::greet([1, 9]);
    assert_eq!(peer.receive().len(), 1);
    assert_eq!(peer.pair.a.usage().links, 1);
    Peer::greet([2, 9]).assert_is_dismissed();
}

#[test]
fn a_stranger_learns_neither_the_token_nor_the_name() {
    let mut config = Cluster::config(16);
    config.token = Token::new(b"secret").unwrap();
    for (token, answer) in [(b"secret", 1), (b"secreT", GOODBYE)] {
        let pair = Pair::new(config.clone(), Cluster::config(16));
        let mut peer = Peer { stream: pair.cluster.network().dial("peer", "a").unwrap(), pair };
        assert_eq!(peer.receive(), []);
        let numbers = le![1u16, 1u16, 0u64, 256u32, 30_000u32, 1u64, 4u8, 6u8];
        peer.send(&[&[1][..], b"PENSTOCK", &numbers, b"peer", token].concat(), &[]);
        let [(head, _)] = &peer.receive()[..] else { panic!("one frame") };
        let says = |text: &[u8]| head.windows(text.len()).any(|window| window == text);
        assert_eq!((head[0], says(b"secret"), says(b"sim://a")), (answer, false, answer == 1));
    }
}

#[test]
fn frames_out_of_place_cost_the_connection() {
    let mut rude = Peer::dial();
    rude.send(&Peer::request(1, 1), &[]);
    rude.assert_is_dismissed();
    for second in [Peer::request(1, 1), le![ACKNOWLEDGE, 1u64, 0u32], le![CREDIT, 1u64], vec![99]] {
        let mut peer = Peer::connect();
        peer.send(&Peer::request(1, 1), &[]);
        peer.send(&second, &[]);
        peer.assert_is_dismissed();
    }
}

#[test]
fn garbage_and_oversized_payloads_close_the_connection() {
    let oversized = Peer::train(&le![DATA, 0u64, 0u32, 0u32, 0u8], &[0; 321]);
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &oversized] {
        let mut peer = Peer::connect();
        peer.write(bytes);
        assert_eq!(peer.stream.read(&mut [&mut [0]]), Poll::Ready(Ok(0)));
        peer.pair.assert_nothing_is_held();
    }
}

#[test]
fn a_node_offers_several_connections_by_a_feature_bit_and_a_count_after_the_token() {
    let mut config = penstock_simulator::Cluster::config(32);
    config.spread_schemes = &["sim"];
    let pair = Pair::new(config.clone(), config);
    let mut peer = Peer { stream: pair.cluster.network().dial("peer", "a").unwrap(), pair };
    // This peer sets no feature bit, as a node of version 0.1 does not.
    peer.send_hello([1, 1], b"peer");
    let [(hello, _)] = &peer.receive()[..] else { panic!("one hello") };
    assert!(hello.starts_with(&[&b"\x01PENSTOCK"[..], &le![1u16, 1u16, 1u64 | 2 | 8]].concat()));
    assert!(hello.ends_with(b"\x07\0sim://a\x01"));
}

#[test]
fn a_peer_without_the_feature_bit_is_told_of_a_batch_edge_in_words() {
    let mut peer = Peer::connect();
    peer.pair.a.refuse(PartitionId::new("edge", 0), Cause::Batch).unwrap();
    let request = le![REQUEST, 7u64, 0u32, 1u32, 0u32, 0u32, 0u32, 0u64];
    peer.send(&[&request[..], b"edge"].concat(), &[]);
    let words = Cause::Batch.to_string();
    let [(fail, _)] = &peer.receive()[..] else { panic!("one frame") };
    assert_eq!(*fail, [&le![FAIL, 7u64, 0u8, 0u64, 0u64][..], words.as_bytes()].concat());
}
