//! The plain values that name bytes, partitions and places in them.

use std::ffi::{c_char, c_void};

use penstock::batch_edge::BatchSource;
use penstock::log::Position;
use penstock::logged::LoggedSource;
use penstock::{Attempt, PartitionId, Source};

use crate::boundary::text;
use crate::error::{Failure, Result, check_reserved};

/// An edge that lives in memory, and pushes back on its producer.
pub const PENSTOCK_EDGE_PIPELINED: i32 = 0;
/// An edge that has a log for each subpartition.
pub const PENSTOCK_EDGE_LOGGED: i32 = 1;
/// An edge that has two files for each producer.
pub const PENSTOCK_EDGE_BATCH: i32 = 2;

/// Some bytes. This struct never changes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct penstock_bytes {
    /// The first byte.
    pub data: *const c_void,
    /// How many there are.
    pub len: usize,
}

impl From<&[u8]> for penstock_bytes {
    #[inline(always)]
    fn from(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr().cast(), len: bytes.len() }
    }
}

impl From<Option<&[u8]>> for penstock_bytes {
    fn from(bytes: Option<&[u8]>) -> Self {
        bytes.map(Self::from).unwrap_or_default()
    }
}

/// Names what one producer writes to one edge, in one attempt.
#[repr(C)]
pub struct penstock_partition {
    /// The edge's name, of at most 63 bytes. On disk it is 1 to 40 ASCII letters, digits, _ and -.
    pub edge: *const c_char,
    /// Which of the edge's producers writes it.
    pub producer: u32,
    /// Counts the job's restarts, so that old and new never meet.
    pub attempt: u32,
    /// Tells apart the jobs that share a node.
    pub job: u64,
    /// Must be zero.
    pub reserved: [u64; 2],
}

impl penstock_partition {
    pub(crate) unsafe fn id(&self) -> Result<PartitionId> {
        check_reserved(&self.reserved, "a partition")?;
        let id = PartitionId::try_new(text(self.edge, "edge")?, self.producer)?;
        Ok(id.attempt(Attempt { job: self.job, number: self.attempt }))
    }
}

/// A place in a log, to store and to resume at. All zeroes is the very first record. This struct
/// never changes.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct penstock_position {
    /// The log's identity. With 0, the position is a bare offset, which is not checked against it.
    pub log: u64,
    /// The next offset to read.
    pub offset: u64,
    /// Rises whenever the log is truncated or recovers from a crash.
    pub epoch: u32,
}

impl From<Position> for penstock_position {
    fn from(Position { log, epoch, offset }: Position) -> Self {
        Self { log, offset, epoch }
    }
}

impl From<penstock_position> for Position {
    fn from(penstock_position { log, offset, epoch }: penstock_position) -> Self {
        Self { log, epoch, offset }
    }
}

/// Where one channel of a gate reads from.
#[repr(C)]
pub struct penstock_source {
    /// The producer's node: a URL to dial, the name of a node that dials this one, or "local".
    pub node: *const c_char,
    /// The producer's partition.
    pub partition: penstock_partition,
    /// Which of its subpartitions to read.
    pub subpartition: u32,
    /// On a batch edge, how many of the next subpartitions to read along with it. Otherwise 0.
    pub further_subpartitions: u32,
    /// On a logged edge, where to read or what to acknowledge. Otherwise zeroes.
    pub position: penstock_position,
    /// Must be zero.
    pub reserved: [u64; 2],
}

impl penstock_source {
    pub(crate) unsafe fn pipelined(&self) -> Result<Source<'_>> {
        self.on(PENSTOCK_EDGE_PIPELINED)
    }

    pub(crate) unsafe fn logged(&self) -> Result<LoggedSource<'_>> {
        let Source { node, partition, subpartition, .. } = self.on(PENSTOCK_EDGE_LOGGED)?;
        Ok(LoggedSource::new(node, partition, subpartition).at(self.position.into()))
    }

    pub(crate) unsafe fn batch(&self) -> Result<BatchSource<'_>> {
        let Source { node, partition, subpartition, .. } = self.on(PENSTOCK_EDGE_BATCH)?;
        let last = subpartition.saturating_add(self.further_subpartitions as usize);
        Ok(BatchSource::range(node, partition, subpartition..last.saturating_add(1)))
    }

    unsafe fn on(&self, edge: i32) -> Result<Source<'_>> {
        check_reserved(&self.reserved, "a source")?;
        if edge != PENSTOCK_EDGE_BATCH && self.further_subpartitions != 0 {
            return Err(Failure::invalid("only a batch edge has `further_subpartitions`"));
        }
        if edge != PENSTOCK_EDGE_LOGGED && self.position != penstock_position::default() {
            return Err(Failure::invalid("only a logged edge has a `position`"));
        }
        let node = text(self.node, "node")?;
        Ok(Source::new(node, self.partition.id()?, self.subpartition as usize))
    }
}

/// Converts each of the caller's structs, and stops at the first that is refused.
pub(crate) fn convert<'a, T, U>(
    values: &'a [T],
    each: impl FnMut(&'a T) -> Result<U>,
) -> Result<Vec<U>> {
    values.iter().map(each).collect()
}
