//! Frames over any stream of bytes. `train` has the format.

mod byte_stream;
#[cfg(feature = "embedded-io")]
mod embedded;
mod framer;
mod receiver;
mod sender;
mod train;

pub use byte_stream::{ByteStream, copy_or_pad};
#[cfg(feature = "embedded-io")]
pub use embedded::EmbeddedIo;
pub use framer::Framer;
pub(super) use receiver::{Progress, move_to_front};
pub(crate) use train::IS_ANSWER;
pub use train::SLICES_MAX;
pub(super) use train::{FIRST_BYTES, is_first_train, starts_link};
