//! One connection, from the lookup of its name to its frames.

use std::collections::VecDeque;
use std::sync::mpsc::TryRecvError;
use std::task::{Poll, ready};
use std::{io, mem, vec};

use mio::{Registry, Token};
use penstock_core::transport::{Event, Framer, TransportError};
use socket2::SockAddr;

use crate::resolve::Lookup;
use crate::socket::Socket;
#[cfg(feature = "tls")]
use crate::tls::{Encrypted, Session};

pub(crate) struct Connection {
    stage: Stage,
    pub(crate) framer: Box<Framer>,
    #[cfg(feature = "tls")]
    session: Option<Session>,
    /// Whether it is in the transport's ready queue.
    queued: bool,
}

enum Stage {
    Resolving(Lookup),
    /// The iterator has the addresses to try if this socket fails.
    Connecting(Socket, vec::IntoIter<SockAddr>),
    Open(Socket),
    Failed,
}

impl Connection {
    pub(crate) fn dialled(lookup: Lookup) -> Self {
        Self::new(Stage::Resolving(lookup))
    }

    pub(crate) fn accepted(
        stream: socket2::Socket,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let socket = Socket::new(stream, registry, token)?;
        Ok(Self::new(Stage::Connecting(socket, vec::IntoIter::default())))
    }

    fn new(stage: Stage) -> Self {
        Self {
            stage,
            framer: Box::default(),
            #[cfg(feature = "tls")]
            session: None,
            queued: false,
        }
    }

    #[cfg(feature = "tls")]
    pub(crate) fn in_session(self, session: Option<Session>) -> Self {
        Self { session, ..self }
    }

    pub(crate) fn enqueue(&mut self, index: usize, ready: &mut VecDeque<usize>) {
        if !mem::replace(&mut self.queued, true) {
            ready.push_back(index);
        }
    }

    pub(crate) fn note(&mut self, event: &mio::event::Event) {
        if let Stage::Connecting(socket, _) | Stage::Open(socket) = &mut self.stage {
            socket.note(event);
        }
    }

    /// Whether it is open and has room to write. A sweep could then tell nothing that a read does not.
    pub(crate) fn waits_only_to_read(&self) -> bool {
        matches!(&self.stage, Stage::Open(socket) if socket.is_writable())
    }

    pub(crate) fn assume_readable(&mut self) {
        if let Stage::Open(socket) = &mut self.stage {
            socket.assume_readable();
        }
    }

    /// Call this for a connection that has just left the ready queue.
    pub(crate) fn poll(&mut self, registry: &Registry, token: Token) -> Poll<Event> {
        self.queued = false;
        match &mut self.stage {
            #[cfg(feature = "tls")]
            Stage::Open(socket) if let Some(session) = &mut self.session => {
                self.framer.poll(&mut Encrypted(session, socket))
            }
            Stage::Open(socket) => self.framer.poll(socket),
            Stage::Failed => Poll::Pending,
            _ => Poll::Ready(match ready!(self.establish(registry, token)) {
                Ok(()) => Event::Opened,
                Err(error) => Event::Failed(TransportError::new(error)),
            }),
        }
    }

    pub(crate) fn can_send(&self, head_len: usize) -> bool {
        matches!(self.stage, Stage::Open(_)) && self.framer.can_send(head_len)
    }

    pub(crate) fn flush(&mut self) {
        match &mut self.stage {
            #[cfg(feature = "tls")]
            Stage::Open(socket) if let Some(session) = &mut self.session => {
                self.framer.flush(&mut Encrypted(session, socket))
            }
            Stage::Open(socket) => self.framer.flush(socket),
            _ => {}
        }
    }

    pub(crate) fn close(self, registry: &Registry) {
        if let Stage::Connecting(socket, _) | Stage::Open(socket) = self.stage {
            socket.close(registry);
        }
    }

    fn establish(&mut self, registry: &Registry, token: Token) -> Poll<io::Result<()>> {
        let (mut error, mut addresses) = match mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Resolving(lookup) => match lookup.try_recv() {
                Ok(found) => (io::Error::other("the name has no address"), found?.into_iter()),
                Err(TryRecvError::Disconnected) => {
                    return Poll::Ready(Err(io::Error::other("the resolver panicked")));
                }
                Err(TryRecvError::Empty) => {
                    self.stage = Stage::Resolving(lookup);
                    return Poll::Pending;
                }
            },
            Stage::Connecting(socket, others) => match socket.poll_connected() {
                Poll::Ready(Ok(())) => {
                    self.stage = Stage::Open(socket);
                    return Poll::Ready(Ok(()));
                }
                Poll::Ready(Err(error)) => {
                    socket.close(registry);
                    (error, others)
                }
                Poll::Pending => {
                    self.stage = Stage::Connecting(socket, others);
                    return Poll::Pending;
                }
            },
            Stage::Open(_) | Stage::Failed => unreachable!("already established"),
        };
        while let Some(address) = addresses.next() {
            match Socket::connect(&address, registry, token) {
                Ok(socket) => {
                    self.stage = Stage::Connecting(socket, addresses);
                    return Poll::Pending;
                }
                Err(refusal) => error = refusal,
            }
        }
        Poll::Ready(Err(error))
    }
}
