//! Whether a consumer sees the records of transactions that are still open.

use penstock::log::{self, FetchPlan, ReadOnlyLog, Stable};

use crate::topics::Opened;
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
    pub(super) async fn end(self, opened: &Opened) -> Result<u64, log::Error> {
        let log = &opened.log;
        match self {
            Self::ReadUncommitted => Ok(log.extent()?.end_offset()),
            Self::ReadCommitted => match log.known_stable_offset() {
                Some(offset) => Ok(offset),
                None => opened.scan(ReadOnlyLog::stable_offset).await,
            },
        }
    }

    /// Cuts a plan to what a consumer may read, and returns what it is told of transactions.
    pub(super) async fn cut(
        self,
        opened: &Opened,
        plan: &mut FetchPlan,
    ) -> Result<Stable, log::Error> {
        match (self, opened.log.known_stable_offset()) {
            (Self::ReadCommitted, Some(_)) => opened.log.keep_stable(plan),
            // It has to read the headers of batches first, perhaps those of the whole log.
            (Self::ReadCommitted, None) => opened.scan(|log| log.keep_stable(plan)).await,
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
