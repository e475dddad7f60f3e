//! Answering a node's fetches from a log.
//!
//! A driver cannot await the flash. So it leaves a request here, the server's own future reads or
//! writes the flash, and the driver finds the answer when it is next polled.

use core::cell::Cell;
use core::fmt;
use core::future::poll_fn;
use core::task::{Context, Poll};

use embedded_storage_async::nor_flash::NorFlash;
use penstock_core::batch::{BatchBuilder, BatchHeader, NewRecord};
use penstock_core::log::{
    FetchInfo, FetchPlan, FetchRequest, LogError, Logs, Position, Start, StorageError,
};
use penstock_core::{Exchange, NODE_NAME_MAX};

use crate::error::{Error, ServerError};
use crate::fetch_buffer::FetchBuffer;
use crate::log::FlashLog;
use crate::ring::{Bounds, Located, Ring};

/// A gateway collects the log that has its node's name and this ending.
const PARTITION: &str = "-0";

/// The most that a batch of one record is longer than its value.
const BATCH_OVERHEAD: usize = BatchHeader::SIZE + 9;

#[derive(Clone, Copy)]
enum Progress {
    Idle,
    Asked(Start),
    Answered(Start, Result<Answer, LogError>),
}

/// A batch of `len` bytes in the buffer, or none if that is 0.
#[derive(Clone, Copy)]
struct Answer {
    offset: u64,
    len: usize,
}

/// Serves a log as `NAME-0`, where `NAME` is the node's, and takes its acknowledgements.
///
/// Give a reference to it to the node's driver, and [run](Self::run) it in the same task.
///
/// ```
/// # use embedded_storage_async::nor_flash::NorFlash;
/// use embassy_futures::join::join;
/// use penstock_core::{Connect, Driver, Exchange, Timer};
/// use penstock_flash::{FetchBuffer, FlashLog, Server};
///
/// async fn serve(
///     log: &FlashLog<impl NorFlash>,
///     (node, mut driver): (Exchange, Driver),
///     timer: impl Timer,
///     uart: impl Connect,
/// ) -> ! {
///     static BUFFER: FetchBuffer<256> = FetchBuffer::new();
///     let server = Server::new(log, &node, &BUFFER).expect("the buffer is large enough");
///     node.keep_connected("stream://gateway").expect("the node has a link");
///     join(server.run(), driver.run_link_serving(&timer, uart, &mut &server)).await.0
/// }
/// ```
///
/// A fetch of records that were dropped or are damaged fails with [`LogError::OutOfRange`], whose
/// `start` is where to go on. A fetch is answered as soon as there is a record, whatever its
/// `min_bytes`.
pub struct Server<'a, F, const N: usize> {
    log: &'a FlashLog<F>,
    node: &'a str,
    buffer: &'static FetchBuffer<N>,
    progress: Cell<Progress>,
}

impl<'a, F: NorFlash, const N: usize> Server<'a, F, N> {
    /// A log and a buffer have one server at a time. The buffer must be 70 bytes larger than
    /// [`Config::value_max`](crate::Config::value_max).
    pub fn new(
        log: &'a FlashLog<F>,
        node: &'a Exchange,
        buffer: &'static FetchBuffer<N>,
    ) -> Result<Self, ServerError> {
        let needed = log.value_max() + BATCH_OVERHEAD;
        let name = node.name();
        if N < needed {
            return Err(ServerError::BufferTooSmall { needed });
        }
        if !(1..=NODE_NAME_MAX - PARTITION.len()).contains(&name.len())
            || node.limits().fetches == 0
        {
            return Err(ServerError::BadNode);
        }
        Ok(Self { log, node: name, buffer, progress: Cell::new(Progress::Idle) })
    }

    /// Reads and writes the flash for the driver's fetches, until the future is dropped.
    pub async fn run(&self) -> ! {
        loop {
            let (start, mut bytes) = poll_fn(|cx| {
                self.buffer.server().register(cx.waker());
                let Progress::Asked(start) = self.progress.get() else { return Poll::Pending };
                self.buffer.try_fill().map_or(Poll::Pending, |bytes| Poll::Ready((start, bytes)))
            })
            .await;
            // Letting go of the log wakes the driver.
            let mut ring = self.log.lock().await;
            let answer = answer(&mut ring, start, &mut bytes).await;
            self.progress.set(Progress::Answered(start, answer));
        }
    }

    fn plan(&self, bounds: Bounds, Answer { offset, len }: Answer) -> FetchPlan {
        let position = Position { log: bounds.identity, epoch: bounds.epoch, offset };
        let batch = (len > 0).then(|| self.buffer.lend(len));
        FetchPlan::new(FetchInfo::new(position, bounds.start..bounds.end), batch)
    }
}

impl<F: NorFlash, const N: usize> Logs for &Server<'_, F, N> {
    fn poll_plan(
        &mut self,
        cx: &mut Context<'_>,
        log: &str,
        request: &FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        if log.as_bytes().strip_suffix(PARTITION.as_bytes()) != Some(self.node.as_bytes()) {
            return Poll::Ready(Err(LogError::NoSuchLog));
        }
        self.log.driver().register(cx.waker());
        let bounds = self.log.bounds();
        let end = Position { log: bounds.identity, epoch: bounds.epoch, offset: bounds.end };
        if request.start == Start::End || request.start == Start::Resume(end) {
            return Poll::Ready(Ok(self.plan(bounds, Answer { offset: end.offset, len: 0 })));
        }
        match self.progress.get() {
            Progress::Asked(_) => return Poll::Pending,
            Progress::Answered(start, answer) if start == request.start => {
                // Other fetches may be waiting for their turn.
                self.progress.set(Progress::Idle);
                cx.waker().wake_by_ref();
                // An answer may have been left by a fetch that was cancelled long ago.
                if !answer.is_ok_and(|answer| answer.offset < bounds.start) {
                    let mut plan = self.plan(bounds, answer?);
                    plan.may_grow &= !matches!(start, Start::Acknowledge(_));
                    return Poll::Ready(Ok(plan));
                }
            }
            Progress::Answered(..) | Progress::Idle => {}
        }
        self.progress.set(Progress::Asked(request.start));
        self.buffer.server().wake();
        Poll::Pending
    }
}

async fn answer<F: NorFlash, const N: usize>(
    ring: &mut Ring<F>,
    start: Start,
    bytes: &mut [u8; N],
) -> Result<Answer, LogError> {
    let Bounds { identity, epoch, start: first, end } = ring.bounds();
    let explain = |error| explain(error, end);
    let mut offset = match start {
        Start::First | Start::Time(_) => first,
        Start::Offset(offset) => offset,
        // A position of log 0 is a bare offset.
        Start::Resume(position) | Start::Acknowledge(position) if position.log == 0 => {
            position.offset
        }
        Start::Resume(position) | Start::Acknowledge(position) => {
            if position.log != identity || position.epoch > epoch {
                return Err(LogError::OtherLog);
            }
            let cut = ring
                .unchanged_since(position.epoch)
                .await
                .map_err(|it| explain(Error::Flash(it)))?;
            if position.offset > cut {
                return Err(LogError::Truncated { offset: cut });
            }
            position.offset
        }
        _ => end,
    };
    if offset > end {
        return Err(LogError::OutOfRange { start: first, end });
    }
    if let Start::Acknowledge(_) = start {
        ring.acknowledge(offset).await.map_err(explain)?;
        return Ok(Answer { offset: end, len: 0 });
    }

    let earliest = if let Start::Time(time) = start { time } else { i64::MIN };
    let mut batch = BatchBuilder::new(&mut bytes[..]);
    let mut value = [0; N];
    loop {
        let is_empty = batch.count() == 0;
        match ring.read(offset + u64::from(batch.count()), &mut value).await {
            Ok(Some(Located { time, .. })) if is_empty && time < earliest => offset += 1,
            Ok(Some(Located { time, len })) => {
                let record = value.get(..len).map(|value| NewRecord::new(value).timestamp(time));
                match record.map(|record| batch.push(&record)) {
                    Some(Ok(())) => {}
                    _ if is_empty => return Err(explain(Error::BufferTooSmall { needed: len })),
                    _ => break,
                }
            }
            Ok(None) if is_empty => return Ok(Answer { offset, len: 0 }),
            Err(error) if is_empty => return Err(explain(error)),
            // The next fetch starts at whatever has ended this one, and reports it.
            _ => break,
        }
    }
    batch.base_offset(offset).finish()?;
    Ok(Answer { offset, len: batch.size() })
}

/// What a reader is told. `end` is the log's end.
fn explain<E>(error: Error<E>, end: u64) -> LogError {
    match error {
        Error::Gone { next } | Error::Damaged { next } => LogError::OutOfRange { start: next, end },
        Error::Full => StorageError::full("the flash is full").into(),
        Error::BufferTooSmall { .. } => {
            StorageError::new("a record exceeds the fetch buffer").into()
        }
        _ => StorageError::new("the flash failed").into(),
    }
}

impl<F, const N: usize> fmt::Debug for Server<'_, F, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("node", &self.node).finish_non_exhaustive()
    }
}
