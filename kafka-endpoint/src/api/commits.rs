//! OffsetCommit and OffsetFetch.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Call, NO_EPOCH, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::groups::{Commit, Identity};
use crate::lock;
use crate::wire::{ByTopic, Code, Count, Since, Tags, Until, since};

const METADATA_MAX: usize = 4096;

pub(super) async fn offset_commit(call: &mut Call<'_, '_>) -> Outcome {
    let (group, generation, member, Since::<7, _>(instance)) = call.get()?;
    let _retention: Until<4, i64> = call.get()?;
    let topics: ByTopic<'_, (i32, i64, Since<6, i32>, Option<&str>)> = call.get()?;
    let broker = call.broker;
    let mut commits = BTreeMap::new();
    let mut codes = Vec::new();
    for &(topic, ref partitions) in &topics {
        for &(index, offset, _, metadata) in partitions {
            let commit = prepare(broker, topic, index, offset, metadata.unwrap_or_default()).await;
            codes.push(commit.map(|commit| _ = commits.insert((topic, index), commit)));
        }
    }
    let who = Identity { generation, member, instance };
    // With the table held, so that neither a rebalance nor a topic's deletion can slip in between.
    let table = broker.offsets.table().await;
    let mut outcome =
        lock(&broker.groups).check_commit(group, table.has(group), who, Instant::now());
    commits.retain(|&(topic, index), _| broker.topics.partition(topic, index).is_ok());
    if outcome.is_ok() {
        outcome = broker.offsets.commit(table, group, commits).await;
    }

    let mut codes = codes.into_iter().map(|prepared| Code::of(&prepared.and(outcome)));
    call.response.put(since::<3>(NOT_THROTTLED));
    call.response
        .by_topic(topics, |_, (index, ..)| (index, codes.next().expect("each has a code")));
    Ok(())
}

/// Checks a commit, and makes the records below it durable. If it outlived them, the group would
/// skip those that took their offsets.
async fn prepare(
    broker: &Broker,
    topic: &str,
    index: i32,
    offset: i64,
    metadata: &str,
) -> Result<Commit, Code> {
    let partition = broker.topics.partition(topic, index)?;
    if metadata.len() > METADATA_MAX {
        return Err(Code::OffsetMetadataTooLarge);
    }
    let synced = async { partition.to_read().await?.sync_to(offset.max(0) as u64).await };
    synced.await.or(Err(Code::CoordinatorNotAvailable))?;
    Ok(Commit { offset, metadata: metadata.to_owned() })
}

/// No commit is ever pending in a transaction, so a request for only stable ones changes nothing.
pub(super) async fn offset_fetch(call: &mut Call<'_, '_>) -> Outcome {
    call.response.put(since::<3>(NOT_THROTTLED));
    if call.version < 8 {
        let (group, topics) = call.get()?;
        put_committed(call, group, topics).await;
        return Ok(());
    }
    let groups: Vec<(&str, Option<ByTopic<'_, i32>>)> = call.get()?;
    call.response.put(Count(groups.len()));
    for (group, topics) in groups {
        call.response.put(group);
        put_committed(call, group, topics).await;
        call.response.put(Tags).check_size()?;
    }
    Ok(())
}

/// `None` asks for all of the group's commits.
async fn put_committed(call: &mut Call<'_, '_>, group: &str, topics: Option<ByTopic<'_, i32>>) {
    let broker = call.broker;
    open_committed(broker, group, topics.as_ref()).await;
    let table = broker.offsets.table().await;
    let topics = topics.unwrap_or_else(|| {
        let all: Vec<_> = table.partitions(group).collect();
        let of_topic = all.chunk_by(|one, next| one.0 == next.0);
        of_topic.map(|chunk| (chunk[0].0, chunk.iter().map(|it| it.1).collect())).collect()
    });
    call.response.by_topic(topics, |topic, index| {
        let commit = table.get(group, topic, index);
        let commit = commit.filter(|_| !broker.topics.is_being_deleted(topic));
        let (offset, metadata) = commit.map_or((-1, ""), |it| (it.offset, &it.metadata));
        (index, offset, since::<5>(NO_EPOCH), metadata, Code::None)
    });
    call.response.put(since::<2>(Code::None));
}

/// A log that has lost its end moves its commits back when it is opened, so that comes first.
/// A request for all of a group's commits is a tool's and not a consumer's, and opens nothing.
async fn open_committed(broker: &Broker, group: &str, topics: Option<&ByTopic<'_, i32>>) {
    for (topic, indexes) in topics.into_iter().flatten() {
        for &index in indexes {
            let is_committed = broker.offsets.table().await.get(group, topic, index).is_some();
            if is_committed && let Ok(partition) = broker.topics.partition(topic, index) {
                // The consumer learns of a failure when it fetches.
                let _ = partition.to_read().await;
            }
        }
    }
}
