//! Compaction: dropping each record that a later one with the same key replaces.
//!
//! It works in passes. A pass *surveys* the batch headers of the whole log for transactions and
//! producers. It *maps* the key of each record that no earlier pass has seen to its last offset, until
//! the map is full. Then it *cleans* the segments up to there, oldest first, and each clean segment is
//! durable before the next is begun. So a key's older records have always gone before its tombstone.
//!
//! Unlike a broker, it leaves no gap: a batch without records stands for the offsets of those that
//! have gone. So a reader can still tell compaction from a lost file.

mod config;
mod filter;
mod input;
mod map;
mod output;
mod pass;
mod survey;
mod timing;

use core::ops::Deref;

pub use config::CompactionConfig;
pub use pass::{Cleaned, Compacted, Compaction};

use super::log::{Log, sealed_bytes};
use super::staging;
use crate::batch::Codecs;
use crate::log::error::LogError;
use crate::log::storage::Storage;

impl<S: Deref<Target: Storage + Sized>> Log<S> {
    /// Keeps only the last record of each key, in every segment but the last. [Roll](Self::roll)
    /// first to include that one. Offsets stay as they are, and so do records without a key.
    ///
    /// `map` needs at least 4 KiB, and holds one key in each 35 bytes. More keys take more passes over
    /// the log. `buffer` must be four times the largest batch, once that is decompressed.
    ///
    /// ```
    /// use penstock_core::batch::{BatchBuilder, NewRecord, NoCodecs};
    /// use penstock_core::log::{CompactionConfig, Log, LogConfig, RamFile, RamStorage};
    ///
    /// static FILES: [RamFile<1024>; 3] = [const { RamFile::new() }; 3];
    /// let storage = RamStorage::new(&FILES);
    /// let (now, mut buffer, mut map) = (1_700_000_000_000, [0; 512], [0; 4096]);
    /// let mut log = Log::open(&storage, LogConfig::new(1), &mut buffer)?;
    /// for reading in [b"21.5", b"21.7"] {
    ///     let mut builder = BatchBuilder::new([0; 96]);
    ///     builder.push(&NewRecord::new(reading).key(b"kitchen").timestamp(now))?;
    ///     log.append(&builder.finish()?, now, &mut NoCodecs)?;
    /// }
    ///
    /// log.roll()?;
    /// let done = log.compact(&CompactionConfig::new(), now, &mut map, &mut buffer, &mut NoCodecs)?;
    /// assert_eq!((done.records_removed, done.end_offset), (1, 2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compact(
        &mut self,
        config: &CompactionConfig,
        now: i64,
        map: &mut [u8],
        buffer: &mut [u8],
        codecs: &mut dyn Codecs,
    ) -> Result<Compacted, LogError> {
        let mut compaction = self.begin_compaction(config, now, map, buffer)?;
        while let Some(cleaned) = compaction.run(&*self.storage, codecs, &|| false)? {
            self.install(&cleaned)?;
        }
        Ok(compaction.outcome())
    }

    /// The first step of a [`compact`](Self::compact) beside which the log can be appended to. Only
    /// one may be under way at a time.
    #[doc(hidden)]
    pub fn begin_compaction<'m>(
        &mut self,
        config: &CompactionConfig,
        now: i64,
        map: &'m mut [u8],
        buffer: &'m mut [u8],
    ) -> Result<Compaction<'m>, LogError> {
        config.check()?;
        if self.roll_deadline(config).is_some_and(|deadline| deadline <= now) {
            self.roll()?;
        }
        // A record may go only once what replaces it is durable, and so is the marker that commits it.
        self.sync()?;
        let plan = pass::Plan {
            extent: self.extent,
            config: *config,
            now,
            dirty: self.first_dirty_offset()..self.first_uncleanable_offset(config, now)?,
            segment_bytes: self.config.segment_bytes.into(),
            index_interval: self.config.index_interval,
            seed: self.config.identity,
        };
        Compaction::new(plan, map, buffer)
    }

    /// Puts in place what [`Compaction::run`] has written. After an error, that compaction is over.
    #[doc(hidden)]
    pub fn install(&mut self, cleaned: &Cleaned) -> Result<(), LogError> {
        self.check_running()?;
        // A truncation may have removed the records that replaced those which were dropped.
        if let Err(error) = self.extent.check(cleaned.basis) {
            staging::discard(&*self.storage)?;
            return Err(error);
        }
        if let Some(offsets) = &cleaned.offsets {
            if self.storage.segment_at_or_before(offsets.start) != Some(offsets.start) {
                staging::discard(&*self.storage)?;
                let start = self.extent.start_offset;
                return Err(LogError::OutOfRange { start, end: self.extent.end_offset });
            }
            self.or_stop(|log| {
                staging::replace_segments(&*log.storage, offsets.clone())?;
                log.sealed_bytes =
                    (log.sealed_bytes + cleaned.bytes).saturating_sub(cleaned.replaced_bytes);
                Ok(())
            })?;
        }
        match cleaned.clean_below {
            Some(offset) if offset > self.checkpoint.compacted_offset => self.or_stop(|log| {
                log.sealed_bytes = sealed_bytes(&*log.storage, &log.active)?;
                log.checkpoint.compacted_offset = offset;
                Ok(log.checkpoint.save_and_mark(&*log.storage)?)
            }),
            _ => Ok(()),
        }
    }
}
