//! Opening a writer on each kind of edge.

use std::ffi::c_char;

use penstock::{InFlight, Node, PartitionId, Route, Writer};

use super::{Output, penstock_writer, settings};
use crate::boundary::{Partitioner, Slot, call, input, path, shared};
use crate::code::penstock_code;
use crate::error::Result;
use crate::names::penstock_partition;
use crate::node::penstock_node;
use crate::options::{penstock_options, settings};
use crate::route::penstock_route;
use crate::stored::penstock_stored;

/// The arguments that every kind of writer has.
struct Opening {
    id: PartitionId,
    route: Route,
    partitioner: Option<Partitioner>,
}

impl Opening {
    unsafe fn new(
        partition: *const penstock_partition,
        route: *const penstock_route,
    ) -> Result<Self> {
        let id = input(partition, "partition")?.id()?;
        let route = input(route, "route")?;
        Ok(Self { id, route: route.of_producer(id.producer())?, partitioner: route.partitioner()? })
    }

    fn complete(self, mut writer: Writer, node: &Node) -> Result<penstock_writer> {
        let has_partitioner = self.partitioner.is_some();
        if let Some(mut partitioner) = self.partitioner {
            writer =
                writer.with_partitioner(move |bytes, count| partitioner.choose(bytes, count))?;
        }
        let output = Output::new(writer, has_partitioner);
        Ok(penstock_writer {
            output,
            in_flight: InFlight::default(),
            barriers: Default::default(),
            node: node.clone(),
        })
    }
}

/// Opens a partition of a pipelined edge. Its consumers may have asked for it already, or ask later.
///
/// Options: flush_ms, alignment, segments_per_subpartition, segments_per_subpartition_max,
/// floating_segments, overdraft, barriers_in_stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_open(
    node: *const penstock_node,
    partition: *const penstock_partition,
    route: *const penstock_route,
    options: *const penstock_options,
    writer: *mut *mut penstock_writer,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(writer, "writer")?;
        let node = shared(node, "node")?;
        let opening = Opening::new(partition, route)?;
        let options = settings::pipelined(&settings(options)?)?;
        let writer = node.get().writer_with(opening.id, opening.route.clone(), options)?;
        slot.fill(opening.complete(writer, node.get())?);
        Ok(())
    })
}

/// Opens a partition of a logged edge, with a log in `directory` for each subpartition. It blocks on
/// the disk, and may start a thread. Consumers can read the logs until `stored` is freed.
///
/// Options: restore, which must be set; disk_budget, wait_for_disk, compression, without_syncs; and
/// those of penstock_writer_open().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_open_logged(
    node: *const penstock_node,
    partition: *const penstock_partition,
    route: *const penstock_route,
    directory: *const c_char,
    options: *const penstock_options,
    writer: *mut *mut penstock_writer,
    stored: *mut *mut penstock_stored,
) -> penstock_code {
    call(|| {
        let stored_slot = Slot::new(stored, "stored");
        let writer_slot = Slot::new(writer, "writer")?;
        let stored_slot = stored_slot?;
        let node = shared(node, "node")?;
        let opening = Opening::new(partition, route)?;
        let options = settings::logged(path(directory, "directory")?, &settings(options)?)?;
        let subpartitions = opening.route.subpartitions();
        let (writer, logs) =
            node.get().logged_writer(opening.id, opening.route.clone(), options)?;
        writer_slot.fill(opening.complete(writer, node.get())?);
        stored_slot.fill(penstock_stored::logged(logs, subpartitions, node.get()));
        Ok(())
    })
}

/// Opens a partition of a batch edge, with two files in `directory`. It blocks on the disk, and
/// starts a thread. Consumers can read the files until `stored` is freed.
///
/// Options: memory, disk_budget, compression, durable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_writer_open_batch(
    node: *const penstock_node,
    partition: *const penstock_partition,
    route: *const penstock_route,
    directory: *const c_char,
    options: *const penstock_options,
    writer: *mut *mut penstock_writer,
    stored: *mut *mut penstock_stored,
) -> penstock_code {
    call(|| {
        let stored_slot = Slot::new(stored, "stored");
        let writer_slot = Slot::new(writer, "writer")?;
        let stored_slot = stored_slot?;
        let node = shared(node, "node")?;
        let opening = Opening::new(partition, route)?;
        let options = settings::batch(path(directory, "directory")?, &settings(options)?)?;
        let (writer, files) =
            node.get().batch_writer(opening.id, opening.route.clone(), options)?;
        writer_slot.fill(opening.complete(writer, node.get())?);
        stored_slot.fill(penstock_stored::batch(files, node.get()));
        Ok(())
    })
}
