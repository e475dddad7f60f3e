//! DescribeLogDirs: how much each partition takes, and how much room the root has.

use std::collections::{BTreeMap, BTreeSet};

use super::{Call, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::wire::{ByTopic, Code, Count, Tags, since};

/// Partitions by the name of their topic.
type Wanted = BTreeMap<String, BTreeSet<i32>>;

pub(super) async fn describe_log_dirs(call: &mut Call<'_, '_>) -> Outcome {
    let named: Option<ByTopic<'_, i32>> = call.get()?;
    let broker = call.broker;
    let wanted = match named {
        None => all_partitions(broker).await,
        Some(named) => {
            let mut wanted = Wanted::new();
            for (topic, indexes) in named {
                wanted.entry(topic.to_owned()).or_default().extend(indexes);
            }
            wanted
        }
    };
    let mut topics = Vec::new();
    for (topic, indexes) in &wanted {
        let mut partitions = Vec::new();
        for &index in indexes {
            if let Ok(partition) = broker.topics.partition(topic, index)
                && let Ok(size) = partition.size().await
            {
                let (offset_lag, is_future) = (0i64, false);
                partitions.push((index, size as i64, offset_lag, is_future));
            }
        }
        if !partitions.is_empty() {
            topics.push((&**topic, partitions));
        }
    }

    let space = broker.topics.space().await;
    let root = space.as_ref().map_or(&broker.settings.root, |it| &it.root).to_string_lossy();
    let bytes =
        space.as_ref().map_or((-1, -1), |it| (it.total_bytes as i64, it.usable_bytes as i64));
    call.response.put((NOT_THROTTLED, since::<3>(Code::None), Count(1)));
    call.response.put((Code::of(&space), &*root, topics, since::<4>(bytes), Tags));
    Ok(())
}

async fn all_partitions(broker: &Broker) -> Wanted {
    let mut all = Wanted::new();
    for topic in BTreeSet::from_iter(broker.topics.names()) {
        let count = broker.topics.count(&topic).await.unwrap_or(0);
        all.insert(topic, (0..count as i32).collect());
    }
    all
}
