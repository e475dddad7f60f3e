//! The links' timers: heartbeats, silence, and the next try at dialling.

use core::ops::DerefMut;
use core::time::Duration;

use super::Turn;
use super::frame::Frame;
use super::table::{Link, Phase, Reach};
use crate::memory::Id;
use crate::shuffle::Cause;
use crate::text::Detail;
use crate::transport::Transport;

/// One try at connecting gets no longer, so that the next can resolve the name afresh.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

impl<T: DerefMut<Target: Transport>> Turn<'_, T> {
    pub(super) fn handshake_timeout(&self) -> Duration {
        let patience = self.settings.connect_timeout.max(Duration::from_millis(100));
        HANDSHAKE_TIMEOUT.min(patience).min(self.settings.peer_timeout)
    }

    /// While there are `unread` events, a peer may only seem silent because we are behind.
    #[inline(never)]
    pub(super) fn run_timers(&mut self, unread: bool) {
        if !self.links.disarm_if_due(self.now) {
            return;
        }
        for link in self.links.slots.ids() {
            if self.links.slots.get(link).is_some() {
                self.check_link(link, unread);
            }
        }
        for peer in Id::each(0..self.links.contacts.len() as u32) {
            match self.links.contact(peer).reach {
                Reach::Idle => {}
                Reach::RetryAt(due) if due > self.now && !self.closing => self.links.arm(due),
                Reach::RetryAt(_) => self.exchange.with(|state| state.mark_busy(peer)),
                _ if self.closing => self.exchange.with(|state| state.mark_busy(peer)),
                Reach::Dialling(_) | Reach::Linked(_) => {}
            }
        }
    }

    fn check_link(&mut self, link: Id<Link>, unread: bool) {
        let Link { phase, last_heard, last_sent, .. } = self.links[link];
        let (timeout, cause) = match phase {
            Phase::Greeting { .. } if self.closing => {
                return self.end_link(link, Cause::NodeClosed.into());
            }
            Phase::Greeting { .. } => {
                (self.handshake_timeout(), Cause::Unreachable(Detail::new("there was no answer")))
            }
            Phase::Open(_) | Phase::Leaving => (self.settings.peer_timeout, Cause::PeerSilent),
        };
        let deadline = last_heard + timeout.saturating_mul(if unread { 2 } else { 1 });
        if deadline <= self.now {
            return self.end_link(link, cause.into());
        }
        self.links.arm(last_heard + timeout);
        if let Phase::Open(session) = phase {
            if last_sent + session.heartbeat <= self.now {
                self.send_now(link, &Frame::Heartbeat);
            }
            self.links.arm(self.links[link].last_sent + session.heartbeat);
        }
    }
}
