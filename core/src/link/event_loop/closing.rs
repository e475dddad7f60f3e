//! Ending links, and closing their connections.

use core::mem;
use core::ops::DerefMut;
use core::time::Duration;

use super::{EventLoop, Io};
use crate::link::connections::{Connection, Role};
use crate::link::ending::Ending;
use crate::shuffle::Cause;
use crate::text::IS_COMPACT;
use crate::time::Instant;
use crate::trace::event;
use crate::transport::Transport;

/// How long a transport may take to close a connection, and how often it is asked meanwhile.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const CLOSE_POLL: Duration = Duration::from_millis(1);

impl EventLoop {
    /// Says goodbye on a link of a closing node, which then waits for its peer to close.
    #[inline(never)]
    pub(super) fn say_goodbye_and_wait<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        peer: u32,
    ) {
        self.say_goodbye(io, slot, &Cause::NodeClosed);
        self.connections[slot].role = Role::Unassigned;
        self.unlink(peer, &Cause::NodeClosed, io.now());
    }

    /// Tells the peer why, as far as the connection allows, and ends the link.
    pub(super) fn break_off<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        ending: &Ending,
    ) {
        self.say_goodbye(io, slot, &ending.cause);
        self.end(io, slot, ending);
    }

    #[inline(never)]
    pub(super) fn end<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
        ending: &Ending,
    ) {
        let connection = &mut self.connections[slot];
        let last_heard = connection.link.last_heard();
        let role = mem::replace(&mut connection.role, Role::Closing(io.now() + CLOSE_TIMEOUT));
        self.continue_closing(io, slot);
        match role {
            Role::Dialled(peer) => self.handle_dial_failed(peer, ending, last_heard, io.now()),
            Role::Linked(linked) => self.unlink(linked.peer, &ending.cause, io.now()),
            Role::Unassigned | Role::Closing(_) => {}
        }
    }

    /// Frees the connection's slot and its segments, once its transport has closed it.
    pub(super) fn continue_closing<T: DerefMut<Target: Transport>>(
        &mut self,
        io: &mut Io<'_, '_, T>,
        slot: u32,
    ) {
        let Connection { socket, link_slot, role, .. } = self.connections[slot];
        let has_time = !IS_COMPACT && matches!(role, Role::Closing(until) if io.now() < until);
        if !has_time {
            io.close(socket);
        } else if io.transports[socket.transport].poll_close(socket.id).is_pending() {
            return self.arm(io.now() + CLOSE_POLL);
        }
        self.connections.remove(slot);
        if io.transports[socket.transport].receive_window().is_some() {
            self.parts.set_link_window(link_slot, 0);
        }
        self.parts.receive_pool().release_link(link_slot);
    }

    fn unlink(&mut self, peer: u32, cause: &Cause, now: Instant) {
        event!(
            info,
            "disconnected from {}: {cause}",
            self.parts.peers().with(|peers| peers.name(peer))
        );
        self.parts.peers().with(|peers| peers.unlink(peer));
        self.multiplexer.handle_link_lost(&self.parts, peer, cause);
        let retry = self.dialer.handle_unlinked(peer, now);
        self.arm(retry);
    }
}
