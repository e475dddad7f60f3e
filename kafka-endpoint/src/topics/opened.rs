//! A partition's log while it is open.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use penstock::batch::{Batch, BatchHeader};
use penstock::log::{self, FetchRequest, Log, LogError, Position, ReadOnlyLog, Start};
use tokio::sync::{Mutex, Notify};
use tokio::task::{AbortHandle, block_in_place};

use super::producers::Producers;
use crate::wire::{Code, Refusal};

pub(super) const READ_ONLY: Refusal = Code::TopicAuthorizationFailed
    .because("the topic is read-only: it is a logged edge, or another program writes it");

const TIME_AHEAD_MAX: Duration = Duration::from_secs(3600);

/// The shortest and the longest pause between two looks at a log that is followed sparingly.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// How the endpoint learns that a log has changed.
#[derive(Clone, Copy)]
pub(super) enum Follow {
    /// The log says so, or is polled at a short interval if another process writes it.
    Closely,
    /// The log is polled less often the longer it is quiet. A root may have thousands of collected
    /// copies, and polling all of them closely would take a whole core.
    Sparingly,
}

/// Where a producer's batch is.
#[derive(Clone, Copy)]
pub(crate) struct Appended {
    pub(crate) offset: u64,
    pub(crate) log_start: u64,
    /// The time that the log gave the records, unless they keep their own.
    pub(crate) time: Option<i64>,
}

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
    pub(super) fn new(
        log: ReadOnlyLog,
        writer: Option<Log>,
        how: Follow,
        changed: &Arc<Notify>,
    ) -> Arc<Self> {
        let follower = match how {
            Follow::Closely => tokio::spawn(follow(log.clone(), changed.clone())),
            Follow::Sparingly => tokio::spawn(follow_sparingly(log.clone(), changed.clone())),
        };
        let follower = follower.abort_handle();
        let (has_stopped, synced) = Default::default();
        Arc::new(Self { log, writer, has_stopped, synced, follower, changed: changed.clone() })
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Relaxed)
    }

    /// `latest` is the latest timestamp of the batch's records.
    pub(super) fn append(
        &self,
        batch: &Batch<'_>,
        latest: i64,
        producers: &mut Option<Producers>,
    ) -> Result<Appended, Refusal> {
        let log = self.writer.as_ref().ok_or(READ_ONLY)?;
        if !log.has_append_time() && latest > millis(SystemTime::now() + TIME_AHEAD_MAX) {
            return Err(Code::InvalidTimestamp.because("a timestamp is more than an hour ahead"));
        }
        let extent = log.extent().map_err(Code::storage)?;
        producers.take_if(|it| !it.hold_at(extent.end()));
        let offset = match self.find_duplicate(log, batch.header(), producers)? {
            Some(offset) => offset,
            None => self.write(log, batch, producers)?,
        };
        // Retention may have deleted the batch already.
        let time = || time_at(log, offset).unwrap_or_else(|| millis(SystemTime::now()));
        let time = log.has_append_time().then(|| block_in_place(time));
        Ok(Appended { offset, log_start: extent.start_offset(), time })
    }

    /// Returns where the batch is, if its producer has stored it before.
    fn find_duplicate(
        &self,
        log: &Log,
        header: &BatchHeader,
        producers: &mut Option<Producers>,
    ) -> Result<Option<u64>, Code> {
        // A log that has stopped refuses the batch, which tells its producer to try again.
        let Some(producer) = header.producer().filter(|_| !self.has_stopped()) else {
            return Ok(None);
        };
        let producers = match producers {
            Some(loaded) => loaded,
            None => producers.insert(block_in_place(|| Producers::load(log))?),
        };
        let duplicate = producers.admit(producer, header.count())?;
        if duplicate.is_some() {
            // The log also shows batches whose sync has failed. Then it has stopped, and this fails.
            block_in_place(|| log.sync()).map_err(|error| self.fail(error))?;
        }
        Ok(duplicate)
    }

    fn write(
        &self,
        log: &Log,
        batch: &Batch<'_>,
        producers: &mut Option<Producers>,
    ) -> Result<u64, Code> {
        let offsets = match log.try_append_batch(batch) {
            Err(log::Error::WouldWait) => block_in_place(|| log.append_batch(batch)),
            appended => appended,
        };
        let offset = offsets.map_err(|error| self.fail(error))?.start;
        if let Some(producers) = producers {
            producers.note(batch.header(), offset);
            if producers.is_snapshot_due(log) {
                block_in_place(|| producers.save(log));
            }
        }
        Ok(offset)
    }

    pub(super) fn save(&self, producers: &mut Producers) {
        if let Some(log) = self.writer.as_ref().filter(|_| !self.has_stopped()) {
            producers.save(log);
        }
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

fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// The timestamp in the header of the batch at `offset`.
fn time_at(log: &Log, offset: u64) -> Option<i64> {
    let range = log.plan(&FetchRequest::new(Start::Offset(offset))).ok()?.range?;
    let mut header = [0; BatchHeader::SIZE];
    range.read(&mut header).ok()?;
    Some(BatchHeader::parse(&header).ok()??.max_timestamp())
}

async fn follow_sparingly(log: ReadOnlyLog, changed: Arc<Notify>) {
    let mut seen = None;
    let mut pause = PAUSE_MIN;
    loop {
        let end = log.extent().ok().map(|extent| extent.end());
        if std::mem::replace(&mut seen, end) == end {
            pause = (pause * 5 / 4).min(PAUSE_MAX);
        } else {
            changed.notify_waiters();
            pause = PAUSE_MIN;
        }
        tokio::time::sleep(pause).await;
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
