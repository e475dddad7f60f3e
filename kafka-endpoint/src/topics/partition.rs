//! One partition, whose log is opened when it is first used, and again if it has stopped.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock::batch::{Batch, ProducerStamp};
use penstock::log::{self, Log, LogBuilder, ReadOnlyLog};
use tokio::sync::futures::OwnedNotified;
use tokio::sync::{Mutex, Notify};
use tokio::task::block_in_place;

use super::opened::{Opened, READ_ONLY};
use super::producers::{PRODUCERS_MAX, Producers};
use crate::wire::{Code, Refusal};

pub(crate) struct Partition {
    /// `None` if the log is the embedder's.
    stored: Option<(PathBuf, LogBuilder)>,
    /// Held through each append, and taken before `state`.
    appending: Mutex<Appending>,
    state: Mutex<State>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct Appending {
    /// Loaded for the first batch that needs them.
    producers: Option<Producers>,
    /// The batches that the disk refused. Later ones are already on their way, and must not pass,
    /// though the log may know nothing of their producer.
    refused: HashMap<i64, ProducerStamp>,
}

enum State {
    Unused,
    Open(Arc<Opened>),
    Deleted,
}

impl Partition {
    pub(super) fn stored(path: PathBuf, settings: LogBuilder) -> Self {
        let (appending, changed) = Default::default();
        Self { stored: Some((path, settings)), appending, state: State::Unused.into(), changed }
    }

    pub(crate) fn lent(log: ReadOnlyLog, writer: Option<Log>) -> Self {
        let (appending, changed) = Default::default();
        let state = State::Open(Opened::new(log, writer, &changed)).into();
        Self { stored: None, appending, state, changed }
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

    /// Returns the batch's first offset, and the log's. A repeated batch is where it was stored before.
    pub(crate) async fn append(&self, batch: &Batch<'_>) -> Result<(u64, u64), Refusal> {
        let Appending { producers, refused } = &mut *self.appending.lock().await;
        let producer = batch.header().producer();
        if producer.is_some_and(|it| refused.get(&it.id).is_some_and(|first| follows(it, *first))) {
            return Err(Code::OutOfOrderSequenceNumber.into());
        }
        let stored = async { self.to_write().await?.append(batch, producers) }.await;
        match (producer, stored) {
            (Some(it), Err(Refusal(Code::KafkaStorageError, _)))
                if refused.len() < PRODUCERS_MAX =>
            {
                refused.insert(it.id, it);
            }
            (Some(it), Ok(_)) => _ = refused.remove(&it.id),
            _ => {}
        }
        stored
    }

    /// A log that is too damaged to open is ours to delete.
    pub(super) async fn check_is_ours(&self) -> Result<(), Code> {
        let is_foreign = self.is_lent() || self.to_write().await.is_ok_and(|it| !it.is_writable());
        if is_foreign { Err(READ_ONLY.0) } else { Ok(()) }
    }

    pub(super) async fn retire(&self) {
        let _no_append_is_under_way = self.appending.lock().await;
        let mut state = self.state.lock().await;
        if let State::Open(opened) = std::mem::replace(&mut *state, State::Deleted) {
            let _it_is_about_to_be_deleted = block_in_place(|| opened.close());
        }
    }

    pub(super) fn close(&self) -> Result<(), log::Error> {
        match self.state.try_lock().as_deref() {
            Ok(State::Open(opened)) if !self.is_lent() => opened.close(),
            _ => Ok(()),
        }
    }

    /// Another program may have let go of the log since it was opened to be read.
    async fn to_write(&self) -> Result<Arc<Opened>, Code> {
        self.open(Opened::is_writable).await
    }

    async fn open(&self, will_do: fn(&Opened) -> bool) -> Result<Arc<Opened>, Code> {
        let mut state = self.state.lock().await;
        let (old, (path, settings)) = match (&*state, &self.stored) {
            (State::Open(opened), None) => return Ok(opened.clone()),
            (State::Open(opened), _) if will_do(opened) && !opened.has_stopped() => {
                return Ok(opened.clone());
            }
            (State::Open(opened), Some(stored)) => (Some(opened.clone()), stored),
            (State::Unused, Some(stored)) => (None, stored),
            _ => return Err(Code::UnknownTopicOrPartition),
        };
        let logs = block_in_place(|| {
            let _it_has_stopped_already = old.as_deref().map(Opened::close);
            open_logs(path, *settings)
        });
        match logs.map_err(Code::storage) {
            Ok((log, writer)) => {
                let opened = Opened::new(log, writer, &self.changed);
                *state = State::Open(opened.clone());
                Ok(opened)
            }
            // A log that has stopped can still be read, and refuses appends by itself.
            Err(code) => old.filter(|it| it.has_stopped()).ok_or(code),
        }
    }
}

/// To write if it can, even for a reader: a log of our own announces its news, and another is polled.
fn open_logs(path: &Path, settings: LogBuilder) -> Result<(ReadOnlyLog, Option<Log>), log::Error> {
    match settings.open(path) {
        Ok(log) => Ok(((*log).clone(), Some(log))),
        Err(log::Error::Locked(_) | log::Error::LoggedEdge(_)) => {
            Ok((ReadOnlyLog::open(path)?, None))
        }
        Err(error) => Err(error),
    }
}

/// Sequence numbers wrap at 2³¹.
fn follows(batch: ProducerStamp, other: ProducerStamp) -> bool {
    batch.epoch == other.epoch && batch.sequence.wrapping_sub(other.sequence) << 1 > 0
}
