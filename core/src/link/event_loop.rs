//! One turn of a driver: it passes the transports' events to the links and their channels, and what
//! those have to send back to the transports.
//!
//! A step with a large frame is never inlined, so that a small chip's stack holds the deepest of
//! them and not their sum.

use core::mem;
use core::ops::DerefMut;
use core::task::Poll;
use core::time::Duration;

use super::connections::{Connection, Connections, Linked, Role, Socket};
use super::dialer::{Dialer, Reach};
use super::ending::{Ending, FailureKind};
use super::fetches::{Catalog, FetchCells};
use super::frame::{
    self, FETCH_HEAD_MAX, Frame, Hello, HelloKind, KNOWS_BATCH_EDGES, SHORT_HEAD_MAX, VERSION,
};
use super::multiplexer::{Multiplexer, Outgoing};
use super::requests::RequestCells;
use super::settings::Settings;
use super::state::{Link, Received};
use crate::memory::{Buffer, Carver, Counted, FreeSegment, Owner, Recycler, capacity};
use crate::shuffle::parts::Parts;
use crate::shuffle::peers::{PeerName, Session};
use crate::shuffle::signals::Signal;
use crate::shuffle::ticker::Ticker;
use crate::shuffle::{Cause, DialFailure, Limits, NodeName};
use crate::text::{Detail, IS_COMPACT};
use crate::time::{Instant, sooner};
use crate::trace::event;
use crate::transport::{Event, Head, Payload, ReceiveBuffer, Transport, TransportError, split_url};

/// So few that credit goes back, and readers start, while the sender is still sending.
const EVENTS_PER_TURN: usize = 32;

/// How often a link may fill its transport before the other links, and receiving, get their turn.
const FLUSHES_PER_TURN: usize = 2;

/// How long a link that has come in counts as in use, before it has any channel.
const FRESH: Duration = Duration::from_secs(1);

/// How long a transport may take to close a connection, and how often it is asked meanwhile.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const CLOSE_POLL: Duration = Duration::from_millis(1);

/// Only a host has several drivers, so firmware leaves out what they do for each other.
const HAS_SIBLINGS: bool = cfg!(feature = "std");

/// What the caller lends for one turn.
pub(super) struct Io<'a, 'b, T> {
    pub(super) transports: &'a mut [T],
    pub(super) catalog: Catalog<'a, 'b>,
}

impl<T: DerefMut<Target: Transport>> Io<'_, '_, T> {
    fn now(&self) -> Instant {
        self.catalog.now
    }

    /// Sends one of a link's own frames, unless the connection is congested.
    fn send_now(&mut self, Socket { transport, id }: Socket, head: &Head) {
        let transport = &mut self.transports[transport];
        if transport.can_send(id, head.len()) {
            transport.send(id, head, None);
            transport.flush(id);
        }
    }

    fn close(&mut self, socket: Socket) {
        self.transports[socket.transport].close(socket.id);
    }
}

/// Each driver counts its buffers on one of these, so that two drivers share no counter.
struct BufferOwner(Counted<Parts>);

impl Recycler<FreeSegment> for BufferOwner {
    fn recycle(&self, segment: FreeSegment) {
        self.0.recycle(segment);
    }
}

/// A connection is named by its slot here, and a peer by its slot in the node's table of peers.
pub(super) struct EventLoop {
    parts: Counted<Parts>,
    settings: Settings,
    /// The driver's number. The first also runs the node's timers.
    number: u8,
    ticker: Ticker,
    connections: Connections,
    dialer: Dialer,
    multiplexer: Multiplexer,
    buffer_owner: Owner,
    /// No link's timer, and no retry, is due before this. Activity only postpones them, so this
    /// need not follow it.
    next_timer: Option<Instant>,
    is_closing: bool,
    /// What another driver has asked for.
    must_make_room: bool,
    must_probe: bool,
    wrong_tokens: u32,
}

impl EventLoop {
    #[inline(always)]
    pub(super) const fn bytes(limits: &Limits) -> u64 {
        Connections::bytes(limits)
            + Dialer::bytes(limits)
            + Multiplexer::bytes(limits)
            + Counted::<BufferOwner>::BYTES
    }

    pub(super) fn new(
        carver: &mut Carver,
        parts: &Counted<Parts>,
        settings: &Settings,
        requests: &RequestCells,
        fetches: &FetchCells,
        number: u8,
    ) -> Self {
        let limits = parts.limits();
        Self {
            parts: parts.clone(),
            settings: *settings,
            number,
            ticker: Ticker::default(),
            connections: Connections::new(carver, limits),
            dialer: Dialer::new(carver, limits),
            multiplexer: Multiplexer::new(carver, limits, requests, fetches, number),
            buffer_owner: carver.share(BufferOwner(parts.clone())).into_recycler(),
            next_timer: None,
            is_closing: false,
            must_make_room: false,
            must_probe: false,
            wrong_tokens: 0,
        }
    }

    pub(super) fn connections(&self) -> usize {
        self.connections.count()
    }

    /// Takes leave of every peer once its last frames have gone.
    pub(super) fn close(&mut self) {
        self.is_closing = true;
        self.arm(Instant::ORIGIN);
    }

    /// Does a bounded share of whatever can be done, and returns when to turn again.
    pub(super) fn turn<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
    ) -> Option<Instant> {
        let now = io.now();
        self.parts.signals().stop_waiting(self.number);
        self.read_signals();
        if self.number == 0 {
            self.ticker.tick(&self.parts, now);
        }
        self.multiplexer.plan_waiting_fetches(&mut io.catalog, |peer| self.dialer.mark_busy(peer));
        self.serve_peers(io);
        let has_unread_events = self.receive(io);
        self.run_link_timers(io, has_unread_events);
        self.serve_peers(io);
        if HAS_SIBLINGS {
            self.help_other_drivers(io);
        }

        let node_timer = self.ticker.poll_timeout();
        let waker = io.catalog.cx.waker();
        if has_unread_events
            || self.dialer.busy_count() > 0
            || node_timer.is_some_and(|due| due <= now)
            || self.parts.signals().poll(self.number, waker)
        {
            // The waker may not be registered, and so would not hear of work that is added meanwhile.
            waker.wake_by_ref();
            return Some(now);
        }
        let own = sooner(sooner(node_timer, self.next_timer), self.multiplexer.poll_timeout());
        io.transports.iter().map(|transport| transport.deadline()).fold(own, sooner)
    }

    fn read_signals(&mut self) {
        for signal in self.parts.signals().drain(self.number) {
            let mut busy = None;
            match signal {
                Signal::Timers => self.ticker.note_new_timer(),
                Signal::NeedsRoom => self.must_make_room = true,
                Signal::Probe => self.must_probe = true,
                Signal::Channel(index) => {
                    busy = self.multiplexer.handle_channel_signal(&self.parts, index)
                }
                Signal::Request(slot) => {
                    busy = self.multiplexer.handle_request_signal(&self.parts, slot)
                }
                Signal::Peer(peer) => {
                    match self.parts.peers().with(|peers| peers.driver_of(peer)) {
                        Some(driver) if driver == self.number => busy = Some(peer),
                        Some(driver) => self.parts.signal(driver, signal),
                        None => {}
                    }
                }
            }
            if let Some(peer) = busy {
                self.dialer.mark_busy(peer);
            }
        }
    }

    fn arm(&mut self, deadline: Instant) {
        self.next_timer = sooner(self.next_timer, Some(deadline));
    }

    /// While there are unread events, a peer may only seem silent because this driver is behind.
    #[inline(never)]
    fn run_link_timers<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        is_behind: bool,
    ) {
        let now = io.now();
        if self.next_timer.take_if(|due| *due <= now).is_none() {
            return;
        }
        for slot in self.connections.indexes() {
            let Some(connection) = self.connections.get(slot) else { continue };
            if connection.role.is_closing() {
                self.continue_closing(io, slot);
                continue;
            }
            let link = &mut self.connections[slot].link;
            let checked = match link.greeting_since() {
                Some(_) if self.is_closing => Err(Cause::NodeClosed.into()),
                _ => link.handle_timeout(&self.settings, is_behind, now),
            };
            match checked {
                Ok(()) => self.send_link_frame(io, slot),
                Err(ending) => self.end(io, slot, &ending),
            }
        }
        if let Some(retry) = self.dialer.handle_timeout(self.is_closing, now) {
            self.arm(retry);
        }
    }
}

/// Receiving.
impl EventLoop {
    /// Returns whether events may be left.
    #[inline(never)]
    fn receive<T: DerefMut<Target: Transport>>(&mut self, io: &mut Io<'_, '_, T>) -> bool {
        let mut has_more = false;
        for transport in 0..io.transports.len() {
            has_more |= (0..EVENTS_PER_TURN).all(|_| self.receive_one(io, transport).is_ready());
        }
        has_more
    }

    fn receive_one<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        transport: usize,
    ) -> Poll<()> {
        // An event is large, so it is looked at where it lies.
        let Poll::Ready((id, ref mut event)) =
            io.transports[transport].poll(io.catalog.cx, io.catalog.now)
        else {
            return Poll::Pending;
        };
        let socket = Socket { transport, id };
        match (self.connections.find(socket), event) {
            (slot, Event::Opened) => self.handle_opened(io, socket, slot),
            (None, _) => io.close(socket),
            (Some(slot), Event::Received { head, payload }) => {
                self.handle_received(io, slot, head, payload.take())
            }
            (Some(slot), Event::NeedsBuffers(wanted)) => {
                let transport = &mut io.transports[transport];
                let borrower = transport.receive_window().is_none().then_some(self.number);
                let link_slot = self.connections[slot].link_slot;
                for builder in
                    (0..*wanted).map_while(|_| self.parts.take_for_link(link_slot, borrower))
                {
                    transport.lend(id, ReceiveBuffer::new(builder, self.buffer_owner.clone()));
                }
            }
            (Some(slot), Event::Writable) => {
                if let Role::Linked(linked) = self.connections[slot].role {
                    self.dialer.mark_busy(linked.peer);
                }
            }
            (Some(slot), Event::Failed(error)) => {
                let ending = Ending::from(*error);
                // A serial line cannot be closed, so the peer would otherwise wait out its timeout.
                if error.is_damage() {
                    self.say_goodbye(io, slot, &ending.cause);
                }
                self.end(io, slot, &ending);
            }
        }
        Poll::Ready(())
    }

    #[inline(never)]
    fn handle_received<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        head: &[u8],
        payload: Option<ReceiveBuffer>,
    ) {
        let handled = match &Frame::decode(head) {
            Ok(frame) => self.handle_frame(io, slot, frame, payload),
            Err(violation) => {
                // A link's window can be given back only once its payload has been.
                drop(payload);
                Err((*violation).into())
            }
        };
        if let Err(ending) = handled {
            self.break_off(io, slot, &ending);
        }
    }

    fn handle_frame<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        frame: &Frame<'_>,
        payload: Option<ReceiveBuffer>,
    ) -> Result<(), Ending> {
        let payload = payload.filter(|_| matches!(frame, Frame::FromProducer(..)));
        let link = &mut self.connections[slot].link;
        let received = link.handle_frame(frame, &self.settings, io.now());
        let received = received.inspect_err(|ending| self.note_refusal(ending))?;
        match (received, frame, self.connections[slot].role) {
            (Received::Goodbye(ending), ..) => self.end(io, slot, &ending),
            (Received::Greeted, Frame::Hello(hello), _) => self.handle_greeted(io, slot, hello)?,
            (
                Received::ForChannel,
                Frame::FromConsumer(name, message),
                Role::Linked(Linked { peer, .. }),
            ) => {
                let may_send = self.multiplexer.handle_from_consumer(
                    &self.parts,
                    peer,
                    *name,
                    message,
                    &mut io.catalog,
                )?;
                if may_send {
                    self.dialer.mark_busy(peer);
                }
            }
            (
                Received::ForChannel,
                Frame::FromProducer(name, message),
                Role::Linked(Linked { peer, .. }),
            ) => {
                let mut payload =
                    payload.and_then(|buffer| buffer.into_builder(&self.buffer_owner));
                let handled = self.multiplexer.handle_from_producer(
                    &self.parts,
                    peer,
                    *name,
                    message,
                    &mut payload,
                );
                if let Some(unused) = payload {
                    self.parts.release(unused.into_segment());
                }
                handled?;
            }
            _ => {}
        }
        Ok(())
    }

    fn note_refusal(&mut self, ending: &Ending) {
        if matches!(ending.cause, Cause::WrongToken) {
            self.wrong_tokens = self.wrong_tokens.wrapping_add(1);
            // A warning for each would let strangers fill whatever takes the warnings.
            if self.wrong_tokens.is_power_of_two() {
                event!(warn, "refused a wrong cluster token ({} so far)", self.wrong_tokens);
            }
        }
    }
}

/// Sending.
impl EventLoop {
    /// Serves the peers that are busy now. Those that become busy meanwhile have to wait.
    fn serve_peers<T: DerefMut<Target: Transport>>(&mut self, io: &mut Io<'_, '_, T>) {
        self.read_signals();
        for _ in 0..self.dialer.busy_count() {
            let Some(peer) = self.dialer.next_busy() else { return };
            match self.dialer.reach(peer) {
                Reach::Linked(slot) => self.transmit(io, slot),
                Reach::Dialling(_) => _ = self.give_way_to_link(peer),
                Reach::Idle => self.retire_or_dial(io, peer, true),
                Reach::RetryAt(due) => self.retire_or_dial(io, peer, due <= io.now()),
            }
        }
    }

    #[inline(never)]
    fn transmit<T: DerefMut<Target: Transport>>(&mut self, io: &mut Io<'_, '_, T>, slot: u32) {
        let Connection { socket, role: Role::Linked(linked), .. } = self.connections[slot] else {
            return;
        };
        for _ in 0..FLUSHES_PER_TURN {
            let transport = &mut *io.transports[socket.transport];
            let mut has_sent = false;
            let mut is_drained = false;
            while !is_drained && transport.can_send(socket.id, SHORT_HEAD_MAX) {
                self.read_signals();
                let fetch_fits = transport.can_send(socket.id, FETCH_HEAD_MAX);
                let mut head = Head::empty();
                let payload = match self.multiplexer.poll_transmit(
                    &self.parts,
                    &linked,
                    fetch_fits,
                    self.is_closing,
                    &mut head,
                ) {
                    Outgoing::Head => None,
                    Outgoing::Buffer(slice) => {
                        Some(Payload::Buffer(Buffer::new(slice, self.buffer_owner.clone())))
                    }
                    Outgoing::File(range) => Some(Payload::File(range)),
                    Outgoing::NeedsRoom => {
                        self.dialer.mark_busy(linked.peer);
                        break;
                    }
                    Outgoing::Nothing => {
                        is_drained = true;
                        continue;
                    }
                };
                transport.send(socket.id, &head, payload);
                has_sent = true;
            }
            if is_drained && self.is_closing {
                return self.say_goodbye_and_wait(io, slot, linked.peer);
            }
            if has_sent {
                transport.flush(socket.id);
                self.connections[slot].link.note_sent(io.now());
            }
            if is_drained {
                return self.dialer.mark_quiet(linked.peer);
            }
            // A transport that is full reports when it no longer is.
            if !has_sent {
                return;
            }
        }
        self.dialer.mark_busy(linked.peer);
    }

    /// Sends the link's own frame if it has one, and sets its timer.
    #[inline(never)]
    fn send_link_frame<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
    ) {
        let Connection { socket, role, .. } = self.connections[slot];
        let limits = self.parts.limits();
        let is_extra = |peer| HAS_SIBLINGS && self.parts.peers().with(|peers| peers.is_extra(peer));
        // Other peers need links more, so a node offers a second only while half of them are free.
        let has_room = self.parts.receive_pool().links_taken() <= limits.links / 2;
        let agrees = self.parts.spreads(io.transports[socket.transport].scheme()) && has_room;
        let threads = match role {
            Role::Dialled(peer) if is_extra(peer) => Some(Hello::FURTHER_LINK),
            _ => agrees.then_some(limits.drivers as u8),
        };
        let own = Hello {
            version_min: VERSION,
            version_max: VERSION,
            segment_size: limits.segment_size,
            timeout: self.settings.peer_timeout,
            incarnation: self.parts.incarnation(),
            name: self.parts.name(),
            token: self.settings.token.as_bytes(),
            threads,
            knows_batch_edges: KNOWS_BATCH_EDGES,
            kind: HelloKind::Dial,
        };
        let link = &mut self.connections[slot].link;
        let mut head = Head::empty();
        if link.poll_transmit(&own, &mut head, io.now()) {
            io.send_now(socket, &head);
        }
        let due = link.poll_timeout(&self.settings);
        self.arm(due);
    }

    #[inline(never)]
    fn say_goodbye<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        cause: &Cause,
    ) {
        let connection = &mut self.connections[slot];
        let mut head = Head::empty();
        if connection.link.say_goodbye(cause, &mut head) {
            io.send_now(connection.socket, &head);
        }
    }
}

/// Making links and ending them.
impl EventLoop {
    /// Looks at a peer that has no connection.
    #[inline(never)]
    fn retire_or_dial<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        peer: u32,
        is_due: bool,
    ) {
        let now = io.now();
        if self.is_closing {
            let failure = DialFailure {
                cause: &Cause::NodeClosed,
                began: now,
                now,
                timeout: Duration::ZERO,
                peer_is_there: false,
            };
            self.multiplexer.handle_dial_failed(&self.parts, peer, &failure);
        } else {
            self.give_way_to_link(peer);
        }
        if self.parts.peers().with(|peers| peers.retire(peer, self.is_closing)) {
            self.dialer.forget(peer);
        } else if is_due && !self.is_closing {
            match self.dial(io, peer) {
                Ok(slot) => self.dialer.handle_dialling(peer, slot),
                Err(ending) => self.handle_dial_failed(peer, &ending, now, now),
            }
        }
    }

    /// Moves the channels of a peer without a link to another link to the same node, if there is one.
    fn give_way_to_link(&mut self, peer: u32) -> bool {
        let gives_way = HAS_SIBLINGS && self.parts.peers().with(|peers| peers.is_superseded(peer));
        if gives_way {
            self.multiplexer.redistribute(&self.parts, peer);
        }
        gives_way
    }

    fn dial<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        peer: u32,
    ) -> Result<u32, Ending> {
        let url = self.parts.peers().with(|peers| peers.name(peer));
        if !url.as_bytes().contains(&b':') {
            return Err(
                Cause::Unreachable(Detail::new("that node has not dialled this one")).into()
            );
        }
        let (scheme, address) = split_url(url.as_str())?;
        let scheme = self.fallback(scheme, self.dialer.failures(peer)).unwrap_or(scheme);
        let transport = io.transports.iter().position(|transport| transport.scheme() == scheme);
        let transport = transport.ok_or_else(|| {
            TransportError::unknown_scheme(scheme, self.settings.missing_transports)
        })?;
        let link_slot = self.claim_link_slot(io).ok_or_else(Ending::this_node_is_full)?;
        let id = io.transports[transport].connect(address);
        let id = id.inspect_err(|_| self.parts.receive_pool().release_link(link_slot))?;
        Ok(self.add(Socket { transport, id }, link_slot, Role::Dialled(peer), io.now()))
    }

    /// The scheme to try after that many failures, if it is not the URL's own.
    fn fallback(&self, scheme: &str, failures: u32) -> Option<&'static str> {
        if IS_COMPACT {
            return None;
        }
        let [from, to] = self.settings.fallback?;
        // The two schemes take turns.
        (scheme == from && failures % 2 == 1).then_some(to)
    }

    #[inline(never)]
    fn handle_dial_failed(&mut self, peer: u32, ending: &Ending, began: Instant, now: Instant) {
        let cause = match ending.cause {
            Cause::ConnectionLost(detail) => Cause::Unreachable(detail),
            cause => cause,
        };
        let url = self.parts.peers().with(|peers| peers.name(peer));
        let failures = self.dialer.failures(peer);
        event!(debug, "{url}: {cause}");
        let scheme = split_url(url.as_str()).ok().filter(|_| !self.is_closing);
        let fallback =
            scheme.and_then(|(scheme, _)| self.fallback(scheme, failures.wrapping_add(1)));
        let retry = self.dialer.handle_dial_failed(peer, fallback.is_some(), now);
        self.arm(retry);
        if let Some(scheme) = fallback {
            if failures == 0 {
                event!(warn, "{url}: {cause}; trying {scheme}://");
            }
            return;
        }
        // The channels that wait may still be among the signals.
        self.read_signals();
        if HAS_SIBLINGS && self.parts.peers().with(|peers| peers.give_up_extra(peer)) {
            return self.multiplexer.redistribute(&self.parts, peer);
        }
        if self.give_way_to_link(peer) {
            return;
        }
        let timeout = if ending.kind == FailureKind::Permanent {
            Duration::ZERO
        } else {
            self.settings.connect_timeout
        };
        let peer_is_there = ending.kind == FailureKind::NoRoom;
        let failure = DialFailure { cause: &cause, began, now, timeout, peer_is_there };
        self.multiplexer.handle_dial_failed(&self.parts, peer, &failure);
    }

    /// A connection that was dialled, and so has a slot, or one that has come in can carry frames.
    #[inline(never)]
    fn handle_opened<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        socket: Socket,
        slot: Option<u32>,
    ) {
        let Some(slot) = slot.or_else(|| self.accept(io, socket)) else { return };
        if let Some(window) = io.transports[socket.transport].receive_window() {
            if self.parts.limits().link_segments < *window.start() {
                let remedy = format_args!("a node's `link_segments` must be {}", window.start());
                return self.break_off(io, slot, &TransportError::permanent(remedy).into());
            }
            self.parts.set_link_window(self.connections[slot].link_slot, *window.end());
        }
        self.connections[slot].link.handle_opened();
        self.send_link_frame(io, slot);
    }

    /// Gives a connection that has come in a slot, or tells it why not and closes it.
    #[inline(never)]
    fn accept<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        socket: Socket,
    ) -> Option<u32> {
        if !self.is_closing
            && let Some(link_slot) = self.claim_link_slot(io)
        {
            return Some(self.add(socket, link_slot, Role::Unassigned, io.now()));
        }
        self.turn_away(io, socket);
        None
    }

    #[inline(never)]
    fn turn_away<T: DerefMut<Target: Transport>>(&self, io: &mut Io<'_, '_, T>, socket: Socket) {
        let cause =
            if self.is_closing { Cause::NodeClosed } else { Ending::no_room_for_peer().cause };
        let mut head = Head::empty();
        frame::encode_goodbye(&cause, &mut head);
        io.send_now(socket, &head);
        io.close(socket);
    }

    fn add(&mut self, socket: Socket, link_slot: u32, role: Role, now: Instant) -> u32 {
        let link = Link::new(matches!(role, Role::Unassigned), now);
        self.arm(link.poll_timeout(&self.settings));
        self.connections.insert(Connection { socket, link_slot, link, role })
    }

    /// Completes the handshake, by giving the link a peer.
    #[inline(never)]
    fn handle_greeted<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        hello: &Hello<'_>,
    ) -> Result<(), Ending> {
        let Connection { socket, role, .. } = self.connections[slot];
        let dialled = if let Role::Dialled(peer) = role { Some(peer) } else { None };
        let transport = &io.transports[socket.transport];
        let limits = *self.parts.limits();
        // The offer of further links may have been made to several nodes, or long ago.
        if HAS_SIBLINGS
            && hello.threads == Some(Hello::FURTHER_LINK)
            && self.parts.receive_pool().links_taken() > limits.links.div_ceil(2)
        {
            return Err(Ending::no_room_for_peer());
        }
        let may_add = dialled.is_some() && self.parts.spreads(transport.scheme());
        let connections = hello
            .threads
            .filter(|_| may_add)
            .map_or(1, |threads| threads.max(limits.drivers as u8));
        // A compact build has no room for a long name, and then treats the node as having none.
        let name = PeerName::new(NodeName::or_empty(hello.name));
        let session = Session { incarnation: hello.incarnation, connections };
        let peer =
            self.parts.peers().with(|peers| peers.link(dialled, &name, self.number, session));
        let peer = peer.ok_or_else(Ending::no_room_for_peer)?;
        self.report_connection(dialled, &name, transport.scheme());

        // If both ends dialled at once, this end's connection stays too: the peer may be using it.
        if let Some(other) = self.dialer.handle_linked(peer, slot) {
            self.connections[other].role = Role::Unassigned;
        }
        // A transport with a receive window copies a file's bytes through this node's own segments.
        let own_size = transport.receive_window().map_or(u32::MAX, |_| limits.segment_size);
        self.connections[slot].role = Role::Linked(Linked {
            peer,
            buffer_len_max: capacity(hello.segment_size),
            file_len_max: capacity(hello.segment_size.min(own_size)),
            name_hash: name.hash(),
            incarnation: hello.incarnation,
            knows_batch_edges: hello.knows_batch_edges,
            fresh_until: if dialled.is_some() { io.now() } else { io.now() + FRESH },
        });
        self.send_link_frame(io, slot);
        if !name.text().as_bytes().is_empty() {
            self.probe(io, name.hash(), Some(hello.incarnation));
        }
        if HAS_SIBLINGS {
            self.share_new_link(peer, &name, connections);
        }
        #[cfg(feature = "std")]
        self.parts.link_watcher().wake();
        Ok(())
    }

    fn report_connection(&self, dialled: Option<u32>, name: &PeerName, scheme: &str) {
        let url = dialled
            .filter(|_| cfg!(feature = "std"))
            .map(|peer| self.parts.peers().with(|peers| peers.name(peer)));
        match url {
            Some(url) if split_url(url.as_str()).is_ok_and(|(wanted, _)| wanted != scheme) => {
                event!(warn, "fell back to {scheme}:// to reach {url}");
            }
            _ => event!(info, "connected to {} over {scheme}://", name.text()),
        }
    }

    /// Spreads the peer's channels over further connections, and tells the other drivers of the link.
    fn share_new_link(&mut self, peer: u32, name: &PeerName, connections: u8) {
        if connections > 1 {
            self.read_signals();
            self.multiplexer.redistribute(&self.parts, peer);
        }
        if let Some(other) = self.parts.peers().with(|peers| peers.superseded_by(peer)) {
            self.parts.signal(other.driver, Signal::Peer(other.slot));
        }
        for driver in self.other_drivers().filter(|_| !name.text().as_bytes().is_empty()) {
            self.parts.signals().send_probe(driver, name.hash());
        }
    }

    /// A node that has restarted leaves its old connections dead, and a probe shows that at once.
    /// They are not simply closed, because two live nodes may have been given the same name.
    fn probe<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        name_hash: u32,
        except: Option<u64>,
    ) {
        for slot in self.connections.indexes() {
            if let Some(Connection { role: Role::Linked(old), .. }) = self.connections.get(slot)
                && old.name_hash == name_hash
                && Some(old.incarnation) != except
            {
                self.connections[slot].link.probe();
                self.send_link_frame(io, slot);
            }
        }
    }

    fn claim_link_slot<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
    ) -> Option<u32> {
        if let Some(link_slot) = self.parts.receive_pool().claim_link() {
            return Some(link_slot);
        }
        if !self.make_room(io) && HAS_SIBLINGS {
            // This try fails, and the next may find the room that another driver has made.
            for driver in self.other_drivers() {
                self.parts.signal(driver, Signal::NeedsRoom);
            }
        }
        self.parts.receive_pool().claim_link()
    }

    /// Closes the stranger that has been silent for longest, or else a link that no channel uses.
    /// Returns whether there was either. If closing takes time, the room is there for a later try.
    fn make_room<T: DerefMut<Target: Transport>>(&mut self, io: &mut Io<'_, '_, T>) -> bool {
        if let Some(stranger) = self.connections.oldest_stranger() {
            self.end(io, stranger, &Cause::PeerSilent.into());
            return true;
        }
        if self.connections.iter().any(|(_, connection)| connection.role.is_closing()) {
            return true;
        }
        let is_idle = |(_, connection): &(u32, &Connection)| {
            matches!(connection.role, Role::Linked(Linked { peer, fresh_until, .. })
                if fresh_until <= io.now()
                    && self.parts.peers().with(|peers| peers.is_idle(peer))
                    && !self.multiplexer.serves_fetches(peer))
        };
        let Some((idle, _)) = self.connections.iter().find(is_idle) else { return false };
        self.break_off(io, idle, &Cause::LinkEvicted.into());
        true
    }

    fn other_drivers(&self) -> impl Iterator<Item = u8> {
        (0..self.parts.limits().drivers as u8).filter(|&driver| driver != self.number)
    }

    fn help_other_drivers<T: DerefMut<Target: Transport>>(&mut self, io: &mut Io<'_, '_, T>) {
        while self.must_probe || self.must_make_room {
            if mem::take(&mut self.must_probe) {
                self.probe(io, self.parts.signals().probed(self.number), None);
            }
            if mem::take(&mut self.must_make_room)
                && self.parts.receive_pool().links_taken() >= self.parts.limits().links
            {
                self.make_room(io);
            }
        }
    }

    /// Says goodbye on a link of a closing node, which then waits for its peer to close.
    #[inline(never)]
    fn say_goodbye_and_wait<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        peer: u32,
    ) {
        self.say_goodbye(io, slot, &Cause::NodeClosed);
        self.connections[slot].role = Role::Unassigned;
        self.unlink(peer, &Cause::NodeClosed, io.now());
    }

    /// Tells the peer why, as far as the connection allows, and ends the link.
    fn break_off<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        ending: &Ending,
    ) {
        self.say_goodbye(io, slot, &ending.cause);
        self.end(io, slot, ending);
    }

    #[inline(never)]
    fn end<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        ending: &Ending,
    ) {
        let connection = &mut self.connections[slot];
        let last_heard = connection.link.last_heard();
        let role = mem::replace(&mut connection.role, Role::Closing(io.now() + CLOSE_TIMEOUT));
        self.continue_closing(io, slot);
        match role {
            Role::Dialled(peer) => self.handle_dial_failed(peer, ending, last_heard, io.now()),
            Role::Linked(linked) => self.unlink(linked.peer, &ending.cause, io.now()),
            Role::Unassigned | Role::Closing(_) => {}
        }
    }

    /// Frees the connection's slot and its segments, once its transport has closed it.
    fn continue_closing<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
    ) {
        let Connection { socket, link_slot, role, .. } = self.connections[slot];
        let has_time = !IS_COMPACT && matches!(role, Role::Closing(until) if io.now() < until);
        if !has_time {
            io.close(socket);
        } else if io.transports[socket.transport].poll_close(socket.id).is_pending() {
            return self.arm(io.now() + CLOSE_POLL);
        }
        self.connections.remove(slot);
        if io.transports[socket.transport].receive_window().is_some() {
            self.parts.set_link_window(link_slot, 0);
        }
        self.parts.receive_pool().release_link(link_slot);
    }

    fn unlink(&mut self, peer: u32, cause: &Cause, now: Instant) {
        event!(
            info,
            "disconnected from {}: {cause}",
            self.parts.peers().with(|peers| peers.name(peer))
        );
        self.parts.peers().with(|peers| peers.unlink(peer));
        self.multiplexer.handle_link_lost(&self.parts, peer, cause);
        let retry = self.dialer.handle_unlinked(peer, now);
        self.arm(retry);
    }
}
