//! Rebalances, step by step, and what a restart leaves of a group.

use std::fs;
use std::path::PathBuf;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupResponse};

use crate::support::*;

const ILLEGAL_GENERATION: i16 = 22;
const UNKNOWN_MEMBER: i16 = 25;
const REBALANCING: i16 = 27;

fn patient(member: &str, protocols: &[&str]) -> JoinGroupRequest {
    join("g", member, protocols)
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

/// A consumer's subscription to one topic whose name is one letter.
fn subscribed(topic: u8, instance: &str) -> JoinGroupRequest {
    let mut request = patient("", &["range"]).with_group_instance_id(Some(text(instance)));
    request.protocols[0].metadata = vec![0, 0, 0, 0, 0, 1, 0, 1, topic].into();
    request
}

#[test]
fn a_static_member_resumes_for_good_unless_it_wants_other_topics() {
    let mut server = Server::new();
    let mut client = server.client();
    let old = client.join_alone(&subscribed(b't', "i"));
    let new = client.call(9, &subscribed(b't', "i"));
    assert_eq!((new.generation_id, new.skip_assignment), (1, true));

    let mut client = server.restart();
    assert_eq!(client.call(5, &sync("g", &new)).assignment, old.member_id.as_bytes());
    assert_eq!(client.call(4, &heartbeat("g", &old)).error_code, UNKNOWN_MEMBER);
    let changed = client.call(9, &subscribed(b'u', "i"));
    assert_eq!((changed.generation_id, changed.skip_assignment), (2, false));
}

#[test]
fn a_restart_in_a_rebalance_brings_back_the_last_assignments() {
    let mut server = Server::new();
    let mut client = server.client();
    let assigned = client.join_alone(&patient("", &["range"]));
    let unassigned = client.call(9, &patient(&assigned.member_id, &["sticky"]));
    let mut client = server.restart();
    let codes = [&assigned, &unassigned].map(|it| client.call(4, &heartbeat("g", it)).error_code);
    assert_eq!(codes, [0, ILLEGAL_GENERATION]);
}

#[test]
fn a_member_that_is_not_heard_after_a_restart_leaves_its_group_empty() {
    let mut server = Server::new();
    server.client().join_alone(&patient("", &["range"]).with_session_timeout_ms(6000));
    let mut client = server.restart();
    assert_eq!(client.groups(), ["g Stable consumer"]);
    let mut tries = 0..600;
    while client.groups() != ["g Empty consumer"] {
        tries.next().expect("it never emptied");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert_eq!(server.restart().groups(), ["g Empty consumer"]);
}

#[test]
fn members_join_again_after_a_reboot_which_may_have_taken_what_they_read() {
    let mut server = Server::new();
    let mut client = server.client_of_t();
    assert_eq!(client.commit(&commit("g", 7)), 0);
    let member = client.join_alone(&patient("", &["range"]));
    server.endpoint.close().unwrap();
    let boot = server.root.path().join("__penstock_offsets-0/groups/penstock.boot");
    fs::write(boot, "an earlier boot").unwrap();

    // The second start is in the same boot as the first, and must not bring the member back.
    for _ in 0..2 {
        let mut client = server.restart();
        assert_eq!(client.call(4, &heartbeat("g", &member)).error_code, UNKNOWN_MEMBER);
        assert_eq!(client.groups(), ["g Empty consumer"]);
        assert_eq!(client.committed("g"), 7);
    }
    let member = server.client().join_alone(&patient("", &["range"]));
    assert_eq!(server.restart().call(4, &heartbeat("g", &member)).error_code, 0);
}

#[test]
fn only_the_readers_of_a_log_that_has_lost_its_end_join_again() {
    let mut server = Server::new();
    let mut client = server.client_of_t();
    assert_eq!(client.produce("t", batch(b"lost", None)), Ok(0));
    let reader = client.join_alone(&subscribed(b't', "i"));
    let other = client.join_alone(&subscribed(b'u', "i").with_group_id(text("h")));
    server.endpoint.close().unwrap();
    fs::write(server.root.path().join("t-0/00000000000000000000.log"), []).unwrap();

    let mut client = server.restart();
    assert_eq!(client.produce("t", batch(b"new", None)), Ok(0));
    assert_eq!(client.call(4, &heartbeat("g", &reader)).error_code, UNKNOWN_MEMBER);
    assert_eq!(client.call(4, &heartbeat("h", &other)).error_code, 0);
}

fn group_files(server: &Server) -> Vec<PathBuf> {
    let directory = server.root.path().join("__penstock_offsets-0/groups");
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_groups_that_have_been_empty_longest_make_room_in_memory_and_on_the_disk() {
    let mut server = Server::new();
    let mut client = server.client();
    let kept = client.join_alone(&patient("", &["range"]));
    let large = |number| {
        let request = join(&format!("{:04}", 9999 - number), "", &["range"]);
        request.with_protocol_type(text(&"x".repeat(32_000)))
    };
    for number in 0..800 {
        let request = large(number);
        let joined = client.call(9, &request);
        assert_eq!(client.leave(&request.group_id, &joined), 0);
        if number == 700 {
            client = server.restart();
        }
    }
    let names = |client: &mut Client| -> Vec<String> {
        client.groups().iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect()
    };
    let latest = (9200..9459).map(|number| number.to_string());
    let expected: Vec<_> = latest.chain(["g".to_owned()]).collect();
    assert_eq!(names(&mut client), expected);
    let mut client = server.restart();
    assert_eq!(names(&mut client), expected);
    assert_eq!(client.call(4, &heartbeat("g", &kept)).error_code, 0);
    let bytes: u64 = group_files(&server).iter().map(|it| it.metadata().unwrap().len()).sum();
    assert!(bytes < 19 << 20, "{bytes}");
}

#[test]
fn a_damaged_log_of_groups_costs_a_rebalance_and_no_commit() {
    let mut server = Server::new();
    let mut client = server.client_of_t();
    assert_eq!(client.commit(&commit("g", 7)), 0);
    let lost = client.join_alone(&patient("", &["range"]));
    server.endpoint.close().unwrap();
    let segment =
        group_files(&server).into_iter().find(|it| it.extension() == Some("log".as_ref()));
    let mut bytes = fs::read(segment.as_ref().unwrap()).unwrap();
    bytes[70] ^= 1;
    fs::write(segment.unwrap(), bytes).unwrap();

    let mut client = server.restart();
    assert_eq!(client.call(4, &heartbeat("g", &lost)).error_code, UNKNOWN_MEMBER);
    let joined = client.join_alone(&patient("", &["range"]));
    let mut client = server.restart();
    assert_eq!(
        (client.call(4, &heartbeat("g", &joined)).error_code, client.committed("g")),
        (0, 7)
    );
}
