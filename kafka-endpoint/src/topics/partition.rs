//! One partition, whose log is opened when it is first used, and again if it has stopped.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use penstock::batch::{Batch, ProducerStamp};
use penstock::log::{self, Log, ReadOnlyLog};
use tokio::sync::Mutex;
use tokio::sync::futures::OwnedNotified;

use super::catalog::Shared;
use super::disk::Disk;
use super::files::{is_unused, size_of_segments};
use super::news::{News, Watch};
use super::opened::{Appended, Opened, READ_ONLY};
use super::producers::{PRODUCERS_MAX, Producers};
use super::settings::Policy;
use super::stored::{Purpose, Stored, reserve, reused_offsets};
use super::topic_file;
use crate::lock;
use crate::wire::{Code, Refusal};

pub(crate) struct Partition {
    /// `None` if the log is the embedder's.
    stored: Option<Stored>,
    topic: Arc<Shared>,
    /// Held through each append, and taken before `state`.
    appending: Mutex<Appending>,
    state: Mutex<State>,
    news: Arc<News>,
    disk: Disk,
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
    /// The log could not be opened, and the operator has been told why.
    Failing,
    /// The log has lost its end, and commits beyond that have yet to be moved back.
    /// It has the offsets that new records will get again.
    Shortened(Arc<Opened>, Range<u64>),
    Open(Arc<Opened>),
    Deleted,
}

impl Partition {
    pub(super) fn stored(stored: Stored, topic: &Arc<Shared>, disk: &Disk) -> Self {
        Self {
            stored: Some(stored),
            topic: topic.clone(),
            appending: Mutex::default(),
            state: Mutex::new(State::Unused),
            news: Arc::default(),
            disk: disk.clone(),
        }
    }

    pub(super) fn lent(
        log: ReadOnlyLog,
        writer: Option<Log>,
        topic: &Arc<Shared>,
        disk: &Disk,
    ) -> Self {
        let news = Arc::default();
        let opened = Opened::new(log, writer, Watch::Listen, &news, disk);
        Self {
            stored: None,
            topic: topic.clone(),
            appending: Mutex::default(),
            state: Mutex::new(State::Open(opened)),
            news,
            disk: disk.clone(),
        }
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.topic.policy()
    }

    /// Whether records get the time of their append, whatever time they come with.
    pub(crate) async fn has_append_time(&self) -> bool {
        match self.stored {
            Some(_) => self.policy().logs.config().log_append_time,
            None => self.to_read().await.is_ok_and(|opened| opened.has_append_time()),
        }
    }

    /// The bytes in its segments. This opens no log.
    pub(crate) async fn size(&self) -> Result<u64, Code> {
        let path = match &self.stored {
            Some(stored) => stored.path.clone(),
            None => self.to_read().await?.log.path().to_owned(),
        };
        Ok(self.disk.run(|| size_of_segments(&path)).await)
    }

    pub(super) fn is_lent(&self) -> bool {
        self.stored.is_none()
    }

    /// Ready once the log has changed after this call.
    pub(crate) fn changed(&self) -> OwnedNotified {
        self.news.next()
    }

    pub(crate) async fn to_read(&self) -> Result<Arc<Opened>, Code> {
        self.open(Purpose::Read).await
    }

    /// A batch that its producer has sent before is not stored again, and gets its earlier offset.
    pub(crate) async fn append(&self, batch: &Batch<'_>) -> Result<Appended, Refusal> {
        let Appending { producers, refused } = &mut *self.appending.lock().await;
        let producer = batch.header().producer();
        if producer.is_some_and(|it| refused.get(&it.id).is_some_and(|first| follows(it, *first))) {
            return Err(Code::OutOfOrderSequenceNumber.into());
        }
        let stored = async { self.to_write().await?.append(batch, producers).await }.await;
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

    /// Deletes the records below `offset`, or all if it is -1. Returns the log's new start.
    pub(crate) async fn delete_before(&self, offset: i64) -> Result<u64, Code> {
        if self.is_lent() {
            return Err(READ_ONLY.0);
        } else if !self.policy().deletes {
            return Err(Code::PolicyViolation);
        } else if offset < -1 {
            return Err(Code::OffsetOutOfRange);
        }
        let Appending { producers, .. } = &mut *self.appending.lock().await;
        self.to_write().await?.delete_before(offset.try_into().ok(), producers).await
    }

    /// Makes the log follow its topic's policy, which has just changed.
    pub(super) async fn follow_policy(&self) {
        let Some(stored) = &self.stored else { return };
        // A log that is being opened has the lock, and may have read the policy before.
        let opened = self.state.lock().await.opened();
        match opened {
            Some(opened) if opened.is_writable() => {
                opened.reconfigure(self.policy().logs).await;
                self.disk.run(|| topic_file::mark(&stored.path)).await;
            }
            _ => self.open_if_used().await,
        }
    }

    /// Opens the log if it may have records, for the sake of its retention and compaction.
    pub(super) async fn open_if_used(&self) {
        let Some(stored) = &self.stored else { return };
        if !self.disk.run(|| is_unused(&stored.path)).await {
            // A failure has been reported, and the next request tries again.
            let _ = self.to_write().await;
        }
    }

    /// Fails unless it is certain that no other program writes the log.
    pub(super) async fn check_is_ours(&self) -> Result<(), Code> {
        let stored = self.stored.as_ref().ok_or(READ_ONLY.0)?;
        let state = self.state.lock().await;
        match state.opened() {
            Some(opened) if opened.is_writable() && !opened.has_stopped() => return Ok(()),
            // If it has stopped, it may still hold the lock that is about to be tried.
            Some(opened) => _ = self.disk.run(|| opened.close()).await,
            None => {}
        }
        self.disk.run(|| reserve(&stored.path)).await.map(drop)
    }

    /// As [`check_is_ours`](Self::check_is_ours), and keeps other programs out from now on.
    pub(super) async fn claim(&self) -> Result<(), Code> {
        // A log that is too damaged to open is still ours.
        let _ = self.to_write().await;
        self.check_is_ours().await
    }

    /// Ends the partition's use, and returns its log if that is still to be closed.
    pub(super) async fn retire(&self) -> Option<Arc<Opened>> {
        let _appending = self.appending.lock().await;
        std::mem::replace(&mut *self.state.lock().await, State::Deleted).opened()
    }

    /// No request may be running.
    pub(super) fn close(&self) -> Result<(), log::Error> {
        let Some(opened) = self.state.try_lock().ok().and_then(|it| it.opened()) else {
            return Ok(());
        };
        if let Ok(Appending { producers: Some(producers), .. }) =
            self.appending.try_lock().as_deref_mut()
        {
            opened.save(producers);
        }
        if self.is_lent() { Ok(()) } else { opened.close() }
    }

    /// Another program may have let go of the log since it was opened to be read.
    async fn to_write(&self) -> Result<Arc<Opened>, Code> {
        self.open(Purpose::Write).await
    }

    async fn open(&self, purpose: Purpose) -> Result<Arc<Opened>, Code> {
        let will_do = |opened: &Opened| purpose == Purpose::Read || opened.is_writable();
        let mut state = self.state.lock().await;
        let Some(stored) = &self.stored else {
            return state.opened().ok_or(Code::UnknownTopicOrPartition);
        };
        match &*state {
            State::Deleted => return Err(Code::UnknownTopicOrPartition),
            State::Open(opened) if will_do(opened) && !opened.has_stopped() => {
                return Ok(opened.clone());
            }
            State::Shortened(..) => {}
            _ => self.disk.run(|| self.reopen(stored, purpose, &mut state)).await?,
        }
        if let State::Shortened(opened, reused) = &*state {
            // New records will get the lost ones' offsets, and a group must not skip them.
            let saved = lock(&stored.groups).saved();
            // If the disk refuses the dismissal, a restart restores no member at all.
            let _ = saved.await;
            let rewound = stored.offsets.rewind(&stored.topic, stored.index, reused).await;
            rewound.or(Err(Code::KafkaStorageError))?;
            *state = State::Open(opened.clone());
        }
        state.opened().ok_or(Code::KafkaStorageError)
    }

    fn reopen(&self, stored: &Stored, purpose: Purpose, state: &mut State) -> Result<(), Code> {
        let old = state.opened();
        let shown =
            old.as_ref().and_then(|it| it.log.extent().ok()).map_or(0, |it| it.end_offset());
        if let Some(old) = &old {
            // It is read-only or has stopped, and the failure that stopped it has been reported.
            let _ = old.close();
        }
        match stored.open(purpose, &self.policy()) {
            Ok((log, writer, watch)) => {
                // A log that another program writes is opened again for each batch that is refused.
                if old.is_none() {
                    stored.warn_of_gaps(&log);
                }
                let reused = writer.as_ref().map_or(0..0, |log| reused_offsets(log, shown));
                if !reused.is_empty() {
                    lock(&stored.groups).dismiss_readers(&stored.topic);
                }
                let opened = Opened::new(log, writer, watch, &self.news, &self.disk);
                *state = match reused.is_empty() {
                    true => State::Open(opened),
                    false => State::Shortened(opened, reused),
                };
                Ok(())
            }
            Err(reason) => {
                let Stored { topic, index, .. } = stored;
                let message = format!("{topic}-{index} cannot be opened: {reason}");
                if matches!(state, State::Unused) {
                    // This is said once for each partition, however many other warnings there are.
                    tracing::warn!("{message}");
                    *state = State::Failing;
                } else {
                    warn!("{message}");
                }
                // A log that has stopped can still be read, and refuses appends by itself.
                old.filter(|it| it.has_stopped()).map(drop).ok_or(Code::KafkaStorageError)
            }
        }
    }
}

impl State {
    fn opened(&self) -> Option<Arc<Opened>> {
        match self {
            Self::Shortened(opened, _) | Self::Open(opened) => Some(opened.clone()),
            Self::Unused | Self::Failing | Self::Deleted => None,
        }
    }
}

/// Whether `batch` comes after `other` in the same epoch. Sequence numbers wrap at 2³¹.
fn follows(batch: ProducerStamp, other: ProducerStamp) -> bool {
    batch.epoch == other.epoch && batch.sequence.wrapping_sub(other.sequence) << 1 > 0
}
