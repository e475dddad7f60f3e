//! The numbers that say how a call turned out.

use penstock::Cause;

/// What a call returns. Zero is success. A positive code is an ordinary outcome, and a negative one
/// is an error, which penstock_last_error() describes. Later versions may add errors.
pub type penstock_code = i32;

// As plain integers, these come before the other constants in the header.

/// The call did what was asked. This and the next constants are the values of penstock_code.
pub const PENSTOCK_OK: i32 = 0;
/// The timeout passed first. Call again to go on.
pub const PENSTOCK_AGAIN: i32 = 1;
/// There is nothing more: the stream has ended well, or the index is past the last.
pub const PENSTOCK_END: i32 = 2;
/// The timeout passed before the last piece of a large record or a restore. The writer takes nothing
/// else until the same call has been repeated with the same bytes, and has completed.
pub const PENSTOCK_PARTIAL: i32 = 3;
/// An argument or an option is null, malformed or out of range.
pub const PENSTOCK_INVALID: i32 = -1;
/// The call is out of order for its handle, and did nothing.
pub const PENSTOCK_MISUSE: i32 = -2;
/// Penstock has a bug. The handles that the call was given can only be freed.
pub const PENSTOCK_PANIC: i32 = -3;
/// One channel has failed, or one fetch from a log. The others carry on.
pub const PENSTOCK_CHANNEL_FAILED: i32 = -4;
/// Every channel of the gate is over, and at least one has failed. This takes the place of
/// PENSTOCK_END, for ever.
pub const PENSTOCK_INCOMPLETE: i32 = -5;
/// The node has too little memory, or one of its tables is full.
pub const PENSTOCK_NO_ROOM: i32 = -6;
/// The record or event is beyond a limit, and none of it was written.
pub const PENSTOCK_TOO_LARGE: i32 = -7;
/// The partition is open already, or another writer has the directory.
pub const PENSTOCK_IN_USE: i32 = -8;
/// The node has been closed.
pub const PENSTOCK_CLOSED: i32 = -9;
/// The operating system refused something, such as an address, a file or disk space.
pub const PENSTOCK_SYSTEM: i32 = -10;
/// This build of the library lacks a feature.
pub const PENSTOCK_UNSUPPORTED: i32 = -11;
/// The data in flight is damaged, or belongs elsewhere. None of it was used.
pub const PENSTOCK_CANNOT_RESTORE: i32 = -12;
/// A log or an edge on disk cannot do what was asked. The cause says why.
pub const PENSTOCK_STORAGE: i32 = -13;

/// The error has no cause beyond its code.
pub const PENSTOCK_CAUSE_NONE: i32 = 0;
/// The cause has no number in this version. The message describes it.
pub const PENSTOCK_CAUSE_OTHER: i32 = 1;
/// The producer gave up.
pub const PENSTOCK_CAUSE_PRODUCER_FAILED: i32 = 2;
/// The writer was freed without being finished.
pub const PENSTOCK_CAUSE_PRODUCER_DROPPED: i32 = 3;
/// A record larger than a segment was begun and not completed.
pub const PENSTOCK_CAUSE_RECORD_ABANDONED: i32 = 4;
/// The consumer gave up.
pub const PENSTOCK_CAUSE_CONSUMER_FAILED: i32 = 5;
/// The gate was freed before it had read, or acknowledged, everything.
pub const PENSTOCK_CAUSE_CONSUMER_DROPPED: i32 = 6;
/// The attempt was cancelled on the node at either end.
pub const PENSTOCK_CAUSE_CANCELLED: i32 = 7;
/// The node at either end was closed.
pub const PENSTOCK_CAUSE_NODE_CLOSED: i32 = 8;
/// The partition was not opened in time, or has been read to its end and forgotten.
pub const PENSTOCK_CAUSE_PARTITION_NOT_FOUND: i32 = 9;
/// The subpartition's index is too high.
pub const PENSTOCK_CAUSE_NO_SUCH_SUBPARTITION: i32 = 10;
/// Another consumer has claimed the subpartition.
pub const PENSTOCK_CAUSE_ALREADY_CLAIMED: i32 = 11;
/// The producer's node serves as many channels as it can.
pub const PENSTOCK_CAUSE_TOO_MANY_REQUESTS: i32 = 12;
/// A record exceeds the consumer's `record_size_max`.
pub const PENSTOCK_CAUSE_RECORD_TOO_LARGE: i32 = 13;
/// No connection could be made in time.
pub const PENSTOCK_CAUSE_UNREACHABLE: i32 = 14;
/// The two nodes do not have the same token.
pub const PENSTOCK_CAUSE_WRONG_TOKEN: i32 = 15;
/// The connection broke.
pub const PENSTOCK_CAUSE_CONNECTION_LOST: i32 = 16;
/// Not even a heartbeat arrived within the peer timeout.
pub const PENSTOCK_CAUSE_PEER_SILENT: i32 = 17;
/// The peer sent something that no Penstock node would.
pub const PENSTOCK_CAUSE_PROTOCOL: i32 = 18;
/// The connection was closed to make room for another.
pub const PENSTOCK_CAUSE_LINK_EVICTED: i32 = 19;
/// There is no log of that name.
pub const PENSTOCK_CAUSE_NO_SUCH_LOG: i32 = 20;
/// The offset has been deleted, or not yet written.
pub const PENSTOCK_CAUSE_OUT_OF_RANGE: i32 = 21;
/// Records that were read have since been truncated away, or lost in a crash.
pub const PENSTOCK_CAUSE_LOG_TRUNCATED: i32 = 22;
/// The position is of another log, perhaps an earlier one of the same name.
pub const PENSTOCK_CAUSE_OTHER_LOG: i32 = 23;
/// The log is damaged, or its storage has failed.
pub const PENSTOCK_CAUSE_LOG_UNREADABLE: i32 = 24;
/// The partition is on a logged edge, and was asked for as a pipelined one.
pub const PENSTOCK_CAUSE_LOGGED: i32 = 25;
/// The partition is on a batch edge, and was asked for as a pipelined one.
pub const PENSTOCK_CAUSE_BATCH: i32 = 26;
/// What a batch edge's producer wrote is missing or damaged, so it must be run again.
pub const PENSTOCK_CAUSE_OUTPUT_LOST: i32 = 27;
/// The edge has used up its disk budget.
pub const PENSTOCK_CAUSE_DISK_BUDGET: i32 = 28;
/// A logged edge or a batch edge could not be appended to.
pub const PENSTOCK_CAUSE_LOG_UNWRITABLE: i32 = 29;

pub(crate) fn number_of(cause: &Cause) -> i32 {
    match cause {
        Cause::ProducerFailed(_) => PENSTOCK_CAUSE_PRODUCER_FAILED,
        Cause::ProducerDropped => PENSTOCK_CAUSE_PRODUCER_DROPPED,
        Cause::RecordAbandoned => PENSTOCK_CAUSE_RECORD_ABANDONED,
        Cause::ConsumerFailed(_) => PENSTOCK_CAUSE_CONSUMER_FAILED,
        Cause::ConsumerDropped => PENSTOCK_CAUSE_CONSUMER_DROPPED,
        Cause::Cancelled => PENSTOCK_CAUSE_CANCELLED,
        Cause::NodeClosed => PENSTOCK_CAUSE_NODE_CLOSED,
        Cause::PartitionNotFound => PENSTOCK_CAUSE_PARTITION_NOT_FOUND,
        Cause::NoSuchSubpartition { .. } => PENSTOCK_CAUSE_NO_SUCH_SUBPARTITION,
        Cause::AlreadyClaimed => PENSTOCK_CAUSE_ALREADY_CLAIMED,
        Cause::TooManyRequests => PENSTOCK_CAUSE_TOO_MANY_REQUESTS,
        Cause::RecordTooLarge { .. } => PENSTOCK_CAUSE_RECORD_TOO_LARGE,
        Cause::Unreachable(_) => PENSTOCK_CAUSE_UNREACHABLE,
        Cause::WrongToken => PENSTOCK_CAUSE_WRONG_TOKEN,
        Cause::ConnectionLost(_) => PENSTOCK_CAUSE_CONNECTION_LOST,
        Cause::PeerSilent => PENSTOCK_CAUSE_PEER_SILENT,
        Cause::Protocol(_) => PENSTOCK_CAUSE_PROTOCOL,
        Cause::LinkEvicted => PENSTOCK_CAUSE_LINK_EVICTED,
        Cause::NoSuchLog => PENSTOCK_CAUSE_NO_SUCH_LOG,
        Cause::OutOfRange { .. } => PENSTOCK_CAUSE_OUT_OF_RANGE,
        Cause::LogTruncated { .. } => PENSTOCK_CAUSE_LOG_TRUNCATED,
        Cause::OtherLog => PENSTOCK_CAUSE_OTHER_LOG,
        Cause::LogUnreadable(_) => PENSTOCK_CAUSE_LOG_UNREADABLE,
        Cause::Logged => PENSTOCK_CAUSE_LOGGED,
        Cause::Batch => PENSTOCK_CAUSE_BATCH,
        Cause::OutputLost(_) => PENSTOCK_CAUSE_OUTPUT_LOST,
        Cause::DiskBudget { .. } => PENSTOCK_CAUSE_DISK_BUDGET,
        Cause::LogUnwritable(_) => PENSTOCK_CAUSE_LOG_UNWRITABLE,
        _ => PENSTOCK_CAUSE_OTHER,
    }
}
