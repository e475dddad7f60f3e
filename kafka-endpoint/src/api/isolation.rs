//! Whether a consumer sees the records of transactions that are still open.

use penstock::log::{self, FetchPlan, ReadOnlyLog, Stable};

use crate::topics::Opened;
use crate::wire::{Code, Decode, Decoder, Dismissal};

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
        // This also brings the known stable offset up to date, if another program writes the log.
        let extent = log.extent()?;
        match self {
            Self::ReadUncommitted => Ok(extent.end_offset()),
            Self::ReadCommitted => match log.known_stable_offset() {
                Some(offset) => Ok(offset),
                None => opened.scan(ReadOnlyLog::stable_offset).await,
            },
        }
    }

    /// Makes a plan and cuts it to what a consumer may read. It also returns what that consumer is
    /// told of transactions.
    pub(super) async fn plan(
        self,
        opened: &Opened,
        plan: impl Fn() -> Result<FetchPlan, Code>,
    ) -> Result<(FetchPlan, Stable), Code> {
        match (self, opened.log.known_stable_offset()) {
            (Self::ReadCommitted, Some(_)) => plan_committed(&opened.log, plan),
            // It has to read the headers of batches first, perhaps those of the whole log.
            (Self::ReadCommitted, None) => {
                let scan = opened.scan(|log| {
                    log.stable_offset().map_err(Code::storage)?;
                    plan_committed(log, plan)
                });
                scan.await
            }
            // This consumer has no use for the stable offset, so that is not worth a scan.
            (Self::ReadUncommitted, known) => {
                let plan = plan()?;
                let offset = known.unwrap_or(u64::MAX).min(plan.info.end_offset);
                Ok((plan, Stable { offset, aborted: Vec::new() }))
            }
        }
    }
}

/// A plan holds its file open, while the log forgets the aborts of records that it has removed. So
/// the plan is made after any wait, and again if the log's start has moved before it was cut.
fn plan_committed(
    log: &ReadOnlyLog,
    plan: impl Fn() -> Result<FetchPlan, Code>,
) -> Result<(FetchPlan, Stable), Code> {
    let start = || log.extent().map(|it| it.start_offset()).map_err(Code::storage);
    loop {
        let start_before = start()?;
        let mut plan = plan()?;
        let stable = log.keep_stable(&mut plan).map_err(Code::storage)?;
        if start()? == start_before {
            return Ok((plan, stable));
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
