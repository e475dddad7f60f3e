//! Every version that is advertised has the fields that the oracle expects.

use std::io::Write;

use kafka_protocol::messages::*;

use crate::support::*;

#[test]
fn every_advertised_version_is_served() {
    let server = Server::new();
    let mut client = server.client_of_t();
    client.produce("t", batch(b"first", None)).unwrap();
    let advertised = client.call(3, &ApiVersionsRequest::default()).api_keys;
    for api in &advertised {
        for version in api.min_version..=api.max_version {
            println!("request {}, version {version}", api.api_key);
            check(&mut client, ApiKey::try_from(api.api_key).unwrap(), version, &server);
        }
    }
    assert!(advertised.len() >= 19);
}

fn check(client: &mut Client, api: ApiKey, version: i16, server: &Server) {
    let name = &format!("{api:?}{version}");
    let joined = client.call(5, &join(name, "", &["range"]));
    let all = MetadataRequest::default().with_topics(None);
    match api {
        ApiKey::Produce if version < 3 => {}
        ApiKey::Produce => {
            let response = client.call(version, &produce("t", batch(b"more", None)));
            assert_eq!(
                response.responses[0].partition_responses[0].base_offset,
                i64::from(version) - 2
            );
        }
        ApiKey::Fetch => {
            let mut request = fetch("t", 0, 0);
            request.topics[0].topic_id = client.call(12, &all).topics.last().unwrap().topic_id;
            assert_eq!(values(&client.call(version, &request)).unwrap()[0], b"first")
        }
        ApiKey::ListOffsets => {
            use list_offsets_request::*;
            let partitions = vec![ListOffsetsPartition::default().with_timestamp(-1)];
            let topic =
                ListOffsetsTopic::default().with_name(text("t")).with_partitions(partitions);
            let response =
                client.call(version, &ListOffsetsRequest::default().with_topics(vec![topic]));
            assert_eq!(
                response.topics[0].partitions[0].offset,
                client.fetch("t", 0).unwrap().len() as i64
            );
        }
        ApiKey::Metadata => {
            let response = client.call(version, &all.with_topics((version == 0).then(Vec::new)));
            assert_eq!(response.brokers[0].port, i32::from(server.address.port()));
            assert_eq!(response.topics.len(), 1);
            assert_eq!(response.topics[0].partitions[0].leader_id, response.brokers[0].node_id);
        }
        ApiKey::OffsetCommit => {
            let response = client.call(version, &commit("g", version.into()));
            assert_eq!(
                (response.topics[0].partitions[0].error_code, client.committed("g")),
                (0, version.into())
            );
        }
        ApiKey::OffsetFetch if version >= 8 => {
            let group = offset_fetch_request::OffsetFetchRequestGroup::default().with_topics(None);
            let groups = ["none", "g"].map(|name| group.clone().with_group_id(text(name)));
            let groups = client
                .call(version, &OffsetFetchRequest::default().with_groups(groups.into()))
                .groups;
            assert_eq!(
                (groups[0].topics.len(), groups[1].topics[0].partitions[0].committed_offset),
                (0, 8)
            );
        }
        ApiKey::OffsetFetch => {
            assert_eq!(
                client.call(version, &committed("g")).topics[0].partitions[0].committed_offset,
                8
            );
        }
        ApiKey::FindCoordinator if version >= 4 => {
            let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")]);
            assert_eq!(&*client.call(version, &request).coordinators[0].host, "127.0.0.1");
        }
        ApiKey::FindCoordinator => {
            assert_eq!(
                &*client.call(version, &FindCoordinatorRequest::default()).host,
                "127.0.0.1"
            );
        }
        ApiKey::JoinGroup => {
            let again = client.call(version, &join(name, &joined.member_id, &["sticky"]));
            assert_eq!((again.generation_id, &again.members[0].metadata[..]), (2, &b"wish"[..]));
        }
        ApiKey::Heartbeat => {
            assert_eq!(client.call(version, &heartbeat(name, &joined)).error_code, 0)
        }
        ApiKey::LeaveGroup => {
            let mut request = LeaveGroupRequest::default().with_group_id(text(name));
            match (version, joined.member_id.clone()) {
                (..3, id) => request.member_id = id,
                (_, id) => request
                    .members
                    .push(leave_group_request::MemberIdentity::default().with_member_id(id)),
            }
            assert_eq!(client.call(version, &request).error_code, 0);
            assert_eq!(client.call(3, &heartbeat(name, &joined)).error_code, 25);
        }
        ApiKey::SyncGroup => {
            assert_eq!(
                client.call(version, &sync(name, &joined)).assignment,
                joined.member_id.as_bytes()
            );
        }
        ApiKey::DescribeGroups => {
            let request = DescribeGroupsRequest::default().with_groups(vec![text(name), text("g")]);
            let groups = client.call(version, &request).groups;
            assert_eq!(
                (&groups[0].members[0].member_id, &*groups[1].group_state),
                (&joined.member_id, "Empty")
            );
        }
        ApiKey::ListGroups => {
            let groups = client.call(version, &ListGroupsRequest::default()).groups;
            assert!(
                [name, "g"]
                    .iter()
                    .all(|name| groups.iter().any(|it| it.group_id.as_str() == *name))
            );
        }
        ApiKey::ApiVersions => {
            assert!(client.call(version, &ApiVersionsRequest::default()).api_keys.len() >= 19)
        }
        ApiKey::CreateTopics => {
            assert_eq!(client.call(version, &create(name, 2)).topics[0].error_code, 0);
            assert_eq!(client.partitions(name), Ok(2));
        }
        ApiKey::DeleteTopics => {
            client.partitions(name).unwrap();
            let by_name = delete_topics_request::DeleteTopicState::default();
            let request = match version {
                ..6 => delete(name),
                _ => DeleteTopicsRequest::default()
                    .with_topics(vec![by_name.with_name(Some(text(name)))]),
            };
            assert_eq!(client.call(version, &request).responses[0].error_code, 0);
        }
        ApiKey::InitProducerId => {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let [one, other] = [(); 2].map(|()| client.call(version, &request).producer_id.0);
            assert!(one >= 0 && other >= 0 && one != other);
        }
        ApiKey::DescribeConfigs => {
            let topic =
                describe_configs_request::DescribeConfigsResource::default().with_resource_type(2);
            let topics = ["t", "none"].map(|name| topic.clone().with_resource_name(text(name)));
            let results = client
                .call(version, &DescribeConfigsRequest::default().with_resources(topics.into()))
                .results;
            assert_eq!((results[0].error_code, results[1].error_code), (0, 3));
        }
        ApiKey::DeleteGroups => {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![text(name), text("none")]);
            let results = client.call(version, &request).results;
            assert_eq!((results[0].error_code, results[1].error_code), (68, 69));
        }
        ApiKey::OffsetDelete => {
            use offset_delete_request::*;
            let topic = OffsetDeleteRequestTopic::default().with_name(text("t"));
            let topic = topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
            let request = OffsetDeleteRequest::default().with_group_id(text("g"));
            let response = client.call(version, &request.with_topics(vec![topic]));
            assert_eq!(
                (response.topics[0].partitions[0].error_code, client.committed("g")),
                (0, -1)
            );
        }
        // The tests of topics and of their settings send every version of these.
        ApiKey::CreatePartitions
        | ApiKey::DeleteRecords
        | ApiKey::DescribeLogDirs
        | ApiKey::AlterConfigs
        | ApiKey::IncrementalAlterConfigs => {}
        _ => panic!("nothing checks this request"),
    }
}

#[test]
fn a_later_api_versions_is_answered_in_the_first_form() {
    let server = Server::new();
    let (mut client, mut request) = (server.client(), framed(3, &ApiVersionsRequest::default()));
    request[7] = 99;
    client.0.write_all(&request).unwrap();
    let response: ApiVersionsResponse = client.receive(0);
    assert_eq!(response.error_code, 35);
    assert_eq!(response.api_keys, client.call(0, &ApiVersionsRequest::default()).api_keys);
}

#[test]
fn produce_0_is_advertised_only_to_be_refused() {
    let server = Server::new();
    let (mut client, mut request) = (server.client_of_t(), framed(3, &produce("t", Vec::new())));
    // These bytes are the transactional id.
    request.drain(14..16);
    (request[3], request[7]) = (request[3] - 2, 0);
    client.0.write_all(&request).unwrap();
    let mut response = [0; 33];
    std::io::Read::read_exact(&mut client.0, &mut response).unwrap();
    assert_eq!((response[3], response[24]), (29, 35));
}

#[test]
fn with_acks_0_success_is_silent_and_failure_closes_the_connection() {
    let server = Server::new();
    let mut client = server.client_of_t();
    client.send(8, &produce("t", batch(b"one", None)).with_acks(0));
    assert_eq!(client.fetch("t", 0).unwrap(), [b"one"]);
    client.send(8, &produce("absent", batch(b"two", None)).with_acks(0));
    client.assert_is_dismissed();
}
