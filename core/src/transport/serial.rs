//! One link over a line that has no connections and may lose bytes, such as a UART.

use core::task::{Context, Poll, ready};
use core::{fmt, mem};

use heapless::Vec;

use super::stream::{FIRST_BYTES, is_first_frame, is_first_train};
use super::{
    ByteStream, ConnectionId, Event, Framer, Head, Payload, ReceiveBuffer, Transport,
    TransportError,
};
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
    /// The first frame of a new link, which came while the old one was still open.
    greeting: Option<Head>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Closed,
    Dialled,
    Open { has_heard: bool },
}

/// Gives nothing until a link begins.
struct Line<S> {
    stream: S,
    /// The latest bytes while looking for a beginning, and then what is unread of those.
    window: Vec<u8, FIRST_BYTES>,
    has_begun: bool,
}

impl<S: ByteStream> SerialTransport<S> {
    /// A transport that accepts a link on `stream`, or makes one when any `serial://` URL is dialled.
    pub fn new(stream: S) -> Self {
        let line = Line { stream, window: Vec::new(), has_begun: false };
        Self { line, framer: Framer::checked(), stage: Stage::Closed, greeting: None }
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
        let event = match self.greeting.take() {
            Some(head) => Event::Received { head, payload: None },
            None => ready!(self.framer.poll(&mut self.line)),
        };
        Poll::Ready(match event {
            Event::Received { head, .. }
                if mem::replace(has_heard, true) && is_first_frame(&head) =>
            {
                self.greeting = Some(head);
                (LINE, Event::Failed(TransportError::new("the peer has started a new link")))
            }
            event => (LINE, event),
        })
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
        self.framer.reset();
        self.line.window.clear();
        (self.stage, self.line.has_begun) = (Stage::Closed, self.greeting.is_some());
    }
}

impl<S: ByteStream> Line<S> {
    fn poll_beginning(&mut self) -> Poll<Result<(), TransportError>> {
        while !self.has_begun {
            let mut byte = [0];
            if ready!(self.stream.read(&mut [&mut byte]))? == 0 {
                return Poll::Ready(Err(TransportError::new("the line has closed")));
            }
            if self.window.is_full() {
                self.window.remove(0);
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
        slices[0][0] = self.window.remove(0);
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
