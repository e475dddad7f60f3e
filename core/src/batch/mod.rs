//! Kafka's record batches. Magic 2 is read and written; magic 0 and 1 are only read.
//!
//! ```
//! use penstock_core::batch::{Batch, BatchBuilder, NewRecord, NoCodecs};
//!
//! let mut buffer = [0; 128];
//! let mut builder = BatchBuilder::new(&mut buffer);
//! builder.push(&NewRecord::new(b"21.5").key(b"kitchen").timestamp(1_700_000_000_000))?;
//! let bytes = builder.finish()?.bytes();
//!
//! let batch = Batch::parse(bytes)?.expect("all of it is there");
//! for record in batch.records(&mut NoCodecs)? {
//!     assert_eq!(record?.value, Some(&b"21.5"[..]));
//! }
//! // A batch that is cut short is not an error: more may be on its way.
//! assert!(Batch::parse(&bytes[..70])?.is_none());
//! # Ok::<(), penstock_core::batch::BatchError>(())
//! ```

mod builder;
mod checksum;
mod codec;
mod header;
mod legacy;
mod record;
mod varint;
mod view;

pub use builder::{BatchBuilder, NewRecord};
pub(crate) use checksum::{Checksum, crc32c};
pub use codec::{Codecs, Compression, NoCodecs};
pub use header::{BatchHeader, ProducerStamp};
pub use record::{Cursor, Header, Headers, Marker, Record, Records};
pub use view::Batch;

/// The most bytes of one batch, both as it is stored and once it is decompressed: 65 MiB.
pub const BATCH_SIZE_MAX: usize = 65 << 20;

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

/// Why a batch could not be read or built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes are not those that the CRC was computed from.
    #[error("the CRC does not match")]
    Crc,
    /// The bytes break a rule of the format. The text names it.
    #[error("{0}")]
    Malformed(&'static str),
    /// The batch, or what it decompresses to, exceeds [`BATCH_SIZE_MAX`].
    #[error("the batch exceeds the limit of 65 MiB")]
    TooLarge,
    /// The [`Codecs`] lack this compression.
    #[error("this build cannot handle {0}; enable the `{0}` feature")]
    Unsupported(Compression),
    /// The builder's buffer is too small. Nothing was added.
    #[error("the batch needs a buffer of {needed} bytes; finish it and start another")]
    Full {
        /// The size of buffer that would do.
        needed: usize,
    },
}
