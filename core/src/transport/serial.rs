//! One link over a line that has no connections and may lose bytes, such as a UART.

use core::task::{Context, Poll, ready};
use core::{fmt, mem};

use heapless::Vec;

use super::error::TransportError;
use super::frame::Payload;
use super::interface::{ConnectionId, Event, Transport};
use super::stream::{
    ByteStream, FIRST_BYTES, Framer, Progress, is_first_train, move_to_front, starts_link,
};
use crate::memory::ReceiveBuffer;
use crate::time::Instant;

const LINE: ConnectionId = ConnectionId(0);

/// The transport for `serial://`. The other end is another of these, or a TCP transport behind
/// anything that bridges the line to a socket.
///
/// Every frame has a CRC, so a lost byte ends the link. Bytes are then skipped until the peer starts
/// a new one. Poll the driver whenever the line may be readable or writable: nothing wakes it.
pub struct SerialTransport<S> {
    line: Line<S>,
    framer: Framer,
    stage: Stage,
    /// Whether the last frame was the first of a new link, and came while the old one was open.
    is_restarting: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Closed,
    Dialled,
    Open { has_heard: bool },
}

/// The stream, which yields no bytes until a link begins on it.
struct Line<S> {
    stream: S,
    /// While the start of a link is looked for, these are the latest bytes from the line. Once it
    /// is found, they are the first bytes that the link reads.
    window: Vec<u8, FIRST_BYTES>,
    has_begun: bool,
}

impl<S: ByteStream> SerialTransport<S> {
    /// A transport that accepts a link on `stream`, or makes one when any `serial://` URL is dialled.
    pub fn new(stream: S) -> Self {
        let line = Line { stream, window: Vec::new(), has_begun: false };
        Self { line, framer: Framer::checked(), stage: Stage::Closed, is_restarting: false }
    }
}

impl<S: ByteStream> Transport for SerialTransport<S> {
    fn scheme(&self) -> &str {
        "serial"
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        bound.write_str(address).map_err(TransportError::new)
    }

    fn connect(&mut self, _: &str) -> Result<ConnectionId, TransportError> {
        if self.stage != Stage::Closed {
            return Err(TransportError::new("the line has a link already"));
        }
        self.stage = Stage::Dialled;
        Ok(LINE)
    }

    #[inline(never)]
    fn poll(&mut self, _: &mut Context<'_>, _: Instant) -> Poll<(ConnectionId, Event)> {
        let Stage::Open { has_heard } = &mut self.stage else {
            // A failed line is reported once a link has opened on it.
            if self.stage == Stage::Closed && ready!(self.line.poll_beginning()).is_err() {
                return Poll::Pending;
            }
            self.stage = Stage::Open { has_heard: false };
            return Poll::Ready((LINE, Event::Opened));
        };
        let mut progress = ready!(self.framer.poll_progress(&mut self.line));
        if let Some(head) = self.framer.lone_head(&progress)
            && mem::replace(has_heard, true)
            && starts_link(head)
        {
            self.is_restarting = true;
            progress = Progress::Failed(TransportError::new("the peer has started a new link"));
        }
        Poll::Ready((LINE, self.framer.event(progress)))
    }

    fn lend(&mut self, _: ConnectionId, buffer: ReceiveBuffer) {
        self.framer.lend(buffer);
    }

    fn can_send(&self, _: ConnectionId, head_len: usize) -> bool {
        matches!(self.stage, Stage::Open { .. }) && self.framer.can_send(head_len)
    }

    fn send(&mut self, _: ConnectionId, head: &[u8], payload: Option<Payload>) {
        self.framer.send(head, payload);
    }

    fn flush(&mut self, _: ConnectionId) {
        self.framer.flush(&mut self.line);
    }

    fn close(&mut self, _: ConnectionId) {
        self.stage = Stage::Closed;
        self.line.window.clear();
        self.line.has_begun = mem::take(&mut self.is_restarting);
        if self.line.has_begun {
            self.framer.restart_from_last_frame();
        } else {
            self.framer.reset();
        }
    }
}

impl<S: ByteStream> Line<S> {
    fn take_oldest(&mut self) -> u8 {
        let oldest = self.window[0];
        let len = self.window.len();
        move_to_front(&mut self.window, 1..len, 0);
        self.window.pop();
        oldest
    }

    fn poll_beginning(&mut self) -> Poll<Result<(), TransportError>> {
        while !self.has_begun {
            let mut byte = [0];
            if ready!(self.stream.read(&mut [&mut byte]))? == 0 {
                return Poll::Ready(Err(TransportError::new("the line has closed")));
            }
            if self.window.is_full() {
                self.take_oldest();
            }
            self.window.extend(byte);
            self.has_begun = is_first_train(&self.window);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: ByteStream> ByteStream for Line<S> {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        ready!(self.poll_beginning())?;
        if self.window.is_empty() {
            return self.stream.read(slices);
        }
        slices[0][0] = self.take_oldest();
        Poll::Ready(Ok(1))
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        self.stream.write(slices)
    }
}

impl<S> fmt::Debug for SerialTransport<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerialTransport").finish_non_exhaustive()
    }
}
