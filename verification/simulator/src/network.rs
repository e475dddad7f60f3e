//! Byte streams between named hosts, and what can go wrong with them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use penstock_core::transport::{ByteStream, TransportError};

use crate::{SimTransport, lock};

/// What one direction of a connection holds before it pushes back.
const PIPE_CAPACITY: usize = 64 << 10;

/// Connections between hosts, in memory. Clones share the network.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// For each listening host, the wires that it has yet to accept.
    listeners: BTreeMap<String, VecDeque<u64>>,
    wires: BTreeMap<u64, Wire>,
    wires_made: u64,
    piece_max: Option<usize>,
    changes: u64,
    wakers: Vec<Waker>,
}

/// Each array has the dialling end first.
struct Wire {
    hosts: [String; 2],
    inboxes: [VecDeque<u8>; 2],
    closed: [bool; 2],
    health: Health,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Sound,
    Silent,
    Cut,
}

impl Network {
    /// A network with no hosts.
    pub fn new() -> Self {
        Self::default()
    }

    /// A transport for a node on `host`.
    pub fn transport(&self, host: &str) -> SimTransport {
        SimTransport::new(self.clone(), host.to_owned())
    }

    /// Connects to a listening host, for a test that plays a peer by hand.
    pub fn dial(&self, from: &str, to: &str) -> Result<Stream, TransportError> {
        self.with(|state| {
            let backlog = state.listeners.get_mut(to).ok_or(TransportError::new("refused"))?;
            let wire = state.wires_made;
            backlog.push_back(wire);
            let hosts = [from.to_owned(), to.to_owned()];
            let (inboxes, closed) = Default::default();
            state.wires.insert(wire, Wire { hosts, inboxes, closed, health: Health::Sound });
            state.wires_made += 1;
            state.changes += 1;
            Ok(Stream { network: self.clone(), wire, end: 0 })
        })
    }

    /// Lets no read or write move more than `bytes`, which must be at least 1.
    pub fn limit_pieces(&self, bytes: usize) {
        self.with(|state| state.piece_max = Some(bytes));
    }

    /// Resets the connections between two hosts. What was in flight is lost.
    pub fn cut(&self, one: &str, other: &str) {
        self.harm(one, other, Health::Cut);
    }

    /// Makes the connections between two hosts deliver nothing more, and tell nobody.
    pub fn silence(&self, one: &str, other: &str) {
        self.harm(one, other, Health::Silent);
    }

    /// Makes silent connections deliver again, so that the silence was only a delay.
    pub fn heal(&self) {
        self.with(|state| {
            let silent = state.wires.values_mut().filter(|wire| wire.health == Health::Silent);
            state.changes += silent.map(|wire| wire.health = Health::Sound).count() as u64;
        });
    }

    /// How many connections have ever been made.
    pub fn connections_made(&self) -> u64 {
        self.with(|state| state.wires_made)
    }

    /// Lets a test play `host` itself. Returns false if that is listened on already.
    pub fn listen(&self, host: &str) -> bool {
        self.with(|state| {
            let vacant = !state.listeners.contains_key(host);
            state.listeners.entry(host.to_owned()).or_default();
            vacant
        })
    }

    pub(crate) fn stop_listening(&self, host: &str) {
        while self.accept(host).is_some() {}
        self.with(|state| state.listeners.remove(host));
    }

    /// The next connection that was dialled to a host which is [listened on](Self::listen).
    pub fn accept(&self, host: &str) -> Option<Stream> {
        let wire = self.with(|state| state.listeners.get_mut(host)?.pop_front())?;
        Some(Stream { network: self.clone(), wire, end: 1 })
    }

    pub(crate) fn wake_on_change(&self, waker: &Waker) {
        self.with(|state| {
            if !state.wakers.iter().any(|known| known.will_wake(waker)) {
                state.wakers.push(waker.clone());
            }
        });
    }

    fn harm(&self, one: &str, other: &str, health: Health) {
        self.with(|state| {
            let between = |wire: &&mut Wire| {
                wire.health != Health::Cut
                    && (wire.hosts == [one, other] || wire.hosts == [other, one])
            };
            state.wires.values_mut().filter(between).for_each(|wire| wire.health = health);
            state.changes += 1;
        });
    }

    fn with<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let mut state = lock(&self.0);
        let before = state.changes;
        let result = work(&mut state);
        let woken = if state.changes == before { Vec::new() } else { state.wakers.split_off(0) };
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        result
    }
}

/// One end of a connection. Dropping it closes the connection.
pub struct Stream {
    network: Network,
    wire: u64,
    end: usize,
}

impl Stream {
    /// Runs `transfer` with the most bytes that it may move.
    fn transfer(
        &self,
        transfer: impl FnOnce(&mut Wire, usize) -> Poll<Result<usize, TransportError>>,
    ) -> Poll<Result<usize, TransportError>> {
        self.network.with(|state| {
            let wire = state.wires.get_mut(&self.wire).expect("a wire outlives its ends");
            if wire.health == Health::Cut {
                return Poll::Ready(Err(TransportError::new("reset")));
            }
            let moved = transfer(wire, state.piece_max.unwrap_or(usize::MAX));
            state.changes += u64::from(matches!(moved, Poll::Ready(Ok(1..))));
            moved
        })
    }
}

impl ByteStream for Stream {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        self.transfer(|wire, piece_max| {
            let inbox = &mut wire.inboxes[self.end];
            if wire.health == Health::Silent || (inbox.is_empty() && !wire.closed[1 - self.end]) {
                return Poll::Pending;
            }
            let len = inbox.len().min(piece_max);
            let mut left = len;
            for slice in slices {
                let share = left.min(slice.len());
                inbox.read_exact(&mut slice[..share]).expect("that many bytes are queued");
                left -= share;
            }
            Poll::Ready(Ok(len - left))
        })
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        self.transfer(|wire, piece_max| {
            if wire.closed[1 - self.end] && wire.health == Health::Sound {
                return Poll::Ready(Err(TransportError::new("broken pipe")));
            }
            let inbox = &mut wire.inboxes[1 - self.end];
            let before = inbox.len();
            inbox.extend(
                slices.iter().copied().flatten().take(piece_max.min(PIPE_CAPACITY - before)),
            );
            match inbox.len() - before {
                0 => Poll::Pending,
                written => Poll::Ready(Ok(written)),
            }
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.with(|state| {
            let wire = state.wires.get_mut(&self.wire).expect("a wire outlives its ends");
            wire.closed[self.end] = true;
            if wire.closed == [true; 2] {
                state.wires.remove(&self.wire);
            }
            state.changes += 1;
        });
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("wire", &self.wire).finish_non_exhaustive()
    }
}
