//! The descriptor that a caller's own event loop waits on.
//!
//! It cannot be the seat's poller, because whoever sits down would take the events off that before
//! the loop had seen them. So it watches that poller, and has a bell of its own.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Token};

use super::bell::Bell;

pub(super) struct Lookout {
    poll: mio::Poll,
    events: Events,
    pub(super) bell: Arc<Bell>,
    /// Watched only once there is an event loop, since that adds to the cost of every event.
    unwatched: Option<RawFd>,
}

impl Lookout {
    pub(super) fn new(poller: RawFd) -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let bell = Arc::new(Bell::new(mio::Waker::new(poll.registry(), Token(1))?));
        Ok(Self { poll, events: Events::with_capacity(2), bell, unwatched: Some(poller) })
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.poll.as_raw_fd()
    }

    /// Forgets what it has seen, so that only what happens from now on makes it readable.
    pub(super) fn rearm(&mut self) -> io::Result<()> {
        if let Some(poller) = self.unwatched {
            self.poll.registry().register(&mut SourceFd(&poller), Token(0), Interest::READABLE)?;
            self.unwatched = None;
        }
        self.poll.poll(&mut self.events, Some(Duration::ZERO))
    }
}
