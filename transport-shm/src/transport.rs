//! The connections of one node, and when to look at their rings, ask the kernel, or sleep.

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use penstock_core::transport::{
    ConnectionId, Event, Payload, Readiness, ReceiveBuffer, TransportError,
};
use penstock_core::{Instant, Transport};
use rustix::event::{Timespec, epoll};
use slab::Slab;

use crate::connection::Connection;
use crate::memory::OwnHalf;
use crate::rings::Rings;
use crate::socket::{self, Listener};
use crate::{ShmOptions, greeting};

/// How often a node that never gets to sleep asks the kernel about new peers and dead ones.
const SWEEP_EVERY: Duration = Duration::from_millis(50);
/// How often it asks while a greeting or a further connection is awaited.
const SWEEP_SOON: Duration = Duration::from_micros(500);

const EVENTS_PER_SWEEP: usize = 256;

/// How many sockets that have come in may wait to greet, and for how long.
const STRANGERS_MAX: usize = 256;
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to leave the listeners alone when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Every listener has this token. A connection's token is its index.
const LISTENERS: u64 = u64::MAX;

enum Stage {
    /// The socket has come in, and the driver does not know of it yet.
    Stranger(OwnedFd),
    /// This side has greeted, and awaits the peer's greeting.
    Dialled(OwnedFd, OwnHalf),
    Open(Box<Connection>),
    /// The greeting has failed, and the driver has yet to close the connection.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Something has happened since the last poll that found nothing.
    Busy,
    SpinningUntil(Instant),
    /// Every peer has been asked for a wake-up.
    Asleep,
}

/// Links over shared memory. Each maps a little over 2 MiB, and holds one descriptor.
pub struct ShmTransport {
    options: ShmOptions,
    epoll: OwnedFd,
    listeners: Vec<Listener>,
    /// When to accept next, if a connection may be waiting.
    accept_at: Option<Instant>,
    connections: Slab<Stage>,
    /// The strangers, oldest first, each with the time at which it is given up.
    strangers: VecDeque<(usize, Instant)>,
    /// Connections that have just opened, or failed to.
    outcomes: VecDeque<(usize, Result<(), TransportError>)>,
    /// The connection that is polled first, so that a busy one starves no other.
    turn: usize,
    mode: Mode,
    sweep_at: Instant,
}

impl ShmTransport {
    /// A transport with these settings.
    pub fn new(options: ShmOptions) -> io::Result<Self> {
        Ok(Self {
            options,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            listeners: Vec::new(),
            accept_at: None,
            connections: Slab::new(),
            strangers: VecDeque::new(),
            outcomes: VecDeque::new(),
            turn: 0,
            mode: Mode::Asleep,
            sweep_at: Instant::ORIGIN,
        })
    }

    fn open(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let Stage::Open(connection) = self.connections.get_mut(id.0 as usize)? else { return None };
        Some(connection)
    }

    fn all_open(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.connections.iter_mut().filter_map(|(_, stage)| match stage {
            Stage::Open(connection) => Some(&mut **connection),
            _ => None,
        })
    }

    fn next_event(&mut self) -> Option<(usize, Event)> {
        if let Some((index, outcome)) = self.outcomes.pop_front() {
            return Some((index, outcome.map_or_else(Event::Failed, |()| Event::Opened)));
        }
        let slots = self.connections.capacity();
        for index in (self.turn..slots).chain(0..self.turn) {
            if let Some(Stage::Open(connection)) = self.connections.get_mut(index)
                && connection.has_news()
                && let Poll::Ready(event) = connection.poll()
            {
                self.turn = index + 1;
                return Some((index, event));
            }
        }
        None
    }

    fn note_activity(&mut self) {
        if mem::replace(&mut self.mode, Mode::Busy) == Mode::Asleep {
            for connection in self.all_open() {
                connection.rings().end_sleep();
            }
        }
    }

    /// Ends a turn in which every connection has been polled, and returns whether to keep spinning.
    fn end_turn(&mut self, now: Instant) -> bool {
        let mut is_any_open = false;
        let mut has_moved_bytes = false;
        for connection in self.all_open() {
            is_any_open = true;
            has_moved_bytes |= connection.end_turn();
        }
        if has_moved_bytes || self.mode == Mode::Busy {
            self.note_activity();
            self.mode = Mode::SpinningUntil(now + self.options.spin);
        }
        // Bytes may be left in a ring after a turn that has moved some.
        has_moved_bytes
            || (is_any_open && matches!(self.mode, Mode::SpinningUntil(until) if now < until))
    }

    /// Asks the kernel which sockets have news, and returns whether any had.
    fn sweep(&mut self, now: Instant) -> bool {
        let mut space = [MaybeUninit::uninit(); EVENTS_PER_SWEEP];
        // Only a signal can make this fail, and the news keeps until the next sweep.
        let waited = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()));
        let events = waited.map_or(&[][..], |(events, _)| events);
        for event in events {
            match event.data.u64() {
                LISTENERS => self.accept_at = self.accept_at.or(Some(now)),
                index => self.handle_readable(index as usize, is_hung_up(event)),
            }
        }
        if events.len() == EVENTS_PER_SWEEP {
            // More may be waiting, and the kernel will not say so again.
            self.note_activity();
        }
        if self.accept_at.is_some_and(|due| due <= now) {
            self.accept_at = self.accept(now);
        }
        while let Some((index, _)) = self.strangers.pop_front_if(|(_, until)| *until <= now) {
            self.remove(index);
        }
        let is_dialled = |(_, stage): (usize, &Stage)| matches!(stage, Stage::Dialled(..));
        let is_expecting = self.accept_at == Some(now) || self.connections.iter().any(is_dialled);
        self.sweep_at = now + if is_expecting { SWEEP_SOON } else { SWEEP_EVERY };
        !events.is_empty()
    }

    /// Takes one connection from each listener, and returns when to look for more.
    fn accept(&mut self, now: Instant) -> Option<Instant> {
        let mut again = None;
        for listener in 0..self.listeners.len() {
            match self.listeners[listener].accept().and_then(|socket| self.admit(socket, now)) {
                Ok(()) => again = Some(now),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => again = again.or(Some(now + ACCEPT_PAUSE)),
            }
        }
        again
    }

    fn admit(&mut self, socket: OwnedFd, now: Instant) -> io::Result<()> {
        if self.strangers.len() == STRANGERS_MAX {
            self.remove(self.strangers[0].0);
        }
        self.watch(&socket)?;
        let index = self.connections.insert(Stage::Stranger(socket));
        self.strangers.push_back((index, now + STRANGER_TIMEOUT));
        self.handle_readable(index, false);
        Ok(())
    }

    /// Watches the socket of the connection that is inserted next.
    fn watch(&self, socket: &OwnedFd) -> io::Result<()> {
        let token = epoll::EventData::new_u64(self.connections.vacant_key() as u64);
        Ok(epoll::add(
            &self.epoll,
            socket,
            token,
            epoll::EventFlags::IN | epoll::EventFlags::RDHUP,
        )?)
    }

    fn handle_readable(&mut self, index: usize, is_hung_up: bool) {
        let received = match self.connections.get_mut(index) {
            Some(Stage::Open(connection)) => return connection.handle_readable(is_hung_up),
            Some(Stage::Stranger(socket) | Stage::Dialled(socket, _)) => greeting::receive(socket),
            Some(Stage::Failed) | None => return,
        };
        if received.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            return;
        }
        let (socket, rings) = match mem::replace(&mut self.connections[index], Stage::Failed) {
            Stage::Dialled(socket, own) => (socket, received.map(|peer| Rings::new(own, peer))),
            Stage::Stranger(socket) => {
                let rings =
                    received.and_then(|peer| Ok(Rings::new(greeting::send(&socket)?, peer)));
                if rings.is_err() {
                    greeting::send_without_memory(&socket);
                    self.connections[index] = Stage::Stranger(socket);
                    return self.remove(index);
                }
                self.strangers.retain(|&(stranger, _)| stranger != index);
                (socket, rings)
            }
            Stage::Open(_) | Stage::Failed => unreachable!("these have no greeting to receive"),
        };
        let outcome = match rings {
            Ok(rings) => {
                self.connections[index] = Stage::Open(Box::new(Connection::new(socket, rings)));
                Ok(())
            }
            Err(error) => {
                self.unwatch(&socket);
                Err(explain(error))
            }
        };
        self.outcomes.push_back((index, outcome));
    }

    fn remove(&mut self, index: usize) {
        match &self.connections.try_remove(index) {
            Some(Stage::Stranger(socket) | Stage::Dialled(socket, _)) => self.unwatch(socket),
            Some(Stage::Open(connection)) => self.unwatch(connection.socket()),
            Some(Stage::Failed) | None => {}
        }
        self.strangers.retain(|&(stranger, _)| stranger != index);
        self.outcomes.retain(|&(other, _)| other != index);
    }

    fn unwatch(&self, socket: &OwnedFd) {
        // Closing does this too, unless a child process that is starting shares the descriptor.
        let _ = epoll::delete(&self.epoll, socket);
    }
}

fn is_hung_up(event: &epoll::Event) -> bool {
    let flags = event.flags;
    flags.intersects(epoll::EventFlags::RDHUP | epoll::EventFlags::HUP | epoll::EventFlags::ERR)
}

fn explain(error: io::Error) -> TransportError {
    match error.kind() {
        io::ErrorKind::InvalidData => TransportError::permanent(error),
        _ => TransportError::new(error),
    }
}

impl Transport for ShmTransport {
    fn scheme(&self) -> &str {
        "shm"
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        let listener = Listener::bind(Path::new(address), &socket::parse(address)?);
        let listener = listener.map_err(TransportError::new)?;
        // A listener stays readable while descriptors are short, so only its changes are watched.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&self.epoll, &listener.socket, epoll::EventData::new_u64(LISTENERS), flags)
            .map_err(TransportError::new)?;
        write!(bound, "{}", listener.path().display()).map_err(TransportError::new)?;
        self.listeners.push(listener);
        Ok(())
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        let socket = socket::connect(&socket::parse(address)?).map_err(TransportError::new)?;
        let own = greeting::send(&socket).map_err(TransportError::new)?;
        self.watch(&socket).map_err(TransportError::new)?;
        self.sweep_at = Instant::ORIGIN;
        Ok(ConnectionId(self.connections.insert(Stage::Dialled(socket, own)) as u32))
    }

    fn poll(&mut self, _: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)> {
        // A node that does not use this transport must not pay a system call for it.
        if self.listeners.is_empty() && self.connections.is_empty() {
            self.mode = Mode::Asleep;
            return Poll::Pending;
        }
        if self.mode != Mode::Asleep && self.sweep_at <= now {
            self.sweep(now);
        }
        let mut found = self.next_event();
        if found.is_none() && !self.end_turn(now) {
            // Old wake-ups are taken off the sockets first, so that none that is asked for now is lost.
            let had_news = self.sweep(now);
            if self.mode != Mode::Busy && (had_news || self.mode != Mode::Asleep) {
                self.mode = Mode::Asleep;
                for connection in self.all_open() {
                    connection.rings().begin_sleep();
                }
            }
            found = self.next_event();
            if found.is_none() {
                self.end_turn(now);
            }
        }
        let Some((index, event)) = found else { return Poll::Pending };
        self.note_activity();
        Poll::Ready((ConnectionId(index as u32), event))
    }

    fn readiness(&self) -> Readiness {
        let has_news = |(_, stage): (usize, &Stage)| match stage {
            Stage::Open(connection) => connection.has_news(),
            _ => false,
        };
        if self.connections.iter().any(has_news) { Readiness::Ready } else { Readiness::Idle }
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        if let Some(connection) = self.open(connection) {
            connection.framer.lend(buffer);
        }
    }

    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool {
        let stage = self.connections.get(connection.0 as usize);
        matches!(stage, Some(Stage::Open(connection)) if connection.framer.can_send(head_len))
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        if let Some(connection) = self.open(connection) {
            connection.framer.send(head, payload);
        }
    }

    fn flush(&mut self, connection: ConnectionId) {
        if let Some(connection) = self.open(connection) {
            connection.flush();
            self.note_activity();
        }
    }

    /// What has been written stays readable, since the peer has its own mapping.
    fn close(&mut self, connection: ConnectionId) {
        self.remove(connection.0 as usize);
    }

    fn os_handle(&self) -> Option<RawFd> {
        Some(self.epoll.as_raw_fd())
    }

    fn deadline(&self) -> Option<Instant> {
        if self.mode != Mode::Asleep {
            return Some(Instant::ORIGIN);
        }
        self.accept_at.into_iter().chain(self.strangers.front().map(|&(_, until)| until)).min()
    }
}

impl fmt::Debug for ShmTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShmTransport")
            .field("connections", &self.connections.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    /// Polls as a driver does before it sleeps, and returns the events.
    fn events(transport: &mut ShmTransport) -> Vec<(ConnectionId, Event)> {
        let mut events = Vec::new();
        loop {
            match transport.poll(&mut Context::from_waker(Waker::noop()), Instant::ORIGIN) {
                Poll::Ready((id, event)) => {
                    if matches!(event, Event::Failed(_)) {
                        transport.close(id);
                    }
                    events.push((id, event));
                }
                Poll::Pending if transport.deadline() == Some(Instant::ORIGIN) => {}
                Poll::Pending => return events,
            }
        }
    }

    #[test]
    fn a_death_behind_a_wake_up_is_seen_before_the_next_sleep() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket").display().to_string();
        let options = ShmOptions::new().spin(Duration::ZERO);
        let [mut survivor, mut victim] = [(); 2].map(|()| ShmTransport::new(options).unwrap());
        victim.listen(&path, &mut String::new()).unwrap();
        survivor.connect(&path).unwrap();
        let [(id, Event::Opened)] = events(&mut victim)[..] else { panic!("no connection") };
        assert!(matches!(events(&mut survivor)[..], [(_, Event::Opened)]));

        victim.send(id, b"last words", None);
        victim.flush(id);
        drop(victim);
        let last = events(&mut survivor);
        assert!(matches!(last[..], [(_, Event::Received { .. }), (_, Event::Failed(_))]));
    }

    #[test]
    fn more_deaths_than_one_sweep_holds_are_all_seen() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket").display().to_string();
        let options = ShmOptions::new().spin(Duration::ZERO);
        let [mut survivor, mut victim] = [(); 2].map(|()| ShmTransport::new(options).unwrap());
        victim.listen(&path, &mut String::new()).unwrap();
        let links = EVENTS_PER_SWEEP + 1;
        for _ in 0..links {
            survivor.connect(&path).unwrap();
            assert_eq!([events(&mut victim).len(), events(&mut survivor).len()], [1, 1]);
        }
        drop(victim);
        assert_eq!(events(&mut survivor).len(), links);
    }
}
