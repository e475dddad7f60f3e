//! The files of a logged or batch partition.

use std::ffi::c_char;

use penstock::Node;
use penstock::batch_edge::{self, BatchPartition};
use penstock::logged::{self, LoggedPartition};

use crate::boundary::{Kind, Opaque, Slot, array, call, free, input, output, path, shared};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::names::{
    PENSTOCK_EDGE_BATCH, PENSTOCK_EDGE_LOGGED, convert, penstock_partition, penstock_source,
};
use crate::node::penstock_node;
use crate::timeout::{ready, wait};
use crate::watch::penstock_watch;

/// The files of a logged or batch partition, which consumers can read for as long as this is kept.
/// Any number of threads may use it at once, also while its writer writes.
pub struct penstock_stored {
    files: Files,
    subpartitions: usize,
    node: Node,
}

enum Files {
    Logged(LoggedPartition),
    Batch(BatchPartition),
}

impl Opaque for penstock_stored {
    const KIND: Kind = Kind::Stored;
}

impl penstock_stored {
    pub(crate) fn logged(logs: LoggedPartition, subpartitions: usize, node: &Node) -> Self {
        Self { files: Files::Logged(logs), subpartitions, node: node.clone() }
    }

    pub(crate) fn batch(files: BatchPartition, node: &Node) -> Self {
        let subpartitions = files.subpartitions();
        Self { files: Files::Batch(files), subpartitions, node: node.clone() }
    }

    fn logs(&self) -> Result<&LoggedPartition> {
        match &self.files {
            Files::Logged(logs) => Ok(logs),
            Files::Batch(_) => Err(Failure::misuse("this call is only for a logged partition")),
        }
    }

    fn check(&self, subpartition: u32) -> Result<usize> {
        let count = self.subpartitions;
        if subpartition as usize >= count {
            return Err(Failure::invalid(format_args!(
                "there is no subpartition {subpartition}: the partition has {count}"
            )));
        }
        Ok(subpartition as usize)
    }
}

fn not_on_disk() -> Failure {
    Failure::invalid("`edge_kind` must be PENSTOCK_EDGE_LOGGED or PENSTOCK_EDGE_BATCH")
}

/// Serves a `durable` batch partition that has finished, from the files that this process or another
/// wrote in `directory`. It blocks on the disk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_open_batch(
    node: *const penstock_node,
    partition: *const penstock_partition,
    directory: *const c_char,
    stored: *mut *mut penstock_stored,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(stored, "stored")?;
        let node = shared(node, "node")?;
        let id = input(partition, "partition")?.id()?;
        let files = node.get().serve_batch(path(directory, "directory")?, id)?;
        slot.fill(penstock_stored::batch(files, node.get()));
        Ok(())
    })
}

/// Waits until the barrier of `checkpoint`, and all before it, is durable in every log of a logged
/// partition. The checkpoint must not complete before that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_commit(
    stored: *const penstock_stored,
    checkpoint: u64,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let stored = shared(stored, "stored")?;
        let logs = stored.logs()?;
        wait(&stored.node, timeout_ms, || ready(logs.try_commit(checkpoint)?))
    })
}

/// Waits until what has been appended to a logged partition is durable. After PENSTOCK_AGAIN, the
/// next call that has a timeout waits for that same sync, so let only one thread make such calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_sync(
    stored: *const penstock_stored,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let stored = shared(stored, "stored")?;
        let logs = stored.logs()?;
        if timeout_ms < 0 {
            return Ok(logs.sync()?);
        }
        wait(&stored.node, timeout_ms, || ready(logs.try_sync()?))
    })
}

/// Waits until the writer has finished, and every subpartition has been acknowledged to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_wait_acknowledged(
    stored: *const penstock_stored,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let stored = shared(stored, "stored")?;
        wait(&stored.node, timeout_ms, || {
            ready(match &stored.files {
                Files::Logged(logs) => logs.try_wait_until_acknowledged(),
                Files::Batch(files) => files.try_wait_until_acknowledged(),
            }?)
        })
    })
}

/// How many records and events have been appended to a logged subpartition, in all runs together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_end_offset(
    stored: *const penstock_stored,
    subpartition: u32,
    offset: *mut u64,
) -> penstock_code {
    call(|| {
        let stored = shared(stored, "stored")?;
        output(offset, "offset")?.write(stored.logs()?.end_offset(stored.check(subpartition)?));
        Ok(())
    })
}

/// How many records a batch subpartition has, and the sum of their lengths. Call it once finishing
/// the writer has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_size(
    stored: *const penstock_stored,
    subpartition: u32,
    records: *mut u64,
    bytes: *mut u64,
) -> penstock_code {
    call(|| {
        let stored = shared(stored, "stored")?;
        let Files::Batch(files) = &stored.files else {
            return Err(Failure::misuse("this call is only for a batch partition"));
        };
        let size = files.size(stored.check(subpartition)?);
        let size = size.ok_or_else(|| Failure::misuse("the writer has not finished"))?;
        output(records, "records")?.write(size.records);
        output(bytes, "bytes")?.write(size.bytes);
        Ok(())
    })
}

/// How much of the `disk_budget` is in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_disk_bytes(
    stored: *const penstock_stored,
    bytes: *mut u64,
) -> penstock_code {
    call(|| {
        output(bytes, "bytes")?.write(match &shared(stored, "stored")?.files {
            Files::Logged(logs) => logs.disk_bytes(),
            Files::Batch(files) => files.disk_bytes(),
        });
        Ok(())
    })
}

/// Stops serving the partition, and fails its writer if that has not finished. Logs stay on disk. A
/// batch partition's files go, unless it is `durable` and has finished. It blocks on the disk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_stored_free(stored: *mut penstock_stored) {
    free(stored);
}

/// Deletes what a logged or batch partition has left in `directory`. It is no error if there is
/// nothing, but it is if the partition is open. It blocks on the disk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_partition_delete(
    edge_kind: i32,
    partition: *const penstock_partition,
    directory: *const c_char,
) -> penstock_code {
    call(|| {
        let id = input(partition, "partition")?.id()?;
        let directory = path(directory, "directory")?;
        match edge_kind {
            PENSTOCK_EDGE_LOGGED => Ok(logged::delete(directory, id)?),
            PENSTOCK_EDGE_BATCH => Ok(batch_edge::delete(directory, id)?),
            _ => Err(not_on_disk()),
        }
    })
}

/// Tells the producers of a logged edge that they may delete what is before each source's position,
/// or those of a batch edge that these subpartitions are no longer needed. The acknowledgements go
/// out only while `watch` is waited for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_acknowledge(
    node: *const penstock_node,
    edge_kind: i32,
    sources: *const penstock_source,
    count: usize,
    watch: *mut *mut penstock_watch,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(watch, "watch")?;
        let handle = shared(node, "node")?;
        let node = handle.get();
        let sources = array(sources, count, "sources")?;
        let acknowledgement = match edge_kind {
            PENSTOCK_EDGE_LOGGED => {
                node.acknowledge_all(&convert(sources, |source| source.logged())?)
            }
            PENSTOCK_EDGE_BATCH => {
                node.acknowledge_batch(&convert(sources, |source| source.batch())?)
            }
            _ => return Err(not_on_disk()),
        };
        slot.fill(penstock_watch::of_acknowledgement(acknowledgement, node));
        Ok(())
    })
}
