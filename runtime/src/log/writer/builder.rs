//! The settings of a log, and opening or repairing one with them.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::batch::{BatchError, Compression};
use penstock_core::log::{self, LogConfig};

use super::{CompactionOptions, CoreLog, Log, SCAN_BYTES, transaction_indexes};
use crate::log::collector::is_copy;
use crate::log::files::{Directory, WriterLock};
use crate::log::{Error, LogError, Loss, StandardCodecs};

/// An empty file in each log of a logged edge, which only its producer may append to.
pub(super) const EDGE_MARK: &str = "penstock.edge";

/// When appended records are made to survive a power cut. They survive the death of the process as
/// soon as the append returns, whichever is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Before the append returns. Appends from several threads share their syncs.
    EachAppend,
    /// In the background, at this interval.
    Every(Duration),
    /// When the operating system likes; and on request, after each roll, and on closing.
    OperatingSystem,
}

/// The settings of a [`Log`]. Kafka's name for each is in brackets.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LogBuilder {
    pub(super) config: LogConfig,
    pub(super) durability: Durability,
    pub(super) compression: Compression,
    pub(super) compaction: Option<CompactionOptions>,
}

impl LogBuilder {
    pub(super) fn new(durability: Durability) -> Self {
        Self {
            config: LogConfig::new(0),
            durability,
            compression: Compression::None,
            compaction: None,
        }
    }

    /// The size at which a segment is full, under 2 GiB. 1 GiB by default. (`segment.bytes`)
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.config.segment_bytes = bytes.try_into().unwrap_or(u32::MAX);
        self
    }

    /// The span of record time at which a segment is full. 7 days by default. (`segment.ms`)
    pub fn segment_age(mut self, age: Duration) -> Self {
        self.config.segment_age = age;
        self
    }

    /// The bytes between two index entries. 4 KiB by default. (`index.interval.bytes`)
    pub fn index_interval(mut self, bytes: u32) -> Self {
        self.config.index_interval = bytes;
        self
    }

    /// Deletes old segments while at least this much remains. (`retention.bytes`)
    pub fn retention_bytes(mut self, bytes: u64) -> Self {
        self.config.retention_bytes = Some(bytes);
        self
    }

    /// Deletes a segment when its latest record is this old. Unlike Kafka, a log deletes nothing
    /// by default. (`retention.ms`)
    pub fn retention_age(mut self, age: Duration) -> Self {
        self.config.retention_age = Some(age);
        self
    }

    /// Gives records the time of their append. (`message.timestamp.type=LogAppendTime`)
    pub fn log_append_time(mut self) -> Self {
        self.config.log_append_time = true;
        self
    }

    /// How records are compressed. Ready-made batches are stored as they are. (`compression.type`)
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Makes the log [compact](Log::compact) itself in the background, so that it keeps only the last
    /// record of each key. It leaves its last segment alone. (`cleanup.policy=compact`)
    ///
    /// ```
    /// # use penstock::log::*;
    /// # let directory = tempfile::tempdir()?;
    /// let changelog = Log::builder(Durability::EachAppend)
    ///     .segment_bytes(64 << 20)
    ///     .compaction(CompactionOptions::new())
    ///     .open(&directory)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compaction(self, options: CompactionOptions) -> Self {
        self.with_compaction(Some(options))
    }

    #[doc(hidden)]
    pub fn config(&self) -> LogConfig {
        self.config
    }

    #[doc(hidden)]
    pub fn with_config(self, config: LogConfig) -> Self {
        Self { config, ..self }
    }

    #[doc(hidden)]
    pub fn compaction_options(&self) -> Option<CompactionOptions> {
        self.compaction
    }

    #[doc(hidden)]
    pub fn with_compaction(self, compaction: Option<CompactionOptions>) -> Self {
        Self { compaction, ..self }
    }

    /// Fails if a setting is out of range, as opening would.
    pub fn check(&self) -> Result<(), LogError> {
        if !StandardCodecs::supports(self.compression) {
            return Err(BatchError::Unsupported(self.compression).into());
        } else if self.durability == Durability::Every(Duration::ZERO) {
            return Err(LogError::Invalid("the interval between syncs must be above zero"));
        }
        if let Some(compaction) = &self.compaction {
            compaction.check()?;
        }
        self.config.check()
    }

    /// Opens a partition's directory to write, and makes it if need be.
    ///
    /// After a crash this cuts a torn tail and rebuilds indexes. Other damage is an error.
    pub fn open(self, directory: impl AsRef<Path>) -> Result<Log, Error> {
        self.open_with(directory.as_ref(), |path| {
            Ok(WriterLock::create(path)?.spare_descriptor(path))
        })
    }

    /// Opens an existing log for a moment's work, such as deleting what has been acknowledged.
    ///
    /// A writer that comes meanwhile is not refused, but waits up to a minute for this one to close.
    ///
    /// ```
    /// # use penstock::{batch::NewRecord, log::*};
    /// # let directory = tempfile::tempdir()?;
    /// let settings = Log::builder(Durability::EachAppend);
    /// settings.open(&directory)?.append(&[NewRecord::new(b"21.5")])?;
    ///
    /// let log = settings.open_briefly(&directory)?;
    /// log.delete_before(1)?;
    /// log.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open_briefly(self, directory: impl AsRef<Path>) -> Result<Log, Error> {
        self.open_with(directory.as_ref(), WriterLock::acquire_briefly)
    }

    fn open_with(
        self,
        path: &Path,
        lock: fn(&Path) -> Result<WriterLock, Error>,
    ) -> Result<Log, Error> {
        let explain = |error: LogError| Error::of(path.display(), error);
        self.check().map_err(explain)?;
        if path.join(EDGE_MARK).exists() {
            return Err(Error::LoggedEdge(path.into()));
        }
        refuse_copy(path)?;
        if Directory::is_root(path) {
            return Err(explain(LogError::Invalid(
                "this holds partitions; name one of them, such as topic-0",
            )));
        }
        let lock = lock(path)?;
        // A collector may have made the directory, or taken it over, since the look above.
        refuse_copy(path)?;
        let (directory, log) = self.open_core(path)?;
        Log::start(self, log, directory, lock).map_err(Error::io(path))
    }

    /// Opens the core's log, which has no thread. The caller must hold the writer's lock.
    pub(in crate::log) fn open_core(
        &self,
        path: &Path,
    ) -> Result<(Arc<Directory>, CoreLog), Error> {
        let directory = Arc::new(Directory::open(path, true).map_err(Error::io(path))?);
        let config = identified(self.config);
        let log = log::Log::open(directory.clone(), config, &mut vec![0; SCAN_BYTES]);
        Ok((directory, log.map_err(|error| Error::of(path.display(), error))?))
    }

    /// Undoes [`log_append_time`](Self::log_append_time).
    pub(in crate::log) fn create_time(mut self) -> Self {
        self.config.log_append_time = false;
        self
    }

    /// Drops what is damaged, keeps every sound batch, and rebuilds wrong indexes.
    /// The bytes that are dropped go to a `.damaged` file beside their segment.
    pub fn repair(self, directory: impl AsRef<Path>) -> Result<Vec<Loss>, Error> {
        let path = directory.as_ref();
        let lock = WriterLock::acquire(path)?;
        let directory = Directory::open(path, true).map_err(Error::io(path))?;
        let config = identified(self.config);
        let mut buffer = crate::log::batch_buffer();
        let mut codecs = StandardCodecs::default();
        let mut losses = Vec::new();
        let repaired = log::repair(&directory, config, &mut buffer, &mut codecs, &mut |loss| {
            losses.push(loss)
        });
        repaired.map_err(|error| Error::of(path.display(), error))?;
        if transaction_indexes::are_outdated(path) {
            // With these settings nothing is deleted or compacted.
            let settings = Self::new(Durability::OperatingSystem);
            let (directory, log) = settings.open_core(path)?;
            Log::start(settings, log, directory, lock).map_err(Error::io(path))?.close()?;
        }
        Ok(losses)
    }
}

/// Opens the core's log without a lock or background work. A logged edge has both of its own.
pub(crate) fn open_bare(
    path: &Path,
    segment_bytes: u32,
    syncs: bool,
    buffer: &mut [u8],
) -> Result<(Arc<Directory>, CoreLog), Error> {
    refuse_copy(path)?;
    let created = if syncs { Directory::create(path) } else { fs::create_dir_all(path) };
    let marked = created.and_then(|()| fs::write(path.join(EDGE_MARK), []));
    let mut directory =
        marked.and_then(|()| Directory::open(path, true)).map_err(Error::io(path))?;
    directory.syncs = syncs;
    let directory = Arc::new(directory);
    let mut config = identified(LogConfig::new(0));
    config.segment_bytes = segment_bytes;
    let log = log::Log::open(directory.clone(), config, buffer);
    Ok((directory, log.map_err(|error| Error::of(path.display(), error))?))
}

fn refuse_copy(path: &Path) -> Result<(), Error> {
    if is_copy(path) { Err(Error::CollectedCopy(path.into())) } else { Ok(()) }
}

fn identified(mut config: LogConfig) -> LogConfig {
    config.identity = RandomState::new().hash_one(()).max(1);
    config
}
