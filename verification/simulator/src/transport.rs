//! The transport for `sim://HOST`.

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::{fmt, mem};

use penstock_core::transport::{
    ConnectionId, Event, Framer, Payload, ReceiveBuffer, TransportError,
};
use penstock_core::{Instant, Transport};

use crate::{Network, Stream};

/// One node's connections on a [`Network`]. They are framed just as TCP's are.
#[derive(Debug)]
pub struct SimTransport {
    network: Network,
    host: String,
    listening: Vec<String>,
    connections: BTreeMap<u32, Connection>,
    connections_made: u32,
    /// Where polling starts, so that a busy connection starves no other.
    turn: u32,
}

#[derive(Debug)]
struct Connection {
    stream: Stream,
    framer: Framer,
    announced: bool,
}

impl SimTransport {
    pub(crate) fn new(network: Network, host: String) -> Self {
        let (listening, connections) = Default::default();
        Self { network, host, listening, connections, connections_made: 0, turn: 0 }
    }

    fn add(&mut self, stream: Stream) -> ConnectionId {
        self.connections_made += 1;
        let connection = Connection { stream, framer: Framer::default(), announced: false };
        self.connections.insert(self.connections_made, connection);
        ConnectionId(self.connections_made)
    }

    fn with(&mut self, id: ConnectionId, work: impl FnOnce(&mut Connection)) {
        self.connections.get_mut(&id.0).map(work);
    }

    fn poll_range(&mut self, ids: impl std::ops::RangeBounds<u32>) -> Option<(u32, Event)> {
        self.connections.range_mut(ids).find_map(|(&id, connection)| {
            if !mem::replace(&mut connection.announced, true) {
                return Some((id, Event::Opened));
            }
            let Poll::Ready(event) = connection.framer.poll(&mut connection.stream) else {
                return None;
            };
            Some((id, event))
        })
    }
}

impl Transport for SimTransport {
    fn scheme(&self) -> &str {
        "sim"
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        if !self.network.listen(address) {
            return Err(TransportError::new("the address is in use"));
        }
        self.listening.push(address.to_owned());
        bound.write_str(address).map_err(TransportError::new)
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        self.network.dial(&self.host, address).map(|stream| self.add(stream))
    }

    fn poll(&mut self, cx: &mut Context<'_>, _: Instant) -> Poll<(ConnectionId, Event)> {
        self.network.wake_on_change(cx.waker());
        while let Some(stream) = self.listening.iter().find_map(|host| self.network.accept(host)) {
            self.add(stream);
        }
        let turn = self.turn;
        let Some((id, event)) = self.poll_range(turn..).or_else(|| self.poll_range(..turn)) else {
            return Poll::Pending;
        };
        self.turn = id + 1;
        Poll::Ready((ConnectionId(id), event))
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        self.with(connection, |it| it.framer.lend(buffer));
    }

    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool {
        self.connections.get(&connection.0).is_some_and(|it| it.framer.can_send(head_len))
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        self.with(connection, |it| it.framer.send(head, payload));
    }

    fn flush(&mut self, connection: ConnectionId) {
        self.with(connection, |it| it.framer.flush(&mut it.stream));
    }

    fn close(&mut self, connection: ConnectionId) {
        self.connections.remove(&connection.0);
    }
}

impl Drop for SimTransport {
    fn drop(&mut self) {
        self.listening.iter().for_each(|host| self.network.stop_listening(host));
    }
}
