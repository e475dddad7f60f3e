//! The few bytes that lie between a driver, which is polled, and a stream, which is awaited.
//!
//! An async read or write cannot be begun afresh at each poll, since dropping it may cancel a
//! transfer. So each direction has a future that stays alive, and hands its bytes over here.
//! Those futures and the driver are polled by one task, and so leave no wakers with each other.

use core::cell::RefCell;
use core::future::poll_fn;
use core::mem;
use core::task::Poll;

use embedded_io_async::{Error, Read, Write};
use heapless::Vec;

use crate::transport::{ByteStream, TransportError};

const CHUNK: usize = 64;

#[derive(Default)]
pub(super) struct Pipe(RefCell<State>);

#[derive(Default)]
struct State {
    /// The last chunk that was read from the stream, and how much of it the driver has taken.
    incoming: Vec<u8, CHUNK>,
    taken: usize,
    outgoing: Vec<u8, CHUNK>,
    /// Whether the driver has more to send than `outgoing` had room for.
    has_more: bool,
    error: Option<TransportError>,
    must_reconnect: bool,
    /// Whether the driver has done something that the stream's futures may be waiting for.
    has_news: bool,
}

impl Pipe {
    /// Passes on what is read, until the stream fails.
    pub(super) async fn fill_from(&self, mut reader: impl Read) -> TransportError {
        let mut chunk = [0; CHUNK];
        loop {
            self.wait_until(|state| state.taken == state.incoming.len()).await;
            match reader.read(&mut chunk).await {
                Ok(0) => return TransportError::new("the peer closed the connection"),
                Ok(len) => {
                    let mut state = self.0.borrow_mut();
                    state.incoming = chunk.iter().copied().take(len).collect();
                    state.taken = 0;
                }
                Err(error) => return TransportError::new(error.kind()),
            }
        }
    }

    /// Writes what the driver sends, until the stream fails.
    pub(super) async fn drain_to(&self, mut writer: impl Write) -> TransportError {
        loop {
            self.wait_until(|state| !state.outgoing.is_empty()).await;
            let chunk = mem::take(&mut self.0.borrow_mut().outgoing);
            let mut written = writer.write_all(&chunk).await;
            // Flushing a socket waits for the peer, so it is left until there is nothing to send.
            if written.is_ok() && !self.0.borrow().has_more {
                written = writer.flush().await;
            }
            if let Err(error) = written {
                return TransportError::new(error.kind());
            }
        }
    }

    /// Has the driver's link fail, once it has taken what was read.
    pub(super) fn fail(&self, error: TransportError) {
        self.0.borrow_mut().error = Some(error);
    }

    /// Drops every byte, and asks for another connection.
    pub(super) fn disconnect(&self) {
        *self.0.borrow_mut() = State { must_reconnect: true, has_news: true, ..State::default() };
    }

    pub(super) fn take_must_reconnect(&self) -> bool {
        mem::take(&mut self.0.borrow_mut().must_reconnect)
    }

    pub(super) fn take_has_news(&self) -> bool {
        mem::take(&mut self.0.borrow_mut().has_news)
    }

    fn wait_until(&self, holds: fn(&State) -> bool) -> impl Future<Output = ()> {
        poll_fn(move |_| if holds(&self.0.borrow()) { Poll::Ready(()) } else { Poll::Pending })
    }
}

impl ByteStream for &Pipe {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        let state = &mut *self.0.borrow_mut();
        let unread = &state.incoming[state.taken..];
        if unread.is_empty() {
            return state.error.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        }
        let len = unread.len().min(slices[0].len());
        slices[0][..len].copy_from_slice(&unread[..len]);
        state.taken += len;
        state.has_news = true;
        Poll::Ready(Ok(len))
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        let state = &mut *self.0.borrow_mut();
        let len = slices[0].len().min(CHUNK - state.outgoing.len());
        state.outgoing.extend(slices[0][..len].iter().copied());
        state.has_more = len == 0;
        state.has_news |= len > 0;
        if len == 0 { Poll::Pending } else { Poll::Ready(Ok(len)) }
    }
}
