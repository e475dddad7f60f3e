//! Rebalances, step by step.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupResponse};

use crate::support::*;

const ILLEGAL_GENERATION: i16 = 22;
const UNKNOWN_MEMBER: i16 = 25;
const REBALANCING: i16 = 27;

fn patient(member: &str, protocols: &[&str]) -> JoinGroupRequest {
    join("g", member, protocols).with_rebalance_timeout_ms(60_000)
}

fn until_heartbeats_get(code: i16, client: &mut Client, member: &JoinGroupResponse) {
    let mut tries = 0..6000;
    while client.call(3, &heartbeat("g", member)).error_code != code {
        tries.next().expect("it never came");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[test]
fn a_newcomer_starts_a_rebalance_that_fences_the_old_generation() {
    let server = Server::new();
    let (mut a, mut b) = (server.client_of_t(), server.client());
    let old = a.call(5, &patient("", &["sticky", "range"]));
    a.call(3, &sync("g", &old));
    assert_eq!(b.call(5, &patient("", &["other"])).error_code, 23);
    assert_eq!(b.call(5, &patient("stranger", &["range"])).error_code, UNKNOWN_MEMBER);
    assert_eq!(b.call(5, &patient("", &["range"]).with_session_timeout_ms(1)).error_code, 26);
    b.send(5, &patient("", &["range"]));
    until_heartbeats_get(REBALANCING, &mut a, &old);
    let by = |it: &JoinGroupResponse| {
        commit("g", 1)
            .with_member_id(it.member_id.clone())
            .with_generation_id_or_member_epoch(it.generation_id)
    };
    assert_eq!((a.commit(&by(&old)), a.commit(&commit("g", 2))), (0, UNKNOWN_MEMBER));

    let leader = a.call(5, &patient(&old.member_id, &["sticky", "range"]));
    let follower: JoinGroupResponse = b.receive(5);
    assert_eq!(
        (leader.members.len(), follower.members.len(), leader.protocol_name.as_deref()),
        (2, 0, Some("range"))
    );
    assert_eq!((a.commit(&by(&old)), a.commit(&by(&leader))), (ILLEGAL_GENERATION, REBALANCING));
    b.send(3, &sync("g", &follower));
    assert_eq!(a.call(3, &sync("g", &leader)).assignment, leader.member_id.as_bytes());
    assert_eq!(b.receive::<SyncGroupResponse>(3).assignment, follower.member_id.as_bytes());
    assert_eq!(b.commit(&by(&follower)), 0);
}

#[test]
fn a_member_that_does_not_join_again_or_a_leader_that_does_not_assign_is_out() {
    let server = Server::new();
    let (mut a, mut b) = (server.client(), server.client());
    let hasty = join("g", "", &["range"]).with_rebalance_timeout_ms(1000);
    let deaf = a.call(5, &hasty);
    a.call(3, &sync("g", &deaf));
    let lazy = b.call(5, &hasty);
    assert_eq!((&lazy.leader, lazy.members.len()), (&lazy.member_id, 1));
    assert_eq!(a.call(3, &heartbeat("g", &deaf)).error_code, UNKNOWN_MEMBER);
    until_heartbeats_get(UNKNOWN_MEMBER, &mut b, &lazy);
}

#[test]
fn a_client_that_leaves_before_it_has_an_id_gets_no_partitions() {
    let server = Server::new();
    let (mut a, mut gone) = (server.client(), server.client());
    let first = a.call(5, &patient("", &["range"]));
    gone.send(5, &patient("", &["range"]));
    until_heartbeats_get(REBALANCING, &mut a, &first);
    gone.0.shutdown(std::net::Shutdown::Write).unwrap();
    gone.assert_is_dismissed();
    assert_eq!(a.call(5, &patient(&first.member_id, &["range"])).members.len(), 1);
}

#[test]
fn a_static_member_that_restarts_fences_its_former_self() {
    let server = Server::new();
    let (mut client, instance) = (server.client(), Some(text("i")));
    let request = patient("", &["range"]).with_group_instance_id(instance.clone());
    let [old, new] = [(); 2].map(|()| client.call(5, &request));
    let codes = [&old, &new].map(|it| {
        client.call(3, &heartbeat("g", it).with_group_instance_id(instance.clone())).error_code
    });
    assert_eq!((codes, new.members.len()), ([82, 0], 1));
}
