//! The trait that a transport implements, and the events that it reports.

use core::fmt;
use core::ops::RangeInclusive;
use core::task::{Context, Poll};

use super::error::TransportError;
use super::frame::{Head, Payload};
use crate::memory::{ReceiveBuffer, SegmentArea};
use crate::time::Instant;

/// A transport's name for one of its connections. It may be reused once that one is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ConnectionId(pub u32);

/// Something that happened on a connection.
#[derive(Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there is no heap to box it on")]
pub enum Event {
    /// A connection can carry frames: one that was dialled, or one that has come in.
    Opened,
    /// A frame has arrived.
    Received {
        /// Its head.
        head: Head,
        /// Its payload, if it had one, in a buffer that was lent.
        payload: Option<ReceiveBuffer>,
    },
    /// The connection could use this many more buffers. It may get fewer, but if it holds none it
    /// gets at least one.
    NeedsBuffers(usize),
    /// [`Transport::can_send`] was false and may now be true.
    Writable,
    /// The connection has failed, or could not be made. [`Transport::close`] follows.
    Failed(TransportError),
}

/// What a transport can tell of its connections without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Readiness {
    /// Something has arrived, or there is room again. Poll now.
    Ready,
    /// There is no news. A poll that the [deadline](Transport::deadline) asks for can wait a few
    /// microseconds longer.
    Idle,
    /// Only a poll can tell.
    Unknown,
}

/// Carries frames for one URL scheme. No call may block.
///
/// An address is what follows `scheme://` in a URL. Calls that name a connection which has failed
/// must be harmless: the driver learns of that only from the next [`poll`](Self::poll).
pub trait Transport {
    /// The URL scheme that this transport serves, such as `tcp`.
    fn scheme(&self) -> &str;

    /// Gives the memory that every payload and lent buffer will be in.
    ///
    /// Called once, before the first [`connect`](Self::connect) or [`poll`](Self::poll). A transport
    /// that keeps anything of `segments` must refuse a second call.
    fn attach(&mut self, segments: SegmentArea) -> Result<(), TransportError> {
        let _ = segments;
        Ok(())
    }

    /// For a transport that must post its receives ahead: the fewest buffers that a connection can
    /// work with, and the most that it has use for.
    ///
    /// A number in that range is then set aside for each connection as it opens. It is lent that
    /// many whenever it asks and never more, and no payload is larger than one of them.
    fn receive_window(&self) -> Option<RangeInclusive<u32>> {
        None
    }

    /// Starts accepting connections, and writes the address that peers can dial to `bound`.
    ///
    /// This is called while a node is set up, so it alone may block.
    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError>;

    /// Starts one try at connecting, which ends in [`Event::Opened`] or [`Event::Failed`].
    /// The driver times it out and retries.
    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError>;

    /// The next event. After `Pending`, one of three things announces another: the waker, the
    /// [`os_handle`](Self::os_handle), or the [`deadline`](Self::deadline).
    fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)>;

    /// Lends a buffer, in answer to [`Event::NeedsBuffers`].
    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer);

    /// Whether a frame with a head of `head_len` bytes, and a payload, can be queued. It must be
    /// true of a connection that has just opened.
    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool;

    /// Queues a frame that [`can_send`](Self::can_send) has just allowed.
    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>);

    /// Starts sending what is queued.
    fn flush(&mut self, connection: ConnectionId);

    /// Closes the connection and drops every buffer that it holds. It yields no more events.
    ///
    /// A frame that was just flushed may tell the peer why, and should still get there.
    fn close(&mut self, connection: ConnectionId);

    /// As [`close`](Self::close), for a transport whose last frames need time to leave.
    ///
    /// The connection yields no more events, but keeps its id and its buffers while this is
    /// `Pending`. The driver calls it again about every millisecond, and after a second calls
    /// `close` instead. With the `compact` feature, the driver only ever calls `close`.
    fn poll_close(&mut self, connection: ConnectionId) -> Poll<()> {
        self.close(connection);
        Poll::Ready(())
    }

    /// Looks for news without a system call, for a caller that spins between two polls.
    ///
    /// A transport that has no connections should answer [`Readiness::Idle`], or it keeps its node
    /// from spinning on the others.
    fn readiness(&self) -> Readiness {
        Readiness::Unknown
    }

    /// A file descriptor that becomes readable when there may be an event.
    fn os_handle(&self) -> Option<core::ffi::c_int> {
        None
    }

    /// When to poll again even if nothing else happens.
    fn deadline(&self) -> Option<Instant> {
        None
    }
}
