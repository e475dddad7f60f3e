//! Blocking, async and non-blocking covers over a result partition.

mod bulk;
mod events;
mod output;
mod partitioner;
mod reserve;
mod serializer;
mod vectored;

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use output::Output;
use partitioner::Partitioner;
use penstock_core::{ChannelError, EmitError, Key, PendingRecord, ResultPartition, Route};
pub use serializer::Serializer;
use vectored::poll_parts;

use crate::batch_edge::SortHandle;
use crate::io::with_thread_waker;
use crate::{Node, Watch};

/// Writes records to the subpartitions of one partition, each of which one consumer reads in order.
///
/// Dropping it without [`finish`](Self::finish) fails its channels.
///
/// An `_async` call that is cancelled has written nothing, if the record fits a segment. If a larger
/// record was part-way, its channel fails.
pub struct Writer {
    output: Output,
    /// A serializer writes here once its record has outgrown the segment.
    scratch: Vec<u8>,
    partitioner: Option<Partitioner>,
    /// The pieces that [`try_restore`](Self::try_restore) has yet to write, with their subpartitions.
    restoring: VecDeque<(usize, Bytes)>,
    node: Node,
}

/// Whether waiting could let a record be written that was refused with this error.
fn needs_waiting(error: &EmitError) -> bool {
    matches!(error, EmitError::Full { .. } | EmitError::SpansSegments { .. })
}

impl Writer {
    pub(crate) fn new(partition: ResultPartition, node: Node) -> Self {
        Self {
            output: Output::new(partition),
            scratch: Vec::with_capacity(node.limits().segment_size as usize),
            partitioner: None,
            restoring: VecDeque::new(),
            node,
        }
    }

    pub(crate) fn sorted_by(mut self, sorter: SortHandle) -> Self {
        self.output.set_sorter(sorter);
        self
    }

    /// Writes `record` where the route says, waiting for room if there is none.
    #[inline]
    pub fn emit(&mut self, record: &[u8]) -> Result<(), EmitError> {
        let subpartition = self.select(record)?;
        self.emit_to(subpartition, record)
    }

    /// Writes `record` where the route puts `key`. The key itself is not written.
    #[inline]
    pub fn emit_keyed(&mut self, key: impl Key, record: &[u8]) -> Result<(), EmitError> {
        let subpartition = self.select_keyed(key);
        self.emit_to(subpartition, record)
    }

    /// Writes `record` to `subpartition`, whatever the route.
    #[inline]
    pub fn emit_to(&mut self, subpartition: usize, record: &[u8]) -> Result<(), EmitError> {
        if self.output.try_emit_short(subpartition, record) {
            return Ok(());
        }
        std::hint::cold_path();
        if let Err(error) = self.output.try_emit_long(subpartition, record) {
            return self.emit_after(&error, subpartition, record);
        }
        self.push_full_segments();
        Ok(())
    }

    /// Writes a record of `len` bytes in place: `fill` gets them zeroed and aligned.
    /// One that is larger than a segment is filled on the heap, and copied.
    ///
    /// ```
    /// # let node = penstock::Node::builder().start()?;
    /// # let id = penstock::PartitionId::new("counts", 0);
    /// # let mut writer = node.writer(id, penstock::Route::by_key(4))?;
    /// let subpartition = writer.select_keyed("be");
    /// writer.emit_with(subpartition, 8, |record| record.copy_from_slice(&2u64.to_le_bytes()))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn emit_with(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), EmitError> {
        if self.spans_segments(len)? {
            return self.emit_to(subpartition, &filled(len, fill));
        }
        self.node.block_on(|cx| self.output.poll_ready(cx, subpartition, len))?;
        self.output.try_emit_with(subpartition, len, fill)?;
        self.push_full_segments();
        Ok(())
    }

    /// As [`emit`](Self::emit), for async code.
    pub async fn emit_async(&mut self, record: &[u8]) -> Result<(), EmitError> {
        let subpartition = self.select(record)?;
        self.emit_to_async(subpartition, record).await
    }

    /// As [`emit_keyed`](Self::emit_keyed), for async code.
    pub async fn emit_keyed_async(
        &mut self,
        key: impl Key,
        record: &[u8],
    ) -> Result<(), EmitError> {
        let subpartition = self.select_keyed(key);
        self.emit_to_async(subpartition, record).await
    }

    /// As [`emit_to`](Self::emit_to), for async code.
    pub async fn emit_to_async(
        &mut self,
        subpartition: usize,
        record: &[u8],
    ) -> Result<(), EmitError> {
        match self.output.try_emit_to(subpartition, record) {
            Err(error) if needs_waiting(&error) => {
                let mut pending = PendingRecord::new(subpartition, record.len());
                poll_fn(|cx| {
                    self.node.for_task(poll_parts(&mut self.output, cx, &mut pending, &[record]))
                })
                .await
            }
            result => result,
        }
    }

    /// As [`emit_with`](Self::emit_with), for async code.
    pub async fn emit_with_async(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), EmitError> {
        if self.spans_segments(len)? {
            return self.emit_to_async(subpartition, &filled(len, fill)).await;
        }
        poll_fn(|cx| self.node.for_task(self.output.poll_ready(cx, subpartition, len))).await?;
        self.output.try_emit_with(subpartition, len, fill)
    }

    /// As [`emit`](Self::emit), but with no room it writes nothing and returns [`EmitError::Full`].
    /// [`Node::poll`] then returns when there may be some.
    ///
    /// A record that is larger than a segment needs [`try_write`](Self::try_write).
    #[inline]
    pub fn try_emit(&mut self, record: &[u8]) -> Result<(), EmitError> {
        if let Some(partitioner) = &mut self.partitioner {
            let subpartition = partitioner.choose(record, self.output.route());
            return self.try_emit_to(subpartition, record);
        }
        self.try_or_register(record.len(), |partition| partition.try_emit(record))
    }

    /// As [`try_emit`](Self::try_emit), routed by `key`.
    #[inline]
    pub fn try_emit_keyed(&mut self, key: impl Key, record: &[u8]) -> Result<(), EmitError> {
        if self.partitioner.is_some() {
            let subpartition = self.select_keyed(key);
            return self.try_emit_to(subpartition, record);
        }
        self.try_or_register(record.len(), |partition| partition.try_emit_keyed(&key, record))
    }

    /// As [`try_emit`](Self::try_emit), to `subpartition`.
    #[inline]
    pub fn try_emit_to(&mut self, subpartition: usize, record: &[u8]) -> Result<(), EmitError> {
        self.try_or_register(record.len(), |partition| partition.try_emit_to(subpartition, record))
    }

    /// As [`emit_with`](Self::emit_with), but as [`try_emit`](Self::try_emit) it never waits. `fill`
    /// is called only if the record is written.
    pub fn try_emit_with(
        &mut self,
        subpartition: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), EmitError> {
        let mut fill = Some(fill);
        self.try_or_register(len, |partition| {
            let fill_once = |record: &mut [u8]| fill.take().expect("it is written once")(record);
            partition.try_emit_with(subpartition, len, fill_once)
        })
    }

    /// Writes a short record if that takes only a copy. Otherwise it does nothing and returns false.
    /// It cannot wait, panic or call a partitioner, so the C interface need not guard it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_emit_quickly(&mut self, key: Option<i64>, record: &[u8]) -> bool {
        self.partitioner.is_none() && self.output.try_emit_quickly(key, record)
    }

    /// Writes the next `bytes` of a record of any size, as far as there is room.
    ///
    /// On [`EmitError::Full`], call it again with the record from [`PendingRecord::written`] on.
    ///
    /// # Panics
    ///
    /// If `bytes` runs past the record's end, or `record` was begun on another writer.
    pub fn try_write(&mut self, record: &mut PendingRecord, bytes: &[u8]) -> Result<(), EmitError> {
        let start = record.written();
        self.try_or_register(record.record_len(), |partition| {
            partition.try_write(record, &bytes[record.written() - start..])
        })
    }

    /// Ready when `subpartition` has room for a record of `len` bytes, or for more of one that is
    /// larger than a segment. The room stays until something is written there.
    pub fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        subpartition: usize,
        len: usize,
    ) -> Poll<Result<(), EmitError>> {
        self.node.for_task(self.output.poll_ready(cx, subpartition, len))
    }

    /// Picks the subpartition for the next record, for the calls that take one.
    /// Only a custom route looks at `record`.
    #[inline]
    pub fn select(&mut self, record: &[u8]) -> Result<usize, EmitError> {
        if let Some(partitioner) = &mut self.partitioner {
            std::hint::cold_path();
            return Ok(partitioner.choose(record, self.output.route()));
        }
        self.output.select(record)
    }

    /// Picks the subpartition for the next record, which has this key.
    #[inline]
    pub fn select_keyed(&mut self, key: impl Key) -> usize {
        if let Some(partitioner) = &mut self.partitioner {
            std::hint::cold_path();
            return key.with_bytes(|bytes| partitioner.choose(bytes, self.output.route()));
        }
        self.output.select_keyed(key)
    }

    /// Sends what has been written so far on its way, without waiting for it to arrive.
    ///
    /// Fails if any subpartition has, after flushing the others.
    pub fn flush(&mut self) -> Result<(), ChannelError> {
        let flushed = self.output.flush();
        self.output.sort();
        self.node.push();
        flushed
    }

    /// Ends every subpartition, without waiting. What was written stays until it has been read, as
    /// long as the node does; the [`Watch`] tells when that is.
    ///
    /// Fails if any subpartition has, after ending the others.
    pub fn finish(self) -> Result<Watch, ChannelError> {
        if !self.restoring.is_empty() {
            self.output
                .partition
                .fail_in_place("it finished before all its data in flight was restored");
        }
        let finished = self.output.partition.finish();
        self.node.push();
        Ok(Watch::new(finished?, self.node))
    }

    /// Fails every subpartition, and tells the consumers why. Records that they have not read may be
    /// dropped, flushed or not.
    pub fn fail(self, reason: impl fmt::Display) {
        self.output.partition.fail(reason);
        self.node.push();
    }

    /// A way to learn of a failure while the writer is busy or quiet. There is one at a time.
    pub fn watch(&self) -> Option<Watch> {
        Some(Watch::new(self.output.watch()?, self.node.clone()))
    }

    /// The route that the writer was opened with.
    pub fn route(&self) -> &Route {
        self.output.route()
    }

    #[inline]
    fn push_full_segments(&mut self) {
        if self.output.take_has_sealed() {
            self.node.push_if_cheap();
        }
    }

    #[cold]
    fn emit_after(
        &mut self,
        error: &EmitError,
        subpartition: usize,
        record: &[u8],
    ) -> Result<(), EmitError> {
        if !needs_waiting(error) {
            tracing::info!("a record was not written: {error}");
            return Err(*error);
        }
        let mut pending = PendingRecord::new(subpartition, record.len());
        self.node.block_on(|cx| poll_parts(&mut self.output, cx, &mut pending, &[record]))
    }

    #[inline]
    fn try_or_register(
        &mut self,
        len: usize,
        mut emit: impl FnMut(&mut ResultPartition) -> Result<(), EmitError>,
    ) -> Result<(), EmitError> {
        loop {
            let result = emit(&mut self.output);
            let Err(EmitError::Full { subpartition }) = result else { return result };
            if with_thread_waker(|cx| self.output.poll_ready(cx, subpartition, len))?.is_pending() {
                return result;
            }
        }
    }

    /// Whether a record of `len` bytes is larger than a segment. It fails if the record is beyond
    /// the node's limit.
    fn spans_segments(&self, len: usize) -> Result<bool, EmitError> {
        let limit = self.node.limits().record_size_max as usize;
        if len > limit {
            return Err(EmitError::TooLarge { len, limit });
        }
        Ok(len > self.node.limits().segment_size as usize)
    }
}

fn filled(len: usize, fill: impl FnOnce(&mut [u8])) -> bytes::BytesMut {
    let mut record = crate::aligned::with_capacity(len, penstock_core::ALIGNMENT_MAX);
    record.resize(len, 0);
    fill(&mut record);
    record
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("route", self.route()).finish_non_exhaustive()
    }
}
