//! The other nodes that this one reads from or serves, by name. This is the cold path.
//!
//! A *peer* stands for one connection to a node, whether that is open or only wanted. Gates add
//! peers, and drivers do when a node dials in. Only a peer's own driver removes it. Two nodes that
//! agree on several connections have a peer for each, and all of those have the same name.

use super::address::PeerId;
use super::id::NodeName;
use super::limits::Limits;
use crate::memory::{Carver, Slots, Table, slots_bytes};
use crate::table::{Links, List, bucket, hash};

/// A node's name, with its hash worked out before the lock is taken.
pub(crate) struct PeerName {
    text: NodeName,
    hash: u32,
}

impl PeerName {
    pub(crate) fn new(text: NodeName) -> Self {
        Self { hash: hash(&[text.as_bytes()]), text }
    }

    pub(crate) fn text(&self) -> &NodeName {
        &self.text
    }

    pub(crate) fn hash(&self) -> u32 {
        self.hash
    }
}

/// What a handshake has shown about a peer's node.
#[derive(Clone, Copy)]
pub(crate) struct Session {
    pub(crate) incarnation: u64,
    /// How many connections this node may dial to it. It is 1 if the other node dialled.
    pub(crate) connections: u8,
}

struct Peer {
    name: PeerName,
    driver: u8,
    /// This is set while the peer has an open link.
    session: Option<Session>,
    /// Whether it was added as a further connection to a node that has one, and has yet to link.
    is_extra: bool,
    /// Whether it stays wanted when no channel needs it.
    is_pinned: bool,
    /// The channels, in either direction, that are on its link or wait for one.
    users: u32,
    /// The value of [`Peers::links_made`] just after its latest link was made.
    #[cfg(feature = "std")]
    link_number: u64,
    by_name: Links,
}

impl Peer {
    /// Whether the peer has a link that could be closed without failing anything.
    fn is_idle(&self) -> bool {
        self.session.is_some() && self.users == 0 && !self.is_pinned
    }
}

pub(crate) struct Peers {
    peers: Slots<Peer>,
    /// Each bucket has its newest peer first.
    by_name: Table<List>,
    /// How many peers each driver has.
    loads: Table<u32>,
    links_max: u32,
    idle: u32,
    #[cfg(feature = "std")]
    links_made: u64,
}

impl Peers {
    #[inline(always)]
    pub(super) const fn bytes(limits: &Limits) -> u64 {
        slots_bytes::<Peer>(limits.peers())
            + Table::<List>::bytes(limits.peers() | 1)
            + Table::<u32>::bytes(limits.drivers)
    }

    pub(super) fn new(carver: &mut Carver, limits: &Limits) -> Self {
        Self {
            peers: carver.slots(limits.peers()),
            by_name: carver.table(limits.peers() | 1, |_| List::default()),
            loads: carver.table(limits.drivers, |_| 0),
            links_max: limits.links,
            idle: 0,
            #[cfg(feature = "std")]
            links_made: 0,
        }
    }

    pub(super) fn count(&self) -> u32 {
        self.peers.used()
    }

    pub(crate) fn name(&self, slot: u32) -> NodeName {
        self.peers[slot].name.text
    }

    /// Every slot that may have a peer.
    #[cfg(feature = "std")]
    pub(super) fn slots(&self) -> core::ops::Range<u32> {
        self.peers.indexes()
    }

    /// The peer's name and the number of its link, if the slot has a peer with a link.
    #[cfg(feature = "std")]
    pub(super) fn linked(&self, slot: u32) -> Option<(NodeName, u64)> {
        let peer = self.peers.get(slot).filter(|peer| peer.session.is_some())?;
        Some((peer.name.text, peer.link_number))
    }

    pub(crate) fn driver_of(&self, slot: u32) -> Option<u8> {
        self.peers.get(slot).map(|peer| peer.driver)
    }

    pub(crate) fn is_extra(&self, slot: u32) -> bool {
        self.peers[slot].is_extra
    }

    pub(crate) fn is_idle(&self, slot: u32) -> bool {
        self.peers[slot].is_idle()
    }

    /// Returns the peer that a new channel to `name` will use, or `None` if one must be added and
    /// there is no room. With `pins`, no channel is added, and the peer is kept connected instead.
    /// Unless `spreads` is set, a new peer belongs to the first driver.
    pub(super) fn add_user(
        &mut self,
        name: &PeerName,
        spreads: bool,
        pins: bool,
    ) -> Option<PeerId> {
        let slot = match self.find(name, |peer| peer.session.is_some()) {
            Some(linked) if spreads && !pins => self.least_used(linked),
            Some(linked) => linked,
            None => match self.find(name, |_| true) {
                Some(waiting) => waiting,
                None if self.peers.used() - self.idle >= self.links_max => return None,
                None => {
                    self.insert(name, if spreads { self.least_loaded(|_| false) } else { 0 })?
                }
            },
        };
        self.update(slot, |peer| {
            peer.is_pinned |= pins;
            peer.users += u32::from(!pins);
        });
        Some(self.id(slot))
    }

    /// Counts a channel that the peer's node has opened.
    pub(crate) fn add_remote_user(&mut self, slot: u32) {
        self.update(slot, |peer| peer.users += 1);
    }

    /// Returns whether the peer's driver should look whether it can be retired.
    pub(crate) fn remove_user(&mut self, slot: u32) -> bool {
        self.update(slot, |peer| peer.users -= 1);
        self.peers[slot].users == 0 && self.peers[slot].session.is_none()
    }

    /// Finds a better peer for a channel that has not yet made its request, and moves it there. A
    /// linked peer shares its channels with further connections. Any other gives them all up if its
    /// node has a link.
    pub(crate) fn move_user(&mut self, from: u32) -> Option<PeerId> {
        let linked = self.find(&self.peers[from].name, |peer| peer.session.is_some())?;
        self.update(from, |peer| peer.users -= 1);
        let to = if self.peers[from].session.is_some() { self.least_used(from) } else { linked };
        self.update(to, |peer| peer.users += 1);
        (to != from).then(|| self.id(to))
    }

    /// Gives a new link the peer that it was `dialled` for, one of this driver that waits under its
    /// name, or a new one. It is `None` if there is no slot.
    pub(crate) fn link(
        &mut self,
        dialled: Option<u32>,
        name: &PeerName,
        driver: u8,
        session: Session,
    ) -> Option<u32> {
        let waiting = || self.find(name, |peer| peer.session.is_none() && peer.driver == driver);
        let slot = match dialled.or_else(waiting) {
            Some(slot) => slot,
            None => self.insert(name, driver)?,
        };
        self.update(slot, |peer| {
            peer.session = Some(session);
            peer.is_extra = false;
        });
        #[cfg(feature = "std")]
        {
            self.links_made += 1;
            self.peers[slot].link_number = self.links_made;
        }
        Some(slot)
    }

    /// Another driver's peer that waits for the node which has just been linked in `slot`.
    pub(crate) fn superseded_by(&self, slot: u32) -> Option<PeerId> {
        let waits = |peer: &Peer| {
            peer.session.is_none() && !peer.is_extra && peer.driver != self.peers[slot].driver
        };
        self.find(&self.peers[slot].name, waits).map(|other| self.id(other))
    }

    /// Whether a peer without a link should give its channels to another of its name.
    pub(crate) fn is_superseded(&self, slot: u32) -> bool {
        let own = &self.peers[slot];
        !own.is_extra && self.find(&own.name, |peer| peer.session.is_some()).is_some()
    }

    /// A dial has failed. If it was for a further connection, that is given up, and this returns true.
    pub(crate) fn give_up_extra(&mut self, slot: u32) -> bool {
        if !core::mem::take(&mut self.peers[slot].is_extra) {
            return false;
        }
        while let Some(other) = self
            .find(&self.peers[slot].name, |peer| peer.session.is_some_and(|it| it.connections > 1))
        {
            self.peers[other].session =
                self.peers[other].session.map(|it| Session { connections: 1, ..it });
        }
        true
    }

    pub(crate) fn unlink(&mut self, slot: u32) {
        self.update(slot, |peer| peer.session = None);
    }

    /// Removes a peer that has no link, unless something waits for it. Returns whether it did.
    pub(crate) fn retire(&mut self, slot: u32, is_closing: bool) -> bool {
        let peer = &self.peers[slot];
        if peer.users > 0 || (peer.is_pinned && !is_closing) {
            return false;
        }
        self.loads[usize::from(peer.driver)] -= 1;
        let bucket = bucket(peer.name.hash, self.by_name.len());
        self.by_name[bucket].remove(&|slot| &self.peers[slot].by_name, slot);
        self.peers.remove(slot);
        true
    }

    /// Among the connections to the same run of the node that `linked` leads to, the one with the
    /// fewest channels. If each has some, a further one is added, as far as that node agreed.
    fn least_used(&mut self, linked: u32) -> u32 {
        let own = &self.peers[linked];
        let incarnation = own.session.map(|session| session.incarnation);
        let mut least = linked;
        let mut count = 0;
        let mut allowed = 1;
        let mut drivers = 0u64;
        let mut next = self.by_name[bucket(own.name.hash, self.by_name.len())].front();
        while let Some(slot) = next {
            let peer = &self.peers[slot];
            next = peer.by_name.next();
            if peer.name.text == own.name.text
                && (peer.is_extra || peer.session.map(|it| it.incarnation) == incarnation)
            {
                least = if peer.users < self.peers[least].users { slot } else { least };
                count += 1;
                allowed = allowed.max(peer.session.map_or(1, |session| session.connections));
                drivers |= 1 << peer.driver;
            }
        }
        // Further connections to one node leave half of the links for other nodes.
        if self.peers[least].users == 0
            || count >= u32::from(allowed)
            || self.peers.used() >= self.links_max.div_ceil(2)
        {
            return least;
        }
        let name = PeerName { text: own.name.text, hash: own.name.hash };
        let Some(extra) =
            self.insert(&name, self.least_loaded(|driver| drivers & 1 << driver != 0))
        else {
            return least;
        };
        self.peers[extra].is_extra = true;
        extra
    }

    /// The driver with the fewest peers, if possible one that `is_avoided` does not name.
    fn least_loaded(&self, is_avoided: impl Fn(u8) -> bool) -> u8 {
        let drivers = 0..self.loads.len() as u8;
        drivers
            .min_by_key(|&driver| (is_avoided(driver), self.loads[usize::from(driver)]))
            .unwrap_or(0)
    }

    fn id(&self, slot: u32) -> PeerId {
        PeerId { slot, driver: self.peers[slot].driver }
    }

    fn find(&self, name: &PeerName, is_wanted: impl Fn(&Peer) -> bool) -> Option<u32> {
        let is_it = |slot| {
            let peer: &Peer = &self.peers[slot];
            peer.name.hash == name.hash && is_wanted(peer) && peer.name.text == name.text
        };
        self.by_name[bucket(name.hash, self.by_name.len())]
            .find(&|slot| &self.peers[slot].by_name, is_it)
    }

    fn insert(&mut self, name: &PeerName, driver: u8) -> Option<u32> {
        let slot = self.peers.insert(Peer {
            name: PeerName { text: name.text, hash: name.hash },
            driver,
            session: None,
            is_extra: false,
            is_pinned: false,
            users: 0,
            #[cfg(feature = "std")]
            link_number: 0,
            by_name: Links::default(),
        })?;
        self.loads[usize::from(driver)] += 1;
        let bucket = bucket(name.hash, self.by_name.len());
        self.by_name[bucket].push_front(&|slot| &self.peers[slot].by_name, slot);
        Some(slot)
    }

    /// Changes a peer, and keeps the count of idle ones.
    fn update(&mut self, slot: u32, change: impl FnOnce(&mut Peer)) {
        let peer = &mut self.peers[slot];
        self.idle -= u32::from(peer.is_idle());
        change(peer);
        self.idle += u32::from(peer.is_idle());
    }
}
