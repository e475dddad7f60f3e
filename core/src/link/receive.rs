//! Handling what the transports report.

use core::ops::DerefMut;
use core::task::{Context, Poll};

use super::Turn;
use super::dial::Ending;
use super::frame::Frame;
use super::table::{Link, Phase, Session};
use crate::memory::Id;
use crate::shuffle::{Cause, Violation};
use crate::text::Detail;
use crate::transport::{Event, ReceiveBuffer, Transport};

/// Few enough that credit goes back, and readers start, while the sender is still sending.
const EVENTS_PER_TURN: usize = 32;

impl From<Violation> for Ending {
    fn from(Violation(what): Violation) -> Self {
        Cause::Protocol(Detail::new(what)).into()
    }
}

impl<T: DerefMut<Target: Transport>> Turn<'_, T> {
    /// Returns whether events may be left.
    #[inline(never)]
    pub(super) fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        let mut more = false;
        for transport in 0..self.transports.len() {
            more |= (0..EVENTS_PER_TURN).all(|_| self.receive_one(cx, transport).is_ready());
        }
        more
    }

    fn receive_one(&mut self, cx: &mut Context<'_>, transport: usize) -> Poll<()> {
        // Events are large, so this one is looked at where it lies.
        let Poll::Ready((connection, ref mut event)) =
            self.transports[transport].poll(cx, self.now)
        else {
            return Poll::Pending;
        };
        match (self.links.find(transport, connection), event) {
            (_, Event::Opened) => self.opened(transport, connection),
            (None, _) => self.transports[transport].close(connection),
            (Some(link), Event::Received { head, payload }) => {
                self.received(link, head, payload.take());
            }
            (Some(link), Event::NeedsBuffers(wanted)) => {
                let may_borrow = self.transports[transport].receive_window().is_none();
                for _ in 0..*wanted {
                    let Some(builder) =
                        self.exchange.with(|state| state.take_for_link(link.get(), may_borrow))
                    else {
                        break;
                    };
                    self.transports[transport].lend(connection, self.exchange.lend(builder));
                }
            }
            (Some(link), Event::Writable) => {
                if let Phase::Open(session) = self.links[link].phase {
                    self.exchange.with(|state| state.mark_busy(session.peer));
                }
            }
            (Some(link), Event::Failed(error)) => self.end_link(link, (*error).into()),
        }
        Poll::Ready(())
    }

    #[inline(never)]
    fn received(&mut self, link: Id<Link>, head: &[u8], payload: Option<ReceiveBuffer>) {
        // A link's window can only be given back once its payload has been.
        let frame = &Frame::decode(head);
        let payload = payload.filter(|_| matches!(frame, Ok(Frame::Channel(_))));
        match *frame {
            Ok(Frame::Goodbye(cause)) => self.end_link(link, Ending::of_goodbye(cause)),
            Ok(ref frame) => self
                .handle_frame(link, frame, payload)
                .unwrap_or_else(|ending| self.break_off(link, ending)),
            Err(violation) => self.break_off(link, violation.into()),
        };
    }

    fn handle_frame(
        &mut self,
        link: Id<Link>,
        frame: &Frame,
        payload: Option<ReceiveBuffer>,
    ) -> Result<(), Ending> {
        match (self.links[link].phase, frame) {
            (Phase::Leaving, _) => return Ok(()),
            (Phase::Greeting { dialled, .. }, Frame::Hello(hello)) => {
                return self.greeted(link, dialled, hello);
            }
            (Phase::Open(_), Frame::Heartbeat) => {}
            (Phase::Open(Session { peer, segment_size, .. }), Frame::Channel(message)) => {
                if !self.serve_message(peer, segment_size, message)? {
                    let payload = payload.and_then(|buffer| self.exchange.take_back(buffer));
                    self.exchange.with(|state| state.handle_message(peer, message, payload))?;
                }
            }
            _ => return Err(Violation("a hello must come first, and only once").into()),
        }
        self.links[link].last_heard = self.now;
        Ok(())
    }
}
