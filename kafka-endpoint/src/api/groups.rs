//! What operators ask of groups: to list, describe and delete them, and to delete their commits.

use std::collections::{BTreeMap, BTreeSet};

use super::{Call, NO_OPERATIONS, NONE, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::groups::{EMPTY, Group, Summary};
use crate::lock;
use crate::wire::{ByTopic, Code, Count, Encoder, Since, Tags, since};

pub(super) async fn list_groups(call: &mut Call<'_, '_>) -> Outcome {
    let Since::<4, Vec<&str>>(states) = call.get()?;
    let states: BTreeSet<_> = states.iter().map(|it| it.trim().to_ascii_lowercase()).collect();
    let (table, groups) = (call.broker.offsets.table().await, lock(&call.broker.groups));
    let only_commits = Summary { protocol_type: "", state: EMPTY };
    let mut all: BTreeMap<_, _> = table.groups().map(|name| (name, only_commits)).collect();
    all.extend(groups.summaries());
    all.retain(|_, it| states.is_empty() || states.contains(&it.state.to_ascii_lowercase()));
    call.response.put((since::<1>(NOT_THROTTLED), Code::None)).array(all, |to, (name, it)| {
        to.put((name, it.protocol_type, since::<4>(it.state)));
    });
    Ok(())
}

pub(super) async fn describe_groups(call: &mut Call<'_, '_>) -> Outcome {
    let names: Vec<&str> = call.get()?;
    let (table, groups) = (call.broker.offsets.table().await, lock(&call.broker.groups));
    call.response.put(since::<1>(NOT_THROTTLED)).array(names, |to, name| {
        to.put((Code::None, name));
        match (groups.live(name), groups.emptied(name)) {
            (Some(group), _) => describe_live(to, group),
            (None, Some(protocol_type)) => to.put((EMPTY, protocol_type, "", NONE)),
            (None, None) if table.has(name) => to.put((EMPTY, "", "", NONE)),
            (None, None) => to.put(("Dead", "", "", NONE)),
        };
        to.put(since::<3>(NO_OPERATIONS));
    });
    Ok(())
}

/// During a rebalance there is no protocol yet, and the assignments are still the old ones.
fn describe_live<'a>(to: &'a mut Encoder, group: &Group) -> &'a mut Encoder {
    let protocol = group.is_stable().then_some(&*group.protocol);
    to.put((group.state(), &*group.protocol_type, protocol.unwrap_or_default()));
    to.array(&group.members, |to, (id, member)| {
        let (instance, host) = (member.instance.as_deref(), format!("/{}", member.host));
        let subscription = protocol.and_then(|it| member.metadata(it));
        to.put((&**id, since::<4>(instance), &*member.client, &*host));
        to.put((subscription.unwrap_or_default(), member.assignment()));
    })
}

pub(super) async fn delete_groups(call: &mut Call<'_, '_>) -> Outcome {
    let names: Vec<&str> = call.get()?;
    call.response.put((NOT_THROTTLED, Count(names.len())));
    for name in names {
        let deleted = delete_group(call.broker, name).await;
        call.response.put((name, Code::of(&deleted), Tags));
    }
    Ok(())
}

/// The commits go first, so a crash leaves a group that can be deleted again.
async fn delete_group(broker: &Broker, name: &str) -> Result<(), Code> {
    // With the table held, so that a member which joins now neither reads nor loses a commit.
    let table = broker.offsets.table().await;
    {
        let groups = lock(&broker.groups);
        if groups.live(name).is_some() {
            return Err(Code::NonEmptyGroup);
        } else if groups.emptied(name).is_none() && !table.has(name) {
            return Err(Code::GroupIdNotFound);
        }
    }
    broker.offsets.remove(table, name, |_, _| true).await?;
    if lock(&broker.groups).delete(name) {
        let saved = lock(&broker.groups).saved();
        saved.await?;
    }
    Ok(())
}

pub(super) async fn offset_delete(call: &mut Call<'_, '_>) -> Outcome {
    let (name, topics): (&str, ByTopic<'_, (i32,)>) = call.get()?;
    match delete_commits(call.broker, name, &topics).await {
        Ok(codes) => {
            call.response.put((Code::None, NOT_THROTTLED));
            call.response.by_topic(topics, |topic, (index,)| (index, codes[&(topic, index)]))
        }
        Err(code) => call.response.put((code, NOT_THROTTLED, NONE)),
    };
    Ok(())
}

/// Returns a code for each partition, unless the whole request is refused.
async fn delete_commits<'a>(
    broker: &Broker,
    name: &str,
    topics: &ByTopic<'a, (i32,)>,
) -> Result<BTreeMap<(&'a str, i32), Code>, Code> {
    if name.is_empty() {
        return Err(Code::InvalidGroupId);
    }
    let table = broker.offsets.table().await;
    let mut codes = BTreeMap::new();
    let kept = {
        let mut groups = lock(&broker.groups);
        let subscribed = match groups.live(name) {
            Some(group) if !group.is_of_consumers() => return Err(Code::NonEmptyGroup),
            Some(group) => group.subscribed_topics(),
            None if groups.emptied(name).is_some() || table.has(name) => Some(BTreeSet::new()),
            None => return Err(Code::GroupIdNotFound),
        };
        for &(topic, ref partitions) in topics {
            let is_subscribed = subscribed.as_ref().is_none_or(|it| it.contains(topic));
            for &(index,) in partitions {
                let code = match broker.topics.partition(topic, index) {
                    Err(code) => code,
                    Ok(_) if is_subscribed => Code::GroupSubscribedToTopic,
                    Ok(_) => Code::None,
                };
                codes.insert((topic, index), code);
            }
        }
        groups.keep(name);
        groups.saved()
    };
    let is_deleted = |topic: &str, index| codes.get(&(topic, index)) == Some(&Code::None);
    broker.offsets.remove(table, name, is_deleted).await?;
    // If this fails, a restart forgets only a group that has neither members nor commits.
    let _ = kept.await;
    Ok(codes)
}
