//! What can go wrong with a log on flash.

/// Why a log could not be mounted, written or read. `E` is the error of the flash's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error<E> {
    /// The driver failed. The log can be used again, and its next write starts another block.
    #[error("the flash failed: {0:?}; try again")]
    Flash(E),
    /// There is no room, and nothing was written.
    #[error("the log is full; acknowledge its oldest block of records")]
    Full,
    /// The value is longer than [`Config::value_max`](crate::Config::value_max) allows.
    #[error("the value is longer than {limit} bytes; shorten it, or raise `value_max`")]
    TooLarge {
        /// The longest value.
        limit: usize,
    },
    /// The record's value is longer than the buffer that it was to be read into.
    #[error("the value needs a buffer of {needed} bytes; read it again with one")]
    BufferTooSmall {
        /// The value's length.
        needed: usize,
    },
    /// The record has been acknowledged, or was dropped to make room.
    #[error("the record is gone; go on at offset {next}")]
    Gone {
        /// The log's first offset.
        next: u64,
    },
    /// The record is damaged, and so is each after it up to `next`.
    #[error("the record is damaged; go on at offset {next}")]
    Damaged {
        /// Where reading can go on.
        next: u64,
    },
    /// The offset that was to be acknowledged is beyond the log's end.
    #[error("the log ends at offset {end}; acknowledge no more than that")]
    BeyondEnd {
        /// The offset that the next record will get.
        end: u64,
    },
    /// The range or the kind of flash cannot hold a log.
    #[error(
        "a log needs a range of 2 or more whole blocks of at least 256 bytes, up to 1 GiB, on a flash \
         whose units divide 32 bytes"
    )]
    BadRange,
    /// The identity in the settings is 0.
    #[error("a log's identity must not be 0; give a random number")]
    NoIdentity,
    /// The range holds a log that was made for another range or flash. Nothing was changed.
    #[error("the log here was made for another range; mount it with that one, or erase it")]
    OtherRange,
    /// The range holds a log of a later format. Nothing was changed.
    #[error("the log here has a later format; upgrade the firmware, or erase the log")]
    LaterVersion,
}

impl<E> From<E> for Error<E> {
    fn from(error: E) -> Self {
        Self::Flash(error)
    }
}

/// Why a [`Server`](crate::Server) could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ServerError {
    /// The buffer could not hold the longest value that the log accepts.
    #[error("the fetch buffer needs {needed} bytes; enlarge it, or lower `value_max`")]
    BufferTooSmall {
        /// The least size that would do.
        needed: usize,
    },
    /// The node has no name, no fetches, or too long a name to add `-0` to.
    #[error("a node that serves a log needs `fetches`, and a name with room for two more bytes")]
    BadNode,
}
