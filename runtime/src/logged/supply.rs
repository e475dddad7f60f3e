//! Copying a log's records and events to a gate's channel.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use penstock_core::logged::Control;
use penstock_core::{PendingRecord, ResultPartition};

use super::LoggedSource;
use crate::gate::{Supply, cause_of, lack_of};
use crate::log::{self, Entry, Position, ReadOptions, Reader, Start};
use crate::{Cause, Detail, EmitError, Event, GateOptions, Node, OpenError};

/// What all of a gate's fetches may ask for at once.
pub(super) const FETCH_BYTES: usize = 16 << 20;

pub(super) struct LogSupply {
    reader: Reader,
    pending: Option<PendingRecord>,
    start: Position,
    next_offset: u64,
    end: Option<u64>,
    partition_wait: Duration,
    /// When the channel began to wait for its log to be opened, or for a fetch's slot, and at what
    /// offset.
    waiting: Option<(Instant, u64)>,
}

impl Supply for LogSupply {
    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut ResultPartition,
    ) -> Poll<Result<(), Cause>> {
        let outcome = ready!(self.poll_entries(cx, output));
        self.reader.stop();
        Poll::Ready(outcome)
    }

    /// Each record and event has one offset, and the newest fetch has confirmed all those before it.
    fn position(&self, items_read: u64) -> Option<Position> {
        let offset = (self.start.offset + items_read).min(self.end.map_or(u64::MAX, |end| end + 1));
        Some(Position { offset, ..self.reader.position().unwrap_or(self.start) })
    }
}

impl LogSupply {
    /// For one of a gate's `channels`.
    pub(super) fn open(
        node: &Node,
        source: &LoggedSource<'_>,
        channels: usize,
        options: GateOptions,
    ) -> Result<Self, OpenError> {
        let max_bytes = ((FETCH_BYTES / channels) as u32).max(node.limits().segment_size);
        let origin = source.origin(node, options.dials_once())?;
        let start = source.position;
        let from = if start.log == 0 { Start::Offset(start.offset) } else { Start::Resume(start) };
        let reading = ReadOptions::new().start(from).follow().max_bytes(max_bytes);
        let mut reader = Reader::new(origin, reading.max_wait(Duration::MAX));
        reader.reserve()?;
        Ok(Self {
            reader,
            pending: None,
            start,
            next_offset: start.offset,
            end: None,
            partition_wait: options.partition_wait(),
            waiting: None,
        })
    }

    /// Decides what an error means for the channel. It is `Pending` while the error may yet pass.
    fn poll_after(&mut self, cx: &mut Context<'_>, error: &log::Error) -> Poll<Cause> {
        let (cause, may_pass) = match error {
            log::Error::Open(OpenError::OutOfSlots { table, .. }) => (lack_of(table), true),
            _ => (error.cause(), error.cause() == Cause::NoSuchLog),
        };
        self.waiting.take_if(|(_, offset)| *offset != self.next_offset);
        let (since, _) = self.waiting.get_or_insert((Instant::now(), self.next_offset));
        if may_pass && since.elapsed() < self.partition_wait {
            log::wake_soon(cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(cause)
    }

    /// Copies the current batch's records for as long as they are in order and there is room.
    #[inline(never)]
    fn copy_ordinary_records(&mut self, output: &mut ResultPartition) {
        let mut next_offset = self.next_offset;
        self.reader.take_while(|offset, record| {
            let is_copied = offset == next_offset && output.try_emit_to(0, record).is_ok();
            next_offset += u64::from(is_copied);
            is_copied
        });
        self.next_offset = next_offset;
    }

    /// Copies entries from the log to the gate, and is ready at the log's end.
    fn poll_entries(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut ResultPartition,
    ) -> Poll<Result<(), Cause>> {
        loop {
            if self.pending.is_none() {
                self.copy_ordinary_records(output);
            }
            let (offset, entry) = match ready!(self.reader.poll_peek(cx)) {
                Ok(peeked) => peeked,
                Err(error) => return self.poll_after(cx, &error).map(Err),
            };
            let unreadable = |why| Poll::Ready(Err(Cause::LogUnreadable(Detail::new(why))));
            let (written, len) = match entry {
                Entry::Control(Some(Control::End)) if offset <= self.next_offset => {
                    self.end = Some(offset);
                    return Poll::Ready(Ok(()));
                }
                _ if offset != self.next_offset => return unreadable("records are missing"),
                Entry::Record(record) => (write(output, &mut self.pending, record), record.len()),
                // A custom event may be larger than this node's segments, so it is written in
                // pieces.
                Entry::Control(Some(Control::Event(Event::Custom(bytes)))) => {
                    let event = self
                        .pending
                        .get_or_insert_with(|| PendingRecord::custom_event(0, bytes.len()));
                    let written = output.try_write(event, &bytes[event.written()..]);
                    if written.is_ok() {
                        self.pending = None;
                    }
                    (written, bytes.len())
                }
                Entry::Control(Some(Control::Event(event))) => {
                    (output.try_emit_event(event), event.size())
                }
                Entry::Control(Some(Control::Failed(reason))) => {
                    return Poll::Ready(Err(Cause::ProducerFailed(reason)));
                }
                Entry::Control(_) => return unreadable("it holds something of a later version"),
            };
            match written {
                Ok(()) => {
                    self.reader.skip_peeked();
                    self.next_offset += 1;
                }
                Err(EmitError::Full { .. }) => {
                    ready!(output.poll_ready(cx, 0, len)).map_err(cause_of)?
                }
                Err(error) => return Poll::Ready(Err(cause_of(error))),
            }
        }
    }
}

#[inline]
fn write(
    output: &mut ResultPartition,
    pending: &mut Option<PendingRecord>,
    record: &[u8],
) -> Result<(), EmitError> {
    if pending.is_none() {
        match output.try_emit_to(0, record) {
            Err(EmitError::SpansSegments { .. }) => {}
            whole => return whole,
        }
    }
    let large = pending.get_or_insert_with(|| PendingRecord::new(0, record.len()));
    output.try_write(large, &record[large.written()..]).map(|()| *pending = None)
}
