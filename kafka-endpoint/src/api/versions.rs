//! Which requests are served, and in which versions.

use std::ops::RangeInclusive;

use super::{Call, NOT_THROTTLED, Outcome};
use crate::wire::{Code, since};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    Metadata = 3,
    OffsetCommit = 8,
    OffsetFetch = 9,
    FindCoordinator = 10,
    JoinGroup = 11,
    Heartbeat = 12,
    LeaveGroup = 13,
    SyncGroup = 14,
    DescribeGroups = 15,
    ListGroups = 16,
    Versions = 18,
    CreateTopics = 19,
    DeleteTopics = 20,
    DeleteRecords = 21,
    InitProducerId = 22,
    DescribeConfigs = 32,
    AlterConfigs = 33,
    DescribeLogDirs = 35,
    CreatePartitions = 37,
    DeleteGroups = 42,
    IncrementalAlterConfigs = 44,
    OffsetDelete = 47,
}

pub(super) struct Served {
    pub(super) api: Api,
    pub(super) versions: RangeInclusive<i16>,
    /// The first version that has compact lengths and tagged fields.
    pub(super) flexible_since: i16,
}

const fn served(api: Api, versions: RangeInclusive<i16>, flexible_since: i16) -> Served {
    Served { api, versions, flexible_since }
}

/// Each range reaches the version that Kafka 3.6 has, because some clients do not negotiate.
/// librdkafka before 2.11.1 silently stops compressing unless Produce and FindCoordinator start at
/// 0, so Produce does, and refuses what is below 3.
const SERVED: &[Served] = &[
    served(Api::Produce, 0..=9, 9),
    served(Api::Fetch, 4..=15, 12),
    served(Api::ListOffsets, 1..=8, 6),
    served(Api::Metadata, 0..=12, 9),
    served(Api::OffsetCommit, 2..=8, 8),
    served(Api::OffsetFetch, 1..=8, 6),
    served(Api::FindCoordinator, 0..=4, 3),
    served(Api::JoinGroup, 0..=9, 6),
    served(Api::Heartbeat, 0..=4, 4),
    served(Api::LeaveGroup, 0..=5, 4),
    served(Api::SyncGroup, 0..=5, 4),
    served(Api::DescribeGroups, 0..=5, 5),
    served(Api::ListGroups, 0..=4, 3),
    served(Api::Versions, 0..=4, 3),
    served(Api::CreateTopics, 2..=7, 5),
    served(Api::DeleteTopics, 1..=6, 4),
    served(Api::DeleteRecords, 0..=2, 2),
    served(Api::InitProducerId, 0..=4, 2),
    served(Api::DescribeConfigs, 1..=4, 4),
    served(Api::AlterConfigs, 0..=2, 2),
    served(Api::IncrementalAlterConfigs, 0..=1, 1),
    served(Api::DescribeLogDirs, 1..=4, 2),
    served(Api::CreatePartitions, 0..=3, 2),
    served(Api::DeleteGroups, 0..=2, 2),
    served(Api::OffsetDelete, 0..=0, i16::MAX),
];

impl Served {
    pub(super) fn with_key(key: i16) -> Option<&'static Self> {
        SERVED.iter().find(|it| it.api as i16 == key)
    }
}

/// Clients open with their newest version of this. One that is not known is answered in the form
/// of version 0, so that the client can try again.
pub(super) fn api_versions(call: &mut Call<'_, '_>, is_known: bool) -> Outcome {
    let code = if is_known { Code::None } else { Code::UnsupportedVersion };
    call.response.put(code).array(SERVED, |to, it| {
        to.put((it.api as i16, *it.versions.start(), *it.versions.end()));
    });
    if is_known {
        call.response.put(since::<1>(NOT_THROTTLED));
    }
    Ok(())
}
