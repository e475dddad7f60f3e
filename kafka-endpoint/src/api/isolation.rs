//! Whether a consumer sees the records of transactions that are still open.

use penstock::log::{self, FetchPlan, ReadOnlyLog, Stable};
use tokio::task::block_in_place;

use crate::wire::{Decode, Decoder, Dismissal};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Isolation {
    #[default]
    ReadUncommitted,
    /// It reads up to the last stable offset, where the oldest open transaction begins.
    ReadCommitted,
}

impl Isolation {
    /// The offset before which a consumer reads.
    pub(super) fn end(self, log: &ReadOnlyLog) -> Result<u64, log::Error> {
        match self {
            Self::ReadUncommitted => Ok(log.extent()?.end_offset()),
            Self::ReadCommitted => match log.known_stable_offset() {
                Some(offset) => Ok(offset),
                None => block_in_place(|| log.stable_offset()),
            },
        }
    }

    /// Cuts a plan to what a consumer may read, and returns what it is told of transactions.
    pub(super) fn cut(self, log: &ReadOnlyLog, plan: &mut FetchPlan) -> Result<Stable, log::Error> {
        match (self, log.known_stable_offset()) {
            (Self::ReadCommitted, Some(_)) => log.keep_stable(plan),
            // It has to read the headers of batches first, perhaps those of the whole log.
            (Self::ReadCommitted, None) => block_in_place(|| log.keep_stable(plan)),
            // This consumer has no use for the stable offset, so that is not worth a scan.
            (Self::ReadUncommitted, known) => {
                let offset = known.unwrap_or(u64::MAX).min(plan.info.end_offset);
                Ok(Stable { offset, aborted: Vec::new() })
            }
        }
    }
}

impl Decode<'_> for Isolation {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Dismissal> {
        match from.get::<i8>()? {
            0 => Ok(Self::ReadUncommitted),
            1 => Ok(Self::ReadCommitted),
            _ => Err(Dismissal("the isolation level is unknown")),
        }
    }
}
