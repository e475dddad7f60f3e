//! Making and deleting topics.

use super::{Call, NODE_ID, NOT_THROTTLED, Outcome};
use crate::wire::{Code, Refusal};

const DEFAULT: i32 = -1;

/// A name, a count of partitions and one of replicas, each partition's nodes, and settings.
type NewTopic<'a> = (&'a str, i32, i16, Vec<(i32, Vec<i32>)>, Vec<(&'a str, Option<&'a str>)>);

pub(super) async fn create_topics(call: &mut Call<'_, '_>) -> Outcome {
    let (topics, _timeout, dry_run): (Vec<NewTopic<'_>>, i32, bool) = call.get()?;
    call.response.put((NOT_THROTTLED, topics.len() as i32));
    for topic in topics {
        let created = match partitions_of(&topic, call.broker.settings.partitions) {
            Ok(count) => call.broker.topics.create(topic.0, count, dry_run).await,
            Err(refusal) => Err(refusal),
        };
        let Refusal(code, reason) = Refusal::of(&created);
        call.response.put((topic.0, code, reason));
    }
    Ok(())
}

fn partitions_of(
    (_, count, replicas, nodes, settings): &NewTopic<'_>,
    default: usize,
) -> Result<usize, Refusal> {
    let is_placed =
        (0..).zip(nodes).all(|(place, (index, nodes))| *index == place && *nodes == [NODE_ID]);
    if settings.iter().any(|&setting| setting != ("cleanup.policy", Some("delete"))) {
        return Err(
            Code::InvalidConfig.because("a topic has no settings of its own; the endpoint's apply")
        );
    }
    match (*count, i32::from(*replicas)) {
        (DEFAULT, DEFAULT) if nodes.is_empty() => Ok(default),
        (DEFAULT, DEFAULT) if is_placed => Ok(nodes.len()),
        (DEFAULT, DEFAULT) => Err(Code::InvalidReplicaAssignment.because("there is only node 1")),
        _ if !nodes.is_empty() => {
            Err(Code::InvalidRequest.because("give either counts or assignments"))
        }
        (DEFAULT, 1) => Ok(default),
        (count @ 1.., DEFAULT | 1) => Ok(count as usize),
        (_, DEFAULT | 1) => {
            Err(Code::InvalidPartitions.because("a topic needs at least one partition"))
        }
        _ => {
            Err(Code::InvalidReplicationFactor.because("Penstock is one node, with no replication"))
        }
    }
}

pub(super) async fn delete_topics(call: &mut Call<'_, '_>) -> Outcome {
    let topics: Vec<&str> = call.get()?;
    call.response.put((NOT_THROTTLED, topics.len() as i32));
    for topic in topics {
        let deleted = call.broker.topics.delete(topic).await;
        call.response.put((topic, Code::of(&deleted)));
    }
    Ok(())
}
