//! A wrapper that counts a transport's polls, and lets both ends of a cable use one URL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::{ffi, fmt};

use penstock::transport::{ConnectionId, Event, Payload, Readiness, ReceiveBuffer, TransportError};
use penstock::{Instant, Transport};
use penstock_serial::SerialPortTransport;

/// Told to dial end 0 of a cable, it opens end 1.
pub(crate) struct Probe {
    inner: SerialPortTransport,
    polls: Arc<AtomicUsize>,
}

impl Probe {
    pub(crate) fn new(polls: Arc<AtomicUsize>) -> Self {
        Self { inner: SerialPortTransport::new().unwrap(), polls }
    }
}

impl Transport for Probe {
    fn scheme(&self) -> &str {
        self.inner.scheme()
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        self.inner.listen(address, bound)
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        self.inner.connect(&address.replace("/end0", "/end1"))
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)> {
        self.polls.fetch_add(1, Ordering::Relaxed);
        self.inner.poll(cx, now)
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        self.inner.lend(connection, buffer);
    }

    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool {
        self.inner.can_send(connection, head_len)
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        self.inner.send(connection, head, payload);
    }

    fn flush(&mut self, connection: ConnectionId) {
        self.inner.flush(connection);
    }

    fn close(&mut self, connection: ConnectionId) {
        self.inner.close(connection);
    }

    fn readiness(&self) -> Readiness {
        self.inner.readiness()
    }

    fn os_handle(&self) -> Option<ffi::c_int> {
        self.inner.os_handle()
    }

    fn deadline(&self) -> Option<Instant> {
        self.inner.deadline()
    }
}
