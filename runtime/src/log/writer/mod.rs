//! The core's log, shared between threads, with files, a clock and a policy for syncing.

mod builder;
mod compaction;
mod encoder;
mod maintenance;
mod producer;
mod reservation;
mod sink;
mod transaction_indexes;

use std::future::poll_fn;
use std::ops::{Deref, Range};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};
use std::{fmt, io, mem};

pub(crate) use builder::open_bare;
pub use builder::{Durability, LogBuilder};
use compaction::Compacting;
pub use compaction::CompactionOptions;
pub(crate) use encoder::Encoder;
use maintenance::{Chore, Maintenance};
use penstock_core::batch::{Batch, BatchError, NewRecord};
pub use producer::{Producer, ProducerOptions};
pub use reservation::Reservation;
pub use sink::Sink;

use super::files::{Directory, WriterLock, millis_since_1970};
use super::{Error, LogError, ReadOnlyLog, Recovered, StandardCodecs};
use crate::io::{Waiters, block_on, lock};

/// How much is read at a time in recovery and truncation.
pub(crate) const SCAN_BYTES: usize = 256 << 10;

pub(super) type CoreLog = penstock_core::log::Log<Arc<Directory>>;

/// A log that is open for writing. It is also a [`ReadOnlyLog`].
///
/// Clones share it, and may append from any thread. Dropping the last [closes](Self::close) it.
#[derive(Clone)]
pub struct Log(Arc<Closer>);

struct Closer(Arc<Shared>);

struct Shared {
    durability: Durability,
    settings: Mutex<LogBuilder>,
    read_only: ReadOnlyLog,
    directory: Arc<Directory>,
    /// This is held through each sync, and is taken before `writer`. Threads that wait for it share
    /// the next sync.
    syncing: Mutex<()>,
    writer: Mutex<Writer>,
    encoder: Mutex<Encoder>,
    maintenance: Maintenance,
    compacting: Compacting,
    has_sink: AtomicBool,
    /// This is held while `.txnindex` files are brought up to date, and is taken before `writer`.
    indexing: Mutex<()>,
}

struct Writer {
    log: CoreLog,
    codecs: StandardCodecs,
    awaiting_sync: Waiters,
    /// The lock on the directory. It is `None` once the log is closed.
    lock: Option<WriterLock>,
}

pub(crate) fn now() -> i64 {
    millis_since_1970(SystemTime::now())
}

impl Log {
    /// The settings for opening a log.
    pub fn builder(durability: Durability) -> LogBuilder {
        LogBuilder::new(durability)
    }

    fn start(
        settings: LogBuilder,
        log: CoreLog,
        directory: Arc<Directory>,
        lock: WriterLock,
    ) -> io::Result<Self> {
        let read_only = ReadOnlyLog::new(directory.clone(), *log.extent(), true);
        let writer = Writer {
            log,
            codecs: StandardCodecs::default(),
            awaiting_sync: Waiters::default(),
            lock: Some(lock),
        };
        let log = Self(Arc::new(Closer(Arc::new(Shared {
            durability: settings.durability,
            settings: Mutex::new(settings),
            read_only,
            directory,
            syncing: Mutex::new(()),
            writer: Mutex::new(writer),
            encoder: Mutex::new(Encoder::new(usize::MAX, settings.compression)),
            maintenance: Maintenance::default(),
            compacting: Compacting::default(),
            has_sink: AtomicBool::new(false),
            indexing: Mutex::new(()),
        }))));
        // Damage that keeps this from working is for readers to report. Closing tries again.
        let _ = log.shared().mend_transaction_indexes();
        log.shared().start_maintenance()?;
        Ok(log)
    }

    /// Appends the records as one batch, wholly or not at all, and returns their offsets.
    /// Those without a timestamp get the present time.
    pub fn append(&self, records: &[NewRecord<'_>]) -> Result<Range<u64>, Error> {
        if records.is_empty() {
            return self.extent().map(|extent| extent.end_offset()..extent.end_offset());
        }
        let mut encoder = lock(&self.shared().encoder);
        let now = now();
        let push = |record| encoder.push(record, || now)?.then_some(()).ok_or(BatchError::TooLarge);
        let batch = records.iter().try_for_each(push).and_then(|()| encoder.finish());
        let written = batch
            .map_err(LogError::from)
            .and_then(|batch| self.write(lock(&self.shared().writer), &batch, now));
        encoder.clear();
        drop(encoder);
        self.commit(written)
    }

    /// Appends a ready-made batch of magic 2, and returns the offsets that it was given.
    /// It is checked, and stored without being compressed again.
    pub fn append_batch(&self, batch: &Batch<'_>) -> Result<Range<u64>, Error> {
        self.commit(self.write(lock(&self.shared().writer), batch, now()))
    }

    /// As [`append_batch`](Self::append_batch), for a thread that must not be kept waiting. If each
    /// append is synced or another thread is at work on the log, it returns [`Error::WouldWait`].
    pub fn try_append_batch(&self, batch: &Batch<'_>) -> Result<Range<u64>, Error> {
        let syncs = self.shared().durability == Durability::EachAppend;
        let writer = self.shared().writer.try_lock().ok().filter(|_| !syncs);
        self.commit(self.write(writer.ok_or(Error::WouldWait)?, batch, now()))
    }

    /// Whether the log was opened with [`LogBuilder::log_append_time`].
    #[doc(hidden)]
    pub fn has_append_time(&self) -> bool {
        self.shared().settings().config.log_append_time
    }

    /// Takes the segment, retention, timestamp and compaction settings of `settings` from now on. The
    /// log's durability and compression stay as they are.
    ///
    /// ```
    /// # use penstock::log::*;
    /// # let directory = tempfile::tempdir()?;
    /// let settings = Log::builder(Durability::OperatingSystem);
    /// let log = settings.open(&directory)?;
    /// log.reconfigure(settings.retention_bytes(1 << 30))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(hidden)]
    pub fn reconfigure(&self, settings: LogBuilder) -> Result<(), Error> {
        let shared = self.shared();
        settings.check().map_err(|error| self.explain(error))?;
        let mut writer = lock(&shared.writer);
        writer.log.reconfigure(settings.config).map_err(|error| self.explain(error))?;
        let mut current = lock(&shared.settings);
        current.config = settings.config;
        current.compaction = settings.compaction;
        drop((current, writer));
        let requested = Maintenance::request(shared, Chore::Retention, Duration::ZERO);
        requested.and_then(|()| Maintenance::review(shared)).map_err(Error::io(self.path()))
    }

    /// Records below this offset survive a power cut.
    pub fn durable_offset(&self) -> u64 {
        lock(&self.shared().writer).log.durable_offset()
    }

    /// Makes everything durable now. If that fails, the log stops and must be opened again.
    pub fn sync(&self) -> Result<(), Error> {
        self.shared().sync_to(u64::MAX).map_err(|error| self.explain(error))
    }

    /// Waits until the records below `end_offset` are durable. Unless the log syncs at an interval,
    /// this asks for a sync.
    pub fn wait_durable(&self, end_offset: u64) -> Result<(), Error> {
        block_on(|cx| self.poll_durable(cx, end_offset))
    }

    /// As [`wait_durable`](Self::wait_durable), for async code.
    pub async fn wait_durable_async(&self, end_offset: u64) -> Result<(), Error> {
        poll_fn(|cx| self.poll_durable(cx, end_offset)).await
    }

    /// Removes the records from `offset` on, and returns the new end. That is lower if `offset` is
    /// inside a batch, for the whole batch goes. Readers that were past it get an error.
    pub fn truncate(&self, offset: u64) -> Result<u64, Error> {
        let truncated = self.shared().exclusively(|log| {
            self.show(log.extent(), true);
            log.truncate(offset, &mut vec![0; SCAN_BYTES])
        });
        truncated.map_err(|error| self.explain(error))
    }

    /// Makes `offset` the log's first, and deletes the segments that lie wholly below it.
    pub fn delete_before(&self, offset: u64) -> Result<(), Error> {
        self.shared().delete_before(|_| Ok(offset)).map_err(|error| self.explain(error))
    }

    /// Deletes what the retention settings allow, now. The log also does so by itself: after each
    /// roll, as segments age, and on closing.
    pub fn apply_retention(&self) -> Result<(), Error> {
        self.shared().apply_retention().map_err(|error| self.explain(error))
    }

    /// What opening the log found at its end.
    pub fn recovered(&self) -> Recovered {
        lock(&self.shared().writer).log.recovered()
    }

    /// The offsets beyond the log's end that it has once held durably, and then lost or truncated.
    #[doc(hidden)]
    pub fn reused_offsets(&self) -> Range<u64> {
        lock(&self.shared().writer).log.reused_offsets()
    }

    /// Syncs everything and lets another writer in. Readers may go on, but see nothing of that one.
    pub fn close(&self) -> Result<(), Error> {
        self.shared().close().map_err(|error| self.explain(error))
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    fn write(
        &self,
        mut writer: MutexGuard<'_, Writer>,
        batch: &Batch<'_>,
        now: i64,
    ) -> Result<Range<u64>, LogError> {
        let Writer { log, codecs, .. } = &mut *writer;
        let segment = log.extent().last_segment();
        let offsets = log.append(batch, now, codecs);
        if let Ok(offsets) = &offsets {
            self.track(batch, offsets.clone(), log.extent());
        }
        self.show(log.extent(), false);

        // If no thread can be started for these, the log is synced and trimmed when it closes.
        let shared = self.shared();
        if log.extent().last_segment() != segment {
            let _ = Maintenance::request(shared, Chore::Sync, Duration::ZERO);
            let _ = Maintenance::request(shared, Chore::Retention, Duration::ZERO);
        }
        if offsets.as_ref().is_ok_and(|offsets| offsets.start == log.extent().last_segment()) {
            let _ = Maintenance::review(shared);
        }
        if let Durability::Every(interval) = shared.durability {
            let _ = Maintenance::sync_within(shared, interval);
        }
        offsets
    }

    fn commit(&self, written: Result<Range<u64>, LogError>) -> Result<Range<u64>, Error> {
        self.wake_readers();
        let shared = self.shared();
        let committed = written.and_then(|offsets| match shared.durability {
            Durability::EachAppend => shared.sync_to(offsets.end).map(|()| offsets),
            _ => Ok(offsets),
        });
        committed.map_err(|error| self.explain(error))
    }

    fn poll_durable(&self, cx: &mut Context<'_>, offset: u64) -> Poll<Result<(), Error>> {
        let Writer { log, awaiting_sync, .. } = &mut *lock(&self.shared().writer);
        let start = log.extent().start_offset();
        let end = log.extent().end_offset();
        if offset <= log.durable_offset() {
            return Poll::Ready(Ok(()));
        }
        if offset > end {
            return Poll::Ready(Err(self.explain(LogError::OutOfRange { start, end })));
        }
        // This fails if the log has stopped, when no sync will ever come.
        log.begin_sync().map_err(|error| self.explain(error))?;
        awaiting_sync.add(cx.waker());
        if !matches!(self.shared().durability, Durability::Every(_)) {
            Maintenance::request(self.shared(), Chore::Sync, Duration::ZERO)
                .map_err(Error::io(self.path()))?;
        }
        Poll::Pending
    }
}

impl Shared {
    fn settings(&self) -> LogBuilder {
        *lock(&self.settings)
    }

    /// Appends go on while the files are synced.
    fn sync_to(&self, offset: u64) -> Result<(), LogError> {
        let syncing = lock(&self.syncing);
        let writer = lock(&self.writer);
        let pending =
            if writer.log.durable_offset() < offset { writer.log.begin_sync() } else { Ok(None) };
        drop(writer);
        let pending = pending.map(|pending| pending.map(|it| it.run(&*self.directory)));
        self.update(syncing, |log| pending?.map_or(Ok(()), |pending| log.finish_sync(pending)))
    }

    /// Runs work that does its own syncing and keeps appends out. The log is synced beforehand,
    /// while appends can still go on, so that they wait less.
    fn exclusively<T>(
        &self,
        work: impl FnOnce(&mut CoreLog) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        self.sync_to(u64::MAX)?;
        self.update(lock(&self.syncing), work)
    }

    fn update<T>(&self, syncing: MutexGuard<'_, ()>, work: impl FnOnce(&mut CoreLog) -> T) -> T {
        let mut writer = lock(&self.writer);
        let result = work(&mut writer.log);
        self.read_only.show(writer.log.extent(), false);
        let waiters = mem::take(&mut writer.awaiting_sync);
        drop((writer, syncing));
        waiters.wake();
        self.read_only.wake_readers();
        result
    }

    fn delete_before(
        &self,
        offset: impl FnOnce(&CoreLog) -> Result<u64, LogError>,
    ) -> Result<(), LogError> {
        self.exclusively(|log| {
            log.hide_before(offset(log)?)?;
            self.read_only.show(log.extent(), false);
            log.remove_hidden()
        })
    }

    fn apply_retention(&self) -> Result<(), LogError> {
        let limit = |log: &CoreLog| log.retention_limit(now());
        let writer = lock(&self.writer);
        let is_due = limit(&writer.log)? > writer.log.extent().start_offset();
        drop(writer);
        if is_due { self.delete_before(limit) } else { Ok(()) }
    }

    fn close(&self) -> Result<(), LogError> {
        self.compacting.interrupt();
        self.maintenance.dismiss();
        if lock(&self.writer).lock.is_none() {
            return Ok(());
        }
        // A segment that is being installed holds the writer's lock, which the look above waited for.
        let indexed = self.mend_transaction_indexes();
        let retained = self.apply_retention();
        let closed = self.update(lock(&self.syncing), |log| {
            if !log.extent().has_no_transactions()
                && self.read_only.is_found_plain(log.extent().end())
            {
                log.set_has_no_transactions(true)?;
            }
            log.close()
        });
        lock(&self.writer).lock = None;
        closed.and(retained).and(indexed)
    }
}

impl Deref for Log {
    type Target = ReadOnlyLog;

    fn deref(&self) -> &ReadOnlyLog {
        &self.shared().read_only
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        // A drop cannot report an error. A caller who needs to know calls `close` first.
        let _ = self.0.close();
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("path", &self.path()).finish_non_exhaustive()
    }
}
