//! One turn of a driver: it passes the transports' events to the links and their channels, and what
//! those have to send back to the transports.
//!
//! A step with a large frame is never inlined, so that a small chip's stack holds the deepest of
//! them and not their sum.

mod closing;
mod connecting;
mod receiving;
mod sending;

use core::ops::DerefMut;

use super::connections::{Connections, Socket};
use super::dialer::Dialer;
use super::fetches::{Catalog, FetchCells};
use super::multiplexer::Multiplexer;
use super::requests::RequestCells;
use super::settings::Settings;
use crate::memory::{Carver, Counted, FreeSegment, Owner, Recycler};
use crate::shuffle::parts::Parts;
use crate::shuffle::signals::Signal;
use crate::shuffle::ticker::Ticker;
use crate::shuffle::{Cause, Limits};
use crate::time::{Instant, sooner};
use crate::transport::{Head, Transport};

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

/// The state of one driver. A connection is named by its slot in `connections`,
/// and a peer by its slot in the node's table of peers.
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
    /// Whether another driver needs a slot for a link, and whether one has asked for a probe.
    must_make_room: bool,
    must_probe: bool,
    /// How many connections have been refused for their token.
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
