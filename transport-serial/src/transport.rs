//! All the serial ports of a node, behind one poller.

use std::os::fd::{AsRawFd, RawFd};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use mio::{Events, Token};
use penstock_core::transport::{
    ConnectionId, Event, Payload, Readiness, ReceiveBuffer, TransportError,
};
use penstock_core::{Instant, Transport};
use slab::Slab;

use crate::address::Address;
use crate::line::Line;
use crate::port::Port;

const EVENTS_MAX: usize = 64;

/// The transport for `serial://PATH?baud=N`, on any number of ports. The default rate is 115200.
///
/// A port is set to raw mode, with eight data bits, no parity, one stop bit and no flow control. It
/// is locked with `flock` while it is open. One that is listened on may be missing at the start or
/// go away later: that is a `tracing` warning, and it is opened when it is back.
pub struct SerialPortTransport {
    poll: mio::Poll,
    events: Events,
    /// A port's index is also its token, and the id of its connection.
    ports: Slab<Port>,
    /// The port that is polled first, so that a busy one starves no other.
    next: usize,
}

impl SerialPortTransport {
    /// A transport that has no port open yet.
    pub fn new() -> io::Result<Self> {
        let events = Events::with_capacity(EVENTS_MAX);
        Ok(Self { poll: mio::Poll::new()?, events, ports: Slab::new(), next: 0 })
    }

    fn find(&self, address: &Address) -> Option<usize> {
        let mut ports = self.ports.iter();
        ports.find(|(_, port)| port.address().path == address.path).map(|(index, _)| index)
    }

    fn line(&mut self, connection: ConnectionId) -> Option<&mut Line> {
        self.ports.get_mut(connection.0 as usize)?.line_mut()
    }

    fn has_open_port(&self) -> bool {
        self.ports.iter().any(|(_, port)| port.line().is_some())
    }

    /// Asks the kernel which ports have news.
    fn sweep(&mut self) {
        // Only a signal can cause an error, and the news keeps until the next sweep.
        while self.poll.poll(&mut self.events, Some(Duration::ZERO)).is_ok() {
            for event in &self.events {
                // A read is also what shows that a port has been hung up.
                if let Some(line) = self.ports.get(event.token().0).and_then(Port::line) {
                    line.note_readable();
                }
            }
            if self.events.iter().count() < EVENTS_MAX {
                return;
            }
        }
    }
}

impl Transport for SerialPortTransport {
    fn scheme(&self) -> &str {
        "serial"
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        let parsed = address.parse()?;
        if self.find(&parsed).is_some() {
            return Err(TransportError::permanent("this node has that port already; name it once"));
        }
        let token = Token(self.ports.vacant_key());
        self.ports.insert(Port::listen(parsed, self.poll.registry(), token)?);
        bound.write_str(address).map_err(TransportError::new)
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        let address: Address = address.parse()?;
        let baud = address.baud;
        let index = match self.find(&address) {
            Some(index) => index,
            None => {
                let token = Token(self.ports.vacant_key());
                self.ports.insert(Port::open(address, self.poll.registry(), token)?)
            }
        };
        let port = &mut self.ports[index];
        let current = port.address().baud;
        if current != baud {
            let why = format_args!("this node is using the port at {current} baud; give that rate");
            return Err(TransportError::new(why));
        }
        port.connect()?;
        Ok(ConnectionId(index as u32))
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)> {
        // A node that does not use this transport must not pay a system call for it.
        if self.has_open_port() {
            self.sweep();
        }
        for index in (self.next..self.ports.capacity()).chain(0..self.next) {
            let Some(port) = self.ports.get_mut(index) else { continue };
            if let Poll::Ready(event) = port.poll(cx, now, self.poll.registry()) {
                self.next = index + 1;
                return Poll::Ready((ConnectionId(index as u32), event));
            }
            if port.is_finished() {
                self.ports.remove(index);
            }
        }
        Poll::Pending
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        if let Some(line) = self.line(connection) {
            line.lend(buffer);
        }
    }

    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool {
        let line = self.ports.get(connection.0 as usize).and_then(Port::line);
        line.is_some_and(|line| line.can_send(head_len))
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        if let Some(line) = self.line(connection) {
            line.send(head, payload);
        }
    }

    fn flush(&mut self, connection: ConnectionId) {
        if let Some(line) = self.line(connection) {
            line.flush();
        }
    }

    fn close(&mut self, connection: ConnectionId) {
        if let Some(line) = self.line(connection) {
            line.close_link();
        }
    }

    fn readiness(&self) -> Readiness {
        if self.has_open_port() { Readiness::Unknown } else { Readiness::Idle }
    }

    fn os_handle(&self) -> Option<RawFd> {
        Some(self.poll.as_raw_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        self.ports.iter().filter_map(|(_, port)| port.deadline()).min()
    }
}

impl fmt::Debug for SerialPortTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerialPortTransport")
            .field("ports", &self.ports.len())
            .finish_non_exhaustive()
    }
}
