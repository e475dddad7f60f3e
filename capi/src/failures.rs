//! The code of each of the runtime's errors.

use std::fmt::Display;

use penstock::log::{self, LogError};
use penstock::{
    Cause, ChannelError, EmitError, OpenError, ReadError, RescaleError, StartError, batch_edge,
};

use crate::code::{
    PENSTOCK_CANNOT_RESTORE, PENSTOCK_CHANNEL_FAILED, PENSTOCK_CLOSED, PENSTOCK_IN_USE,
    PENSTOCK_INCOMPLETE, PENSTOCK_INVALID, PENSTOCK_MISUSE, PENSTOCK_NO_ROOM, PENSTOCK_STORAGE,
    PENSTOCK_SYSTEM, PENSTOCK_TOO_LARGE, PENSTOCK_UNSUPPORTED,
};
use crate::error::{Failure, penstock_failure};

fn short_of(missing_bytes: u64) -> penstock_failure {
    penstock_failure { missing_bytes, ..penstock_failure::new(PENSTOCK_NO_ROOM) }
}

fn of_storage(cause: &Cause) -> penstock_failure {
    penstock_failure::new(PENSTOCK_STORAGE).caused_by(cause)
}

fn of_opening(error: &OpenError) -> penstock_failure {
    match *error {
        OpenError::OutOfSegments { missing_bytes, .. } => short_of(missing_bytes),
        OpenError::OutOfSlots { .. } => short_of(0),
        OpenError::Duplicate => penstock_failure::new(PENSTOCK_IN_USE),
        OpenError::NodeClosed => penstock_failure::new(PENSTOCK_CLOSED),
        _ => penstock_failure::new(PENSTOCK_INVALID),
    }
}

pub(crate) fn cannot_restore(error: impl Display) -> Failure {
    Failure::new(PENSTOCK_CANNOT_RESTORE, error)
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Self {
        of_opening(&error).report(error)
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        let failure = match &error {
            StartError::TooLittleMemory { needed, given, .. } => {
                short_of(needed.saturating_sub(*given) as u64)
            }
            StartError::Config(_) => penstock_failure::new(PENSTOCK_INVALID),
            StartError::Dial(error) => of_opening(error),
            _ => penstock_failure::new(PENSTOCK_SYSTEM),
        };
        failure.report(error)
    }
}

impl From<ChannelError> for Failure {
    fn from(error: ChannelError) -> Self {
        let failure = penstock_failure::new(PENSTOCK_CHANNEL_FAILED);
        failure.caused_by(&error.cause).on_channel(error.channel).report(error)
    }
}

impl From<EmitError> for Failure {
    #[cold]
    fn from(error: EmitError) -> Self {
        match error {
            EmitError::Full { .. } => Self::AGAIN,
            EmitError::Failed(error) => error.into(),
            EmitError::TooLarge { .. } => Self::new(PENSTOCK_TOO_LARGE, error),
            // Only a reservation gets here, because the calls that copy take such a record.
            EmitError::SpansSegments { len, segment_size } => Self::new(
                PENSTOCK_TOO_LARGE,
                format_args!(
                    "{len} bytes cannot be reserved in a segment of {segment_size}; write the \
                     record with penstock_writer_write"
                ),
            ),
            EmitError::MidRecord { .. } => Self::new(PENSTOCK_MISUSE, error),
            EmitError::CannotRestore(_) => cannot_restore(error),
            _ => Self::invalid(error),
        }
    }
}

impl From<ReadError> for Failure {
    #[cold]
    fn from(error: ReadError) -> Self {
        let code = if error.is_final() { PENSTOCK_INCOMPLETE } else { PENSTOCK_CHANNEL_FAILED };
        let failure = penstock_failure::new(code);
        failure.caused_by(&error.cause()).on_channel(error.channel()).report(error)
    }
}

/// Only the partition of an edge on disk gives a bare cause.
impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        of_storage(&cause).report(cause)
    }
}

impl From<RescaleError> for Failure {
    fn from(error: RescaleError) -> Self {
        match error {
            RescaleError::KeyRequired => {
                Self::invalid("the route needs keys, and `key_of` is NULL")
            }
            RescaleError::InvalidRoute => Self::invalid(error),
            RescaleError::RouteIgnoresKeys => {
                cannot_restore("the old route looked at the records, and this one does not")
            }
            _ => cannot_restore(error),
        }
    }
}

impl From<&log::Error> for Failure {
    fn from(error: &log::Error) -> Self {
        use log::Error;
        let failure = match error {
            Error::Log { error, .. } => match **error {
                LogError::Storage(_) => penstock_failure::new(PENSTOCK_SYSTEM),
                LogError::Batch(_) | LogError::Invalid(_) => {
                    penstock_failure::new(PENSTOCK_INVALID)
                }
                other => of_storage(&other.into()),
            },
            Error::Io { .. } => penstock_failure::new(PENSTOCK_SYSTEM),
            Error::Locked(_)
            | Error::LoggedEdge(_)
            | Error::CollectedCopy(_)
            | Error::BrokerRunning(_) => penstock_failure::new(PENSTOCK_IN_USE),
            Error::Fetch { cause, .. } => {
                penstock_failure::new(PENSTOCK_CHANNEL_FAILED).caused_by(cause)
            }
            Error::Open(error) => of_opening(error),
            _ => penstock_failure::new(PENSTOCK_STORAGE),
        };
        failure.report(error)
    }
}

impl From<log::Error> for Failure {
    fn from(error: log::Error) -> Self {
        Self::from(&error)
    }
}

impl From<batch_edge::Error> for Failure {
    fn from(error: batch_edge::Error) -> Self {
        use batch_edge::Error;
        let failure = match &error {
            Error::OutputLost { cause, .. } => of_storage(cause),
            Error::Locked(_) => penstock_failure::new(PENSTOCK_IN_USE),
            Error::TooLittleMemory { needed, given, .. } => {
                short_of(needed.saturating_sub(*given) as u64)
            }
            Error::NoCodec(_) => penstock_failure::new(PENSTOCK_UNSUPPORTED),
            Error::Open(error) => of_opening(error),
            _ => penstock_failure::new(PENSTOCK_SYSTEM),
        };
        failure.report(error)
    }
}
