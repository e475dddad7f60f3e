//! Making links and ending them: dialling with retries, accepting, and the handshake.

use core::ops::DerefMut;
use core::time::Duration;

use super::frame::{Frame, Hello, VERSION};
use super::table::{Contact, Link, Phase, Reach, Session};
use super::{Token, Turn};
use crate::memory::{Id, hash};
use crate::shuffle::{Cause, Limits, NodeName, Peer};
use crate::text::Detail;
use crate::time::Instant;
use crate::trace::event;
use crate::transport::{ConnectionId, Transport, TransportError, split_url};

const RETRY_FIRST: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_millis(500);
const HEARTBEAT_MIN: Duration = Duration::from_millis(2);
const FRESH: Duration = Duration::from_secs(1);
const NODE_IS_FULL: &str = "this node has as many links as it can; raise its limit";
const PEER_IS_FULL: &str = "that node has as many links as it can; raise its limit";

/// Why a link ends.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub(super) cause: Cause,
    outlook: Outlook,
}

/// What dialling again may bring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outlook {
    Hopeless,
    /// The node may be starting, or gone.
    Unknown,
    /// Only room for the link was missing.
    Crowded,
}

impl Ending {
    fn crowded(reason: &str) -> Self {
        Self { cause: Cause::Unreachable(Detail::new(reason)), outlook: Outlook::Crowded }
    }

    pub(super) fn of_goodbye(cause: Cause) -> Self {
        match cause {
            Cause::Unreachable(_) => Self { cause, outlook: Outlook::Crowded },
            _ => cause.into(),
        }
    }
}

impl From<Cause> for Ending {
    fn from(cause: Cause) -> Self {
        let is_hopeless = matches!(cause, Cause::Protocol(_) | Cause::WrongToken);
        Self { cause, outlook: if is_hopeless { Outlook::Hopeless } else { Outlook::Unknown } }
    }
}

impl From<TransportError> for Ending {
    fn from(error: TransportError) -> Self {
        let outlook = if error.is_permanent() { Outlook::Hopeless } else { Outlook::Unknown };
        Self { cause: Cause::ConnectionLost(error.detail()), outlook }
    }
}

impl<T: DerefMut<Target: Transport>> Turn<'_, T> {
    #[inline(never)]
    pub(super) fn dial(&mut self, peer: Id<Peer>) {
        let (url, failures) =
            (self.exchange.with(|state| state.peer_name(peer)), self.links.contact(peer).failures);
        match self.connect(url.as_str(), failures) {
            Ok((transport, connection)) => {
                let phase = Phase::Greeting { dialled: Some(peer), inbound: false };
                self.links.contact(peer).reach =
                    Reach::Dialling(self.add_link(transport, connection, phase));
            }
            Err(ending) => self.dial_failed(peer, self.now, ending),
        }
    }

    /// A connection was dialled, or has come in.
    #[inline(never)]
    pub(super) fn opened(&mut self, transport: usize, connection: ConnectionId) {
        let link = match self.links.find(transport, connection) {
            Some(link) => link,
            None if !self.closing && self.make_room() => self.add_link(
                transport,
                connection,
                Phase::Greeting { dialled: None, inbound: true },
            ),
            None => {
                let cause = if self.closing {
                    Cause::NodeClosed
                } else {
                    Ending::crowded(PEER_IS_FULL).cause
                };
                self.send_on(transport, connection, &Frame::Goodbye(cause));
                return self.transports[transport].close(connection);
            }
        };
        if let Some(window) = self.transports[transport].receive_window() {
            if self.exchange.limits().link_segments < *window.start() {
                let remedy = format_args!("a node's `link_segments` must be {}", window.start());
                return self.break_off(link, TransportError::permanent(remedy).into());
            }
            self.exchange.with(|state| state.set_link_window(link.get(), *window.end()));
        }
        // A stranger is told nothing until it has shown its token.
        if let Phase::Greeting { inbound: false, .. } = self.links[link].phase {
            self.greet(link, self.settings.token);
        }
    }

    fn greet(&mut self, link: Id<Link>, token: Token) {
        let hello = Hello {
            token,
            version_min: VERSION,
            version_max: VERSION,
            segment_size: self.exchange.limits().segment_size,
            timeout: self.settings.peer_timeout,
            incarnation: self.settings.incarnation,
            name: NodeName::new(self.exchange.name()).unwrap_or(NodeName::EMPTY),
        };
        self.send_now(link, &Frame::Hello(hello));
    }

    /// Completes the handshake.
    #[inline(never)]
    pub(super) fn greeted(
        &mut self,
        link: Id<Link>,
        dialled: Option<Id<Peer>>,
        hello: &Hello,
    ) -> Result<(), Ending> {
        let Hello { version_min, version_max, segment_size, timeout, incarnation, name, token } =
            *hello;
        let inbound = matches!(self.links[link].phase, Phase::Greeting { inbound: true, .. });
        if !(version_min..=version_max).contains(&VERSION) {
            let versions = format_args!(
                "version {VERSION} met versions {version_min} to {version_max}; upgrade the older node"
            );
            return Err(Cause::Protocol(Detail::new(versions)).into());
        }
        if inbound && token != self.settings.token {
            self.links.wrong_tokens = self.links.wrong_tokens.wrapping_add(1);
            // Or strangers could fill whatever takes the warnings.
            if self.links.wrong_tokens.is_power_of_two() {
                event!(warn, "refused a wrong cluster token ({} so far)", self.links.wrong_tokens);
            }
            return Err(Cause::WrongToken.into());
        }
        if !Limits::is_segment_size(segment_size) {
            return Err(
                Cause::Protocol(Detail::new("a hello gave an impossible segment size")).into()
            );
        }
        let peer = self.exchange.with(|state| state.link_peer(dialled, name, segment_size));
        let peer = peer.ok_or_else(|| Ending::crowded(PEER_IS_FULL))?;
        if inbound {
            self.greet(link, Token::NONE);
        }
        let linked = Contact { reach: Reach::Linked(link), ..Contact::default() };
        // If both ends dialled at once, ours carries on as a second link: the peer may be using it.
        if let Reach::Dialling(other) = core::mem::replace(self.links.contact(peer), linked).reach {
            self.links[other].phase = Phase::Greeting { dialled: None, inbound: false };
        }
        let heartbeat = (timeout / 4).max(HEARTBEAT_MIN);
        let transport = &self.transports[self.links[link].transport];
        let own_size =
            transport.receive_window().map_or(u32::MAX, |_| self.exchange.limits().segment_size);
        let (scheme, segment_size) = (transport.scheme(), segment_size.min(own_size));
        match dialled.map(|peer| self.exchange.with(|state| state.peer_name(peer))) {
            Some(url) if split_url(url.as_str()).is_ok_and(|(wanted, _)| wanted != scheme) => {
                event!(warn, "fell back to {scheme}:// to reach {url}");
            }
            _ => event!(info, "connected to {name} over {scheme}://"),
        }
        let fresh_until = if dialled.is_some() { self.now } else { self.now + FRESH };
        let session = Session {
            fresh_until,
            peer,
            segment_size,
            heartbeat,
            name_hash: hash(&[name.as_bytes()]),
            incarnation,
        };
        self.links[link].phase = Phase::Open(session);
        self.links[link].last_heard = self.now;
        self.links.arm(self.now + heartbeat.min(self.settings.peer_timeout));
        if !name.as_bytes().is_empty() {
            self.probe_earlier_incarnations(&session);
        }
        Ok(())
    }

    /// Tells the peer why, as far as the connection allows, and ends the link.
    pub(super) fn break_off(&mut self, link: Id<Link>, ending: Ending) {
        if !matches!(self.links[link].phase, Phase::Leaving) {
            self.send_now(link, &Frame::Goodbye(ending.cause));
        }
        self.end_link(link, ending);
    }

    pub(super) fn end_link(&mut self, id: Id<Link>, ending: Ending) {
        let link = self.links.remove(id);
        self.transports[link.transport].close(link.connection);
        self.exchange.with(|state| state.set_link_window(id.get(), 0));
        match link.phase {
            Phase::Greeting { dialled: Some(peer), .. } => {
                self.dial_failed(peer, link.last_heard, ending)
            }
            Phase::Open(Session { peer, .. }) => self.unlink(peer, ending.cause),
            Phase::Greeting { dialled: None, .. } | Phase::Leaving => {}
        }
    }

    pub(super) fn unlink(&mut self, peer: Id<Peer>, cause: Cause) {
        let name = self.exchange.with(|state| state.peer_name(peer));
        event!(info, "disconnected from {name}: {cause}");
        self.remove_fetches_of(peer);
        self.exchange.with(|state| state.unlink_peer(peer, cause));
        self.retry_later(peer, RETRY_FIRST);
    }

    pub(super) fn dial_failed(&mut self, peer: Id<Peer>, began: Instant, ending: Ending) {
        let (url, contact) =
            (self.exchange.with(|state| state.peer_name(peer)), self.links.contact(peer));
        let failures = contact.failures;
        contact.failures = failures.wrapping_add(1);
        let cause = match ending.cause {
            Cause::ConnectionLost(detail) => Cause::Unreachable(detail),
            cause => cause,
        };
        event!(debug, "{url}: {cause}");
        let fallback = self.fallback(url.as_str(), failures.wrapping_add(1));
        if let Some(scheme) = fallback.filter(|_| !self.closing) {
            if failures == 0 {
                event!(warn, "{url}: {cause}; trying {scheme}://");
            }
            return self.retry_later(peer, Duration::ZERO);
        }
        let patience = match ending.outlook {
            Outlook::Hopeless => Duration::ZERO,
            Outlook::Unknown | Outlook::Crowded => self.settings.connect_timeout,
        };
        let is_there = ending.outlook == Outlook::Crowded;
        self.exchange.with(|state| {
            state.dial_failed(peer, (began, self.now), patience, (cause, is_there));
            state.mark_busy(peer);
        });
        self.retry_later(
            peer,
            RETRY_FIRST.saturating_mul(2u32.saturating_pow(failures)).min(RETRY_MAX),
        );
    }

    fn retry_later(&mut self, peer: Id<Peer>, delay: Duration) {
        self.links.contact(peer).reach = Reach::RetryAt(self.now + delay);
        self.links.arm(self.now + delay);
    }

    /// The scheme to try after that many failures, if it is not the URL's own.
    fn fallback(&self, url: &str, failures: u32) -> Option<&'static str> {
        let [from, to] = self.settings.fallback.filter(|_| failures % 2 == 1)?;
        split_url(url).is_ok_and(|(scheme, _)| scheme == from).then_some(to)
    }

    fn connect(&mut self, url: &str, failures: u32) -> Result<(usize, ConnectionId), Ending> {
        if !url.contains(':') {
            return Err(
                Cause::Unreachable(Detail::new("that node has not dialled this one")).into()
            );
        }
        let (scheme, address) = split_url(url)?;
        let scheme = self.fallback(url, failures).unwrap_or(scheme);
        let transport = self.transports.iter().position(|transport| transport.scheme() == scheme);
        let transport = transport.ok_or_else(|| TransportError::unknown_scheme(scheme))?;
        if !self.make_room() {
            return Err(Ending::crowded(NODE_IS_FULL));
        }
        Ok((transport, self.transports[transport].connect(address)?))
    }

    fn add_link(&mut self, transport: usize, connection: ConnectionId, phase: Phase) -> Id<Link> {
        self.links.arm(self.now + self.handshake_timeout());
        self.links.insert(Link {
            transport,
            connection,
            phase,
            last_heard: self.now,
            last_sent: self.now,
        })
    }

    /// Frees a slot if need be, at the cost of the stranger that has been silent for longest, or
    /// else of a link that no channel uses.
    fn make_room(&mut self) -> bool {
        let slots = &self.links.slots;
        if slots.free() > 0 {
            return true;
        }
        let strangers = slots
            .ids()
            .filter(|&id| matches!(slots[id].phase, Phase::Greeting { inbound: true, .. }));
        let oldest = strangers.min_by_key(|&id| slots[id].last_heard);
        let is_idle = |&id: &Id<Link>| {
            matches!(slots[id].phase, Phase::Open(Session { peer, fresh_until, .. })
                if fresh_until <= self.now
                    && self.exchange.with(|state| state.is_idle(peer))
                    && !self.links.fetches.serves(peer))
        };
        match (oldest, slots.ids().find(is_idle)) {
            (Some(stranger), _) => self.end_link(stranger, Cause::PeerSilent.into()),
            (None, Some(idle)) => self.break_off(idle, Cause::LinkEvicted.into()),
            (None, None) => return false,
        }
        true
    }

    /// A restarted peer leaves its old connection dead, and writing to one shows that at once.
    /// The link is not simply dropped, because two live nodes may have been given the same name.
    fn probe_earlier_incarnations(&mut self, new: &Session) {
        for id in self.links.slots.ids() {
            if let Some(Link { phase: Phase::Open(old), .. }) = self.links.slots.get(id)
                && old.name_hash == new.name_hash
                && old.incarnation != new.incarnation
            {
                self.send_now(id, &Frame::Heartbeat);
            }
        }
    }
}
