//! Frames over an open link's rings.

use std::mem;
use std::os::fd::OwnedFd;
use std::task::Poll;

use penstock_core::log::FileRange;
use penstock_core::transport::{ByteStream, Event, Framer, TransportError, copy_or_pad};

use crate::rings::{BadCursor, Rings};
use crate::socket;

/// How much one turn of the driver copies out of a ring. A reader that does its own I/O then finds
/// the bytes in its cache, and the peer sees room appear steadily and need not go to sleep.
const READ_PER_TURN: usize = 256 << 10;

pub(crate) struct Connection {
    pub(crate) framer: Framer,
    stream: Stream,
    /// Whether the framer may have an event whatever the rings show.
    is_unpolled: bool,
}

struct Stream {
    socket: OwnedFd,
    rings: Rings,
    /// The peer has closed its socket, so what is in its ring is the last.
    has_ended: bool,
    left_to_read: usize,
    has_moved_bytes: bool,
}

impl Connection {
    pub(crate) fn new(socket: OwnedFd, rings: Rings) -> Self {
        let stream = Stream {
            socket,
            rings,
            has_ended: false,
            left_to_read: READ_PER_TURN,
            has_moved_bytes: false,
        };
        Self { framer: Framer::default(), stream, is_unpolled: false }
    }

    pub(crate) fn socket(&self) -> &OwnedFd {
        &self.stream.socket
    }

    pub(crate) fn rings(&mut self) -> &mut Rings {
        &mut self.stream.rings
    }

    /// A read would not show the socket's end while a wake-up is in front of it, so the caller says.
    pub(crate) fn handle_readable(&mut self, is_hung_up: bool) {
        socket::take_wake_ups(&self.stream.socket);
        self.stream.has_ended |= is_hung_up;
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.is_unpolled || self.stream.has_ended || self.stream.rings.has_news()
    }

    pub(crate) fn poll(&mut self) -> Poll<Event> {
        let polled = self.framer.poll(&mut self.stream);
        self.is_unpolled = polled.is_ready();
        self.stream.wake_peer_if_needed();
        polled
    }

    pub(crate) fn flush(&mut self) {
        self.framer.flush(&mut self.stream);
        // The framer keeps a failure to write for the next poll.
        self.is_unpolled |= !self.framer.can_send(0);
        self.stream.wake_peer_if_needed();
    }

    /// Returns whether any bytes have moved during the turn.
    pub(crate) fn end_turn(&mut self) -> bool {
        self.stream.left_to_read = READ_PER_TURN;
        mem::take(&mut self.stream.has_moved_bytes)
    }
}

impl Stream {
    fn wake_peer_if_needed(&mut self) {
        if self.rings.take_wake_up() {
            socket::wake_peer(&self.socket);
        }
    }

    fn moved(&mut self, len: usize) -> Poll<Result<usize, TransportError>> {
        self.has_moved_bytes |= len > 0;
        if len == 0 { Poll::Pending } else { Poll::Ready(Ok(len)) }
    }

    /// Writes the slices in order, and stops after the first that the ring does not take whole.
    fn write_some(&mut self, slices: &[&[u8]]) -> Result<usize, BadCursor> {
        let mut written = 0;
        for slice in slices {
            let copy = |room: &mut [u8]| room.copy_from_slice(&slice[..room.len()]);
            let len = self.rings.write(slice.len(), copy)?;
            written += len;
            if len < slice.len() {
                break;
            }
        }
        Ok(written)
    }

    fn publish(&mut self, len: usize) -> Poll<Result<usize, TransportError>> {
        if len > 0 {
            self.rings.publish();
        }
        self.moved(len)
    }
}

impl ByteStream for Stream {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        if self.left_to_read == 0 {
            return Poll::Pending;
        }
        let mut read = 0;
        for slice in slices {
            let len = self.rings.read(slice)?;
            read += len;
            if len < slice.len() {
                break;
            }
        }
        self.left_to_read = self.left_to_read.saturating_sub(read);
        if read == 0 && self.has_ended { Poll::Ready(Ok(0)) } else { self.moved(read) }
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        let len = self.write_some(slices)?;
        self.publish(len)
    }

    fn write_file(&mut self, range: &FileRange) -> Poll<Result<usize, TransportError>> {
        let len = self.rings.write(range.size(), |room| _ = copy_or_pad(range, room))?;
        self.publish(len)
    }
}

impl From<BadCursor> for TransportError {
    fn from(BadCursor: BadCursor) -> Self {
        Self::permanent("the peer has damaged the shared memory")
    }
}
