//! The ways in which a batch's records can be compressed.

use core::fmt;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Compression {
    /// The records are not compressed.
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
    /// Returns `None` for a codec that Kafka does not have.
    pub(crate) fn from_attributes(attributes: u16) -> Option<Self> {
        let known = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        known.get(usize::from(attributes & 7)).copied()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}
