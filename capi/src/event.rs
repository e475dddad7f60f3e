//! What travels in order with the records.

use std::ffi::c_void;
use std::time::Duration;

use penstock::{Barrier, Event};

use crate::boundary::bytes;
use crate::error::{Failure, Result, check_reserved};

/// Divides the records of one checkpoint from those of the next, and stays behind the former.
pub const PENSTOCK_EVENT_ALIGNED_BARRIER: i32 = 1;
/// A barrier that overtakes queued records once `overtake_after_us` has passed, which may be 0.
pub const PENSTOCK_EVENT_UNALIGNED_BARRIER: i32 = 2;
/// The checkpoint will not complete.
pub const PENSTOCK_EVENT_CANCEL: i32 = 3;
/// No later record is older than `watermark`.
pub const PENSTOCK_EVENT_WATERMARK: i32 = 4;
/// Watermarks should not wait for this producer.
pub const PENSTOCK_EVENT_IDLE: i32 = 5;
/// Undoes PENSTOCK_EVENT_IDLE.
pub const PENSTOCK_EVENT_ACTIVE: i32 = 6;
/// No more records will come, though barriers may.
pub const PENSTOCK_EVENT_END_OF_DATA: i32 = 7;
/// Bytes of your own: at most 32 KiB, and at most a segment.
pub const PENSTOCK_EVENT_CUSTOM: i32 = 8;

/// An event. What a gate yields can be passed straight on to a writer.
#[repr(C)]
#[derive(Default)]
pub struct penstock_event {
    /// One of PENSTOCK_EVENT_*.
    pub kind: i32,
    /// At the end of data, this is not 0 if pending timers and windows are to fire.
    pub drain: i32,
    /// The checkpoint of a barrier or a cancel marker. It must rise from each barrier to the next.
    pub checkpoint: u64,
    /// How long an unaligned barrier stays aligned. A gate reports what is left of that time.
    pub overtake_after_us: u64,
    /// The time of a watermark.
    pub watermark: i64,
    /// The bytes of a custom event.
    pub data: *const c_void,
    /// The length of `data`.
    pub len: usize,
    /// Must be zero.
    pub reserved: [u64; 2],
}

impl penstock_event {
    pub(crate) unsafe fn event(&self) -> Result<Event<'_>> {
        check_reserved(&self.reserved, "an event")?;
        Ok(match self.kind {
            PENSTOCK_EVENT_ALIGNED_BARRIER => Event::Barrier(Barrier::aligned(self.checkpoint)),
            PENSTOCK_EVENT_UNALIGNED_BARRIER => {
                let timeout = Duration::from_micros(self.overtake_after_us);
                Event::Barrier(Barrier::aligned_for(self.checkpoint, timeout))
            }
            PENSTOCK_EVENT_CANCEL => Event::Cancel(self.checkpoint),
            PENSTOCK_EVENT_WATERMARK => Event::Watermark(self.watermark),
            PENSTOCK_EVENT_IDLE => Event::Idle,
            PENSTOCK_EVENT_ACTIVE => Event::Active,
            PENSTOCK_EVENT_END_OF_DATA => Event::EndOfData { drain: self.drain != 0 },
            PENSTOCK_EVENT_CUSTOM => Event::Custom(bytes(self.data, self.len, "data")?),
            other => return Err(Failure::unknown("PENSTOCK_EVENT_", other)),
        })
    }

    pub(crate) fn of(event: Event<'_>) -> Self {
        let plain = |kind| Self { kind, ..Self::default() };
        match event {
            Event::Barrier(Barrier { checkpoint, overtake_after: None, .. }) => {
                Self { checkpoint, ..plain(PENSTOCK_EVENT_ALIGNED_BARRIER) }
            }
            Event::Barrier(Barrier { checkpoint, overtake_after: Some(left), .. }) => {
                let overtake_after_us = micros(left);
                Self { checkpoint, overtake_after_us, ..plain(PENSTOCK_EVENT_UNALIGNED_BARRIER) }
            }
            Event::Cancel(checkpoint) => Self { checkpoint, ..plain(PENSTOCK_EVENT_CANCEL) },
            Event::Watermark(watermark) => Self { watermark, ..plain(PENSTOCK_EVENT_WATERMARK) },
            Event::Idle => plain(PENSTOCK_EVENT_IDLE),
            Event::Active => plain(PENSTOCK_EVENT_ACTIVE),
            Event::EndOfData { drain } => {
                Self { drain: drain.into(), ..plain(PENSTOCK_EVENT_END_OF_DATA) }
            }
            Event::Custom(bytes) => Self {
                data: bytes.as_ptr().cast(),
                len: bytes.len(),
                ..plain(PENSTOCK_EVENT_CUSTOM)
            },
            other => unreachable!("{other:?} has no form in C"),
        }
    }
}

pub(crate) fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}
