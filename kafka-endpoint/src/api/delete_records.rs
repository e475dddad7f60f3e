//! DeleteRecords: moving the start of a log forward.

use std::collections::BTreeMap;

use super::{Call, NOT_THROTTLED, Outcome};
use crate::wire::{ByTopic, Code, Count, Tags};

pub(super) async fn delete_records(call: &mut Call<'_, '_>) -> Outcome {
    let asked: ByTopic<'_, (i32, i64)> = call.get()?;
    // Of two offsets for one partition the later holds, as with a broker.
    let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (topic, partitions) in asked {
        topics.entry(topic).or_default().extend(partitions);
    }
    call.response.put((NOT_THROTTLED, Count(topics.len())));
    for (topic, partitions) in topics {
        call.response.put((topic, Count(partitions.len())));
        for (index, offset) in partitions {
            let delete =
                async { call.broker.topics.partition(topic, index)?.delete_before(offset).await };
            let start = delete.await;
            call.response.put((index, start.map_or(-1, |it| it as i64), Code::of(&start), Tags));
        }
        call.response.put(Tags);
    }
    Ok(())
}
