//! The settings of one partition or gate.

use core::time::Duration;

use super::error::OpenError;
use crate::linking;
use crate::memory::ALIGNMENT_MAX;

/// When records in a segment that is not yet full go to their consumer.
///
/// A full segment always goes at once, as does everything on an explicit flush or at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Flush {
    /// At this interval, even if the writer has gone quiet.
    Every(Duration),
    /// After each record. Flushes that the consumer has not caught up with are merged.
    EachRecord,
    /// Only when asked.
    OnDemand,
}

/// How a partition lays out, flushes and buffers its records.
///
/// ```
/// use penstock_core::{Flush, PartitionOptions};
///
/// let for_arrow = PartitionOptions::new().alignment(64).flush(Flush::EachRecord);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct PartitionOptions {
    pub(crate) flush: Flush,
    pub(crate) alignment: usize,
    pub(crate) guarantee: u32,
    pub(crate) cap: u32,
    pub(crate) floating: Option<u32>,
    pub(crate) overdraft: u32,
    pub(crate) barriers_in_stream: bool,
    pub(crate) is_tagged: bool,
}

impl PartitionOptions {
    /// The defaults.
    pub const fn new() -> Self {
        let flush = Flush::Every(Duration::from_millis(100));
        Self {
            flush,
            alignment: 1,
            guarantee: 1,
            cap: 64,
            floating: None,
            overdraft: 0,
            barriers_in_stream: false,
            is_tagged: false,
        }
    }

    /// When to flush. Every 100 ms by default.
    pub const fn flush(self, flush: Flush) -> Self {
        Self { flush, ..self }
    }

    /// Starts every record at an address that is a multiple of `bytes`, for its writer and its
    /// reader. A power of two up to [`ALIGNMENT_MAX`]; 1 by default.
    pub const fn alignment(self, bytes: usize) -> Self {
        Self { alignment: bytes, ..self }
    }

    /// Segments that are set aside for each subpartition. At least 1, which is the default.
    pub const fn segments_per_subpartition(self, guarantee: u32) -> Self {
        Self { guarantee, ..self }
    }

    /// The most segments that one subpartition may hold, if spare ones are free. 64 by default.
    pub const fn segments_per_subpartition_max(self, cap: u32) -> Self {
        Self { cap, ..self }
    }

    /// The most spare segments that the partition may borrow. By default 64, and one more for each
    /// of the first 64 subpartitions.
    pub const fn floating_segments(self, floating: u32) -> Self {
        Self { floating: Some(floating), ..self }
    }

    /// Segments that are set aside for when a subpartition is full, so that a writer which asks
    /// whether it is available before each input can finish its output for it. None by default.
    pub const fn overdraft(self, overdraft: u32) -> Self {
        Self { overdraft, ..self }
    }

    /// Writes barriers and cancel markers as it does other events. They then wait for room and
    /// never overtake, but none is displaced by a later one, however far behind the consumer is.
    pub const fn barriers_in_stream(self) -> Self {
        Self { barriers_in_stream: true, ..self }
    }

    /// Gives the partition a single queue, however many subpartitions its route has. Each record
    /// there is tagged with its subpartition, for a [`Sorter`](crate::spill::Sorter) to read.
    #[doc(hidden)]
    pub fn tagged(self) -> Self {
        linking::TAGS.set();
        Self { is_tagged: true, alignment: 1, ..self.barriers_in_stream() }
    }

    pub(crate) fn is_tagged(&self) -> bool {
        linking::TAGS.is_set() && self.is_tagged
    }

    pub(crate) fn check(&self) -> Result<(), OpenError> {
        let problem = if !self.alignment.is_power_of_two() || self.alignment > ALIGNMENT_MAX {
            "the alignment must be a power of two up to 64"
        } else if self.guarantee == 0 || self.guarantee > self.cap {
            "segments per subpartition must be at least 1 and at most their maximum"
        } else if matches!(self.flush, Flush::Every(period) if period < Duration::from_millis(1)) {
            "the flush interval must be at least 1 ms; for less, flush after each record"
        } else {
            return Ok(());
        };
        Err(OpenError::invalid(problem))
    }
}

impl Default for PartitionOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// How a gate buffers, waits and acknowledges.
///
/// Local channels read their producer's segments, so only remote ones use the gate's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct GateOptions {
    pub(crate) exclusive: u32,
    pub(crate) floating: u32,
    pub(crate) partition_timeout: Duration,
    pub(crate) manual_acknowledgement: bool,
    pub(crate) dial_once: bool,
    pub(crate) debloat_target: Option<Duration>,
}

impl GateOptions {
    /// The defaults.
    pub const fn new() -> Self {
        let partition_timeout = Duration::from_secs(60);
        Self {
            exclusive: 2,
            floating: 64,
            partition_timeout,
            manual_acknowledgement: false,
            dial_once: false,
            debloat_target: None,
        }
    }

    /// Segments that are set aside for each remote channel. At least 1; 2 by default.
    pub const fn exclusive_segments(self, exclusive: u32) -> Self {
        Self { exclusive, ..self }
    }

    /// The most spare segments that the gate may borrow for channels with a backlog. 64 by default.
    pub const fn floating_segments(self, floating: u32) -> Self {
        Self { floating, ..self }
    }

    /// How long a channel waits for its partition to be opened. 60 s by default.
    pub const fn partition_timeout(self, partition_timeout: Duration) -> Self {
        Self { partition_timeout, ..self }
    }

    /// Tells producers that their records have arrived only when the reader calls `acknowledge`,
    /// for a reader that must first put them somewhere safe. By default, reading a channel to its
    /// end does.
    pub const fn manual_acknowledgement(self) -> Self {
        Self { manual_acknowledgement: true, ..self }
    }

    /// For sources that are known to have started. A channel then fails as soon as its node cannot
    /// be reached, where by default it keeps dialling for the connect timeout.
    pub const fn dial_once(self) -> Self {
        Self { dial_once: true, ..self }
    }

    /// Asks producers to fill their segments only so far that everything in flight can be read in
    /// about `target`, down to 256 bytes each. A union goes by its first gate's target.
    pub const fn debloat(self, target: Duration) -> Self {
        Self { debloat_target: Some(target), ..self }
    }

    /// What [`partition_timeout`](Self::partition_timeout) has set.
    #[doc(hidden)]
    pub const fn partition_wait(&self) -> Duration {
        self.partition_timeout
    }

    /// These options without those that only a gate of records has a use for.
    #[doc(hidden)]
    pub const fn for_fetch(self) -> Self {
        Self { manual_acknowledgement: false, debloat_target: None, ..self }
    }

    /// Whether [`dial_once`](Self::dial_once) was chosen.
    #[doc(hidden)]
    pub const fn dials_once(&self) -> bool {
        self.dial_once
    }

    pub(crate) fn check(&self) -> Result<(), OpenError> {
        match self.exclusive {
            0 => Err(OpenError::invalid("a channel needs at least 1 exclusive segment")),
            _ => Ok(()),
        }
    }
}

impl Default for GateOptions {
    fn default() -> Self {
        Self::new()
    }
}
