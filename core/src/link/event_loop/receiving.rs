//! Passing the transports' events to the links, and their frames to the channels.

use core::ops::DerefMut;
use core::task::Poll;

use super::{EventLoop, Io};
use crate::link::connections::{Linked, Role, Socket};
use crate::link::ending::Ending;
use crate::link::frame::Frame;
use crate::link::state::Received;
use crate::shuffle::Cause;
use crate::trace::event;
use crate::transport::{Event, ReceiveBuffer, Transport};

/// The most events that one turn takes from a transport. They are so few that credit goes back, and
/// readers start, while the sender is still sending.
const EVENTS_PER_TURN: usize = 32;

impl EventLoop {
    /// Returns whether events may be left.
    #[inline(never)]
    pub(super) fn receive<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
    ) -> bool {
        let mut has_more = false;
        for transport in 0..io.transports.len() {
            has_more |= (0..EVENTS_PER_TURN).all(|_| self.receive_one(io, transport).is_ready());
        }
        has_more
    }

    fn receive_one<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        transport: usize,
    ) -> Poll<()> {
        // An event is large, so it is looked at where it lies.
        let Poll::Ready((id, ref mut event)) =
            io.transports[transport].poll(io.catalog.cx, io.catalog.now)
        else {
            return Poll::Pending;
        };
        let socket = Socket { transport, id };
        match (self.connections.find(socket), event) {
            (slot, Event::Opened) => self.handle_opened(io, socket, slot),
            (None, _) => io.close(socket),
            (Some(slot), Event::Received { head, payload }) => {
                self.handle_received(io, slot, head, payload.take())
            }
            (Some(slot), Event::NeedsBuffers(wanted)) => {
                let transport = &mut io.transports[transport];
                let borrower = transport.receive_window().is_none().then_some(self.number);
                let link_slot = self.connections[slot].link_slot;
                for builder in
                    (0..*wanted).map_while(|_| self.parts.take_for_link(link_slot, borrower))
                {
                    transport.lend(id, ReceiveBuffer::new(builder, self.buffer_owner.clone()));
                }
            }
            (Some(slot), Event::Writable) => {
                if let Role::Linked(linked) = self.connections[slot].role {
                    self.dialer.mark_busy(linked.peer);
                }
            }
            (Some(slot), Event::Failed(error)) => {
                let ending = Ending::from(*error);
                // A serial line cannot be closed, so the peer would otherwise wait out its timeout.
                if error.is_damage() {
                    self.say_goodbye(io, slot, &ending.cause);
                }
                self.end(io, slot, &ending);
            }
        }
        Poll::Ready(())
    }

    #[inline(never)]
    fn handle_received<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        head: &[u8],
        payload: Option<ReceiveBuffer>,
    ) {
        let handled = match &Frame::decode(head) {
            Ok(frame) => self.handle_frame(io, slot, frame, payload),
            Err(violation) => {
                // A link's window can be given back only once its payload has been.
                drop(payload);
                Err((*violation).into())
            }
        };
        if let Err(ending) = handled {
            self.break_off(io, slot, &ending);
        }
    }

    fn handle_frame<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        frame: &Frame<'_>,
        payload: Option<ReceiveBuffer>,
    ) -> Result<(), Ending> {
        let payload = payload.filter(|_| matches!(frame, Frame::FromProducer(..)));
        let link = &mut self.connections[slot].link;
        let received = link.handle_frame(frame, &self.settings, io.now());
        let received = received.inspect_err(|ending| self.note_refusal(ending))?;
        match (received, frame, self.connections[slot].role) {
            (Received::Goodbye(ending), ..) => self.end(io, slot, &ending),
            (Received::Greeted, Frame::Hello(hello), _) => self.handle_greeted(io, slot, hello)?,
            (
                Received::ForChannel,
                Frame::FromConsumer(name, message),
                Role::Linked(Linked { peer, .. }),
            ) => {
                let may_send = self.multiplexer.handle_from_consumer(
                    &self.parts,
                    peer,
                    *name,
                    message,
                    &mut io.catalog,
                )?;
                if may_send {
                    self.dialer.mark_busy(peer);
                }
            }
            (
                Received::ForChannel,
                Frame::FromProducer(name, message),
                Role::Linked(Linked { peer, .. }),
            ) => {
                let mut payload =
                    payload.and_then(|buffer| buffer.into_builder(&self.buffer_owner));
                let handled = self.multiplexer.handle_from_producer(
                    &self.parts,
                    peer,
                    *name,
                    message,
                    &mut payload,
                );
                if let Some(unused) = payload {
                    self.parts.release(unused.into_segment());
                }
                handled?;
            }
            _ => {}
        }
        Ok(())
    }

    fn note_refusal(&mut self, ending: &Ending) {
        if matches!(ending.cause, Cause::WrongToken) {
            self.wrong_tokens = self.wrong_tokens.wrapping_add(1);
            // A warning for each would let strangers fill whatever takes the warnings.
            if self.wrong_tokens.is_power_of_two() {
                event!(warn, "refused a wrong cluster token ({} so far)", self.wrong_tokens);
            }
        }
    }
}
