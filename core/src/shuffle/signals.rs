//! How the rest of a node tells a driver that there is work. It takes no lock, since every edge does it.

use core::task::Waker;

use super::limits::Limits;
use crate::memory::{Carver, Table};
use crate::sync::{AtomicU32, Ordering, Padded, WakerSlot};
use crate::table::{Inbox, InboxLink};

/// Something that a driver should look at. A needless signal does no harm, and one that has reached
/// the wrong driver, because its subject has changed hands, is passed on.
#[derive(Clone, Copy)]
pub(crate) enum Signal {
    /// A timer has been started or brought forward. It is for the first driver.
    Timers,
    /// Another driver needs a slot for a link.
    NeedsRoom,
    /// A node has connected that may have restarted, so links of that name should be probed.
    Probe,
    /// The peer in this slot may need to be dialled or retired.
    Peer(u32),
    /// The channel with this index has something to tell its producer.
    Channel(u32),
    /// The request in this slot may have something to send.
    Request(u32),
}

struct Mailbox {
    inbox: Inbox,
    waker: WakerSlot,
    /// The hash of the name that the last probe is for.
    probed: AtomicU32,
}

/// The signals that name nothing. Each driver has an [`InboxLink`] of its own for each of them.
const OWN: [Signal; 3] = [Signal::Timers, Signal::NeedsRoom, Signal::Probe];

pub(crate) struct Signals {
    mailboxes: Table<Padded<Mailbox>>,
    /// Peers come first, then channels, then requests, and then each driver's own signals.
    links: Table<InboxLink>,
    first_channel: u32,
    first_request: u32,
    first_own: u32,
}

impl Signals {
    #[inline(always)]
    const fn link_count(limits: &Limits) -> u32 {
        let own = limits.drivers.saturating_mul(OWN.len() as u32);
        limits
            .peers()
            .saturating_add(limits.channels)
            .saturating_add(limits.requests)
            .saturating_add(own)
    }

    #[inline(always)]
    pub(super) const fn bytes(limits: &Limits) -> u64 {
        Table::<Padded<Mailbox>>::bytes(limits.drivers)
            + Table::<InboxLink>::bytes(Self::link_count(limits))
    }

    pub(super) fn new(carver: &mut Carver, limits: &Limits) -> Self {
        let mailbox = || Mailbox {
            inbox: Inbox::default(),
            waker: WakerSlot::default(),
            probed: AtomicU32::new(0),
        };
        Self {
            mailboxes: carver.table(limits.drivers, |_| Padded::new(mailbox())),
            links: carver.table(Self::link_count(limits), |_| InboxLink::default()),
            first_channel: limits.peers(),
            first_request: limits.peers() + limits.channels,
            first_own: limits.peers() + limits.channels + limits.requests,
        }
    }

    pub(crate) fn send(&self, driver: u8, signal: Signal) {
        let own = self.first_own + u32::from(driver) * OWN.len() as u32;
        let index = match signal {
            Signal::Peer(slot) => slot,
            Signal::Channel(index) => self.first_channel + index,
            Signal::Request(slot) => self.first_request + slot,
            Signal::Timers => own,
            Signal::NeedsRoom => own + 1,
            Signal::Probe => own + 2,
        };
        let mailbox = self.mailbox(driver);
        if mailbox.inbox.push(&self.links, index) {
            mailbox.waker.wake();
        }
    }

    /// If two probes meet, only the later is made. The other's links then wait for their heartbeat.
    pub(crate) fn send_probe(&self, driver: u8, name_hash: u32) {
        self.mailbox(driver).probed.store(name_hash, Ordering::Relaxed);
        self.send(driver, Signal::Probe);
    }

    pub(crate) fn probed(&self, driver: u8) -> u32 {
        self.mailbox(driver).probed.load(Ordering::Relaxed)
    }

    /// Takes all of a driver's signals. The iterator must be run to its end.
    pub(crate) fn drain(&self, driver: u8) -> impl Iterator<Item = Signal> {
        let own = self.first_own + u32::from(driver) * OWN.len() as u32;
        self.mailbox(driver).inbox.drain(&self.links).map(move |index| match index {
            _ if index < self.first_channel => Signal::Peer(index),
            _ if index < self.first_request => Signal::Channel(index - self.first_channel),
            _ if index < self.first_own => Signal::Request(index - self.first_request),
            _ => OWN[(index - own) as usize],
        })
    }

    /// Keeps a driver that is being polled from being woken by its own doing.
    pub(crate) fn stop_waiting(&self, driver: u8) {
        self.mailbox(driver).waker.clear();
    }

    /// Returns whether the driver has signals. If not, `waker` is woken by the next.
    pub(crate) fn poll(&self, driver: u8, waker: &Waker) -> bool {
        let mailbox = self.mailbox(driver);
        mailbox.waker.register(waker);
        !mailbox.inbox.is_empty()
    }

    fn mailbox(&self, driver: u8) -> &Mailbox {
        &self.mailboxes[usize::from(driver)]
    }
}
