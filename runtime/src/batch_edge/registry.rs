//! Finding the batch partitions that a node serves, or why one has gone.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::served::Served;
use crate::io::lock;
use crate::{Cause, OpenError, PartitionId};

/// This many partitions that are gone for good are remembered, so that their consumers need not wait
/// for them to appear.
const GONE_MAX: usize = 1024;

/// The batch partitions of one node.
#[derive(Default)]
pub(crate) struct Partitions(Mutex<Known>);

#[derive(Default)]
struct Known {
    served: HashMap<PartitionId, Arc<Served>>,
    gone: VecDeque<(PartitionId, Cause)>,
}

impl Partitions {
    pub(super) fn insert(&self, id: PartitionId, served: Arc<Served>) -> Result<(), OpenError> {
        let mut known = lock(&self.0);
        if known.served.contains_key(&id) {
            return Err(OpenError::Duplicate);
        }
        known.gone.retain(|(gone, _)| *gone != id);
        known.served.insert(id, served);
        Ok(())
    }

    /// With a `cause`, consumers that come later are told it. Without one, they wait for the
    /// partition to be served again.
    pub(super) fn remove(&self, id: PartitionId, cause: Option<Cause>) {
        let mut known = lock(&self.0);
        let removed = known.served.remove(&id);
        if let Some(cause) = cause {
            known.gone.truncate(GONE_MAX - 1);
            known.gone.push_front((id, cause));
        }
        drop(known);
        drop(removed);
    }

    /// No consumer of a closed node can read or acknowledge, so nobody must wait for that.
    pub(crate) fn close(&self) {
        let served: Vec<_> = lock(&self.0).served.values().cloned().collect();
        for partition in served {
            partition.fail(Cause::NodeClosed);
        }
    }

    pub(crate) fn find(&self, id: PartitionId) -> Result<Arc<Served>, Cause> {
        let known = lock(&self.0);
        known.served.get(&id).cloned().ok_or_else(|| {
            let gone = known.gone.iter().find(|(gone, _)| *gone == id);
            gone.map_or(Cause::NoSuchLog, |(_, cause)| *cause)
        })
    }
}
