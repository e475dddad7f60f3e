//! The seam for compression.

use core::fmt;

use super::BatchError;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// A gzip stream.
    Gzip = 1,
    /// One raw Snappy block, or several in xerial's framing.
    Snappy = 2,
    /// An LZ4 frame.
    Lz4 = 3,
    /// A Zstandard frame.
    Zstd = 4,
}

impl Compression {
    pub(super) fn from_attributes(attributes: u16) -> Result<Self, BatchError> {
        let known = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        known
            .get(usize::from(attributes & 7))
            .copied()
            .ok_or(BatchError::Malformed("an unknown codec"))
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

/// Compresses and decompresses into memory of its own. It is never asked for [`Compression::None`].
pub trait Codecs {
    /// Refuses to produce more than [`BATCH_SIZE_MAX`](super::BATCH_SIZE_MAX) bytes.
    ///
    /// With `magic` 0, Kafka computed the checksum of an LZ4 frame's header wrongly.
    fn decompress(
        &mut self,
        compression: Compression,
        magic: u8,
        bytes: &[u8],
    ) -> Result<&[u8], BatchError>;

    /// Compresses `bytes` so that Kafka's Java client can read them.
    fn compress(&mut self, compression: Compression, bytes: &[u8]) -> Result<&[u8], BatchError>;
}

/// For a program that handles only uncompressed batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoCodecs;

impl Codecs for NoCodecs {
    fn decompress(
        &mut self,
        compression: Compression,
        _: u8,
        _: &[u8],
    ) -> Result<&[u8], BatchError> {
        Err(BatchError::Unsupported(compression))
    }

    fn compress(&mut self, compression: Compression, _: &[u8]) -> Result<&[u8], BatchError> {
        Err(BatchError::Unsupported(compression))
    }
}
