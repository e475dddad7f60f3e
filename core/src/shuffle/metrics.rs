//! Plain snapshots of what each channel has done and is waiting for.

use core::time::Duration;

use super::{Exchange, PartitionId};

/// One subpartition, as its producer sees it. Times need [`Config::clock`](crate::Config::clock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Exchange {
    /// Each subpartition that is open, as it is when the iterator comes to it.
    pub fn outputs(&self) -> impl Iterator<Item = OutputMetrics> {
        (0..self.limits().subpartitions)
            .filter_map(|index| self.with(|state| state.output_metrics(index)))
    }

    /// Each channel of each gate, likewise.
    pub fn inputs(&self) -> impl Iterator<Item = InputMetrics> {
        (0..self.limits().channels)
            .filter_map(|index| self.with(|state| state.input_metrics(index)))
    }

    /// Each gate, likewise.
    pub fn gates(&self) -> impl Iterator<Item = GateMetrics> {
        (0..self.limits().gates).filter_map(|index| self.with(|state| state.gate_metrics(index)))
    }
}
