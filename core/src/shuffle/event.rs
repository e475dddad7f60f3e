//! What travels in order with the records.

use core::time::Duration;

/// The largest [`Event::Custom`], in bytes, unless segments are smaller.
pub const EVENT_SIZE_MAX: usize = 32 << 10;

/// Divides the records of one checkpoint from those of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Barrier {
    /// Must rise from each barrier to the next.
    pub checkpoint: u64,
    /// How long it may wait behind records before it overtakes them. `None` is for ever.
    ///
    /// A gate reports what is left of that time, so forwarding the barrier keeps its deadline.
    pub overtake_after: Option<Duration>,
}

impl Barrier {
    /// Stays behind the records that were written before it. A gate pauses each channel that has
    /// reached it, until all have.
    pub const fn aligned(checkpoint: u64) -> Self {
        Self { checkpoint, overtake_after: None }
    }

    /// Overtakes queued records, which both ends hand over to be saved. On a broadcast, it stays
    /// behind those that the producer has not yet sent.
    pub const fn unaligned(checkpoint: u64) -> Self {
        Self::aligned_for(checkpoint, Duration::ZERO)
    }

    /// Aligned until `timeout` has passed, and unaligned from then on.
    pub const fn aligned_for(checkpoint: u64, timeout: Duration) -> Self {
        Self { checkpoint, overtake_after: Some(timeout) }
    }
}

/// A writer emits an event to all of its subpartitions. A gate merges those of its channels, so what
/// it yields can be passed straight on to a writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event<'a> {
    /// From a gate: take the snapshot now, before reading another record.
    Barrier(Barrier),
    /// This checkpoint will not complete. A gate also says so when a newer one has displaced it, or
    /// a channel has failed.
    Cancel(u64),
    /// No later record is older than this. A gate yields the least of its active channels', when
    /// that rises. `i64::MAX` says that the producer has finished, and a gate yields that only when
    /// no channel can have another record.
    Watermark(i64),
    /// Watermarks should not wait for this producer. A gate is idle when all its channels are.
    Idle,
    /// Undoes [`Idle`](Self::Idle).
    Active,
    /// No more records will come, though barriers may. A gate says so when all its channels have.
    EndOfData {
        /// Whether pending timers and windows are to fire. From a gate: whether all channels said so.
        drain: bool,
    },
    /// The embedder's own, of up to [`EVENT_SIZE_MAX`] bytes. A gate yields each channel's.
    Custom(&'a [u8]),
}

const WATERMARK: u8 = 1;
const IDLE: u8 = 2;
const ACTIVE: u8 = 3;
const END_OF_DATA: [u8; 2] = [4, 5];
pub(super) const CUSTOM: u8 = 6;
pub(super) const BARRIER: u8 = 7;
const CANCEL: u8 = 8;

impl<'a> Event<'a> {
    /// The room that it needs in a subpartition, for [`poll_ready`](crate::ResultPartition::poll_ready).
    pub fn size(&self) -> usize {
        self.encode(|_, bytes| bytes.len())
    }

    /// Any event but a custom one, which alone borrows.
    pub fn without_bytes(self) -> Option<Event<'static>> {
        Some(match self {
            Self::Barrier(barrier) => Event::Barrier(barrier),
            Self::Cancel(checkpoint) => Event::Cancel(checkpoint),
            Self::Watermark(time) => Event::Watermark(time),
            Self::Idle => Event::Idle,
            Self::Active => Event::Active,
            Self::EndOfData { drain } => Event::EndOfData { drain },
            Self::Custom(_) => return None,
        })
    }

    /// Calls `write` with a code for the kind of event, and its bytes.
    pub(crate) fn encode<R>(&self, write: impl FnOnce(u8, &[u8]) -> R) -> R {
        match *self {
            Self::Watermark(time) => write(WATERMARK, &time.to_le_bytes()),
            Self::Idle => write(IDLE, &[]),
            Self::Active => write(ACTIVE, &[]),
            Self::EndOfData { drain } => write(END_OF_DATA[usize::from(drain)], &[]),
            Self::Custom(bytes) => write(CUSTOM, bytes),
            Self::Barrier(barrier) => write(BARRIER, &barrier.checkpoint.to_le_bytes()),
            Self::Cancel(checkpoint) => write(CANCEL, &checkpoint.to_le_bytes()),
        }
    }

    /// Undoes [`encode`](Self::encode). A barrier comes back aligned.
    pub(crate) fn decode(code: u8, bytes: &'a [u8]) -> Option<Self> {
        let number = || bytes.try_into().ok().map(u64::from_le_bytes);
        Some(match code {
            WATERMARK => Self::Watermark(number()?.cast_signed()),
            IDLE => Self::Idle,
            ACTIVE => Self::Active,
            _ if END_OF_DATA.contains(&code) => Self::EndOfData { drain: code == END_OF_DATA[1] },
            CUSTOM => Self::Custom(bytes),
            BARRIER => Self::Barrier(Barrier::aligned(number()?)),
            CANCEL => Self::Cancel(number()?),
            _ => return None,
        })
    }
}
