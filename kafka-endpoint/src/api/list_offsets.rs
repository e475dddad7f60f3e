//! ListOffsets: a log's first offset, its end, or the first record that reaches a time.

use super::{Call, NO_EPOCH, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::wire::{ByTopic, Code, Since, since};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub(super) async fn list_offsets(call: &mut Call<'_, '_>) -> Outcome {
    let (_replica, _isolation): (i32, Since<2, i8>) = call.get()?;
    let topics: ByTopic<'_, (i32, Since<4, i32>, i64)> = call.get()?;
    call.response.put((since::<2>(NOT_THROTTLED), topics.len() as i32));
    for (topic, partitions) in topics {
        call.response.put((topic, partitions.len() as i32));
        for (index, _leader_epoch, time) in partitions {
            let found = find(call.broker, (topic, index), time).await;
            let (offset, time) =
                found.ok().flatten().map_or((-1, -1), |(at, time)| (at as i64, time));
            call.response.put((index, Code::of(&found), time, offset, since::<4>(NO_EPOCH)));
        }
    }
    Ok(())
}

/// An offset, and its record's time if that was asked for.
async fn find(
    broker: &Broker,
    (topic, index): (&str, i32),
    time: i64,
) -> Result<Option<(u64, i64)>, Code> {
    if time < EARLIEST {
        return Err(Code::UnsupportedVersion);
    }
    let log = &broker.topics.partition(topic, index)?.to_read().await?.log;
    let found = match time {
        LATEST => log.extent().map(|extent| Some((extent.end_offset(), -1))),
        EARLIEST => log.extent().map(|extent| Some((extent.start_offset(), -1))),
        _ => broker.decompress(|| log.find_time(time)).await,
    };
    found.map_err(Code::storage)
}
