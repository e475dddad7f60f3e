//! The driver's own state: a link for each connection, and how each peer is being reached.

use core::ops::{Index, IndexMut};
use core::time::Duration;

use super::serve::{Fetches, Served};
use crate::memory::{Carver, Id, List, Lookup, Slots, Table};
use crate::shuffle::{Limits, Peer, peer_count};
use crate::time::{Instant, sooner};
use crate::transport::ConnectionId;

pub(super) struct Link {
    pub(super) transport: usize,
    pub(super) connection: ConnectionId,
    pub(super) phase: Phase,
    pub(super) last_heard: Instant,
    pub(super) last_sent: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// The peer's hello has not come. `dialled` is the peer that waits for this link, if any does.
    Greeting {
        dialled: Option<Id<Peer>>,
        inbound: bool,
    },
    Open(Session),
    /// We have said goodbye. Waiting for the peer to close proves that it has read everything.
    Leaving,
}

#[derive(Clone, Copy)]
pub(super) struct Session {
    pub(super) peer: Id<Peer>,
    /// The size that the frames of its fetches are cut to.
    pub(super) segment_size: u32,
    pub(super) heartbeat: Duration,
    pub(super) name_hash: u32,
    pub(super) incarnation: u64,
    /// Until then it counts as in use, for the peer that dialled has yet to say what for.
    pub(super) fresh_until: Instant,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Reach {
    #[default]
    Idle,
    Dialling(Id<Link>),
    RetryAt(Instant),
    Linked(Id<Link>),
}

#[derive(Default)]
pub(super) struct Contact {
    pub(super) reach: Reach,
    /// Tries that have failed in a row.
    pub(super) failures: u32,
    /// Its fetches that have something to send.
    pub(super) answering: List<Served>,
    /// Fetches and the shuffle take turns, a frame each.
    pub(super) fetch_is_next: bool,
}

pub(crate) struct Links {
    pub(super) slots: Slots<Link>,
    by_connection: Lookup<Link>,
    /// Indexed like the exchange's peers.
    pub(super) contacts: Table<Contact>,
    pub(super) fetches: Fetches,
    pub(super) wrong_tokens: u32,
    /// No timer is due before this. Activity only postpones timers, so it need not be updated.
    next_timer: Option<Instant>,
}

impl Links {
    pub(crate) const fn bytes(&Limits { links, fetches, .. }: &Limits) -> u64 {
        Slots::<Link>::bytes(links)
            + Lookup::<Link>::bytes(links)
            + Table::<Contact>::bytes(peer_count(links))
            + Fetches::bytes(fetches)
    }

    pub(crate) fn new(carver: &mut Carver, &Limits { links, fetches, .. }: &Limits) -> Self {
        Self {
            slots: Slots::new(carver, links),
            by_connection: Lookup::new(carver, links),
            contacts: carver.table(peer_count(links), |_| Contact::default()),
            fetches: Fetches::new(carver, fetches),
            wrong_tokens: 0,
            next_timer: None,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.slots.used() as usize
    }

    /// There must be a free slot.
    pub(super) fn insert(&mut self, link: Link) -> Id<Link> {
        let ConnectionId(hash) = link.connection;
        let id = self.slots.insert(link);
        self.by_connection.insert(hash, id);
        id
    }

    pub(super) fn remove(&mut self, id: Id<Link>) -> Link {
        let link = self.slots.remove(id);
        self.by_connection.remove(link.connection.0, id);
        link
    }

    pub(super) fn find(&self, transport: usize, connection: ConnectionId) -> Option<Id<Link>> {
        let mut candidates = self.by_connection.candidates(connection.0);
        candidates.find(|&id| (self[id].transport, self[id].connection) == (transport, connection))
    }

    pub(super) fn contact(&mut self, peer: Id<Peer>) -> &mut Contact {
        &mut self.contacts[peer.index()]
    }

    pub(super) fn arm(&mut self, deadline: Instant) {
        self.next_timer = sooner(self.next_timer, Some(deadline));
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        sooner(self.next_timer, self.fetches.next_deadline)
    }

    /// Returns whether a timer may be due. If so, all of them must be armed again.
    pub(super) fn disarm_if_due(&mut self, now: Instant) -> bool {
        self.next_timer.take_if(|&mut due| due <= now).is_some()
    }
}

impl Index<Id<Link>> for Links {
    type Output = Link;

    fn index(&self, id: Id<Link>) -> &Link {
        &self.slots[id]
    }
}

impl IndexMut<Id<Link>> for Links {
    fn index_mut(&mut self, id: Id<Link>) -> &mut Link {
        &mut self.slots[id]
    }
}
