//! Making, growing and deleting topics.

use std::collections::HashMap;
use std::hash::Hash;

use super::configs::topic_entries;
use super::{Call, NO_ID, NODE_ID, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::topics::{Policy, Rejection, Settings};
use crate::wire::{Code, Count, Decode, Decoder, Dismissal, Refusal, Tags, since};

const DEFAULT: i32 = -1;

const REPEATED: Refusal = Code::InvalidRequest.because("the request names the topic twice");
const ELSEWHERE: Refusal =
    Code::InvalidReplicaAssignment.because("each partition must be given to node 1, and only once");

struct NewTopic<'a> {
    name: &'a str,
    partitions: i32,
    replicas: i16,
    /// Each partition's index and its nodes.
    assignments: Vec<(i32, Vec<i32>)>,
    settings: Vec<(&'a str, Option<&'a str>)>,
}

impl<'a> Decode<'a> for NewTopic<'a> {
    const IS_STRUCTURE: bool = true;

    fn decode(from: &mut Decoder<'a>) -> Result<Self, Dismissal> {
        let (name, partitions, replicas, assignments, settings) = from.get()?;
        Ok(Self { name, partitions, replicas, assignments, settings })
    }
}

struct Created {
    id: u128,
    partitions: usize,
    settings: Settings,
}

/// Keeps the first of the entries that have one key, and says of each whether it was the only one.
fn distinct<T, K: Hash + Eq>(entries: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let mut counts = HashMap::<K, usize>::new();
    for entry in &entries {
        *counts.entry(key(entry)).or_default() += 1;
    }
    let keep = |entry| counts.remove(&key(&entry)).map(|count| (entry, count == 1));
    entries.into_iter().filter_map(keep).collect()
}

pub(super) async fn create_topics(call: &mut Call<'_, '_>) -> Outcome {
    let (topics, _timeout, dry_run): (Vec<NewTopic<'_>>, i32, bool) = call.get()?;
    let topics = distinct(topics, |topic| topic.name);
    call.response.put((NOT_THROTTLED, Count(topics.len())));
    for (topic, is_alone) in topics {
        let created = match is_alone {
            true => create(call.broker, &topic, dry_run).await,
            false => Err(REPEATED.into()),
        };
        let id = created.as_ref().map_or(NO_ID, |it| it.id);
        call.response.put((topic.name, since::<7>(id), Rejection::parts(&created)));
        match created {
            _ if call.version < 5 => {}
            Ok(Created { partitions, settings, .. }) => {
                let entries = topic_entries(&call.broker.topics.server, &settings);
                call.response.put((partitions as i32, 1i16)).array(entries, |to, entry| {
                    let (is_read_only, is_sensitive) = (false, false);
                    to.put((entry.name, entry.value(), is_read_only, entry.source(), is_sensitive));
                });
            }
            Err(_) => _ = call.response.put((-1, -1i16, Count(0))),
        }
        call.response.put(Tags);
    }
    Ok(())
}

/// Looks for faults in the order in which a broker does.
async fn create(
    broker: &Broker,
    topic: &NewTopic<'_>,
    dry_run: bool,
) -> Result<Created, Rejection> {
    broker.topics.check_is_free(topic.name).await?;
    let policy = Settings::parse(topic.settings.iter().copied())
        .and_then(|settings| Policy::checked(settings, &broker.topics.server));
    let settings = policy.map_err(Rejection::of_setting)?.own;
    let partitions = partitions_of(topic, broker.settings.partitions)?;
    let id = broker.topics.create(topic.name, partitions, settings.clone(), dry_run).await?;
    Ok(Created { id, partitions, settings })
}

fn partitions_of(topic: &NewTopic<'_>, default: usize) -> Result<usize, Refusal> {
    let assignments = &topic.assignments;
    match (topic.partitions, i32::from(topic.replicas)) {
        (DEFAULT, DEFAULT) if assignments.is_empty() => Ok(default),
        (DEFAULT, DEFAULT) => {
            let mut sorted: Vec<_> = assignments.iter().collect();
            sorted.sort_unstable_by_key(|(index, _)| index);
            let is_here = |(place, (index, nodes)): (i32, &(i32, Vec<i32>))| {
                *index == place && *nodes == [NODE_ID]
            };
            (0..).zip(sorted).all(is_here).then_some(assignments.len()).ok_or(ELSEWHERE)
        }
        _ if !assignments.is_empty() => {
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

/// A name, the count of partitions that the topic is to have, and the nodes of each new one.
type Growth<'a> = (&'a str, i32, Option<Vec<(Vec<i32>,)>>);

pub(super) async fn create_partitions(call: &mut Call<'_, '_>) -> Outcome {
    let (topics, _timeout, dry_run): (Vec<Growth<'_>>, i32, bool) = call.get()?;
    let topics = distinct(topics, |(name, ..)| *name);
    call.response.put((NOT_THROTTLED, Count(topics.len())));
    for ((name, count, assignments), is_alone) in topics {
        let check = |new| match &assignments {
            Some(given) if given.len() != new => Err(ELSEWHERE),
            Some(given) if given.iter().any(|(nodes,)| *nodes != [NODE_ID]) => Err(ELSEWHERE),
            _ => Ok(()),
        };
        let grown = match is_alone {
            true => call.broker.topics.grow(name, count.max(0) as usize, check, dry_run).await,
            false => Err(REPEATED),
        };
        let Refusal(code, reason) = Refusal::of(&grown);
        call.response.put((name, code, reason, Tags));
    }
    Ok(())
}

/// A topic to delete, by its name or by its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Target<'a> {
    name: Option<&'a str>,
    id: u128,
}

pub(super) async fn delete_topics(call: &mut Call<'_, '_>) -> Outcome {
    let targets: Vec<_> = if call.version >= 6 {
        call.get::<Vec<_>>()?.into_iter().map(|(name, id)| Target { name, id }).collect()
    } else {
        call.get::<Vec<_>>()?.into_iter().map(|it| Target { name: Some(it), id: NO_ID }).collect()
    };
    let topics = &call.broker.topics;
    // Each topic gets both its name and its id, so that one which is given in both ways shows.
    let mut resolved = Vec::new();
    for (target, is_alone) in distinct(targets, |target| *target) {
        let (mut name, mut id) = (target.name.map(str::to_owned), target.id);
        let is_one_way = target.name.is_some() != (target.id != NO_ID);
        let fault = match target.name {
            _ if !is_one_way => Some(Code::InvalidRequest.because("give either a name or an id")),
            _ if !is_alone => Some(REPEATED),
            Some(given) => {
                id = topics.id(given).unwrap_or(NO_ID);
                None
            }
            None => {
                name = topics.name_of(id);
                None
            }
        };
        resolved.push(Deletion { name, id, is_by_id: target.name.is_none(), fault });
    }

    let resolved = distinct(resolved, |it| (it.name.clone(), it.id));
    call.response.put((NOT_THROTTLED, Count(resolved.len())));
    for (deletion, is_alone) in resolved {
        let deleted = if is_alone { deletion.run(call.broker).await } else { Err(REPEATED) };
        let Refusal(code, reason) = Refusal::of(&deleted);
        call.response.put((deletion.name.as_deref(), since::<6>(deletion.id)));
        call.response.put((code, since::<5>(reason), Tags));
    }
    Ok(())
}

struct Deletion {
    name: Option<String>,
    id: u128,
    is_by_id: bool,
    /// What is wrong with the way in which it was asked for.
    fault: Option<Refusal>,
}

impl Deletion {
    async fn run(&self, broker: &Broker) -> Result<(), Refusal> {
        self.fault.map_or(Ok(()), Err)?;
        let name = self.name.as_deref().ok_or(Code::UnknownTopicId)?;
        match broker.topics.delete(name, self.is_by_id.then_some(self.id)).await {
            Err(Code::UnknownTopicOrPartition) if self.is_by_id => Err(Code::UnknownTopicId.into()),
            deleted => Ok(deleted?),
        }
    }
}
