//! An open port, and the link on it.

use std::os::fd::AsRawFd;
use std::task::{Context, Poll};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use penstock_core::transport::{
    ConnectionId, Event, Head, Payload, ReceiveBuffer, SerialTransport, TransportError,
};
use penstock_core::{Instant, Transport};

use crate::address::Address;
use crate::device::{self, OpenError};
use crate::stream::Stream;

/// The whole head of the wire protocol's heartbeat.
const HEARTBEAT: &[u8] = &[2];

pub(crate) struct Line {
    transport: SerialTransport<Stream>,
    stream: Stream,
    link: Option<Link>,
    bytes_per_second: usize,
    /// Whether there may be an event that the poller will not announce.
    needs_poll: bool,
}

struct Link {
    /// The name that the core's transport has for the link.
    id: ConnectionId,
    /// A peer sends payloads only after the handshake, before which a heartbeat is an error.
    has_had_payload: bool,
    /// The bytes that have arrived since the driver last got a frame.
    bytes_since_frame: usize,
}

impl Link {
    fn new(id: ConnectionId) -> Self {
        Self { id, has_had_payload: false, bytes_since_frame: 0 }
    }
}

impl Line {
    /// Dropping the line closes the device, which also takes it out of `registry`.
    pub(crate) fn open(
        address: &Address,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, OpenError> {
        let device = device::open(address)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&device.as_raw_fd()), token, interest)?;
        let stream = Stream::new(device);
        Ok(Self {
            transport: SerialTransport::new(stream.clone()),
            stream,
            link: None,
            bytes_per_second: address.bytes_per_second(),
            needs_poll: true,
        })
    }

    pub(crate) fn has_link(&self) -> bool {
        self.link.is_some()
    }

    /// Why the device is of no more use, once any link on it has been closed.
    pub(crate) fn failure(&self) -> Option<TransportError> {
        self.stream.failure().filter(|_| !self.has_link())
    }

    pub(crate) fn note_readable(&self) {
        self.stream.note_readable();
    }

    pub(crate) fn connect(&mut self) -> Result<(), TransportError> {
        self.link = Some(Link::new(self.transport.connect("")?));
        self.needs_poll = true;
        Ok(())
    }

    /// The next event of the link. If there is no link, a peer may start one.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<Event> {
        self.stream.begin_poll();
        let polled = self.transport.poll(cx, now);
        let bytes_read = self.stream.take_bytes_read();
        self.needs_poll = polled.is_ready() || self.stream.has_yielded();
        let Poll::Ready((id, event)) = polled else { return self.poll_progress(bytes_read) };
        let link = self.link.get_or_insert(Link::new(id));
        match event {
            Event::Received { .. } => link.bytes_since_frame = 0,
            Event::NeedsBuffers(_) => link.has_had_payload = true,
            _ => {}
        }
        Poll::Ready(event)
    }

    /// The driver hears only whole frames, and on a slow line one frame can outlast the peer timeout.
    /// So each second's worth of a frame's bytes is reported as a heartbeat. The trickle of hellos
    /// from a peer that has restarted in the middle of a frame is too little to keep its old link.
    fn poll_progress(&mut self, bytes_read: usize) -> Poll<Event> {
        let Some(link) = self.link.as_mut().filter(|link| link.has_had_payload) else {
            return Poll::Pending;
        };
        link.bytes_since_frame += bytes_read;
        if link.bytes_since_frame < self.bytes_per_second {
            return Poll::Pending;
        }
        link.bytes_since_frame = 0;
        let head = Head::new(HEARTBEAT).expect("one byte fits a head");
        Poll::Ready(Event::Received { head, payload: None })
    }

    /// Takes the place of [`poll`](Self::poll) while no peer may start a link.
    pub(crate) fn skip_input(&mut self) {
        self.stream.begin_poll();
        self.stream.skip_input();
        self.needs_poll = self.stream.has_yielded();
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        if self.needs_poll || self.stream.failure().is_some() {
            return Some(Instant::ORIGIN);
        }
        self.transport.deadline()
    }

    pub(crate) fn lend(&mut self, buffer: ReceiveBuffer) {
        if let Some(link) = &self.link {
            self.transport.lend(link.id, buffer);
        }
    }

    pub(crate) fn can_send(&self, head_len: usize) -> bool {
        self.link.as_ref().is_some_and(|link| self.transport.can_send(link.id, head_len))
    }

    pub(crate) fn send(&mut self, head: &[u8], payload: Option<Payload>) {
        if let Some(link) = &self.link {
            self.transport.send(link.id, head, payload);
        }
    }

    pub(crate) fn flush(&mut self) {
        if let Some(link) = &self.link {
            self.transport.flush(link.id);
        }
    }

    pub(crate) fn close_link(&mut self) {
        if let Some(link) = self.link.take() {
            self.transport.close(link.id);
            self.needs_poll = true;
        }
    }

    /// Closes the device without waiting for its output to leave.
    pub(crate) fn close(self) {
        self.stream.discard_output();
    }
}
