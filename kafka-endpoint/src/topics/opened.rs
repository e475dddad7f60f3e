//! A partition's log while it is open.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, ready};
use std::time::Duration;

use penstock::batch::Batch;
use penstock::log::{self, FetchRequest, Log, LogError, Position, ReadOnlyLog, Start};
use tokio::sync::{Mutex, Notify};
use tokio::task::{AbortHandle, block_in_place};

use super::producers::Producers;
use crate::wire::{Code, Refusal};

pub(super) const READ_ONLY: Refusal = Code::TopicAuthorizationFailed
    .because("the topic is read-only: it is a logged edge, or another program writes it");

pub(crate) struct Opened {
    pub(crate) log: ReadOnlyLog,
    writer: Option<Log>,
    has_stopped: AtomicBool,
    /// How far the log is known to be durable. Asking it may mean a wait for its upkeep.
    synced: Mutex<Position>,
    follower: AbortHandle,
    changed: Arc<Notify>,
}

impl Opened {
    pub(super) fn new(log: ReadOnlyLog, writer: Option<Log>, changed: &Arc<Notify>) -> Arc<Self> {
        let follower = tokio::spawn(follow(log.clone(), changed.clone())).abort_handle();
        let (has_stopped, synced) = Default::default();
        Arc::new(Self { log, writer, has_stopped, synced, follower, changed: changed.clone() })
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Relaxed)
    }

    /// Returns the batch's first offset, and the log's.
    pub(super) fn append(
        &self,
        batch: &Batch<'_>,
        producers: &mut Option<Producers>,
    ) -> Result<(u64, u64), Refusal> {
        let log = self.writer.as_ref().ok_or(READ_ONLY)?;
        let extent = log.extent().map_err(Code::storage)?;
        let append = || {
            let offsets = match log.try_append_batch(batch) {
                Err(log::Error::WouldWait) => block_in_place(|| log.append_batch(batch)),
                appended => appended,
            };
            offsets.map(|offsets| offsets.start).map_err(|error| self.fail(error))
        };
        // A log that has stopped may show a batch that it could not sync.
        let Some(producer) = batch.header().producer().filter(|_| !self.has_stopped()) else {
            return Ok((append()?, extent.start_offset()));
        };
        let producers = match producers.take_if(|it| it.hold_at(extent.end())) {
            Some(loaded) => producers.insert(loaded),
            None => producers.insert(block_in_place(|| Producers::load(log))?),
        };
        if let Some(offset) = producers.admit(producer, batch.header().count())? {
            return Ok((offset, extent.start_offset()));
        }
        let offset = append()?;
        producers.note(batch.header(), offset);
        producers.save_if_due(log);
        Ok((offset, extent.start_offset()))
    }

    /// Makes the records below `offset` durable, if the log is ours to sync.
    pub(crate) async fn sync_to(&self, offset: u64) -> Result<(), Code> {
        let Some(log) = &self.writer else { return Ok(()) };
        let mut synced = self.synced.lock().await;
        let end = log.extent().map_err(Code::storage)?.end();
        if synced.epoch != end.epoch || synced.offset < offset.min(end.offset) {
            block_in_place(|| log.sync()).map_err(|error| self.fail(error))?;
            *synced = end;
        }
        Ok(())
    }

    pub(super) fn close(&self) -> Result<(), log::Error> {
        self.writer.iter().try_for_each(Log::close)
    }

    fn fail(&self, error: log::Error) -> Code {
        if let Some(LogError::Stopped(_)) = error.log_error() {
            self.has_stopped.store(true, Ordering::Relaxed);
        }
        Code::storage(error)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.follower.abort();
        self.changed.notify_waiters();
    }
}

/// The log's one waiter, however many fetches wait for it.
async fn follow(log: ReadOnlyLog, changed: Arc<Notify>) {
    let mut seen = None;
    loop {
        let until_it_fails = poll_fn(|cx| {
            let plan = ready!(log.poll_plan(cx, &FetchRequest::new(Start::End)));
            let end = plan.ok().map(|plan| plan.info.position);
            if std::mem::replace(&mut seen, end) != end {
                changed.notify_waiters();
            }
            if end.is_some() { Poll::Pending } else { Poll::Ready(()) }
        });
        until_it_fails.await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
