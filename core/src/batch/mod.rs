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
mod compression;
mod error;
mod fields;
mod header;
mod legacy;
mod record;
mod remainder;
mod varint;
mod view;

pub use builder::{BatchBuilder, NewRecord};
#[doc(hidden)]
pub use checksum::in_flight_checksum;
pub(crate) use checksum::{Checksum, crc32c};
pub use codec::{Codecs, NoCodecs};
pub use compression::Compression;
pub use error::BatchError;
pub use fields::{BATCH_SIZE_MAX, NO_TIMESTAMP};
pub use header::{BatchHeader, ProducerStamp};
pub use record::{Cursor, Header, Headers, Marker, Record, Records};
pub(crate) use remainder::{Remainder, placeholder};
pub use view::Batch;
