//! The bytes of an open device.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, ready};
use std::{fmt, mem};

use penstock_core::transport::{ByteStream, TransportError};
use rustix::io::{Errno, retry_on_intr};
use serial2::SerialPort;

/// The core reads single bytes while it looks for the start of a link, so reads are buffered.
const BUFFER_SIZE: usize = 4096;

/// Noise that never stops must not keep the driver from its other connections.
const READS_PER_POLL: u32 = 16;

/// The core's transport owns one clone. The line uses another to pass on readiness and see failures.
#[derive(Clone)]
pub(crate) struct Stream(Arc<Mutex<State>>);

struct State {
    device: SerialPort,
    buffer: Box<[u8]>,
    unread: Range<usize>,
    /// The poller reports only changes, so this stays set until a read finds nothing.
    is_readable: bool,
    reads_left: u32,
    bytes_read: usize,
    failure: Option<TransportError>,
}

impl Stream {
    pub(crate) fn new(device: SerialPort) -> Self {
        Self(Arc::new(Mutex::new(State {
            device,
            buffer: vec![0; BUFFER_SIZE].into(),
            unread: 0..0,
            is_readable: true,
            reads_left: 0,
            bytes_read: 0,
            failure: None,
        })))
    }

    pub(crate) fn note_readable(&self) {
        self.state().is_readable = true;
    }

    /// Allows the reads of one poll.
    pub(crate) fn begin_poll(&self) {
        self.state().reads_left = READS_PER_POLL;
    }

    /// Whether the last poll was cut short, so that no event will announce what is left.
    pub(crate) fn has_yielded(&self) -> bool {
        self.state().reads_left == 0
    }

    /// How many bytes have been read since the last call.
    pub(crate) fn take_bytes_read(&self) -> usize {
        mem::take(&mut self.state().bytes_read)
    }

    /// The error with which the device has failed, if it has.
    pub(crate) fn failure(&self) -> Option<TransportError> {
        self.state().failure
    }

    /// Reads and drops what has arrived, which also shows whether the device has gone.
    pub(crate) fn skip_input(&self) {
        let mut state = self.state();
        state.unread = 0..0;
        while let Poll::Ready(Ok(())) = state.fill() {
            state.unread = 0..0;
        }
    }

    /// Closing a device blocks until its output has left, unless that is discarded first.
    pub(crate) fn discard_output(&self) {
        // Only a device that has gone refuses, and that has no output to wait for.
        let _ = self.state().device.discard_output_buffer();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn fill(&mut self) -> Poll<Result<(), TransportError>> {
        if let Some(failure) = self.failure {
            return Poll::Ready(Err(failure));
        }
        if !self.is_readable || self.reads_left == 0 {
            return Poll::Pending;
        }
        self.reads_left -= 1;
        match retry_on_intr(|| rustix::io::read(&self.device, &mut self.buffer[..])) {
            Ok(0) => Poll::Ready(Err(self.fail("it was unplugged or hung up"))),
            Ok(len) => {
                self.unread = 0..len;
                self.bytes_read = self.bytes_read.saturating_add(len);
                Poll::Ready(Ok(()))
            }
            Err(Errno::AGAIN) => {
                self.is_readable = false;
                Poll::Pending
            }
            Err(error) => Poll::Ready(Err(self.fail(error))),
        }
    }

    fn fail(&mut self, cause: impl fmt::Display) -> TransportError {
        *self.failure.insert(TransportError::new(format_args!("the port has gone: {cause}")))
    }
}

impl ByteStream for Stream {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        let mut state = self.state();
        if state.unread.is_empty() {
            ready!(state.fill())?;
        }
        let len = state.unread.len().min(slices[0].len());
        slices[0][..len].copy_from_slice(&state.buffer[state.unread.start..][..len]);
        state.unread.start += len;
        Poll::Ready(Ok(len))
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        let mut state = self.state();
        match retry_on_intr(|| rustix::io::write(&state.device, slices[0])) {
            Ok(0) | Err(Errno::AGAIN) => Poll::Pending,
            Ok(len) => Poll::Ready(Ok(len)),
            Err(error) => Poll::Ready(Err(state.fail(error))),
        }
    }
}
