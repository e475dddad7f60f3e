//! Metadata and FindCoordinator. This node leads every partition and coordinates every group.
//!
//! The leader never changes, so its epoch is given as unknown. Clients then neither compare it with
//! the epochs in a broker's old batches nor ask whether the log was truncated.

use std::collections::BTreeSet;

use super::produce::NO_TRANSACTIONS;
use super::{Call, NO_EPOCH, NO_ID, NO_OPERATIONS, NODE_ID, NONE, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::topics::Settings;
use crate::wire::{Code, Encoder, Refusal, Since, Until, since, until};

const CLUSTER_ID: &str = "penstock";

/// A topic's id and its name, of which a client gives one.
type Wanted<'a> = (Since<10, u128>, Option<&'a str>);

struct Topic {
    /// `None` if it was asked for by an id that no topic has.
    name: Option<String>,
    id: u128,
    partitions: Result<usize, Code>,
}

fn this_node<'a>(call: &Call<'a, '_>) -> (i32, &'a str, i32) {
    (NODE_ID, &*call.client.reaches.host, i32::from(call.client.reaches.port))
}

pub(super) async fn metadata(call: &mut Call<'_, '_>) -> Outcome {
    let wanted: Option<Vec<Wanted<'_>>> = call.get()?;
    let wanted = wanted.filter(|topics| call.version > 0 || !topics.is_empty());
    let may_create = (call.version < 4 || call.get()?) && call.broker.settings.auto_create;
    let topics = match wanted {
        None => all_topics(call.broker).await,
        Some(wanted) => wanted_topics(call, &wanted, may_create).await,
    };

    let (node, no_rack) = (this_node(call), since::<1>(None::<&str>));
    call.response.put((since::<3>(NOT_THROTTLED), [(node, no_rack)]));
    call.response.put((since::<2>(CLUSTER_ID), since::<1>(NODE_ID)));
    call.response.array(topics, put_topic);
    call.response.put(since::<8>(until::<10>(NO_OPERATIONS)));
    Ok(())
}

fn put_topic(to: &mut Encoder, Topic { name, id, partitions }: Topic) {
    let is_internal = since::<1>(false);
    to.put((Code::of(&partitions), name.as_deref(), since::<10>(id), is_internal));
    to.array(0..partitions.unwrap_or(0) as i32, |to, index| {
        let (replicas, in_sync, offline) = ([NODE_ID], [NODE_ID], since::<5>(NONE));
        to.put((Code::None, index, NODE_ID, since::<7>(NO_EPOCH)));
        to.put((replicas, in_sync, offline));
    });
    to.put(since::<8>(NO_OPERATIONS));
}

async fn all_topics(broker: &Broker) -> Vec<Topic> {
    let mut topics = Vec::new();
    for name in BTreeSet::from_iter(broker.topics.names()) {
        topics.push(by_name(broker, name, false).await);
    }
    topics.retain(|topic| topic.partitions.is_ok());
    topics
}

async fn wanted_topics(call: &Call<'_, '_>, wanted: &[Wanted<'_>], may_create: bool) -> Vec<Topic> {
    // Versions 10 and 11 have a field for an id, but no broker has ever accepted one there.
    if call.version < 12 && wanted.iter().any(|(id, name)| id.0 != NO_ID || name.is_none()) {
        let refuse = |&(Since(id), name): &Wanted<'_>| Topic {
            name: Some(name.unwrap_or_default().to_owned()),
            id,
            partitions: Err(Code::InvalidRequest),
        };
        return wanted.iter().map(refuse).collect();
    }
    let mut topics = Vec::new();
    // As on a broker, the names count only if there is no id at all.
    let ids: BTreeSet<_> = wanted.iter().map(|(id, _)| id.0).filter(|&id| id != NO_ID).collect();
    for &id in &ids {
        topics.push(by_id(call.broker, id).await);
    }
    if ids.is_empty() {
        for name in BTreeSet::from_iter(wanted.iter().map(|(_, name)| name.unwrap_or_default())) {
            topics.push(by_name(call.broker, name.to_owned(), may_create).await);
        }
    }
    topics
}

async fn by_id(broker: &Broker, id: u128) -> Topic {
    if let Some(name) = broker.topics.name_of(id) {
        let topic = by_name(broker, name, false).await;
        if topic.id == id {
            return topic;
        }
    }
    Topic { name: None, id, partitions: Err(Code::UnknownTopicId) }
}

async fn by_name(broker: &Broker, name: String, may_create: bool) -> Topic {
    let partitions = count(broker, &name, may_create).await;
    // It may have been deleted since it was counted.
    let id = partitions.and_then(|_| broker.topics.id(&name).ok_or(Code::UnknownTopicOrPartition));
    Topic { name: Some(name), id: id.unwrap_or(NO_ID), partitions: id.and(partitions) }
}

async fn count(broker: &Broker, topic: &str, may_create: bool) -> Result<usize, Code> {
    tokio::task::consume_budget().await;
    match broker.topics.count(topic).await {
        Err(Code::UnknownTopicOrPartition) if may_create => {
            let partitions = broker.settings.partitions;
            match broker.topics.create(topic, partitions, Settings::default(), false).await {
                Ok(_) | Err(Refusal(Code::TopicAlreadyExists, _)) => {
                    broker.topics.count(topic).await
                }
                Err(Refusal(code, _)) => Err(code),
            }
        }
        count => count,
    }
}

pub(super) fn find_coordinator(call: &mut Call<'_, '_>) -> Outcome {
    const GROUP: i8 = 0;
    const TRANSACTION: i8 = 1;
    let (_key, Since::<1, i8>(kind), Since::<4, Vec<&str>>(keys)): (Until<3, &str>, _, _) =
        call.get()?;
    let Refusal(code, reason) = match kind {
        GROUP => Code::None.into(),
        TRANSACTION => NO_TRANSACTIONS,
        _ => Code::InvalidRequest.into(),
    };
    let node = if code == Code::None { this_node(call) } else { (-1, "", -1) };
    call.response.put(since::<1>(NOT_THROTTLED));
    match call.version {
        ..4 => call.response.put((code, since::<1>(reason), node)),
        _ => call.response.array(keys, |to, key| _ = to.put((key, node, code, reason))),
    };
    Ok(())
}
