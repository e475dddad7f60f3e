//! What a fetch asks for, and what answers it.

use core::ops::Range;
use core::time::Duration;

use super::format::Position;
use super::storage::FileRange;

/// Where reading starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Start {
    /// At the log's first offset.
    #[default]
    First,
    /// After its last record.
    End,
    /// At this offset, or the next that compaction has left.
    Offset(u64),
    /// At the first record whose timestamp is at least this. A fetch starts at that record's batch.
    Time(i64),
    /// Where an earlier reader left off. It is an error if what that one read is no longer so.
    Resume(Position),
    /// At the end, after telling the log's owner that the reader has safely taken every record
    /// before this position. The owner decides whether to delete them.
    ///
    /// It is an error if the position is of another log, beyond the end, or among records that have
    /// since been cut off. Set [`min_bytes`](FetchRequest::min_bytes) to 0 for an answer at once.
    Acknowledge(Position),
}

/// One request for bytes of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FetchRequest {
    /// Where the answer starts.
    pub start: Start,
    /// At the log's end, wait until there are this many bytes. 1 by default.
    pub min_bytes: u32,
    /// The most bytes, except that the first batch always comes whole. 16 MiB by default: the
    /// answer flows under credit, so its size costs no memory.
    pub max_bytes: u32,
    /// The longest wait for `min_bytes`. 500 ms by default.
    pub max_wait: Duration,
}

impl FetchRequest {
    /// The defaults, from `start`.
    pub const fn new(start: Start) -> Self {
        Self { start, min_bytes: 1, max_bytes: 16 << 20, max_wait: Duration::from_millis(500) }
    }
}

/// What a reader is told about the bytes that answer its fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FetchInfo {
    /// What the request's start came to. Records before its offset are to be dropped.
    pub position: Position,
    /// The log's first offset.
    pub start_offset: u64,
    /// The offset that the log's next record will get.
    pub end_offset: u64,
    /// The base offset of the segment that the bytes are from.
    pub segment: u64,
    /// Where in that segment they start.
    pub segment_position: u64,
    /// Whether each batch must start where the one before it ended.
    pub gapless: bool,
    /// Whether `end_offset` is only where damage begins. A fetch from there says what it is.
    pub end_is_hidden: bool,
}

impl FetchInfo {
    /// For an answer that starts at `position`, from a log of your own that has `offsets`.
    /// Its batches must have no gaps between them.
    pub const fn new(position: Position, offsets: Range<u64>) -> Self {
        Self {
            position,
            start_offset: offsets.start,
            end_offset: offsets.end,
            segment: position.offset,
            segment_position: 0,
            gapless: true,
            end_is_hidden: false,
        }
    }
}

/// The answer to a fetch: one range of one segment. It starts with a whole batch, and may end
/// inside one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FetchPlan {
    /// What to tell the reader.
    pub info: FetchInfo,
    /// `None` at the end of the log.
    pub range: Option<FileRange>,
    /// The size of the first batch.
    pub first_batch_size: usize,
    /// Whether appending could make the range longer.
    pub may_grow: bool,
}

impl FetchPlan {
    /// An answer that is one whole batch. Without one, the fetch waits for the log to grow.
    pub fn new(info: FetchInfo, batch: Option<FileRange>) -> Self {
        let first_batch_size = batch.as_ref().map_or(0, FileRange::size);
        Self { info, first_batch_size, may_grow: batch.is_none(), range: batch }
    }
}
