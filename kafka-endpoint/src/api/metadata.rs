//! Where things are: always here.

use super::produce::NO_TRANSACTIONS;
use super::{Call, NO_EPOCH, NO_OPERATIONS, NODE_ID, NONE, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::wire::{Code, Encode, Refusal, Since, since};

const CLUSTER_ID: &str = "penstock";

fn this_node<'a>(call: &Call<'a, '_>) -> impl Encode + use<'a> {
    (NODE_ID, &*call.client.reaches.host, i32::from(call.client.reaches.port))
}

pub(super) async fn metadata(call: &mut Call<'_, '_>) -> Outcome {
    let named: Option<Vec<&str>> = call.get()?;
    let named = named.filter(|names| call.version > 0 || !names.is_empty());
    let may_create = (call.version < 4 || call.get()?) && call.broker.settings.auto_create;
    let all = if named.is_none() { call.broker.topics.names() } else { Vec::new() };
    let is_named = named.is_some();
    let mut names = named.unwrap_or_else(|| all.iter().map(String::as_str).collect());
    names.sort_unstable();
    names.dedup();
    let mut topics = Vec::new();
    for name in names {
        let count = count(call.broker, name, may_create && is_named).await;
        topics.extend((is_named || count.is_ok()).then_some((name, count)));
    }

    let (node, no_rack) = (this_node(call), since::<1>(None::<&str>));
    call.response.put((since::<3>(NOT_THROTTLED), [(node, no_rack)]));
    call.response.put((since::<2>(CLUSTER_ID), since::<1>(NODE_ID)));
    call.response.array(topics, |to, (name, count)| {
        let is_internal = since::<1>(false);
        to.put((Code::of(&count), name, is_internal));
        to.array(0..count.unwrap_or(0) as i32, |to, index| {
            let (replicas, in_sync, offline) = ([NODE_ID], [NODE_ID], since::<5>(NONE));
            to.put((Code::None, index, NODE_ID, since::<7>(NO_EPOCH)));
            to.put((replicas, in_sync, offline));
        });
        to.put(since::<8>(NO_OPERATIONS));
    });
    call.response.put(since::<8>(NO_OPERATIONS));
    Ok(())
}

async fn count(broker: &Broker, topic: &str, may_create: bool) -> Result<usize, Code> {
    tokio::task::consume_budget().await;
    match broker.topics.count(topic).await {
        Err(Code::UnknownTopicOrPartition) if may_create => {
            match broker.topics.create(topic, broker.settings.partitions, false).await {
                Ok(()) | Err(Refusal(Code::TopicAlreadyExists, _)) => {
                    broker.topics.count(topic).await
                }
                Err(Refusal(code, _)) => Err(code),
            }
        }
        count => count,
    }
}

pub(super) fn find_coordinator(call: &mut Call<'_, '_>) -> Outcome {
    let (_key, Since::<1, i8>(kind)): (&str, _) = call.get()?;
    let node = this_node(call);
    let Refusal(code, reason) = match kind {
        0 => Code::None.into(),
        1 => NO_TRANSACTIONS,
        _ => Code::InvalidRequest.into(),
    };
    call.response.put((since::<1>(NOT_THROTTLED), code, since::<1>(reason)));
    match code {
        Code::None => call.response.put(node),
        _ => call.response.put((-1, "", -1)),
    };
    Ok(())
}
