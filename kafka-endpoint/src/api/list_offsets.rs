//! ListOffsets: a log's first offset, its end, or a record that is found by its time.

use super::{Call, Isolation, NO_EPOCH, NOT_THROTTLED, Outcome};
use crate::endpoint::Broker;
use crate::wire::{ByTopic, Code, Count, Since, Tags, since};

const NO_TIME: i64 = -1;

#[derive(Clone, Copy)]
enum Target {
    Start,
    End,
    GreatestTime,
    /// The first record whose time is at least this.
    Time(i64),
}

impl Target {
    /// A negative timestamp has a meaning from the version that brought it in.
    fn new(timestamp: i64, version: i16) -> Result<Self, Code> {
        match timestamp {
            0.. => Ok(Self::Time(timestamp)),
            -1 => Ok(Self::End),
            -2 => Ok(Self::Start),
            -3 if version >= 7 => Ok(Self::GreatestTime),
            // The first offset that has not gone to tiered storage.
            -4 if version >= 8 => Ok(Self::Start),
            _ => Err(Code::UnsupportedVersion),
        }
    }
}

pub(super) async fn list_offsets(call: &mut Call<'_, '_>) -> Outcome {
    let (_replica, Since::<2, Isolation>(isolation)): (i32, _) = call.get()?;
    let topics: ByTopic<'_, (i32, Since<4, i32>, i64)> = call.get()?;
    call.response.put((since::<2>(NOT_THROTTLED), Count(topics.len())));
    for (topic, partitions) in topics {
        call.response.put((topic, Count(partitions.len())));
        for (index, _leader_epoch, timestamp) in partitions {
            let found = match Target::new(timestamp, call.version) {
                Ok(target) => find(call.broker, topic, index, target, isolation).await,
                Err(code) => Err(code),
            };
            let (offset, time) =
                found.ok().flatten().map_or((-1, NO_TIME), |(at, time)| (at as i64, time));
            call.response.put((index, Code::of(&found), time, offset, since::<4>(NO_EPOCH)));
            call.response.put(Tags);
        }
        call.response.put(Tags);
    }
    Ok(())
}

/// An offset, and its record's time if it was found by that.
async fn find(
    broker: &Broker,
    topic: &str,
    index: i32,
    target: Target,
    isolation: Isolation,
) -> Result<Option<(u64, i64)>, Code> {
    let opened = broker.topics.partition(topic, index)?.to_read().await?;
    let log = &opened.log;
    let record = match target {
        Target::Start => {
            return Ok(Some((log.extent().map_err(Code::storage)?.start_offset(), NO_TIME)));
        }
        Target::End => {
            return Ok(Some((isolation.end(&opened).await.map_err(Code::storage)?, NO_TIME)));
        }
        Target::GreatestTime => broker.decompress(|| log.find_latest()).await,
        Target::Time(time) => broker.decompress(|| log.find_time(time)).await,
    };
    let Some((offset, time)) = record.map_err(Code::storage)? else { return Ok(None) };
    // A record that the client may not read yet is not found.
    let end = isolation.end(&opened).await.map_err(Code::storage)?;
    Ok((offset < end).then_some((offset, time)))
}
