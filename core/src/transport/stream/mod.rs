//! Frames over any stream of bytes.
//!
//! Frames travel in trains. All the heads come first, so that the receiver knows where every
//! payload belongs before it arrives, and one system call on each side moves them all.
//!
//! ```text
//! train:     | preamble | manifest | payload | payload | ...
//! preamble:  | 0xB5 | flags | length of the manifest: u16 |
//! manifest:  | entry | head | entry | head | ...
//! entry:     | length of the head: u16 | length of the payload: u32 |
//! ```
//!
//! Numbers are little-endian. In a *checked* train, each head ends with the CRC of its payload, and
//! the manifest with that of the preamble and itself.

#[cfg(feature = "embedded-io")]
mod embedded;
mod receiver;
mod sender;

use core::fmt;
use core::task::Poll;

#[cfg(feature = "embedded-io")]
pub use embedded::EmbeddedIo;
use receiver::Receiver;
use sender::Sender;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Event, Payload, ReceiveBuffer, TransportError};
use crate::log::FileRange;

const MAGIC: u8 = 0xB5;
const CHECKED: u8 = 1;
const CRC_SIZE: usize = 4;
const MANIFEST_MAX: usize = 512;
const FRONT_MAX: usize = size_of::<Preamble>() + MANIFEST_MAX;
const PAYLOADS_MAX: usize = 16;

/// The most slices that a [`ByteStream`] is given in one call.
pub const SLICES_MAX: usize = PAYLOADS_MAX + 1;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Preamble {
    magic: u8,
    flags: u8,
    manifest_len: U16,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Entry {
    head_len: U16,
    payload_len: U32,
}

/// How the first frame of every link begins.
const FIRST_FRAME: &[u8] = b"\x01PENSTOCK";

pub(super) const FIRST_BYTES: usize =
    size_of::<Preamble>() + size_of::<Entry>() + FIRST_FRAME.len();

pub(super) fn is_first_frame(head: &[u8]) -> bool {
    head.starts_with(FIRST_FRAME)
}

pub(super) fn is_first_train(bytes: &[u8]) -> bool {
    bytes.len() == FIRST_BYTES && bytes[0] == MAGIC && bytes.ends_with(FIRST_FRAME)
}

/// A non-blocking stream of bytes: a socket, a TLS session, a UART.
///
/// No slice is empty. Using only the first is correct, and slower.
pub trait ByteStream {
    /// Reads into the slices in order. `Ready(Ok(0))` means that the peer has closed the stream.
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>>;

    /// Writes from the slices in order, and returns how many bytes were taken.
    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>>;

    /// Writes the first bytes of `range`, and returns how many were taken. By default they are
    /// copied through 256 bytes of stack.
    fn write_file(&mut self, range: &FileRange) -> Poll<Result<usize, TransportError>> {
        self.write(&[copy_or_pad(range, &mut [0; 256])])
    }
}

/// As many of the first bytes of `range` as fit `buffer`, or zeroes if they cannot be read.
pub fn copy_or_pad<'a>(range: &FileRange, buffer: &'a mut [u8]) -> &'a [u8] {
    let len = buffer.len().min(range.size());
    if range.read(buffer).is_err() {
        buffer.fill(0);
    }
    &buffer[..len]
}

/// One connection of a [`Transport`](super::Transport) whose wire is a [`ByteStream`].
///
/// Each method does the work of the transport's method of the same name.
#[derive(Default)]
pub struct Framer {
    sender: Sender,
    receiver: Receiver,
    write_error: Option<TransportError>,
}

impl Framer {
    /// For a stream that may lose or change bytes: every frame has a CRC. The other end's framer
    /// follows suit by itself, from the first such frame on.
    pub fn checked() -> Self {
        let mut framer = Self::default();
        framer.sender.wants_checks = true;
        framer
    }

    /// Starts again in place, since a small stack has no room for a second framer.
    pub(super) fn reset(&mut self) {
        self.sender.reset();
        self.receiver.reset();
        self.write_error = None;
    }

    /// The next event. After `Pending`, poll again when the stream may be readable or writable.
    pub fn poll(&mut self, stream: &mut impl ByteStream) -> Poll<Event> {
        if self.sender.is_departing() {
            self.flush(stream);
            if !self.sender.is_departing() {
                return Poll::Ready(Event::Writable);
            }
        }
        // A peer that has gone may have said why first, so a failed write waits for the reading.
        let polled = self.receiver.poll(stream);
        self.sender.wants_checks |= self.receiver.has_seen_checks;
        match polled {
            Poll::Ready(event) => Poll::Ready(event.unwrap_or_else(Event::Failed)),
            Poll::Pending => {
                self.write_error.map_or(Poll::Pending, |error| Poll::Ready(Event::Failed(error)))
            }
        }
    }

    /// Takes a buffer to receive into.
    pub fn lend(&mut self, buffer: ReceiveBuffer) {
        self.receiver.lend(buffer);
    }

    /// Whether a frame can be queued.
    pub fn can_send(&self, head_len: usize) -> bool {
        self.write_error.is_none() && self.sender.has_room(head_len)
    }

    /// Queues a frame.
    ///
    /// # Panics
    ///
    /// Unless [`can_send`](Self::can_send) allows it.
    pub fn send(&mut self, head: &[u8], payload: Option<Payload>) {
        assert!(self.can_send(head.len()), "a frame was sent without room for it");
        self.sender.push(head, payload);
    }

    /// Writes as much as the stream takes. [`poll`](Self::poll) writes the rest, or reports the error.
    pub fn flush(&mut self, stream: &mut impl ByteStream) {
        if let Poll::Ready(Err(error)) = self.sender.write(stream) {
            self.sender.reset();
            self.write_error = Some(error);
        }
    }
}

impl fmt::Debug for Framer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Framer").finish_non_exhaustive()
    }
}
