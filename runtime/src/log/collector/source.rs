//! Fetching from one device. There is never more than one fetch, since a small chip has few slots.

use std::future::poll_fn;
use std::time::Duration;

use penstock_core::batch::Batch;
use penstock_core::log::{BatchJoiner, Joined};
use penstock_core::{Fetch, Fetcher, GateOptions};

use super::failure::Failure;
use super::log_name;
use crate::Node;
use crate::log::{Error, FetchInfo, FetchRequest, LogError, Position, Start};

pub(super) struct Source {
    node: Node,
    device: String,
    log: String,
    fetcher: Fetcher,
    /// Finds the batches of the answer, until that has ended.
    joiner: Option<BatchJoiner>,
    /// Room for a batch that spans pieces.
    joined: Vec<u8>,
}

impl Source {
    pub(super) fn new(node: Node, device: &str) -> Self {
        Self {
            fetcher: Fetcher::new(node.exchange()),
            node,
            device: device.to_owned(),
            log: log_name(device),
            joiner: None,
            joined: Vec::new(),
        }
    }

    /// The log's identity, epoch, start and end.
    pub(super) async fn describe(&mut self) -> Result<FetchInfo, Failure> {
        self.ask(Start::End).await
    }

    pub(super) async fn acknowledge(&mut self, position: Position) -> Result<(), Failure> {
        self.ask(Start::Acknowledge(position)).await.map(drop)
    }

    /// Begins an answer, whose batches [`next_batch`](Self::next_batch) then gives.
    pub(super) async fn fetch(
        &mut self,
        position: Position,
        max_bytes: u32,
        max_wait: Duration,
    ) -> Result<FetchInfo, Failure> {
        let mut request = FetchRequest::new(Start::Resume(position));
        request.max_bytes = max_bytes;
        request.max_wait = max_wait;
        let info = self.start(&request).await?;
        let answered = info.position;
        if answered.log != position.log || answered.offset < position.offset {
            return Err(self.refused(LogError::Invalid("it answered for another position")));
        }
        self.joiner = Some(BatchJoiner::new(info)).filter(|_| !piece(&self.fetcher).is_empty());
        Ok(info)
    }

    /// The answer's next batch, whose CRC and offsets have been checked.
    pub(super) async fn next_batch(&mut self) -> Result<Option<Batch<'_>>, Failure> {
        while let Some(joiner) = &mut self.joiner {
            match joiner.advance(piece(&self.fetcher), &mut self.joined) {
                Ok(Joined::Batch(_)) => break,
                Ok(Joined::NeedsPiece) => self.advance().await?,
                Ok(Joined::NeedsBuffer(size)) => {
                    self.joined.reserve_exact(size - self.joined.len());
                    self.joined.resize(size, 0);
                }
                Ok(Joined::End) => self.joiner = None,
                Err(damage) => return Err(self.refused(LogError::Damaged(damage))),
            }
        }
        let Some(joiner) = &self.joiner else { return Ok(None) };
        let batch = Batch::parse(joiner.bytes(piece(&self.fetcher), &self.joined));
        batch.map_err(|error| self.refused(LogError::Damaged(joiner.damage(error.into()))))
    }

    /// The failure for something that is wrong with the device's log.
    pub(super) fn refused(&self, error: LogError) -> Failure {
        Failure::Source(Error::of(&self.log, error))
    }

    /// Makes a fetch that wants no bytes and does not wait.
    async fn ask(&mut self, start: Start) -> Result<FetchInfo, Failure> {
        let mut request = FetchRequest::new(start);
        request.min_bytes = 0;
        request.max_bytes = 0;
        request.max_wait = Duration::ZERO;
        self.start(&request).await
    }

    async fn start(&mut self, request: &FetchRequest) -> Result<FetchInfo, Failure> {
        self.joiner = None;
        // A device that is idle must not keep the memory of its largest batch.
        self.joined = Vec::new();
        let options = GateOptions::new().dial_once();
        let started = self.fetcher.start(&self.device, &self.log, request, options);
        started.map_err(|error| Failure::Source(error.into()))?;
        self.advance().await?;
        Ok(*self.fetcher.fetch().and_then(Fetch::info).expect("a fetch that has advanced"))
    }

    async fn advance(&mut self) -> Result<(), Failure> {
        let advanced = poll_fn(|cx| self.node.for_task(self.fetcher.poll_advance(cx).map_ok(drop)));
        advanced.await.map_err(|cause| Failure::Source(Error::of_fetch(&self.log, cause)))
    }
}

/// The bytes that the fetch last advanced to, which are none at the answer's end.
fn piece(fetcher: &Fetcher) -> &[u8] {
    fetcher.fetch().map_or(&[], Fetch::bytes)
}
