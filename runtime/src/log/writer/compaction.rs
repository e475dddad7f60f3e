//! Compacting a log while it is appended to and read.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use penstock_core::batch::BATCH_SIZE_MAX;
use penstock_core::log::{Compacted, CompactionConfig};

use super::{CoreLog, Log, Shared, now};
use crate::io::lock;
use crate::log::{Error, LogError, StandardCodecs, StorageError};
use crate::memory::Pages;

/// How often a compaction starts afresh because retention or a truncation has overtaken it.
const RESTARTS_MAX: usize = 8;

/// What compaction keeps, when a log compacts itself, and in how much memory. Kafka's name for each
/// setting is in brackets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct CompactionOptions {
    pub(super) config: CompactionConfig,
    map_bytes: usize,
}

impl CompactionOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self { config: CompactionConfig::new(), map_bytes: 128 << 20 }
    }

    /// How long a *tombstone*, a record with a key and a null value, stays after the first compaction
    /// that has come to it. A reader that takes longer over the log may miss a deletion. A day by
    /// default. (`delete.retention.ms`)
    pub const fn tombstone_retention(mut self, time: Duration) -> Self {
        self.config.tombstone_retention = time;
        self
    }

    /// How long the headers of a producer's last five batches stay once their records have gone. They
    /// let a server know a retry. A day by default. (`producer.id.expiration.ms`)
    pub const fn producer_retention(mut self, time: Duration) -> Self {
        self.config.producer_retention = time;
        self
    }

    /// Leaves a segment alone until its latest record is this old. 0 by default.
    /// (`min.compaction.lag.ms`)
    pub const fn min_lag(mut self, lag: Duration) -> Self {
        self.config.min_lag = lag;
        self
    }

    /// Makes a log compact itself once a record has waited this long, with a roll if need be. There
    /// is no limit by default. (`max.compaction.lag.ms`)
    pub const fn max_lag(mut self, lag: Duration) -> Self {
        self.config.max_lag = Some(lag);
        self
    }

    /// Makes a log compact itself once more than this share of its sealed segments' bytes is new since
    /// the last time. 0.5 by default. (`min.cleanable.dirty.ratio`)
    pub const fn min_dirty_ratio(mut self, ratio: f64) -> Self {
        self.config.min_dirty_ratio = ratio;
        self
    }

    /// The most memory for the map of keys, at least 4 KiB. It holds one key in each 35 bytes, and more
    /// keys take more passes over the log. 128 MiB by default. (`log.cleaner.dedupe.buffer.size`)
    pub const fn map_bytes(mut self, bytes: usize) -> Self {
        self.map_bytes = bytes;
        self
    }

    #[doc(hidden)]
    pub fn config(&self) -> CompactionConfig {
        self.config
    }

    pub(super) fn check(&self) -> Result<(), LogError> {
        if self.map_bytes < CompactionConfig::MAP_BYTES_MIN {
            return Err(LogError::Invalid("compaction's map needs at least 4 KiB"));
        }
        self.config.check()
    }
}

impl Default for CompactionOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Keeps a log's compactions apart from each other, and from its closing.
#[derive(Default)]
pub(super) struct Compacting {
    /// This is held from the start of a compaction to its end.
    turn: Mutex<()>,
    /// This is held while a compaction writes files. No waker runs under it, so closing can take it.
    staging: Mutex<()>,
    is_closing: AtomicBool,
}

impl Compacting {
    /// Afterwards no compaction touches the directory, which another writer may then have.
    pub(super) fn interrupt(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        drop(lock(&self.staging));
    }
}

impl Log {
    /// Keeps only the last record of each key. Offsets stay as they are, and so do records without a
    /// key. It starts a new segment first, so that it reaches every record. Appends and readers go on.
    ///
    /// [`LogBuilder::compaction`](super::LogBuilder::compaction) makes a log do this by itself.
    ///
    /// ```
    /// # use penstock::{batch::NewRecord, log::*};
    /// # let directory = tempfile::tempdir()?;
    /// let log = Log::builder(Durability::OperatingSystem).open(&directory)?;
    /// log.append(&[NewRecord::new(b"21.5").key(b"kitchen"), NewRecord::new(b"21.7").key(b"kitchen")])?;
    /// assert_eq!(log.compact(CompactionOptions::new())?.records_removed, 1);
    ///
    /// let mut reader = log.reader(ReadOptions::new());
    /// assert_eq!(reader.next_record()?.map(|record| record.offset), Some(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compact(&self, options: CompactionOptions) -> Result<Compacted, Error> {
        let shared = self.shared();
        let rolled = options.check().and_then(|()| shared.exclusively(|log| log.roll()));
        rolled.and_then(|()| shared.compact(options)).map_err(|error| self.explain(error))
    }
}

impl Shared {
    pub(super) fn is_closing(&self) -> bool {
        self.compacting.is_closing.load(Ordering::Relaxed)
    }

    pub(super) fn compact(&self, options: CompactionOptions) -> Result<Compacted, LogError> {
        let _turn = lock(&self.compacting.turn);
        let no_memory = |error| StorageError::new(format_args!("no memory to compact in: {error}"));
        let mut map = Pages::new(options.map_bytes).map_err(no_memory)?;
        // Only the pages that are used cost memory.
        let mut buffer = vec![0; 4 * BATCH_SIZE_MAX];
        let bounds = || {
            let extent = self.read_only.shown();
            (extent.start_offset(), extent.end().epoch)
        };
        self.suspect_transaction_indexes()?;
        let mut restarts = 0..RESTARTS_MAX;
        loop {
            let before = bounds();
            let outcome = self.compact_once(&options.config, map.as_mut(), &mut buffer);
            if outcome.is_ok() || bounds() == before || restarts.next().is_none() {
                let mended = self.mend_transaction_indexes();
                return outcome.and_then(|compacted| mended.map(|()| compacted));
            }
        }
    }

    fn compact_once(
        &self,
        config: &CompactionConfig,
        map: &mut [u8],
        buffer: &mut [u8],
    ) -> Result<Compacted, LogError> {
        let mut compaction =
            self.exclusively(|log| log.begin_compaction(config, now(), map, buffer))?;
        let mut codecs = StandardCodecs::default();
        loop {
            let staging = lock(&self.compacting.staging);
            if self.is_closing() {
                return Err(closed());
            }
            let cleaned = compaction.run(&*self.directory, &mut codecs, &|| self.is_closing())?;
            drop(staging);
            let Some(cleaned) = cleaned else { return Ok(compaction.outcome()) };
            // Closing brings the transaction indexes up to date, after which no segment may change.
            let install = |log: &mut CoreLog| match self.is_closing() {
                true => Err(closed()),
                false => log.install(&cleaned),
            };
            self.update(lock(&self.syncing), install)?;
        }
    }
}

fn closed() -> LogError {
    LogError::Stopped(StorageError::new("it was closed"))
}
