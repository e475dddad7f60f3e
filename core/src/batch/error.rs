//! What can be wrong with a batch.

use super::compression::Compression;
use crate::text::reason;

/// Why a batch could not be read or built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes are not those that the CRC was computed from.
    #[error("the CRC does not match")]
    Crc,
    /// The bytes break a rule of the format. The text names it.
    #[error("{0}")]
    Malformed(&'static str),
    /// The batch, or what it decompresses to, exceeds [`BATCH_SIZE_MAX`](super::BATCH_SIZE_MAX).
    #[error("the batch exceeds the limit of 65 MiB")]
    TooLarge,
    /// The [`Codecs`](super::Codecs) lack this compression.
    #[error("this build cannot handle {0}; enable the `{0}` feature")]
    Unsupported(Compression),
    /// The builder's buffer is too small. Nothing was added.
    #[error("the batch needs a buffer of {needed} bytes; finish it and start another")]
    Full {
        /// The size of buffer that would do.
        needed: usize,
    },
}

/// The error for bytes that break the rule that `text` names.
#[inline(always)]
pub(super) const fn malformed(text: &'static str) -> BatchError {
    BatchError::Malformed(reason(text))
}
