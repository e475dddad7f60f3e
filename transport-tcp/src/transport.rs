//! The listeners and connections of one driver, behind one poller.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use penstock_core::transport::{
    ConnectionId, Event, Payload, Readiness, ReceiveBuffer, TransportError,
};
use penstock_core::{Instant, Transport};
use slab::Slab;

use crate::connection::Connection;
use crate::listener::{self, Listener};
use crate::resolve::{self, Resolver};
use crate::shard::Shard;
use crate::sweeps::Sweeps;
#[cfg(feature = "tls")]
use crate::tls::Tls;

/// Every listener has this token. A connection's token is its index.
const LISTENERS: Token = Token(usize::MAX);
/// A name has been resolved, or a sibling has accepted a socket for this transport.
const WAKER: Token = Token(usize::MAX - 1);

/// How long to leave the listeners alone when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Non-blocking TCP or Unix sockets. It writes straight from segments and reads straight into them.
pub struct SocketTransport {
    poll: mio::Poll,
    events: Events,
    resolver: Resolver,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    listeners: Vec<Listener>,
    /// When to accept next, if a connection may be waiting.
    accept_at: Option<Instant>,
    connections: Slab<Connection>,
    /// Connections that may have an event, each at most once.
    ready: VecDeque<usize>,
    sweeps: Sweeps,
    /// The connection that has yielded the last event.
    last_active: usize,
    /// Whether that connection has been read without a sweep since `poll` was last `Pending`.
    has_read_directly: bool,
    /// The siblings that this transport shares its accepted sockets with.
    siblings: Vec<Arc<Shard>>,
    /// Where this transport gets its sockets from, if it is such a sibling.
    shard: Option<Arc<Shard>>,
}

impl SocketTransport {
    /// The transport for `tcp://`, which resolves names as the system does.
    pub fn tcp() -> io::Result<Self> {
        Self::tcp_with_resolver(resolve::system)
    }

    /// A transport for `tcp://` that turns `HOST:PORT` into addresses with `resolve`.
    ///
    /// It is called afresh for each try at connecting, on a thread of its own, so it may block.
    pub fn tcp_with_resolver(
        resolve: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let done = Arc::new(mio::Waker::new(poll.registry(), WAKER)?);
        Ok(Self::new(poll, Resolver::Tcp { resolve: Arc::new(resolve), done, lookups: 0 }))
    }

    /// The transport for `unix://`.
    pub fn unix() -> io::Result<Self> {
        Ok(Self::new(mio::Poll::new()?, Resolver::Unix))
    }

    /// Makes and takes only connections with mutual TLS. Bytes are then copied to be encrypted.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// A transport with the same settings, for another of the node's drivers. Each socket that this
    /// one accepts goes to whichever of them has the fewest connections.
    #[doc(hidden)]
    pub fn sibling(&mut self) -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let waker = Arc::new(mio::Waker::new(poll.registry(), WAKER)?);
        let mut sibling = Self::new(poll, self.resolver.with_waker(waker.clone()));
        #[cfg(feature = "tls")]
        sibling.tls.clone_from(&self.tls);
        let shard = Arc::new(Shard::new(waker));
        self.siblings.push(shard.clone());
        sibling.shard = Some(shard);
        Ok(sibling)
    }

    /// Whether `socket` is a stream socket of this transport's kind.
    #[doc(hidden)]
    pub fn can_listen_on(&self, socket: &OwnedFd) -> bool {
        listener::scheme_of(socket) == Some(self.scheme())
    }

    /// Takes over a socket that is bound already, and returns its URL.
    #[doc(hidden)]
    pub fn listen_on(&mut self, socket: OwnedFd) -> io::Result<String> {
        let address = self.add_listener(Listener::adopt(socket)?)?;
        Ok(format!("{}://{address}", self.scheme()))
    }

    fn new(poll: mio::Poll, resolver: Resolver) -> Self {
        Self {
            poll,
            events: Events::with_capacity(256),
            resolver,
            #[cfg(feature = "tls")]
            tls: None,
            listeners: Vec::new(),
            accept_at: None,
            connections: Slab::new(),
            ready: VecDeque::new(),
            sweeps: Sweeps::default(),
            last_active: 0,
            has_read_directly: false,
            siblings: Vec::new(),
            shard: None,
        }
    }

    fn bind(&mut self, lookup: &resolve::Lookup) -> io::Result<String> {
        let mut bound = Err(io::Error::other("the name has no address"));
        for address in lookup.recv().map_err(io::Error::other)?? {
            bound = bound.or_else(|_| Listener::bind(&address));
        }
        self.add_listener(bound?)
    }

    fn add_listener(&mut self, listener: Listener) -> io::Result<String> {
        self.poll.registry().register(
            &mut SourceFd(&listener.socket.as_raw_fd()),
            LISTENERS,
            Interest::READABLE,
        )?;
        let address = listener.address();
        self.listeners.push(listener);
        address
    }

    /// Fills the ready queue, which is empty, with the connections that may have an event.
    fn look_for_news(&mut self, now: Instant) {
        let may_put_off = self.connections.len() == 1 && self.sweeps.may_be_put_off(now);
        match self.connections.get_mut(self.last_active) {
            Some(connection) if may_put_off && connection.waits_only_to_read() => {
                self.sweeps.put_off();
                if !self.has_read_directly {
                    self.has_read_directly = true;
                    connection.assume_readable();
                    connection.enqueue(self.last_active, &mut self.ready);
                }
            }
            _ => self.sweep(now),
        }
    }

    /// Asks the kernel which connections have news.
    fn sweep(&mut self, now: Instant) {
        let polled = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        self.sweeps.note_sweep(now, self.events.is_empty());
        if polled.is_err() {
            // Only a signal can cause this, and the news keeps until the next sweep.
            return;
        }
        let Self { events, connections, ready, accept_at, .. } = self;
        let mut is_woken = false;
        for event in &*events {
            match event.token() {
                LISTENERS => *accept_at = accept_at.or(Some(now)),
                WAKER => is_woken = true,
                Token(index) => {
                    if let Some(connection) = connections.get_mut(index) {
                        connection.note(event);
                        connection.enqueue(index, ready);
                    }
                }
            }
        }
        if is_woken {
            self.handle_wake_up();
        }
        if self.accept_at.is_some_and(|due| due <= now) {
            self.accept_at = self.accept(now);
        }
    }

    fn handle_wake_up(&mut self) {
        for (index, connection) in &mut self.connections {
            connection.enqueue(index, &mut self.ready);
        }
        let Some(shard) = self.shard.clone() else { return };
        for stream in shard.take() {
            if self.adopt(stream).is_err() {
                shard.count_closed();
            }
        }
    }

    /// Takes one connection from each listener, and returns when to look for more.
    fn accept(&mut self, now: Instant) -> Option<Instant> {
        let mut again = None;
        for listener in 0..self.listeners.len() {
            let accepted = self.listeners[listener].socket.accept();
            match accepted.and_then(|(stream, _)| self.assign(stream)) {
                Ok(()) => again = Some(now),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => again = again.or(Some(now + ACCEPT_PAUSE)),
            }
        }
        again
    }

    /// Gives an accepted socket to the transport that has the fewest connections.
    fn assign(&mut self, stream: socket2::Socket) -> io::Result<()> {
        match self.siblings.iter().min_by_key(|shard| shard.load()) {
            Some(shard) if shard.load() < self.connections.len() => {
                shard.give(stream);
                Ok(())
            }
            _ => self.adopt(stream),
        }
    }

    fn adopt(&mut self, stream: socket2::Socket) -> io::Result<()> {
        let token = Token(self.connections.vacant_key());
        let connection = Connection::accepted(stream, self.poll.registry(), token)?;
        #[cfg(feature = "tls")]
        let connection = connection.in_session(self.tls.as_ref().map(Tls::accept).transpose()?);
        self.add(connection);
        Ok(())
    }

    fn add(&mut self, connection: Connection) -> ConnectionId {
        let index = self.connections.insert(connection);
        self.ready.reserve(self.connections.len());
        self.connections[index].enqueue(index, &mut self.ready);
        ConnectionId(index as u32)
    }

    fn is_unused(&self) -> bool {
        let has_none_waiting = self.shard.as_ref().is_none_or(|shard| shard.load() == 0);
        self.listeners.is_empty() && self.connections.is_empty() && has_none_waiting
    }

    fn connection(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.connections.get_mut(id.0 as usize)
    }
}

impl Transport for SocketTransport {
    fn scheme(&self) -> &str {
        self.resolver.scheme()
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        let lookup = self.resolver.start(address)?;
        bound
            .write_str(&self.bind(&lookup).map_err(TransportError::new)?)
            .map_err(TransportError::new)
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        let connection = Connection::dialled(self.resolver.start(address)?);
        #[cfg(feature = "tls")]
        let connection =
            connection.in_session(self.tls.as_ref().map(|tls| tls.dial(address)).transpose()?);
        if let Some(shard) = &self.shard {
            shard.count_opened();
        }
        Ok(self.add(connection))
    }

    fn poll(&mut self, _: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)> {
        // A node that does not use this transport must not pay a system call for it.
        if self.is_unused() {
            return Poll::Pending;
        }
        loop {
            if self.sweeps.is_overdue() {
                self.sweep(now);
            } else if self.ready.is_empty() {
                self.look_for_news(now);
            }
            let Some(index) = self.ready.pop_front() else {
                self.has_read_directly = false;
                return Poll::Pending;
            };
            let connection = &mut self.connections[index];
            if let Poll::Ready(event) = connection.poll(self.poll.registry(), Token(index)) {
                connection.enqueue(index, &mut self.ready);
                self.sweeps.note_event();
                self.last_active = index;
                return Poll::Ready((ConnectionId(index as u32), event));
            }
        }
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        if let Some(connection) = self.connection(connection) {
            connection.framer.lend(buffer);
        }
    }

    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool {
        self.connections.get(connection.0 as usize).is_some_and(|it| it.can_send(head_len))
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        if let Some(connection) = self.connection(connection) {
            connection.framer.send(head, payload);
        }
    }

    fn flush(&mut self, connection: ConnectionId) {
        if let Some(connection) = self.connection(connection) {
            connection.flush();
        }
    }

    fn close(&mut self, connection: ConnectionId) {
        let index = connection.0 as usize;
        if let Some(connection) = self.connections.try_remove(index) {
            connection.close(self.poll.registry());
            self.ready.retain(|&ready| ready != index);
            if let Some(shard) = &self.shard {
                shard.count_closed();
            }
        }
    }

    fn readiness(&self) -> Readiness {
        if self.is_unused() { Readiness::Idle } else { Readiness::Unknown }
    }

    fn os_handle(&self) -> Option<RawFd> {
        Some(self.poll.as_raw_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        if !self.ready.is_empty() {
            return Some(Instant::ORIGIN);
        }
        // An unused transport never sweeps, so a sweep that was put off would stay due for ever.
        if self.is_unused() {
            return None;
        }
        self.accept_at.into_iter().chain(self.sweeps.deadline()).min()
    }
}

impl fmt::Debug for SocketTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocketTransport")
            .field("scheme", &self.scheme())
            .field("connections", &self.connections.len())
            .finish_non_exhaustive()
    }
}
