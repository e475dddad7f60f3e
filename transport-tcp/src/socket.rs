//! A socket as a `ByteStream`, which remembers when a system call would be in vain.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::AsRawFd;
use std::task::{Poll, ready};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use penstock_core::log::FileRange;
use penstock_core::transport::{ByteStream, SLICES_MAX, TransportError, copy_or_pad};
use rustix::io::Errno;
use socket2::{SockAddr, Type};

use crate::platform::{NO_SIGNAL, send_file};

/// TCP grows its buffer as needed. A Unix socket keeps one that is smaller than a *train*, the frames
/// that leave together, and its reader would starve while the rest waits for the writer to come back.
const UNIX_SEND_BUFFER: usize = 2 << 20;

pub(crate) struct Socket {
    stream: socket2::Socket,
    readable: bool,
    writable: bool,
    /// The kernel has announced an end or an error, and will not do so again.
    ending: bool,
}

impl Socket {
    pub(crate) fn new(
        stream: socket2::Socket,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        registry.register(
            &mut SourceFd(&stream.as_raw_fd()),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?;
        Ok(Self { stream, readable: true, writable: true, ending: false })
    }

    pub(crate) fn connect(
        address: &SockAddr,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let stream = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
        stream.set_nonblocking(true)?;
        match stream.connect(address) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
            _ => Self::new(stream, registry, token),
        }
    }

    pub(crate) fn note(&mut self, event: &mio::event::Event) {
        self.ending |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.ending;
        self.writable |= event.is_writable() || self.ending;
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// Has the next read ask the kernel, though no event has come.
    pub(crate) fn assume_readable(&mut self) {
        self.readable = true;
    }

    pub(crate) fn poll_connected(&self) -> Poll<io::Result<()>> {
        if let Some(error) = self.stream.take_error()? {
            return Poll::Ready(Err(error));
        }
        let peer = match self.stream.peer_addr() {
            Err(error) if error.kind() == io::ErrorKind::NotConnected && !self.ending => {
                return Poll::Pending;
            }
            peer => peer?,
        };
        if peer.is_unix() {
            return Poll::Ready(self.stream.set_send_buffer_size(UNIX_SEND_BUFFER));
        }
        // Dialling a closed local port often enough lands on it as the source port, too.
        if peer == self.stream.local_addr()? {
            return Poll::Ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        Poll::Ready(self.stream.set_tcp_nodelay(true))
    }

    #[cfg(feature = "tls")]
    pub(crate) fn read_with(
        &mut self,
        mut read: impl FnMut(&socket2::Socket) -> io::Result<usize>,
    ) -> Poll<Result<usize, TransportError>> {
        attempt(&mut self.readable, || read(&self.stream))
    }

    #[cfg(feature = "tls")]
    pub(crate) fn write_with(
        &mut self,
        mut write: impl FnMut(&mut dyn Write) -> io::Result<usize>,
    ) -> Poll<Result<usize, TransportError>> {
        attempt(&mut self.writable, || write(&mut Quiet(&self.stream)))
    }

    pub(crate) fn close(self, registry: &Registry) {
        // Closing does this too, unless a child process that is starting shares the descriptor.
        let _ = registry.deregister(&mut SourceFd(&self.stream.as_raw_fd()));
    }
}

/// Writes to a socket without raising SIGPIPE, which would end a program that has not ignored it.
struct Quiet<'a>(&'a socket2::Socket);

impl Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send_with_flags(bytes, NO_SIGNAL)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored_with_flags(slices, NO_SIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs `call` unless the socket is known not to be `ready`.
fn attempt(
    ready: &mut bool,
    mut call: impl FnMut() -> io::Result<usize>,
) -> Poll<Result<usize, TransportError>> {
    while *ready {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => *ready = false,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return Poll::Ready(result.map_err(TransportError::new)),
        }
    }
    Poll::Pending
}

impl ByteStream for Socket {
    fn read(&mut self, slices: &mut [&mut [u8]]) -> Poll<Result<usize, TransportError>> {
        let count = slices.len();
        let room = slices.iter().map(|slice| slice.len()).sum();
        let mut slices = slices.iter_mut();
        let mut vectors: [_; SLICES_MAX] =
            std::array::from_fn(|_| IoSliceMut::new(slices.next().map_or(&mut [], |slice| slice)));
        let read = ready!(attempt(&mut self.readable, || self
            .stream
            .read_vectored(&mut vectors[..count])))?;
        // A short read has emptied the socket, and anything later brings a new event.
        self.readable = read == room || self.ending;
        Poll::Ready(Ok(read))
    }

    fn write(&mut self, slices: &[&[u8]]) -> Poll<Result<usize, TransportError>> {
        let vectors: [_; SLICES_MAX] = std::array::from_fn(|index| {
            IoSlice::new(slices.get(index).copied().unwrap_or_default())
        });
        attempt(&mut self.writable, || Quiet(&self.stream).write_vectored(&vectors[..slices.len()]))
    }

    fn write_file(&mut self, range: &FileRange) -> Poll<Result<usize, TransportError>> {
        // Whether it is the file or the socket that fails, copying deals with it.
        match ready!(attempt(&mut self.writable, || send_file(&self.stream, range))) {
            Ok(sent @ 1..) => Poll::Ready(Ok(sent)),
            _ => self.write(&[copy_or_pad(range, &mut [0; 32 << 10])]),
        }
    }
}
