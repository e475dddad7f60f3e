//! A partition's log while it is open.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock::batch::{Batch, BatchHeader};
use penstock::log::{self, FetchRequest, Log, LogBuilder, LogError, Position, ReadOnlyLog, Start};
use tokio::sync::Mutex;
use tokio::task::AbortHandle;

use super::disk::Disk;
use super::news::{News, Watch};
use super::producers::Producers;
use crate::wire::{Code, Refusal};

pub(super) const READ_ONLY: Refusal = Code::TopicAuthorizationFailed
    .because("the topic is read-only: it is a logged edge, or another program writes it");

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
    is_closed: AtomicBool,
    /// Only one request at a time scans the log. The others would each hold a thread while they wait.
    has_been_scanned: Mutex<bool>,
    /// How far the log is known to be durable. Asking it may mean a wait for its upkeep.
    synced: Mutex<Position>,
    watcher: AbortHandle,
    news: Arc<News>,
    disk: Disk,
}

impl Opened {
    pub(super) fn new(
        log: ReadOnlyLog,
        writer: Option<Log>,
        how: Watch,
        news: &Arc<News>,
        disk: &Disk,
    ) -> Arc<Self> {
        let watcher = tokio::spawn(news.clone().watch(log.clone(), how)).abort_handle();
        Arc::new(Self {
            log,
            writer,
            has_stopped: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            has_been_scanned: Mutex::new(false),
            synced: Mutex::default(),
            watcher,
            news: news.clone(),
            disk: disk.clone(),
        })
    }

    pub(super) fn has_append_time(&self) -> bool {
        self.writer.as_ref().is_some_and(Log::has_append_time)
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped.load(Ordering::Relaxed)
    }

    pub(super) async fn append(
        &self,
        batch: &Batch<'_>,
        producers: &mut Option<Producers>,
    ) -> Result<Appended, Refusal> {
        let log = self.writer.as_ref().ok_or(READ_ONLY)?;
        let extent = log.extent().map_err(Code::storage)?;
        producers.take_if(|it| !it.hold_at(extent.end()));
        let offset = match self.find_duplicate(log, batch.header(), producers).await? {
            Some(offset) => offset,
            None => self.write(log, batch, producers).await?,
        };
        let mut time = None;
        if log.has_append_time() {
            // Retention or compaction may have removed the batch already.
            time = Some(self.disk.run(|| time_at(log, offset)).await.unwrap_or_else(crate::now));
        }
        Ok(Appended { offset, log_start: extent.start_offset(), time })
    }

    /// Deletes the records below `offset`, or all if it is `None`. Returns the log's new start.
    pub(super) async fn delete_before(
        &self,
        offset: Option<u64>,
        producers: &mut Option<Producers>,
    ) -> Result<u64, Code> {
        let log = self.writer.as_ref().ok_or(READ_ONLY.0)?;
        let extent = log.extent().map_err(Code::storage)?;
        let offset = offset.unwrap_or(extent.end_offset());
        if offset > extent.end_offset() {
            return Err(Code::OffsetOutOfRange);
        } else if offset <= extent.start_offset() {
            return Ok(extent.start_offset());
        }
        producers.take_if(|it| !it.hold_at(extent.end()));
        let delete = || {
            // The headers are about to go, and a producer may still send one of their batches again.
            let producers = match producers {
                Some(loaded) => loaded,
                None => producers.insert(Producers::load(log)?),
            };
            if !producers.is_empty() {
                self.save(producers);
            }
            log.delete_before(offset).map_err(|error| self.fail(error))
        };
        self.disk.run(delete).await?;
        // A fetch may be waiting for more bytes at an offset that is gone.
        self.news.announce();
        Ok(offset)
    }

    /// If this fails, the log is opened again with the new settings when it is next used.
    pub(super) async fn reconfigure(&self, settings: LogBuilder) {
        let Some(log) = &self.writer else { return };
        if let Err(error) = self.disk.run(|| log.reconfigure(settings)).await {
            warn!("cannot give a log its new settings: {error}");
            self.has_stopped.store(true, Ordering::Relaxed);
        }
    }

    /// Returns where the batch is, if its producer has stored it before.
    async fn find_duplicate(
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
            None => producers.insert(self.disk.run(|| Producers::load(log)).await?),
        };
        let duplicate = producers.admit(producer, header.count())?;
        if duplicate.is_some() {
            // The log also shows batches whose sync has failed. Then it has stopped, and this fails.
            self.disk.run(|| log.sync()).await.map_err(|error| self.fail(error))?;
        }
        Ok(duplicate)
    }

    async fn write(
        &self,
        log: &Log,
        batch: &Batch<'_>,
        producers: &mut Option<Producers>,
    ) -> Result<u64, Code> {
        let offsets = match log.try_append_batch(batch) {
            Err(log::Error::WouldWait) => self.disk.run(|| log.append_batch(batch)).await,
            appended => appended,
        };
        let offset = offsets.map_err(|error| self.fail(error))?.start;
        if let Some(producers) = producers {
            producers.note(batch.header(), offset);
            if producers.is_snapshot_due(log) {
                self.disk.run(|| producers.save(log)).await;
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
            self.disk.run(|| log.sync()).await.map_err(|error| self.fail(error))?;
            *synced = end;
        }
        Ok(())
    }

    /// Runs work that reads the headers of the batches since the last scan.
    pub(crate) async fn scan<T>(&self, work: impl FnOnce(&ReadOnlyLog) -> T) -> T {
        let mut has_been_scanned = self.has_been_scanned.lock().await;
        let work = || work(&self.log);
        let outcome = match *has_been_scanned {
            true => self.disk.run(work).await,
            false => self.disk.scan(work).await,
        };
        *has_been_scanned = true;
        outcome
    }

    pub(super) fn close(&self) -> Result<(), log::Error> {
        self.is_closed.store(true, Ordering::Relaxed);
        self.writer.iter().try_for_each(Log::close)
    }

    fn fail(&self, error: log::Error) -> Code {
        if let Some(LogError::Stopped(_)) = error.log_error() {
            self.has_stopped.store(true, Ordering::Relaxed);
        }
        // A request may still have had the log when its topic was deleted. That is no fault.
        if self.is_closed.load(Ordering::Relaxed) {
            return Code::KafkaStorageError;
        }
        Code::storage(error)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.watcher.abort();
        self.news.announce();
    }
}

/// The timestamp in the header of the batch at `offset`.
fn time_at(log: &Log, offset: u64) -> Option<i64> {
    let range = log.plan(&FetchRequest::new(Start::Offset(offset))).ok()?.range?;
    let mut header = [0; BatchHeader::SIZE];
    range.read(&mut header).ok()?;
    let header = BatchHeader::parse(&header).ok()??;
    (header.count() > 0).then(|| header.max_timestamp())
}
