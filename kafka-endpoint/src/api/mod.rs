//! The requests. Each handler reads its fields, acts, and writes its response's, all in wire order.

mod alter_configs;
mod commits;
mod configs;
mod delete_records;
mod fetch;
mod groups;
mod isolation;
mod list_offsets;
mod log_dirs;
mod lz4;
mod membership;
mod metadata;
mod names;
mod produce;
mod record_rules;
mod topics;
mod versions;

use std::net::SocketAddr;
use std::time::Duration;

pub(crate) use fetch::FileBudget;
use isolation::Isolation;
pub(crate) use names::RequestName;
use versions::{Api, Served};

use crate::endpoint::Broker;
use crate::net::{Advertised, Lease};
use crate::wire::{Decode, Decoder, Dismissal, Encoder, Tags};

const NODE_ID: i32 = 1;
const NOT_THROTTLED: i32 = 0;
const NO_EPOCH: i32 = -1;
/// No topic has this id.
const NO_ID: u128 = 0;
/// Stands for the operations that a client is allowed, which are not reported.
const NO_OPERATIONS: i32 = i32::MIN;
/// An empty array, whatever its elements would be.
const NONE: [i32; 0] = [];

/// What an element of a request may come to, decoded and with its share of the work.
const ELEMENT_BYTES: usize = 256;

pub(crate) struct Client<'a> {
    pub(crate) broker: &'a Broker,
    pub(crate) address: SocketAddr,
    pub(crate) reaches: &'a Advertised,
}

/// One request, and its response so far.
struct Call<'a, 'l> {
    client: &'a Client<'a>,
    broker: &'a Broker,
    client_id: &'a str,
    version: i16,
    request: Decoder<'a>,
    response: Encoder,
    lease: &'a mut Lease<'l>,
}

type Outcome = Result<(), Dismissal>;

impl<'a> Call<'a, '_> {
    fn get<T: Decode<'a>>(&mut self) -> Result<T, Dismissal> {
        let before = self.request.elements();
        let fields = self.request.get()?;
        self.lease.charge((self.request.elements() - before) * ELEMENT_BYTES)?;
        Ok(fields)
    }
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

/// Whether the request may wait for long, and is pointless once its client has left.
pub(crate) fn only_waits(request: &[u8]) -> bool {
    matches!(api_of(request), Some(Api::Fetch | Api::JoinGroup | Api::SyncGroup))
}

/// Whether the request changes topics in several steps, and so must not be dropped between them.
pub(crate) fn changes_topics(request: &[u8]) -> bool {
    use Api::{
        AlterConfigs, CreatePartitions, CreateTopics, DeleteTopics, IncrementalAlterConfigs,
    };
    matches!(
        api_of(request),
        Some(
            AlterConfigs | CreatePartitions | CreateTopics | DeleteTopics | IncrementalAlterConfigs
        )
    )
}

fn api_of(request: &[u8]) -> Option<Api> {
    Decoder::new(request).get().ok().and_then(Served::with_key).map(|it| it.api)
}

/// Returns the response, unless the client wants none.
pub(crate) async fn answer(
    client: &Client<'_>,
    request: &[u8],
    lease: &mut Lease<'_>,
) -> Result<Option<Encoder>, Dismissal> {
    let mut request = Decoder::new(request);
    let (key, version, correlation_id, client_id): (_, _, _, Option<&str>) = request.get()?;
    let served = Served::with_key(key).ok_or(Dismissal("the request is not supported"))?;
    let (api, is_known) = (served.api, served.versions.contains(&version));
    if api != Api::Versions && !is_known {
        return Err(Dismissal("that version of the request is not supported"));
    }
    if api == Api::Produce && version < 3 {
        // Its handler answers with a code, so the connection has nothing to report.
        warn!("Produce version {version} from {} was refused: it is too old", client.address);
    }
    request.version = version;
    request.is_flexible = is_known && version >= served.flexible_since;
    request.get::<Tags>()?;
    let (broker, client_id) = (client.broker, client_id.unwrap_or_default());
    let mut response = Encoder::response(correlation_id, version);
    response.is_flexible = request.is_flexible;
    // A client must be able to read the header of ApiVersions before it knows any version.
    if api != Api::Versions {
        response.put(Tags);
    }
    let mut call = Call { client, broker, client_id, version, request, response, lease };
    // The rare ones are boxed, so that a connection is only as large as a fetch or a produce needs.
    match api {
        Api::Produce if !produce::produce(&mut call).await? => return Ok(None),
        Api::Produce => Ok(()),
        Api::Fetch => fetch::fetch(&mut call).await,
        Api::ListOffsets => Box::pin(list_offsets::list_offsets(&mut call)).await,
        Api::Metadata => Box::pin(metadata::metadata(&mut call)).await,
        Api::OffsetCommit => Box::pin(commits::offset_commit(&mut call)).await,
        Api::OffsetFetch => Box::pin(commits::offset_fetch(&mut call)).await,
        Api::FindCoordinator => metadata::find_coordinator(&mut call),
        Api::JoinGroup => membership::join_group(&mut call).await,
        Api::Heartbeat => membership::heartbeat(&mut call),
        Api::LeaveGroup => Box::pin(membership::leave_group(&mut call)).await,
        Api::SyncGroup => membership::sync_group(&mut call).await,
        Api::DescribeGroups => Box::pin(groups::describe_groups(&mut call)).await,
        Api::ListGroups => Box::pin(groups::list_groups(&mut call)).await,
        Api::OffsetDelete => Box::pin(groups::offset_delete(&mut call)).await,
        Api::Versions => versions::api_versions(&mut call, is_known),
        Api::CreateTopics => Box::pin(topics::create_topics(&mut call)).await,
        Api::DeleteTopics => Box::pin(topics::delete_topics(&mut call)).await,
        Api::InitProducerId => produce::init_producer_id(&mut call),
        Api::DescribeConfigs => Box::pin(configs::describe_configs(&mut call)).await,
        Api::AlterConfigs => Box::pin(alter_configs::alter_configs(&mut call)).await,
        Api::IncrementalAlterConfigs => Box::pin(alter_configs::incremental(&mut call)).await,
        Api::CreatePartitions => Box::pin(topics::create_partitions(&mut call)).await,
        Api::DeleteRecords => Box::pin(delete_records::delete_records(&mut call)).await,
        Api::DescribeLogDirs => Box::pin(log_dirs::describe_log_dirs(&mut call)).await,
        Api::DeleteGroups => Box::pin(groups::delete_groups(&mut call)).await,
    }?;
    call.response.finish().map(Some)
}
