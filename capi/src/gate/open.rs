//! Opening a gate on each kind of edge.

use penstock::GateOptions;

use super::{Loan, penstock_gate};
use crate::boundary::{Slot, array, call, shared};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::names::{
    PENSTOCK_EDGE_BATCH, PENSTOCK_EDGE_LOGGED, PENSTOCK_EDGE_PIPELINED, convert, penstock_source,
};
use crate::node::penstock_node;
use crate::options::{Setting, penstock_options, settings};

/// Opens a gate with a channel for each source, in that order. `edge_kind` is one of
/// PENSTOCK_EDGE_*. It does not wait: a source that cannot be reached in time fails its channel.
///
/// Options: exclusive_segments, floating_segments, partition_timeout_ms, manual_acknowledgement,
/// dial_once, debloat_ms.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_open(
    node: *const penstock_node,
    edge_kind: i32,
    sources: *const penstock_source,
    count: usize,
    options: *const penstock_options,
    gate: *mut *mut penstock_gate,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(gate, "gate")?;
        let handle = shared(node, "node")?;
        let node = handle.get();
        let sources = array(sources, count, "sources")?;
        let options = settings(options)?.iter().try_fold(GateOptions::new(), apply)?;
        let gate = match edge_kind {
            PENSTOCK_EDGE_PIPELINED => {
                node.gate_with(&convert(sources, |source| source.pipelined())?, options)
            }
            PENSTOCK_EDGE_LOGGED => {
                node.logged_gate(&convert(sources, |source| source.logged())?, options)
            }
            PENSTOCK_EDGE_BATCH => {
                node.batch_gate(&convert(sources, |source| source.batch())?, options)
            }
            other => return Err(Failure::unknown("PENSTOCK_EDGE_", other)),
        }?;
        slot.fill(penstock_gate {
            gate: Some(gate),
            channels: count,
            inputs: 1,
            has_read: false,
            restored: Vec::new(),
            loan: Loan::default(),
            node: node.clone(),
        });
        Ok(())
    })
}

fn apply(options: GateOptions, setting: &Setting) -> Result<GateOptions> {
    Ok(match setting.name() {
        "exclusive_segments" => options.exclusive_segments(setting.number()?),
        "floating_segments" => options.floating_segments(setting.number()?),
        "partition_timeout_ms" => options.partition_timeout(setting.millis()?),
        "manual_acknowledgement" => setting.switch(options, GateOptions::manual_acknowledgement)?,
        "dial_once" => setting.switch(options, GateOptions::dial_once)?,
        "debloat_ms" => options.debloat(setting.millis()?),
        _ => return Err(setting.unknown_to("a gate")),
    })
}
