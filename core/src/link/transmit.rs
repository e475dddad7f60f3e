//! Sending what the channels have queued.

use core::ops::DerefMut;

use super::Turn;
use super::frame::{Frame, SHORT_HEAD_MAX, encode_message};
use super::table::{Contact, Link, Phase, Reach};
use crate::memory::Id;
use crate::shuffle::{Cause, Message, Peer};
use crate::transport::{ConnectionId, Head, Payload, Transport};

/// How often a link may fill its transport before the others, and receiving, get their turn.
const FLUSHES_PER_TURN: usize = 2;

impl<T: DerefMut<Target: Transport>> Turn<'_, T> {
    /// Serves the peers that are busy now. Those that become busy meanwhile may have to wait.
    pub(super) fn serve_peers(&mut self) {
        let mut first = None;
        for _ in 0..self.links.contacts.len() {
            let Some(peer) = self.exchange.with(|state| state.next_busy_peer()) else { return };
            if first == Some(peer) {
                return self.exchange.with(|state| state.mark_busy(peer));
            }
            first.get_or_insert(peer);
            self.serve(peer);
        }
    }

    #[inline(never)]
    fn serve(&mut self, peer: Id<Peer>) {
        let reach = self.links.contact(peer).reach;
        match reach {
            Reach::Linked(link) => return self.transmit(link, peer),
            Reach::Dialling(_) => return,
            Reach::Idle | Reach::RetryAt(_) => {}
        }
        let (now, closing) = (self.now, self.closing);
        let retired = self.exchange.with(|state| {
            if closing {
                state.dial_failed(
                    peer,
                    (now, now),
                    core::time::Duration::ZERO,
                    (Cause::NodeClosed, false),
                );
            }
            state.retire_peer(peer)
        });
        match reach {
            _ if retired => *self.links.contact(peer) = Contact::default(),
            Reach::RetryAt(due) if due > now => {}
            _ => self.dial(peer),
        }
    }

    #[inline(never)]
    fn transmit(&mut self, link: Id<Link>, peer: Id<Peer>) {
        let Link { transport, connection, .. } = self.links[link];
        for _ in 0..FLUSHES_PER_TURN {
            let (mut sent, mut drained) = (false, false);
            while !drained && self.transports[transport].can_send(connection, SHORT_HEAD_MAX) {
                let long_fits = self.transports[transport].can_send(connection, Head::LEN_MAX);
                match self.next_message(peer, long_fits) {
                    Some((ref message, payload)) => {
                        let mut head = Head::empty();
                        encode_message(message, &mut head);
                        self.transports[transport].send(connection, &head, payload);
                        sent = true;
                    }
                    None => drained = true,
                }
            }
            if drained && self.closing {
                return self.take_leave(link, peer);
            }
            if sent {
                self.transports[transport].flush(connection);
                self.links[link].last_sent = self.now;
            }
            // A transport that is full will report when it no longer is.
            if drained || !sent {
                return;
            }
        }
        self.exchange.with(|state| state.mark_busy(peer));
    }

    fn next_message(
        &mut self,
        peer: Id<Peer>,
        long_fits: bool,
    ) -> Option<(Message, Option<Payload>)> {
        let contact = self.links.contact(peer);
        contact.fetch_is_next ^= true;
        let serves = !contact.answering.is_empty();
        if serves && contact.fetch_is_next {
            return self.next_fetch_message(peer);
        }
        match self.exchange.with(|state| state.next_message(peer, long_fits)) {
            Some((message, slice)) => {
                Some((message, slice.map(|it| Payload::Buffer(self.exchange.own(it)))))
            }
            None => serves.then(|| self.next_fetch_message(peer))?,
        }
    }

    #[inline(never)]
    fn take_leave(&mut self, link: Id<Link>, peer: Id<Peer>) {
        self.send_now(link, &Frame::Goodbye(Cause::NodeClosed));
        self.links[link].phase = Phase::Leaving;
        self.unlink(peer, Cause::NodeClosed);
    }

    /// Sends one of the link's own frames, unless the connection is congested.
    pub(super) fn send_now(&mut self, link: Id<Link>, frame: &Frame) {
        let Link { transport, connection, .. } = self.links[link];
        self.send_on(transport, connection, frame);
        self.links[link].last_sent = self.now;
    }

    #[inline(never)]
    pub(super) fn send_on(&mut self, transport: usize, connection: ConnectionId, frame: &Frame) {
        let (transport, mut head) = (&mut self.transports[transport], Head::empty());
        frame.encode(&mut head);
        if transport.can_send(connection, head.len()) {
            transport.send(connection, &head, None);
            transport.flush(connection);
        }
    }
}
