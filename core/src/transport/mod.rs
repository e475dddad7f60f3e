//! The seam between a node and the wire.
//!
//! A [`Transport`] moves frames between nodes, reliably and in order. A frame is a short *head*,
//! which it copies, and perhaps a *payload*, which it does not: it holds the sender's segment until
//! the device is done with it, and receives into a segment that it was lent. It knows nothing of
//! channels or credit.
//!
//! For anything that is a stream of bytes, a [`Framer`] does most of the work.

mod error;
mod frame;
mod interface;
mod serial;
mod stream;
mod url;

pub use error::TransportError;
pub use frame::{Head, Payload};
pub use interface::{ConnectionId, Event, Readiness, Transport};
pub use serial::SerialTransport;
#[cfg(feature = "embedded-io")]
pub use stream::EmbeddedIo;
pub(crate) use stream::IS_ANSWER;
pub use stream::{ByteStream, Framer, SLICES_MAX, copy_or_pad};
pub use url::{check_host_and_port, split_url};

pub use crate::memory::{ReceiveBuffer, SegmentArea};
