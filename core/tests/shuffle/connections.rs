//! Dialling, sharing and losing connections.

use penstock_core::*;
use penstock_simulator::Cluster;

use crate::support::*;

fn gate_on(node: &Exchange, url: &str, id: PartitionId) -> Reader {
    Reader::new(node.gate(&[Source::new(url, id, 0)], GateOptions::new()).unwrap())
}

fn send_one(node: &Exchange, id: PartitionId) {
    let mut partition = node.partition(id, Route::forward(), UNTIMED).unwrap();
    partition.try_emit(b"one").unwrap();
    partition.finish().unwrap();
}

#[test]
fn a_consumer_keeps_dialling_until_its_producer_starts() {
    let mut pair = Pair::remote();
    let mut reader = gate_on(&pair.b, "sim://late", EDGE);
    pair.cluster.advance(50 * SECOND);
    send_one(&pair.cluster.start("late", Cluster::config(4)), EDGE);
    pair.cluster.advance(SECOND);
    assert_eq!(pair.payloads(&mut reader), [b"one"]);
}

/// FLINK-18821.
#[test]
fn every_channel_that_shares_a_failed_connect_hears_of_it() {
    let mut pair = Pair::remote();
    let first = gate_on(&pair.b, "sim://nobody", EDGE);
    pair.cluster.advance(30 * SECOND);
    let second = gate_on(&pair.b, "sim://nobody", OTHER);
    for mut reader in [first, second] {
        assert_eq!(pair.failure(&mut reader), None);
        pair.cluster.advance(31 * SECOND);
        assert_eq!(pair.failure(&mut reader), Some(Cause::Unreachable(Detail::new("refused"))));
    }
    pair.cluster.advance(SECOND);
    assert_eq!(pair.b.usage(), Usage::default());
}

#[test]
fn a_url_that_can_never_work_fails_at_once() {
    let mut pair = Pair::remote();
    for url in ["pigeon://a", "a:7000"] {
        let mut reader = gate_on(&pair.b, url, EDGE);
        assert!(matches!(pair.failure(&mut reader), Some(Cause::Unreachable(_))), "{url}");
    }
}

#[test]
fn one_connection_carries_channels_both_ways_whichever_end_dialled() {
    let mut pair = Pair::remote();
    pair.a.keep_connected("sim://b").unwrap();
    pair.cluster.settle();
    for (from, to) in [(pair.a.clone(), pair.b.clone()), (pair.b.clone(), pair.a.clone())] {
        for id in [EDGE, OTHER] {
            send_one(&from, id);
            assert_eq!(pair.payloads(&mut gate_on(&to, from.name(), id)), [b"one"]);
        }
    }
    assert_eq!(pair.cluster.network().connections_made(), 1);
}

#[test]
fn two_nodes_may_dial_each_other_at_once() {
    let mut pair = Pair::remote();
    send_one(&pair.a, EDGE);
    send_one(&pair.b, EDGE);
    for mut reader in [gate_on(&pair.a, "sim://b", EDGE), gate_on(&pair.b, "sim://a", EDGE)] {
        assert_eq!(pair.payloads(&mut reader), [b"one"]);
    }
}

#[test]
fn heartbeats_keep_an_idle_link_alive_under_the_shorter_timeout() {
    let mut impatient = Cluster::config(4);
    impatient.peer_timeout = SECOND;
    let mut pair = Pair::new(Cluster::config(4), impatient);
    let mut partition = pair.partition(EDGE, Route::forward());
    let mut reader = pair.gate(&[(EDGE, 0)]);
    pair.cluster.advance(600 * SECOND);
    partition.try_emit(&SEGMENT).unwrap();
    assert_eq!(pair.payloads(&mut reader), [SEGMENT]);
}

#[test]
fn a_lost_connection_fails_both_ends_and_the_next_attempt_gets_a_new_one() {
    for silent in [false, true] {
        let mut pair = Pair::remote();
        let mut partition = pair.partition(EDGE, Route::forward());
        let mut reader = pair.gate(&[(EDGE, 0)]);
        fill(&mut partition, 0);
        if silent {
            pair.cluster.network().silence("a", "b");
            pair.cluster.advance(29 * SECOND);
            assert_eq!(pair.failure(&mut reader), None);
        } else {
            pair.cluster.network().cut("a", "b");
        }
        pair.cluster.advance(SECOND);
        let cause =
            if silent { Cause::PeerSilent } else { Cause::ConnectionLost(Detail::new("reset")) };
        assert_eq!(pair.failure(&mut reader), Some(cause));
        assert_eq!(emit_failure(partition.try_emit(b"x")), Some(cause));
        drop((partition, reader));
        pair.assert_nothing_is_held();

        send_one(&pair.a, EDGE.attempt(1));
        let mut reader = pair.gate(&[(EDGE.attempt(1), 0)]);
        pair.cluster.advance(SECOND);
        assert_eq!(pair.payloads(&mut reader), [b"one"]);
    }
}

#[test]
fn a_restarted_producer_does_not_continue_an_old_channel() {
    let mut pair = Pair::remote();
    let partition = pair.partition(EDGE, Route::forward());
    let mut reader = pair.gate(&[(EDGE, 0)]);
    pair.cluster.kill("a");
    drop(partition);
    send_one(&pair.cluster.start("a", Cluster::config(4)), EDGE);
    pair.cluster.advance(SECOND);
    assert!(pair.read(&mut reader).is_empty());
    assert!(matches!(reader.failures[0].cause, Cause::ConnectionLost(_)));
}

#[test]
fn idle_links_make_room_for_new_ones_on_either_side() {
    let mut pair = Pair::remote();
    for number in 0..10 {
        let other = pair.cluster.start(&number.to_string(), Cluster::config(4));
        for (from, to) in [(other.clone(), pair.b.clone()), (pair.a.clone(), other)] {
            send_one(&from, EDGE);
            let mut reader = gate_on(&to, from.name(), EDGE);
            pair.cluster.advance(2 * SECOND);
            assert_eq!(pair.payloads(&mut reader), [b"one"]);
        }
    }
}

#[test]
fn a_request_that_crosses_the_closing_of_an_idle_link_is_made_again() {
    let mut single = Cluster::config(4);
    single.limits.links = 1;
    let mut pair = Pair::new(single, Cluster::config(4));
    let c = pair.cluster.start("c", Cluster::config(4));
    [EDGE, OTHER].into_iter().for_each(|id| send_one(&pair.a, id));
    let mut first = pair.gate(&[(EDGE, 0)]);
    assert_eq!(pair.payloads(&mut first), [b"one"]);
    pair.cluster.advance(2 * SECOND);

    send_one(&c, EDGE);
    for mut reader in [gate_on(&pair.a, "sim://c", EDGE), gate_on(&pair.b, "sim://a", OTHER)] {
        pair.cluster.advance(2 * SECOND);
        assert_eq!(pair.payloads(&mut reader), [b"one"]);
    }
}

#[test]
fn a_node_whose_links_are_all_busy_says_so() {
    let mut single = Cluster::config(4);
    single.limits.links = 1;
    let mut pair = Pair::new(single, Cluster::config(4));
    let _busy = (pair.partition(EDGE, Route::forward()), pair.gate(&[(EDGE, 0)]));
    let refused = pair.a.gate(&[Source::new("sim://c", EDGE, 0)], GateOptions::new());
    assert!(matches!(refused, Err(OpenError::OutOfSlots { table: "links", .. })));
    let mut reader = gate_on(&pair.cluster.start("c", Cluster::config(4)), "sim://a", OTHER);
    pair.cluster.advance(61 * SECOND);
    assert!(pair.failure(&mut reader).unwrap().to_string().contains("as many links as it can"));
}

#[test]
fn a_gate_that_dials_once_waits_for_a_busy_node_and_not_for_a_missing_one() {
    let mut single = Cluster::config(4);
    single.limits.links = 1;
    let mut pair = Pair::new(single, Cluster::config(4));
    let busy = (pair.partition(EDGE, Route::forward()), pair.gate(&[(EDGE, 0)]));
    send_one(&pair.a, OTHER);
    let c = pair.cluster.start("c", Cluster::config(4));
    let [mut waiting, mut lost] = ["sim://a", "sim://missing"].map(|url| {
        Reader::new(c.gate(&[Source::new(url, OTHER, 0)], GateOptions::new().dial_once()).unwrap())
    });
    pair.cluster.advance(2 * SECOND);
    assert!(matches!(pair.failure(&mut lost), Some(Cause::Unreachable(_))));
    assert_eq!(pair.failure(&mut waiting), None);
    drop(busy);
    pair.cluster.advance(2 * SECOND);
    assert_eq!(pair.payloads(&mut waiting), [b"one"]);
}

#[test]
fn only_a_node_with_the_same_token_is_served() {
    let config = |secret: &[u8]| {
        let mut config = Cluster::config(16);
        config.token = Token::new(secret).unwrap_or(Token::NONE);
        config
    };
    for (ours, theirs) in [("red", "blue"), ("red", ""), ("", "red"), ("red", "red\0")] {
        let mut pair = Pair::new(config(ours.as_bytes()), config(theirs.as_bytes()));
        send_one(&pair.a, EDGE);
        let mut stranger = gate_on(&pair.b, "sim://a", EDGE);
        assert_eq!(pair.failure(&mut stranger), Some(Cause::WrongToken), "{ours:?}, {theirs:?}");
        let member = pair.cluster.start("member", config(ours.as_bytes()));
        assert_eq!(pair.payloads(&mut gate_on(&member, "sim://a", EDGE)), [b"one"]);
    }
}

#[test]
fn silent_connections_give_way_to_a_peer_and_are_closed_in_time() {
    let mut pair = Pair::remote();
    let dial = |_| {
        let stream = pair.cluster.network().dial("stranger", "a").unwrap();
        pair.cluster.settle();
        stream
    };
    let _silent: Vec<_> = (0..100).map(dial).collect();
    send_one(&pair.a, EDGE);
    assert_eq!(pair.payloads(&mut gate_on(&pair.b, "sim://a", EDGE)), [b"one"]);
    pair.cluster.advance(11 * SECOND);
    assert_eq!(pair.a.usage().links, 1);
}
