//! The one gRPC call that is ours. It starts a task's partitions, and hanging up cancels them.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion_distributed::{ExecuteTaskRequest, MaybeEncoded, ProducerHead, TaskKey};
use penstock::{Attempt, PartitionId};
use uuid::Uuid;

/// The engine's own service, to which the call is added.
pub(crate) const SERVICE: &str = "worker.WorkerService";
pub(crate) const PATH: &str = "/worker.WorkerService/StartOnPenstock";

#[derive(Clone, prost::Message)]
pub(crate) struct Start {
    #[prost(bytes, tag = "1")]
    query: Vec<u8>,
    #[prost(uint64, tag = "2")]
    stage: u64,
    #[prost(uint64, tag = "3")]
    task: u64,
    #[prost(uint32, tag = "4")]
    first_partition: u32,
    #[prost(uint32, tag = "5")]
    partitions: u32,
    #[prost(uint32, optional, tag = "6")]
    broadcast_to: Option<u32>,
    #[prost(bytes, optional, tag = "7")]
    partitioning: Option<Vec<u8>>,
}

#[derive(Clone, prost::Message)]
pub(crate) struct Started {
    /// The URL of the worker's node.
    #[prost(string, tag = "1")]
    pub(crate) node: String,
    #[prost(uint64, tag = "2")]
    pub(crate) job: u64,
}

impl Start {
    pub(crate) fn new(request: ExecuteTaskRequest, context: &Arc<TaskContext>) -> Result<Self> {
        let (broadcast_to, partitioning) = match request.producer_head {
            ProducerHead::None => (None, None),
            ProducerHead::BroadcastExec { output_partitions } => {
                (Some(output_partitions as u32), None)
            }
            ProducerHead::RepartitionExec { partitioning } => {
                (None, Some(partitioning.encode(context)?))
            }
        };
        Ok(Self {
            query: request.task_key.query_id.into(),
            stage: request.task_key.stage_id as u64,
            task: request.task_key.task_number as u64,
            first_partition: request.target_partition_start as u32,
            partitions: (request.target_partition_end - request.target_partition_start) as u32,
            broadcast_to,
            partitioning,
        })
    }

    pub(crate) fn partitions(&self) -> u32 {
        self.partitions
    }

    pub(crate) fn into_request(self) -> Result<ExecuteTaskRequest> {
        let query_id = Uuid::try_from(self.query).map_err(|it| exec_datafusion_err!("{it}"))?;
        let (stage_id, task_number) = (self.stage as usize, self.task as usize);
        Ok(ExecuteTaskRequest {
            task_key: TaskKey { query_id, stage_id, task_number },
            target_partition_start: self.first_partition as usize,
            target_partition_end: self.first_partition as usize + self.partitions as usize,
            producer_head: match (self.broadcast_to, self.partitioning) {
                (_, Some(it)) => {
                    ProducerHead::RepartitionExec { partitioning: MaybeEncoded::Encoded(it) }
                }
                (Some(count), _) => {
                    ProducerHead::BroadcastExec { output_partitions: count as usize }
                }
                (None, None) => ProducerHead::None,
            },
        })
    }
}

impl Started {
    pub(crate) fn attempt(&self) -> Attempt {
        Attempt { job: self.job, number: 0 }
    }

    /// Each stream has a Penstock partition of its own, so that none waits for another.
    pub(crate) fn partition(&self, index: u32) -> PartitionId {
        PartitionId::new("batches", index).attempt(self.attempt())
    }
}
