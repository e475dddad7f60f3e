//! Reading a stream's batches, in the segments that they arrive in.

use std::mem;
use std::time::Duration;

use arrow_ipc::reader::StreamDecoder;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::common::Result;
use futures::{Stream, stream};
use penstock::logged::LoggedSource;
use penstock::{Gate, GateOptions, Item, PartitionId, Source};

use super::{Notice, cannot_open, external, logged};
use crate::Exchange;

/// The producer has opened its side before we ask, so there is nothing to wait for.
const OPTIONS: GateOptions = GateOptions::new()
    .exclusive_segments(1)
    .floating_segments(3)
    .dial_once()
    .partition_timeout(Duration::from_secs(1));
/// The default timeout, since it also bounds the wait for segments to fetch into.
const LOGGED_OPTIONS: GateOptions = GateOptions::new().dial_once();

pub(crate) struct Receiver {
    exchange: Exchange,
    node: String,
    partition: PartitionId,
    gate: Gate,
    /// The first gate, once `gate` reads a log. The producer keeps the log until this closes.
    bounded: Option<Gate>,
    decoder: StreamDecoder,
    undecoded: Buffer,
}

impl Receiver {
    pub(crate) fn open(exchange: &Exchange, node: &str, partition: PartitionId) -> Result<Self> {
        let gate = exchange.node.gate_with(&[Source::new(node, partition, 0)], OPTIONS);
        Ok(Self {
            exchange: exchange.clone(),
            node: node.into(),
            partition,
            gate: gate.map_err(cannot_open)?,
            bounded: None,
            decoder: StreamDecoder::new(),
            undecoded: Buffer::default(),
        })
    }

    /// `count` is given the size of each record.
    pub(crate) fn into_stream(
        self,
        count: impl Fn(usize),
    ) -> impl Stream<Item = Result<RecordBatch>> {
        stream::try_unfold((self, count), |(mut this, count)| async {
            Ok(this.next(&count).await?.map(|batch| (batch, (this, count))))
        })
    }

    async fn next(&mut self, count: &impl Fn(usize)) -> Result<Option<RecordBatch>> {
        loop {
            let batch = self.decoder.decode(&mut self.undecoded)?;
            if self.undecoded.is_empty() {
                // Even an empty slice would keep its segment.
                self.undecoded = Buffer::default();
            }
            if batch.is_some() {
                return Ok(batch);
            }
            match self.gate.next_item_async().await.map_err(external)? {
                Some(Item::Record(record)) => {
                    count(record.len());
                    self.exchange.count().bytes_received += record.len() as u64;
                    self.undecoded = record.to_bytes().into();
                }
                Some(Item::Custom(notice)) => match Notice::decode(&notice) {
                    Notice::Failed(error) => return Err(error),
                    Notice::Logged => {
                        let source = LoggedSource::new(&self.node, logged(self.partition), 0);
                        let gate = self.exchange.node.logged_gate(&[source], LOGGED_OPTIONS);
                        let gate = gate.map_err(cannot_open)?;
                        self.bounded = Some(mem::replace(&mut self.gate, gate));
                    }
                },
                Some(_) => {}
                None => return Ok(self.decoder.finish().map(|()| None)?),
            }
        }
    }
}
