//! Feeding a gate from logged or batch edges, through a small local partition for each channel.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use penstock_core::{Fetcher, InputGate, ResultPartition};

use crate::io::lock;
use crate::log::Position;
use crate::logged::beside;
use crate::{
    Cause, Detail, EmitError, Flush, GateOptions, Node, OpenError, PartitionOptions, Route, Source,
};

const LOCAL_PARTITION: PartitionOptions =
    PartitionOptions::new().flush(Flush::OnDemand).floating_segments(0).barriers_in_stream();

/// Where the records of one channel come from.
pub(crate) trait Supply: Send + Sync {
    /// Copies records and events to `output`, and is ready at their end. It is not called again then.
    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut ResultPartition,
    ) -> Poll<Result<(), Cause>>;

    /// The gate has stopped reading the channel, or goes on.
    fn set_paused(&mut self, _is_paused: bool) {}

    /// Where the channel is after that many of its items, if it can be resumed there.
    fn position(&self, _items_read: u64) -> Option<Position> {
        None
    }
}

pub(super) struct Feeder {
    channels: Vec<Channel>,
    due: Arc<Mutex<Due>>,
}

struct Channel {
    supply: Box<dyn Supply>,
    /// This is `None` once the channel has ended or failed.
    output: Option<ResultPartition>,
    /// A failure of the supply. The gate hears of it after the records that came before it.
    failure: Option<Cause>,
    waker: Waker,
}

/// The channels that may have something to do, each at most once.
struct Due {
    order: VecDeque<usize>,
    is_due: Vec<bool>,
    reader: Waker,
}

struct ChannelWaker {
    due: Arc<Mutex<Due>>,
    channel: usize,
}

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        let mut due = lock(&self.due);
        if !std::mem::replace(&mut due.is_due[self.channel], true) {
            due.order.push_back(self.channel);
        }
        let reader = due.reader.clone();
        drop(due);
        reader.wake();
    }
}

impl Feeder {
    /// `open_supply` gets the index of each source, and sets a segment aside if that is remote.
    pub(super) fn open(
        node: &Node,
        sources: &[Source<'_>],
        mut open_supply: impl FnMut(usize) -> Result<Box<dyn Supply>, OpenError>,
    ) -> Result<(Self, InputGate), OpenError> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let order = (0..sources.len()).collect();
        let is_due = vec![true; sources.len()];
        let due = Arc::new(Mutex::new(Due { order, is_due, reader: Waker::noop().clone() }));
        let remote = sources.iter().filter(|source| !node.is_named(source.node)).count();
        Fetcher::check_segments(node.exchange(), sources.len() + remote)?;
        let mut channels = Vec::new();
        let mut inputs = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let supply = open_supply(index)?;
            let own = beside(source.partition, SERIAL.fetch_add(1, Ordering::Relaxed));
            inputs.push(Source::local(own, 0));
            channels.push(Channel {
                supply,
                output: Some(node.exchange().partition(own, Route::forward(), LOCAL_PARTITION)?),
                failure: None,
                waker: Arc::new(ChannelWaker { due: due.clone(), channel: index }).into(),
            });
        }
        Ok((Self { channels, due }, node.exchange().gate(&inputs, GateOptions::new())?))
    }

    /// Gives one turn to each channel that is due, and has the waker woken when another is.
    pub(super) fn feed(&mut self, cx: &mut Context<'_>) {
        let mut due = lock(&self.due);
        due.reader.clone_from(cx.waker());
        for _ in 0..due.order.len() {
            let Some(index) = due.order.pop_front() else { return };
            due.is_due[index] = false;
            drop(due);
            self.channels[index].feed();
            due = lock(&self.due);
        }
    }

    pub(super) fn set_paused(&mut self, channel: usize, is_paused: bool) {
        let Channel { supply, waker, .. } = &mut self.channels[channel];
        supply.set_paused(is_paused);
        waker.wake_by_ref();
    }

    pub(super) fn position(&self, channel: usize, items_read: u64) -> Option<Position> {
        self.channels[channel].supply.position(items_read)
    }
}

impl Channel {
    fn feed(&mut self) {
        let Some(mut output) = self.output.take() else { return };
        let cx = &mut Context::from_waker(&self.waker);
        if self.failure.is_none()
            && let Poll::Ready(outcome) = self.supply.poll_copy(cx, &mut output)
        {
            let Err(cause) = outcome else { return drop(output.finish()) };
            self.failure = Some(cause);
        }
        match self.failure {
            Some(cause) if output.poll_taken(cx).is_ready() => output.fail_with(cause),
            _ => {
                // A flush fails only if the gate has failed the channel, and so knows already.
                let _ = output.flush();
                self.output = Some(output);
            }
        }
    }
}

/// What a channel fails with if its local partition refuses a record.
pub(crate) fn cause_of(error: EmitError) -> Cause {
    match error {
        EmitError::Failed(failure) => failure.cause,
        EmitError::TooLarge { len, limit } => {
            Cause::RecordTooLarge { len: len as u32, limit: limit as u32 }
        }
        other => Cause::Other(Detail::new(other)),
    }
}

/// What a channel fails with if a table has no slot for its fetch. That limit is this node's, so the
/// cause must not point to the producer.
pub(crate) fn lack_of(table: &str) -> Cause {
    let why = format_args!("the consumer's node has too few {table}; raise its limit");
    Cause::ConsumerFailed(Detail::new(why))
}
