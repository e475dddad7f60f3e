//! What a process shares among its queries.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use datafusion_distributed::TaskKey;
use datafusion_distributed::grpc::DefaultChannelResolver;
use penstock::Node;
use uuid::Uuid;

use crate::edge::Siblings;
use crate::lock;
use crate::query::Query;
use crate::shared::Shared;

/// A Penstock node as a `ChannelResolver`. The node's URL picks the transport.
///
/// Each partition in flight takes one segment on each side, and borrows a few more. A batch that
/// fits a segment is read where it arrives, so segments of a little over 1 MiB suit DataFusion's defaults.
#[derive(Clone)]
pub struct Exchange {
    pub(crate) node: Node,
    pub(crate) control: DefaultChannelResolver,
    pub(crate) log_dir: Arc<PathBuf>,
    /// The partitions of one task are asked for by several consumers.
    pub(crate) tasks: Arc<Shared<TaskKey, Siblings>>,
    pub(crate) queries: Arc<Shared<Uuid, Query>>,
    counters: Arc<Mutex<Counters>>,
}

/// What has gone through an [`Exchange`] since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes of Arrow IPC that were written.
    pub bytes_sent: u64,
    /// Bytes of it that were read.
    pub bytes_received: u64,
    /// Partitions that went on over a logged edge, because they held up their siblings.
    pub partitions_logged: u64,
}

impl Exchange {
    /// A worker's node must listen. A coordinator's need not.
    pub fn new(node: Node) -> Self {
        Self {
            node,
            control: DefaultChannelResolver::default(),
            log_dir: std::env::temp_dir().into(),
            tasks: Shared::new(),
            queries: Shared::new(),
            counters: Arc::default(),
        }
    }

    /// Where logged edges are kept while their query runs. By default the temporary directory.
    /// They have no budget, and a full disk fails the query.
    #[must_use]
    pub fn log_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { log_dir: directory.into().into(), ..self }
    }

    /// The counters at this moment.
    pub fn counters(&self) -> Counters {
        *self.count()
    }

    pub(crate) fn count(&self) -> MutexGuard<'_, Counters> {
        lock(&self.counters)
    }
}
