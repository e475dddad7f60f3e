//! Passing what the links and their channels have to send to the transports.

use core::ops::DerefMut;

use super::{EventLoop, HAS_SIBLINGS, Io};
use crate::link::connections::{Connection, Role};
use crate::link::dialer::Reach;
use crate::link::frame::{
    FETCH_HEAD_MAX, Hello, HelloKind, KNOWS_BATCH_EDGES, SHORT_HEAD_MAX, VERSION,
};
use crate::link::multiplexer::Outgoing;
use crate::memory::Buffer;
use crate::shuffle::Cause;
use crate::transport::{Head, Payload, Transport};

/// How often a link may fill its transport before the other links, and receiving, get their turn.
const FLUSHES_PER_TURN: usize = 2;

impl EventLoop {
    /// Serves the peers that are busy now. Those that become busy meanwhile have to wait.
    pub(super) fn serve_peers<T: DerefMut<Target: Transport>>(&mut self, io: &mut Io<'_, '_, T>) {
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
    pub(super) fn send_link_frame<T: DerefMut<Target: Transport>>(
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
    pub(super) fn say_goodbye<T: DerefMut<Target: Transport>>(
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
