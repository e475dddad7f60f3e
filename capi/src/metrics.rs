//! Snapshots of what a node's channels have done.

use std::collections::HashMap;
use std::ffi::CString;

use penstock::{GateMetrics, InputMetrics, Node, OutputMetrics, PartitionId};

use crate::boundary::{Kind, Opaque, Slot, call, free, output, shared};
use crate::code::penstock_code;
use crate::error::Failure;
use crate::event::micros;
use crate::names::penstock_partition;
use crate::node::penstock_node;

/// How much of a node's memory and tables is taken.
#[repr(C)]
pub struct penstock_usage {
    /// The largest record that is read in place, or can be reserved.
    pub segment_size: u32,
    /// How many segments the pool has, with those that are set aside for links.
    pub segments: u32,
    /// Segments that hold data, or are lent to a transport.
    pub segments_in_use: u32,
    /// Segments that open partitions and gates are sure of, in use or not.
    pub segments_guaranteed: u32,
    /// Segments that are held or promised beyond any guarantee.
    pub segments_borrowed: u32,
    /// Partitions that are open or still being read.
    pub partitions: u32,
    /// Their subpartitions.
    pub subpartitions: u32,
    /// Gates that are open or still telling their producers that they closed.
    pub gates: u32,
    /// Their channels.
    pub channels: u32,
    /// Channels of other nodes that read from this one, or wait to.
    pub requests: u32,
    /// Connections to other nodes, open or awaited.
    pub links: u32,
}

/// One subpartition, as its producer sees it.
#[repr(C)]
pub struct penstock_output_metrics {
    /// Its partition.
    pub partition: penstock_partition,
    /// Its index there.
    pub subpartition: u32,
    /// 1 if a consumer has asked for it.
    pub is_claimed: i32,
    /// The buffers that a remote consumer has room for, or -1 if there is none.
    pub credit: i64,
    /// The buffers that are ready and have not been sent.
    pub backlog: u32,
    /// The records that have been written.
    pub records: u64,
    /// The bytes that have been sent, framing included.
    pub bytes: u64,
    /// How long the writer has had no room here.
    pub back_pressured_us: u64,
}

/// One channel of a gate.
#[repr(C)]
pub struct penstock_input_metrics {
    /// The partition that it reads.
    pub partition: penstock_partition,
    /// The subpartition.
    pub subpartition: u32,
    /// The number of its gate or union, as in penstock_gate_metrics.
    pub gate: u32,
    /// Its index among that one's sources.
    pub channel: u32,
    /// 1 if the reader, or a barrier, has paused it.
    pub is_paused: i32,
    /// The buffers that a remote producer may send, or -1 for a local one.
    pub credit: i64,
    /// The buffers that have arrived and have not been read.
    pub queued: u32,
    /// The buffers that the producer last had ready.
    pub backlog: u32,
    /// The records that have been read, counted a buffer at a time.
    pub records: u64,
    /// The bytes that have been read, framing included.
    pub bytes: u64,
}

/// One gate, or union of gates.
#[repr(C)]
pub struct penstock_gate_metrics {
    /// Tells it from the others that are open. A later gate may get the same number.
    pub gate: u32,
    /// The size of buffer that it asks its producers for if it debloats, or else 0.
    pub buffer_size: u32,
    /// How long it has had nothing for its reader.
    pub idle_us: u64,
    /// How long it has kept channels paused for a barrier.
    pub aligning_us: u64,
}

/// A snapshot of a node. The structs that it lends are valid until it is freed, and later versions
/// may add fields at their ends. Any number of threads may use it at once.
pub struct penstock_metrics {
    usage: penstock_usage,
    outputs: Vec<penstock_output_metrics>,
    inputs: Vec<penstock_input_metrics>,
    gates: Vec<penstock_gate_metrics>,
    /// The outputs and inputs point into this.
    _edges: EdgeNames,
}

impl Opaque for penstock_metrics {
    const KIND: Kind = Kind::Metrics;
}

#[derive(Default)]
struct EdgeNames(HashMap<String, CString>);

impl EdgeNames {
    fn name(&mut self, id: PartitionId) -> penstock_partition {
        // Only a Rust program could have put a zero byte in a name.
        let to_c = |edge: &String| CString::new(edge.as_str()).unwrap_or_default();
        penstock_partition {
            edge: self.0.entry(id.edge().into()).or_insert_with_key(to_c).as_ptr(),
            producer: id.producer(),
            attempt: id.attempt_id().number,
            job: id.attempt_id().job,
            reserved: [0; 2],
        }
    }
}

fn usage_of(node: &Node) -> penstock_usage {
    let limits = node.limits();
    let usage = node.usage();
    penstock_usage {
        segment_size: limits.segment_size,
        segments: limits.segments + limits.links * limits.link_segments,
        segments_in_use: usage.segments_in_use,
        segments_guaranteed: usage.segments_guaranteed,
        segments_borrowed: usage.segments_borrowed,
        partitions: usage.partitions,
        subpartitions: usage.subpartitions,
        gates: usage.gates,
        channels: usage.channels,
        requests: usage.requests,
        links: usage.links,
    }
}

fn of_output(output: OutputMetrics, edges: &mut EdgeNames) -> penstock_output_metrics {
    penstock_output_metrics {
        partition: edges.name(output.partition),
        subpartition: output.subpartition as u32,
        is_claimed: output.is_claimed.into(),
        credit: output.credit.map_or(-1, i64::from),
        backlog: output.backlog,
        records: output.records,
        bytes: output.bytes,
        back_pressured_us: micros(output.back_pressured),
    }
}

fn of_input(input: InputMetrics, edges: &mut EdgeNames) -> penstock_input_metrics {
    penstock_input_metrics {
        partition: edges.name(input.partition),
        subpartition: input.subpartition as u32,
        gate: input.gate as u32,
        channel: input.channel as u32,
        is_paused: input.is_paused.into(),
        credit: input.credit.map_or(-1, i64::from),
        queued: input.queued,
        backlog: input.backlog,
        records: input.records,
        bytes: input.bytes,
    }
}

fn of_gate(gate: GateMetrics) -> penstock_gate_metrics {
    penstock_gate_metrics {
        gate: gate.gate as u32,
        buffer_size: gate.buffer_size.unwrap_or(0),
        idle_us: micros(gate.idle),
        aligning_us: micros(gate.aligning),
    }
}

/// Takes a snapshot. The parts are asked one after another, so the figures of a busy node need not
/// add up exactly.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_metrics(
    node: *const penstock_node,
    metrics: *mut *mut penstock_metrics,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(metrics, "metrics")?;
        let handle = shared(node, "node")?;
        let node = handle.get();
        let mut edges = EdgeNames::default();
        slot.fill(penstock_metrics {
            usage: usage_of(node),
            outputs: node.outputs().map(|output| of_output(output, &mut edges)).collect(),
            inputs: node.inputs().map(|input| of_input(input, &mut edges)).collect(),
            gates: node.gates().map(of_gate).collect(),
            _edges: edges,
        });
        Ok(())
    })
}

/// Lends the node's totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_metrics_usage(
    metrics: *const penstock_metrics,
    usage: *mut *const penstock_usage,
) -> penstock_code {
    call(|| {
        output(usage, "usage")?.write(&shared(metrics, "metrics")?.usage);
        Ok(())
    })
}

/// Lends the figures of one subpartition, or returns PENSTOCK_END past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_metrics_output(
    metrics: *const penstock_metrics,
    index: usize,
    figures: *mut *const penstock_output_metrics,
) -> penstock_code {
    call(|| {
        let metrics = shared(metrics, "metrics")?;
        output(figures, "figures")?.write(metrics.outputs.get(index).ok_or(Failure::END)?);
        Ok(())
    })
}

/// Lends the figures of one channel, or returns PENSTOCK_END past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_metrics_input(
    metrics: *const penstock_metrics,
    index: usize,
    figures: *mut *const penstock_input_metrics,
) -> penstock_code {
    call(|| {
        let metrics = shared(metrics, "metrics")?;
        output(figures, "figures")?.write(metrics.inputs.get(index).ok_or(Failure::END)?);
        Ok(())
    })
}

/// Lends the figures of one gate, or returns PENSTOCK_END past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_metrics_gate(
    metrics: *const penstock_metrics,
    index: usize,
    figures: *mut *const penstock_gate_metrics,
) -> penstock_code {
    call(|| {
        let metrics = shared(metrics, "metrics")?;
        output(figures, "figures")?.write(metrics.gates.get(index).ok_or(Failure::END)?);
        Ok(())
    })
}

/// Frees the snapshot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_metrics_free(metrics: *mut penstock_metrics) {
    free(metrics);
}
