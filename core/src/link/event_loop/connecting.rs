//! Making links: dialling, accepting, completing the handshake, and finding room for another.

use core::mem;
use core::ops::DerefMut;
use core::time::Duration;

use super::{EventLoop, HAS_SIBLINGS, Io};
use crate::link::connections::{Connection, Linked, Role, Socket};
use crate::link::ending::{Ending, FailureKind};
use crate::link::frame::{self, Hello};
use crate::link::state::Link;
use crate::memory::capacity;
use crate::shuffle::peers::{PeerName, Session};
use crate::shuffle::signals::Signal;
use crate::shuffle::{Cause, DialFailure, NodeName};
use crate::text::{Detail, IS_COMPACT};
use crate::time::Instant;
use crate::trace::event;
use crate::transport::{Head, Transport, TransportError, split_url};

/// How long a link that has come in counts as in use, before it has any channel.
const FRESH: Duration = Duration::from_secs(1);

impl EventLoop {
    /// Looks at a peer that has no connection.
    #[inline(never)]
    pub(super) fn retire_or_dial<T: DerefMut<Target: Transport>>(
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
    pub(super) fn give_way_to_link(&mut self, peer: u32) -> bool {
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
    pub(super) fn handle_dial_failed(
        &mut self,
        peer: u32,
        ending: &Ending,
        began: Instant,
        now: Instant,
    ) {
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

    /// A connection can now carry frames. It has a `slot` if it was dialled, and none if it came in.
    #[inline(never)]
    pub(super) fn handle_opened<T: DerefMut<Target: Transport>>(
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
    pub(super) fn handle_greeted<T: DerefMut<Target: Transport>>(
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

    pub(super) fn help_other_drivers<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
    ) {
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
}
