//! One partition's log, opened when it is first used.

use std::future::poll_fn;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use penstock::batch::Batch;
use penstock::log::{self, Durability, FetchRequest, Log, LogBuilder, ReadOnlyLog, Start};
use tokio::sync::futures::OwnedNotified;
use tokio::sync::{Mutex, Notify};
use tokio::task::{AbortHandle, block_in_place};

use super::producers::Producers;
use crate::wire::{Code, Refusal};

const READ_ONLY: Refusal = Code::TopicAuthorizationFailed
    .because("the topic is read-only: it is a logged edge, or another program writes it");

pub(crate) struct Partition {
    /// `None` if the log is the embedder's.
    stored: Option<(PathBuf, LogBuilder)>,
    state: Mutex<State>,
    changed: Arc<Notify>,
}

enum State {
    Unused,
    Open(Arc<Opened>),
    Deleted,
}

pub(crate) struct Opened {
    pub(crate) log: ReadOnlyLog,
    writer: Option<Log>,
    /// Loaded for the first batch that needs them. Held until a batch has been appended.
    producers: Mutex<Option<Producers>>,
    follower: AbortHandle,
    changed: Arc<Notify>,
}

impl Partition {
    pub(super) fn stored(path: PathBuf, settings: LogBuilder) -> Self {
        Self {
            stored: Some((path, settings)),
            state: State::Unused.into(),
            changed: Arc::default(),
        }
    }

    pub(crate) fn lent(log: ReadOnlyLog, writer: Option<Log>) -> Self {
        let changed = Arc::default();
        let state = State::Open(Opened::new(log, writer, &changed)).into();
        Self { stored: None, state, changed }
    }

    pub(super) fn is_lent(&self) -> bool {
        self.stored.is_none()
    }

    /// Ready once the log has changed after this call.
    pub(crate) fn changed(&self) -> OwnedNotified {
        self.changed.clone().notified_owned()
    }

    pub(crate) async fn to_read(&self) -> Result<Arc<Opened>, Code> {
        self.open(|_| true).await
    }

    /// Another program may have let go of the log since it was opened to be read.
    pub(crate) async fn to_write(&self) -> Result<Arc<Opened>, Code> {
        self.open(|opened| opened.writer.is_some()).await
    }

    /// A log that is too damaged to open is ours to delete.
    pub(super) async fn check_is_ours(&self) -> Result<(), Code> {
        let is_foreign =
            self.is_lent() || self.to_write().await.is_ok_and(|it| it.writer.is_none());
        if is_foreign { Err(READ_ONLY.0) } else { Ok(()) }
    }

    pub(super) async fn retire(&self) {
        let state = std::mem::replace(&mut *self.state.lock().await, State::Deleted);
        if let State::Open(opened) = state {
            let _no_append_is_under_way = opened.producers.lock().await;
            let _it_is_about_to_be_deleted =
                block_in_place(|| opened.writer.as_ref().map(Log::close));
        }
    }

    pub(super) fn close(&self) -> Result<(), log::Error> {
        match self.state.try_lock().as_deref() {
            Ok(State::Open(opened)) if !self.is_lent() => {
                opened.writer.iter().try_for_each(Log::close)
            }
            _ => Ok(()),
        }
    }

    async fn open(&self, will_do: impl FnOnce(&Opened) -> bool) -> Result<Arc<Opened>, Code> {
        let mut state = self.state.lock().await;
        let (path, settings) = match (&*state, &self.stored) {
            (State::Open(opened), stored) if stored.is_none() || will_do(opened) => {
                return Ok(opened.clone());
            }
            (State::Deleted, _) | (_, None) => return Err(Code::UnknownTopicOrPartition),
            (_, Some(stored)) => stored,
        };
        // Even to be read: a log of our own announces its news, and another must be polled.
        let logs = block_in_place(|| match settings.open(path) {
            Ok(log) => Ok(((*log).clone(), Some(log))),
            Err(log::Error::Locked(_) | log::Error::LoggedEdge(_)) => {
                Ok((ReadOnlyLog::open(path)?, None))
            }
            Err(error) => Err(error),
        });
        let (log, writer) = logs.map_err(Code::storage)?;
        let opened = Opened::new(log, writer, &self.changed);
        *state = State::Open(opened.clone());
        Ok(opened)
    }
}

impl Opened {
    fn new(log: ReadOnlyLog, writer: Option<Log>, changed: &Arc<Notify>) -> Arc<Self> {
        let follower = tokio::spawn(follow(log.clone(), changed.clone())).abort_handle();
        Arc::new(Self {
            log,
            writer,
            producers: Mutex::default(),
            follower,
            changed: changed.clone(),
        })
    }

    /// Returns the batch's first offset, which for a repeated one is where it was stored before.
    pub(crate) async fn append(&self, batch: &Batch<'_>) -> Result<u64, Refusal> {
        let log = self.writer.as_ref().ok_or(READ_ONLY)?;
        let append = || match log.durability() {
            Durability::EachAppend => block_in_place(|| log.append_batch(batch)),
            _ => log.append_batch(batch),
        };
        let Some(producer) = batch.header().producer() else {
            return Ok(append().map_err(Code::storage)?.start);
        };
        let mut producers = self.producers.lock().await;
        let end = log.extent().map_err(Code::storage)?.end();
        let producers = match producers.take_if(|it| it.hold_at(end)) {
            Some(loaded) => producers.insert(loaded),
            None => producers.insert(block_in_place(|| Producers::load(log))?),
        };
        if let Some(offset) = producers.admit(producer, batch.header().count())? {
            // Its first try may have been written, and then have failed to sync.
            if log.durability() == Durability::EachAppend {
                self.sync_to(offset + 1)?;
            }
            return Ok(offset);
        }
        let offset = append().map_err(Code::storage)?.start;
        producers.note(batch.header(), offset);
        producers.save_if_due(log);
        Ok(offset)
    }

    /// Makes the records below `offset` durable, if the log is ours to sync.
    pub(crate) fn sync_to(&self, offset: u64) -> Result<(), Code> {
        let end = self.log.extent().map_err(Code::storage)?.end_offset();
        match &self.writer {
            Some(log) if log.durable_offset() < offset.min(end) => {
                block_in_place(|| log.sync()).map_err(Code::storage)
            }
            _ => Ok(()),
        }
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
