//! The connections of one node: opening them, polling them in turn, and closing them.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use penstock_core::transport::{
    ConnectionId, Event, Payload, Readiness, ReceiveBuffer, SegmentArea, TransportError,
    check_host_and_port,
};
use penstock_core::{Instant, Transport};

use crate::connection::{Connection, SEGMENTS_MIN};
use crate::devices::Devices;
use crate::files::Files;
use crate::manager::{self, Manager, News};
use crate::setup::{self, Progress, Setup};
use crate::sleep::{Queues, Sleep};
use crate::verbs::{CmEvent, CmId};
use crate::{Counters, RdmaOptions, causes};

/// How many events are taken before polling moves on to the next connection. Moving on after each
/// would make every frame cost a poll of every connection.
const EVENTS_PER_TURN: u32 = 16;

/// A connection that is closed before it has any segments must hear from its peer before it can
/// say goodbye, and is kept for up to this long.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_POLL: Duration = Duration::from_millis(1);
const LEAVING_MAX: usize = 64;

/// Reliable connections on any RDMA device. It touches none until it listens or dials.
pub struct RdmaTransport {
    options: RdmaOptions,
    counters: Counters,
    open: Open,
    opening: BTreeMap<u32, Setup>,
    /// Events of connections that have just opened, or failed to.
    outcomes: VecDeque<(u32, Result<(), TransportError>)>,
    /// Connections that keep their segments until their last frame has left.
    closing: BTreeMap<u32, Connection>,
    /// Closed connections whose last frame has yet to leave, and when each is given up.
    leaving: Vec<(Connection, Option<Instant>)>,
    leaving_due: Option<Instant>,
    listeners: Vec<CmId>,
    manager: Option<Manager>,
    sleep: Sleep,
}

/// The open connections, and what they share.
struct Open {
    connections: BTreeMap<u32, Connection>,
    files: Files,
    devices: Devices,
    /// Where polling goes on, so that a busy connection starves no other.
    turn: u32,
    events_in_turn: u32,
}

impl Queues for Open {
    type Event = (u32, Event);

    fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    fn poll(&mut self, is_active: &mut bool) -> Option<(u32, Event)> {
        let mut poll = |(&token, connection): (&u32, &mut Connection)| {
            Some((token, connection.poll(&mut self.files, is_active)?))
        };
        let (token, event) = match self.connections.range_mut(self.turn..).find_map(&mut poll) {
            Some(found) => found,
            None => self.connections.range_mut(..self.turn).find_map(poll)?,
        };
        self.events_in_turn = (self.events_in_turn + 1) % EVENTS_PER_TURN;
        self.turn = token.wrapping_add((self.events_in_turn == 0).into());
        Some((token, event))
    }

    fn take_notices(&mut self) -> bool {
        self.devices.take_notices()
    }

    fn arm(&mut self) {
        for connection in self.connections.values_mut() {
            connection.arm();
        }
    }
}

impl RdmaTransport {
    /// A transport with these settings.
    pub fn new(options: RdmaOptions) -> io::Result<Self> {
        Ok(Self {
            options,
            counters: Counters::default(),
            open: Open {
                connections: BTreeMap::new(),
                files: Files::new(options.pinned_file_bytes),
                devices: Devices::new()?,
                turn: 0,
                events_in_turn: 0,
            },
            opening: BTreeMap::new(),
            outcomes: VecDeque::new(),
            closing: BTreeMap::new(),
            leaving: Vec::new(),
            leaving_due: None,
            listeners: Vec::new(),
            manager: None,
            sleep: Sleep::new(options.spin),
        })
    }

    /// What the transport has done, for reading at any later time.
    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    fn manager(&mut self) -> Result<&Manager, TransportError> {
        let manager = self.manager.take().map_or_else(Manager::start, Ok);
        Ok(self.manager.insert(manager.map_err(|error| causes::no_device(&error))?))
    }

    fn handle_news(&mut self, cx: &mut Context<'_>) {
        let Some(manager) = &self.manager else { return };
        while let Some((token, news)) = manager.next(cx.waker()) {
            let setup = self.opening.remove(&token);
            let dialled = setup.as_ref().is_some_and(|setup| setup.dialled);
            let progress = match (setup, news) {
                (Some(setup), news) => setup.advance(
                    token,
                    news,
                    &manager.channel,
                    &mut self.open.devices,
                    &self.options,
                ),
                (None, News::Cm(CmEvent::Request(id))) => {
                    Setup::accept(id, &mut self.open.devices, &self.options).map(Progress::Waiting)
                }
                (None, News::Cm(event)) => {
                    match (self.open.connections.get_mut(&token), causes::failure(&event)) {
                        (Some(connection), Some(error)) => connection.fail(error),
                        (None, _) if matches!(event, CmEvent::DeviceRemoved) => {
                            tracing::error!("an RDMA device was removed; restart to listen on it");
                        }
                        _ => {}
                    }
                    continue;
                }
                (None, News::Resolved(_)) => continue,
            };
            match progress {
                Ok(Progress::Waiting(setup)) => drop(self.opening.insert(token, setup)),
                Ok(Progress::Established(queue_pair)) => {
                    let connection = Connection::new(
                        *queue_pair,
                        dialled,
                        self.options.window as usize,
                        self.counters.clone(),
                    );
                    self.open.connections.insert(token, connection);
                    self.outcomes.push_back((token, Ok(())));
                }
                Err(error) if dialled => self.outcomes.push_back((token, Err(error))),
                Err(error) => tracing::warn!("could not accept an RDMA connection: {error}"),
            }
        }
    }

    fn begin_closing(&mut self, token: u32) {
        if let Some(mut connection) = self.open.connections.remove(&token) {
            connection.leave();
            self.closing.insert(token, connection);
        }
        self.opening.remove(&token);
        self.outcomes.retain(|(other, _)| *other != token);
    }

    fn bind(&mut self, address: SocketAddr) -> Result<SocketAddr, TransportError> {
        let channel = &self.manager()?.channel;
        let mut id =
            CmId::new(channel, channel.new_token()).map_err(|error| causes::no_device(&error))?;
        setup::set_traffic_class(&mut id, &self.options)?;
        let port = id.listen(address).map_err(|error| causes::no_route(&error))?;
        // Linux lets a listener have a loopback address that no device can reach.
        if !id.is_bound_to_device() && !address.ip().is_unspecified() {
            return Err(causes::no_route(&rustix::io::Errno::NODEV.into()));
        }
        self.listeners.push(id);
        Ok(SocketAddr::new(address.ip(), port))
    }
}

impl Transport for RdmaTransport {
    fn scheme(&self) -> &str {
        "rdma"
    }

    fn attach(&mut self, segments: SegmentArea) -> Result<(), TransportError> {
        self.open.devices.attach(segments, &self.listeners)
    }

    fn receive_window(&self) -> Option<RangeInclusive<u32>> {
        Some(SEGMENTS_MIN..=self.options.window)
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        check_host_and_port(self.scheme(), address)?;
        let mut first = Err(TransportError::new("the name has no address"));
        for address in manager::resolve(address).map_err(TransportError::new)? {
            first = first.or_else(|_| self.bind(address));
        }
        write!(bound, "{}", first?).map_err(TransportError::new)
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        check_host_and_port(self.scheme(), address)?;
        let manager = self.manager()?;
        let token = manager.channel.new_token();
        manager.look_up(token, address).map_err(TransportError::new)?;
        self.opening.insert(token, Setup::dial());
        self.sleep.note_activity();
        Ok(ConnectionId(token))
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)> {
        self.handle_news(cx);
        self.open.files.expire(now);
        self.leaving.retain_mut(|(connection, until)| {
            now < *until.get_or_insert(now + LINGER) && !connection.has_left(&mut self.open.files)
        });
        self.leaving_due = (!self.leaving.is_empty()).then(|| now + LINGER_POLL);
        let found = match self.outcomes.pop_front() {
            Some((token, outcome)) => {
                self.sleep.note_activity();
                Some((token, outcome.map_or_else(Event::Failed, |()| Event::Opened)))
            }
            None => self.sleep.poll(&mut self.open, now),
        };
        found.map_or(Poll::Pending, |(token, event)| Poll::Ready((ConnectionId(token), event)))
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        if let Some(connection) = self.open.connections.get_mut(&connection.0) {
            connection.lend(buffer);
        }
    }

    fn can_send(&self, connection: ConnectionId, _: usize) -> bool {
        self.open.connections.get(&connection.0).is_some_and(Connection::can_send)
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        if let Some(connection) = self.open.connections.get_mut(&connection.0) {
            connection.send(head, payload);
        }
    }

    fn flush(&mut self, connection: ConnectionId) {
        if let Some(connection) = self.open.connections.get_mut(&connection.0) {
            connection.flush(&mut self.open.files);
            self.sleep.note_activity();
        }
    }

    fn close(&mut self, ConnectionId(token): ConnectionId) {
        self.begin_closing(token);
        // The node needs its segments back now, so one that has any cannot wait for its last frame.
        if let Some(connection) = self.closing.remove(&token)
            && !connection.holds_segments()
            && self.leaving.len() < LEAVING_MAX
        {
            self.leaving.push((connection, None));
            self.sleep.note_activity();
        }
    }

    fn poll_close(&mut self, id: ConnectionId) -> Poll<()> {
        self.begin_closing(id.0);
        if let Some(connection) = self.closing.get_mut(&id.0)
            && connection.holds_segments()
            && !connection.has_left(&mut self.open.files)
        {
            return Poll::Pending;
        }
        self.close(id);
        Poll::Ready(())
    }

    /// Looking at a completion queue takes what is in it, so only a poll may.
    fn readiness(&self) -> Readiness {
        if self.open.is_empty() { Readiness::Idle } else { Readiness::Unknown }
    }

    fn os_handle(&self) -> Option<RawFd> {
        Some(self.open.devices.descriptor())
    }

    fn deadline(&self) -> Option<Instant> {
        if self.sleep.is_spinning() {
            Some(Instant::ORIGIN)
        } else {
            self.open.files.deadline().into_iter().chain(self.leaving_due).min()
        }
    }
}

impl fmt::Debug for RdmaTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RdmaTransport")
            .field("connections", &self.open.connections.len())
            .finish_non_exhaustive()
    }
}
