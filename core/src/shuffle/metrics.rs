//! Plain snapshots of what each channel has done and is waiting for.

use core::time::Duration;

use super::address::{ChannelId, Consumer};
use super::id::PartitionId;
use super::parts::Parts;
use crate::linking;
use crate::memory::BudgetUsage;

/// How much of a node's [`Limits`](crate::Limits) is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Usage {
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
    /// Connections to other nodes, open or awaited. A node that has several counts once for each.
    pub links: u32,
}

/// One subpartition, as its producer sees it. Times need [`Config::clock`](crate::Config::clock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct OutputMetrics {
    /// Its partition.
    pub partition: PartitionId,
    /// Its index there.
    pub subpartition: usize,
    /// Whether a consumer has asked for it.
    pub is_claimed: bool,
    /// The buffers that a remote consumer has room for.
    pub credit: Option<u32>,
    /// The buffers that are ready and have not been sent.
    pub backlog: u32,
    /// The records that have been written.
    pub records: u64,
    /// The bytes that have been sent, framing included.
    pub bytes: u64,
    /// How long the writer has had no room here.
    pub back_pressured: Duration,
}

/// One channel of a gate. Its counts move a buffer at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct InputMetrics {
    /// Its gate, or union of gates, as in [`GateMetrics`].
    pub gate: usize,
    /// Its index among that one's sources.
    pub channel: usize,
    /// The partition that it reads.
    pub partition: PartitionId,
    /// The subpartition.
    pub subpartition: usize,
    /// The buffers that a remote producer may send.
    pub credit: Option<u32>,
    /// The buffers that have arrived and have not been read.
    pub queued: u32,
    /// The buffers that the producer last had ready.
    pub backlog: u32,
    /// Whether the reader, or a barrier, has paused it.
    pub is_paused: bool,
    /// The records that have been read.
    pub records: u64,
    /// The bytes that have been read, framing included.
    pub bytes: u64,
}

/// One gate, or union of gates. Times need [`Config::clock`](crate::Config::clock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct GateMetrics {
    /// Tells it from the others that are open. A later gate may get the same number.
    pub gate: usize,
    /// How long it has had nothing for its reader.
    pub idle: Duration,
    /// How long it has kept channels paused for a barrier.
    pub aligning: Duration,
    /// The size of buffer that it asks its producers for, if it debloats.
    pub buffer_size: Option<u32>,
}

/// The parts are asked one after another, so the figures of a busy node need not add up exactly.
pub(super) fn usage(parts: &Parts) -> Usage {
    let (guaranteed, orphans) = parts.with_pool(|pool| (pool.guaranteed(), pool.orphans()));
    let (slots, partitions, requests) =
        parts.directory().with(|it| (it.partition_slots(), it.partitions(), it.remote_views()));
    let (gates, channels) = parts.inputs().used();
    let mut usage = Usage {
        segments_in_use: orphans,
        segments_guaranteed: guaranteed - parts.limits().segments_of_links(),
        segments_borrowed: orphans,
        partitions,
        subpartitions: parts.outputs().subpartitions_used(),
        gates,
        channels,
        requests,
        links: parts.peers().with(|peers| peers.count()),
    };
    let of_outputs =
        slots.filter_map(|slot| parts.outputs().with_slot(slot, |it| Some(it?.usage())));
    let of_inputs = parts
        .inputs()
        .gate_slots()
        .filter_map(|slot| parts.inputs().with_slot(slot, |it| Some(it?.usage())));
    for BudgetUsage { in_use, borrowed } in
        of_outputs.chain(of_inputs).chain([parts.receive_pool().usage()])
    {
        usage.segments_in_use += in_use;
        usage.segments_borrowed += borrowed;
    }
    usage
}

pub(super) fn outputs(parts: &Parts) -> impl Iterator<Item = OutputMetrics> {
    let slots = parts.directory().with(|directory| directory.partition_slots());
    let open =
        slots.filter_map(|slot| parts.directory().with(|directory| directory.open_partition(slot)));
    open.flat_map(move |(partition, id)| {
        let count = parts.outputs().with(id, |output| output.shape().subpartitions);
        (0..count.unwrap_or(0)).filter_map(move |index| {
            let now = parts.now();
            let (counts, back_pressured) =
                parts.outputs().with(id, |output| output.counts(index, now))??;
            Some(OutputMetrics {
                partition,
                subpartition: index as usize,
                is_claimed: counts.is_claimed,
                credit: counts.credit,
                backlog: counts.backlog,
                records: counts.records,
                bytes: counts.bytes,
                back_pressured,
            })
        })
    })
}

pub(super) fn input(parts: &Parts, id: ChannelId) -> Option<InputMetrics> {
    let (counts, member, offset) = parts.inputs().with_channel(id, |input, offset| {
        Some((input.counts(offset)?, input.member(), offset))
    })??;
    let (partition, subpartition) = counts.source?;
    let local_backlog = || {
        let id = parts.directory().with(|directory| directory.subpartition_of(Consumer::Local(id)));
        let id = id.filter(|_| linking::PARTITIONS.is_set())?;
        parts.outputs().with(id.output, |output| output.subpartition_backlog(id.index))
    };
    let (records, bytes) = parts.inputs().entry(id.index).progress();
    Some(InputMetrics {
        gate: member.head as usize,
        channel: (member.first_number + offset) as usize,
        partition,
        subpartition: subpartition as usize,
        credit: counts.window.map(|(credit, _)| credit),
        queued: counts.queued,
        backlog: counts.window.map(|(_, backlog)| backlog).or_else(local_backlog).unwrap_or(0),
        is_paused: counts.is_paused,
        records,
        bytes,
    })
}

pub(super) fn gate(parts: &Parts, slot: u32) -> Option<GateMetrics> {
    let is_gate = parts.inputs().with_slot(slot, |input| input.is_some_and(|it| !it.is_fetch()));
    if !is_gate {
        return None;
    }
    let now = parts.now();
    parts.inputs().with_queue(slot, |queue| GateMetrics {
        gate: slot as usize,
        idle: queue.idle_time(now),
        aligning: queue.aligning_time(now),
        buffer_size: queue.buffer_size(),
    })
}
