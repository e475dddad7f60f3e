//! The task that turns what a writer has written into batches, and appends them.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use penstock_core::batch::{Compression, NewRecord};
use penstock_core::logged::Control;

use super::Logs;
use super::logs::unwritable;
use crate::log::{self, Encoder};
use crate::{Cause, Detail, Event, Gate, Item};

/// After this many bytes, the appender lets the other tasks of its thread have a turn.
const TURN_BYTES: usize = 4 << 20;

/// Reads every subpartition through one gate, so one batch at a time is all the memory it needs.
pub(super) struct Appender {
    /// It is `None` once the appender has stopped.
    gate: Option<Gate>,
    batcher: Batcher,
    waiting: Option<Waiting>,
}

/// What has been read from the gate, and must wait until the disk budget has room for the batch before.
enum Waiting {
    Record { subpartition: usize, bytes: Vec<u8> },
    Custom { subpartition: usize, bytes: Vec<u8> },
    Event { subpartition: usize, event: Event<'static> },
    End,
}

/// Builds one batch at a time, and appends it. A call that returns `Pending` has taken nothing.
struct Batcher {
    logs: Arc<Logs>,
    encoder: Encoder,
    /// The subpartition and the time of the batch that is being built.
    subpartition: usize,
    now: i64,
    control_buffer: Vec<u8>,
    turn_bytes: usize,
}

impl Appender {
    pub(super) fn new(
        gate: Gate,
        logs: Arc<Logs>,
        batch_bytes: usize,
        compression: Compression,
    ) -> Self {
        let batcher = Batcher {
            logs,
            encoder: Encoder::new(batch_bytes, compression),
            subpartition: 0,
            now: 0,
            control_buffer: vec![0; Control::BUFFER_SIZE],
            turn_bytes: 0,
        };
        Self { gate: Some(gate), batcher, waiting: None }
    }

    /// Appends what there is. The writer's watch hears the outcome only once the logs have it.
    pub(super) fn run(&mut self, cx: &mut Context<'_>) {
        let Poll::Ready(outcome) = self.poll_append(cx) else { return };
        let Some(mut gate) = self.gate.take() else { return };
        let logs = &self.batcher.logs;
        let outcome = outcome.and_then(|()| logs.finish());
        if let Err(cause) = outcome {
            tracing::info!("a logged partition failed: {cause}");
            let reason =
                if let Cause::ProducerFailed(reason) = cause { reason } else { Detail::new(cause) };
            if logs.fail(reason).is_err() {
                logs.fail_fetches(reason);
            }
        }
        logs.settle(outcome);
        match outcome {
            // This fails only if a channel has failed meanwhile, as the writer's watch then says.
            Ok(()) => drop(gate.acknowledge()),
            Err(cause) => gate.fail_with(cause),
        }
    }

    fn poll_append(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        let Self { gate: Some(gate), batcher, waiting } = self else { return Poll::Pending };
        batcher.turn_bytes = 0;
        match waiting {
            Some(Waiting::Record { subpartition, bytes }) => {
                ready!(batcher.poll_push(cx, *subpartition, bytes))?
            }
            Some(Waiting::Custom { subpartition, bytes }) => {
                ready!(batcher.poll_push_event(cx, *subpartition, Event::Custom(bytes)))?
            }
            Some(Waiting::Event { subpartition, event }) => {
                ready!(batcher.poll_push_event(cx, *subpartition, *event))?
            }
            Some(Waiting::End) => return batcher.poll_flush(cx),
            None => {}
        }
        *waiting = None;

        while let Poll::Ready(item) = gate.poll_next_item(cx) {
            match item.map_err(|error| error.cause())? {
                Some(Item::Record(record)) => {
                    let subpartition = record.channel();
                    if batcher.poll_push(cx, subpartition, &record)?.is_pending() {
                        *waiting = Some(Waiting::Record { subpartition, bytes: record.to_vec() });
                        return Poll::Pending;
                    }
                }
                Some(Item::Custom(it)) => {
                    let subpartition = it.channel();
                    if batcher.poll_push_event(cx, subpartition, Event::Custom(&it))?.is_pending() {
                        *waiting = Some(Waiting::Custom { subpartition, bytes: it.to_vec() });
                        return Poll::Pending;
                    }
                }
                Some(Item::Event(event)) => {
                    let subpartition = gate.channel();
                    if batcher.poll_push_event(cx, subpartition, event)?.is_pending() {
                        *waiting = Some(Waiting::Event { subpartition, event });
                        return Poll::Pending;
                    }
                }
                Some(_) => {}
                None => {
                    *waiting = Some(Waiting::End);
                    return batcher.poll_flush(cx);
                }
            }
            // Once the partition is closed, this is the last run, and it takes all that there is.
            if batcher.turn_bytes >= TURN_BYTES && batcher.logs.poll_closed(cx).is_pending() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        ready!(batcher.poll_flush(cx))?;
        batcher.logs.poll_closed(cx).map(Err)
    }
}

impl Batcher {
    #[inline]
    fn poll_push(
        &mut self,
        cx: &mut Context<'_>,
        subpartition: usize,
        record: &[u8],
    ) -> Poll<Result<(), Cause>> {
        if subpartition != self.subpartition || self.encoder.is_empty() {
            ready!(self.poll_flush(cx))?;
            self.subpartition = subpartition;
            self.now = log::now();
        }
        while !self.encoder.push(&NewRecord::new(record), || self.now).map_err(unwritable)? {
            ready!(self.poll_flush(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_push_event(
        &mut self,
        cx: &mut Context<'_>,
        subpartition: usize,
        event: Event<'_>,
    ) -> Poll<Result<(), Cause>> {
        ready!(self.poll_flush(cx))?;
        // A write costs about as much as copying a page, however small it is.
        self.turn_bytes += 4096;
        let control = Control::Event(event);
        Poll::Ready(self.logs.append_control(subpartition, control, &mut self.control_buffer))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        if !self.encoder.is_empty() {
            let batch = self.encoder.finish().map_err(unwritable)?;
            ready!(self.logs.poll_append(cx, self.subpartition, &batch))?;
            self.turn_bytes += batch.header().size().max(4096);
            self.encoder.clear();
        }
        Poll::Ready(Ok(()))
    }
}
