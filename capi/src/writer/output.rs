//! The order of a writer's calls. Rust's borrows and moves enforce it there, and this does for C.

use std::mem;

use penstock::{ChannelError, EmitError, InFlight, PendingRecord, Watch, Writer};

use crate::error::{Failure, Result};
use crate::failures::cannot_restore;
use crate::fingerprint::Fingerprint;
use crate::key::Target;
use crate::timeout::ready;

pub(super) struct Output {
    stage: Stage,
    unfinished: Unfinished,
    /// Whether anything has been written or restored, after which it is too late to restore.
    has_written: bool,
    /// The caller's function may have a state, so a try asks it only once about a record.
    pub(super) has_partitioner: bool,
}

// With a tag of their own, these two enums are told apart by one comparison each.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "the handle is boxed already")]
enum Stage {
    Open(Writer),
    Finished(std::result::Result<Watch, ChannelError>),
    Failed,
}

/// What the caller has begun, and must complete before anything else.
#[repr(u8)]
enum Unfinished {
    Nothing,
    Reservation,
    Record(PendingRecord, Fingerprint),
    Restore(InFlight, Fingerprint),
}

impl Output {
    pub(super) fn new(writer: Writer, has_partitioner: bool) -> Self {
        Self {
            stage: Stage::Open(writer),
            unfinished: Unfinished::Nothing,
            has_written: false,
            has_partitioner,
        }
    }

    /// The writer, if it can take any call.
    #[inline(always)]
    pub(super) fn writer(&mut self) -> Result<&mut Writer> {
        match (&mut self.stage, &self.unfinished) {
            (Stage::Open(writer), Unfinished::Nothing) => Ok(writer),
            (_, unfinished) => Err(unfinished.refuse()),
        }
    }

    /// As [`writer`](Self::writer), for a call that writes.
    #[inline(always)]
    pub(super) fn writing(&mut self) -> Result<&mut Writer> {
        self.has_written = true;
        self.writer()
    }

    /// As [`writer`](Self::writer), without the reason. It is for writing to a segment that an
    /// earlier write has opened.
    #[inline(always)]
    pub(super) fn ready_writer(&mut self) -> Option<&mut Writer> {
        match (&mut self.stage, &self.unfinished) {
            (Stage::Open(writer), Unfinished::Nothing) => Some(writer),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn is_mid_record(&self) -> bool {
        matches!(self.unfinished, Unfinished::Record(..))
    }

    #[inline(always)]
    pub(super) fn try_write(&mut self, target: Target<'_>, record: &[u8]) -> Result {
        if self.is_mid_record() {
            return self.continue_record(target, record);
        }
        let mut chosen = target;
        if self.has_partitioner {
            let subpartition = target.select(self.writer()?, record)?;
            chosen = Target::Subpartition(subpartition.try_into().unwrap_or(u32::MAX));
        }
        match chosen.try_emit(self.writing()?, record) {
            Err(error) if needs_selecting(&error) => {
                let subpartition = chosen.select(self.writer()?, record)?;
                self.begin_record(subpartition, target, record)
            }
            outcome => Ok(outcome?),
        }
    }

    #[cold]
    fn begin_record(&mut self, subpartition: usize, target: Target<'_>, record: &[u8]) -> Result {
        let pending = PendingRecord::new(subpartition, record.len());
        self.unfinished = Unfinished::Record(pending, Fingerprint::of_sample(target, record));
        self.continue_record(target, record)
    }

    #[cold]
    fn continue_record(&mut self, target: Target<'_>, record: &[u8]) -> Result {
        match (&mut self.stage, &mut self.unfinished) {
            (Stage::Open(writer), Unfinished::Record(pending, begun))
                if pending.record_len() == record.len()
                    && *begun == Fingerprint::of_sample(target, record) =>
            {
                let outcome = writer.try_write(pending, &record[pending.written()..]);
                self.end_step(outcome)
            }
            (_, unfinished) => Err(unfinished.refuse()),
        }
    }

    pub(super) fn try_restore(&mut self, saved: &[u8]) -> Result {
        let given = Fingerprint::of_sample((), saved);
        if !matches!(self.unfinished, Unfinished::Restore(..)) {
            self.writer()?;
            if self.has_written {
                return Err(Failure::misuse(
                    "a writer is restored once, before it writes anything",
                ));
            }
            let in_flight = InFlight::from_bytes(saved).map_err(cannot_restore)?;
            self.unfinished = Unfinished::Restore(in_flight, given);
        }
        match (&mut self.stage, &self.unfinished) {
            (Stage::Open(writer), Unfinished::Restore(in_flight, begun)) if *begun == given => {
                let outcome = writer.try_restore(in_flight);
                self.has_written = !matches!(outcome, Err(EmitError::CannotRestore(_)));
                self.end_step(outcome)
            }
            (_, unfinished) => Err(unfinished.refuse()),
        }
    }

    fn end_step(&mut self, outcome: std::result::Result<(), EmitError>) -> Result {
        if let Err(EmitError::Full { .. }) = outcome {
            return Err(Failure::PARTIAL);
        }
        self.unfinished = Unfinished::Nothing;
        Ok(outcome?)
    }

    #[inline(always)]
    pub(super) fn try_reserve(&mut self, subpartition: usize, len: usize) -> Result<*mut u8> {
        let room = self.writing()?.try_reserve(subpartition, len)?.as_mut_ptr();
        self.unfinished = Unfinished::Reservation;
        Ok(room)
    }

    #[inline(always)]
    pub(super) fn commit(&mut self, len: usize) -> Result {
        if !self.reserving_writer()?.commit(len) {
            return Err(Failure::invalid("`len` is more than was reserved"));
        }
        self.unfinished = Unfinished::Nothing;
        Ok(())
    }

    pub(super) fn unreserve(&mut self) -> Result {
        self.reserving_writer()?;
        self.unfinished = Unfinished::Nothing;
        Ok(())
    }

    #[inline(always)]
    fn reserving_writer(&mut self) -> Result<&mut Writer> {
        match (&mut self.stage, &self.unfinished) {
            (Stage::Open(writer), Unfinished::Reservation) => Ok(writer),
            _ => Err(Failure::misuse("no record is reserved")),
        }
    }

    pub(super) fn try_finish(&mut self) -> Result {
        if let Stage::Finished(delivery) = &mut self.stage {
            return ready(delivery.as_mut().map_err(|error| *error)?.try_wait()?);
        }
        self.writer()?;
        self.stage = Stage::Finished(self.take_writer()?.finish());
        self.try_finish()
    }

    pub(super) fn fail(&mut self, reason: &str) -> Result {
        self.take_writer()?.fail(reason);
        // Dropping a record that is part-way fails its channel too, so the reason must come first.
        self.unfinished = Unfinished::Nothing;
        Ok(())
    }

    fn take_writer(&mut self) -> Result<Writer> {
        match mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Open(writer) => Ok(writer),
            ended => {
                self.stage = ended;
                Err(self.unfinished.refuse())
            }
        }
    }
}

/// Whether the route must move on past a record that a `try_` call has refused. A large record goes
/// in pieces instead. Any other is refused again, as in a call without a timeout, so that one failed
/// consumer does not hold up a route that takes turns.
#[inline(always)]
pub(super) fn needs_selecting(error: &EmitError) -> bool {
    use EmitError::{Failed, SpansSegments, TooLarge};
    matches!(error, SpansSegments { .. } | Failed { .. } | TooLarge { .. })
}

impl Unfinished {
    /// With nothing unfinished, a call is refused only because the writer has ended.
    #[cold]
    #[inline(never)]
    fn refuse(&self) -> Failure {
        Failure::misuse(match self {
            Self::Nothing => "the writer has been finished or failed",
            Self::Reservation => "a record is reserved; commit or unreserve it first",
            Self::Record(..) => "a large record is partly written; repeat that call first",
            Self::Restore(..) => "a restore is partly done; repeat that call first",
        })
    }
}
