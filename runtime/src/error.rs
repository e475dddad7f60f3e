//! The errors that a host adds to the core's.

use std::{fmt, io};

use penstock_core::transport::TransportError;
use penstock_core::{Cause, EmitError, OpenError, PartitionId};

/// Why a node could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The memory does not cover the node's tables and one segment.
    #[error("{given} bytes of memory are too few; give at least {needed}, or use smaller segments")]
    #[non_exhaustive]
    TooLittleMemory {
        /// The least that these settings need.
        needed: usize,
        /// What was given.
        given: usize,
    },
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] crate::ConfigError),
    /// A URL could not be listened on.
    #[error("cannot listen on {}: {error}", url.escape_debug())]
    #[non_exhaustive]
    Listen {
        /// The URL as it was given.
        url: String,
        /// What its transport said.
        error: Box<TransportError>,
    },
    /// A URL could not be added to those that are dialled.
    #[error("cannot dial: {0}")]
    Dial(OpenError),
    /// A transport refused the node's memory.
    #[error("a transport cannot use the node's memory: {0}")]
    Attach(TransportError),
    /// The operating system refused memory, a descriptor or a thread.
    #[error("the operating system refused a resource: {0}")]
    Os(io::Error),
}

// Clippy warns each caller that returns a larger error.
const _: () = assert!(size_of::<StartError>() < 128 && size_of::<crate::log::Error>() < 128);

/// One of a gate's channels has failed.
///
/// Each failure is returned once, and the other channels can still be read. When they are all
/// over, the first failure is returned for ever in place of the end, and [`is_final`](Self::is_final).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError(pub(crate) Box<ReadFailure>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReadFailure {
    pub(crate) channel: usize,
    pub(crate) node: String,
    pub(crate) partition: PartitionId,
    pub(crate) cause: Cause,
    pub(crate) is_final: bool,
}

impl ReadError {
    /// The index of the failed channel among the gate's sources.
    pub fn channel(&self) -> usize {
        self.0.channel
    }

    /// What happened.
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// Whether the gate has nothing more to give.
    pub fn is_final(&self) -> bool {
        self.0.is_final
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ReadFailure { node, partition, cause, .. } = &*self.0;
        write!(f, "reading {partition} from {}: {cause}", node.escape_debug())
    }
}

impl std::error::Error for ReadError {}

/// Why [`Writer::serialize`](crate::Writer::serialize) wrote no record.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SerializeError<E> {
    /// The serializer failed. The subpartition is as it was.
    #[error(transparent)]
    Serializer(E),
    /// The record could not be emitted.
    #[error(transparent)]
    Emit(#[from] EmitError),
}
