//! Running a node whose one link is a stream of `embedded-io-async`.

use core::fmt;
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Context, Poll};
use core::time::Duration;

use embedded_io_async::{Read, Write};

use super::driver::{Timer, take_turns};
use super::pipe::Pipe;
use crate::link::Driver;
use crate::log::Logs;
use crate::time::Instant;
use crate::transport::{
    ConnectionId, Event, Payload, ReceiveBuffer, SerialTransport, Transport, TransportError,
};

/// The pause after a connection has failed, and after an error on a line, such as a bad stop bit.
const CONNECTION_PAUSE: Duration = Duration::from_millis(500);
const LINE_PAUSE: Duration = Duration::from_millis(10);

/// A stream for [`Driver::run_link`], which can be had again after it has failed.
///
/// A pair of a reader and a writer is one, such as the halves of a buffered UART. A socket needs
/// a few lines:
///
/// ```
/// # use embedded_io_async::{Read, Write};
/// # struct TcpSocket;
/// # impl TcpSocket {
/// #     fn abort(&mut self) {}
/// #     async fn connect(&mut self, _: ([u8; 4], u16)) -> Result<(), ()> { Ok(()) }
/// #     fn split(&mut self) -> (&[u8], &mut [u8]) { (&[], &mut []) }
/// # }
/// use penstock_core::Connect;
/// use penstock_core::transport::TransportError;
///
/// /// This holds an `embassy_net::tcp::TcpSocket`.
/// struct Gateway(TcpSocket);
///
/// impl Connect for Gateway {
///     async fn connect(&mut self) -> Result<(impl Read, impl Write), TransportError> {
///         self.0.abort();
///         let connected = self.0.connect(([192, 0, 2, 1], 7000)).await;
///         connected.map_err(|_| TransportError::new("the gateway cannot be reached"))?;
///         Ok(self.0.split())
///     }
/// }
/// ```
pub trait Connect {
    /// Whether each link needs a connection of its own. A line such as a UART has none, and is
    /// left as it is when a link ends.
    const HAS_CONNECTIONS: bool = true;

    /// Closes the last connection, makes or accepts another, and returns its two halves.
    ///
    /// The future is dropped if a link that was dialled has waited too long for it.
    fn connect(&mut self) -> impl Future<Output = Result<(impl Read, impl Write), TransportError>>;
}

impl<R: Read, W: Write> Connect for (R, W) {
    const HAS_CONNECTIONS: bool = false;

    async fn connect(&mut self) -> Result<(impl Read, impl Write), TransportError> {
        Ok((&mut self.0, &mut self.1))
    }
}

impl Driver {
    /// [Runs](Self::run) a node that has one link, over `stream`, until the future is dropped.
    ///
    /// The other end is a host's `tcp://` or `serial://`, or another such node. It may start the
    /// link. This node starts it for any URL of the scheme `stream://`, whose address is only a
    /// name. So with [`keep_connected("stream://gateway")`](crate::Exchange::keep_connected) it
    /// dials out, and comes back after every failure. While the link is idle, the task is woken
    /// only for heartbeats.
    pub async fn run_link(&mut self, timer: &impl Timer, stream: impl Connect) -> ! {
        run(timer, stream, |cx, now, transport| self.poll(cx, now, &mut [transport])).await
    }

    /// As [`run_link`](Self::run_link), for a node that answers fetches from `logs`.
    pub async fn run_link_serving(
        &mut self,
        timer: &impl Timer,
        stream: impl Connect,
        logs: &mut dyn Logs,
    ) -> ! {
        run(timer, stream, |cx, now, it| self.poll_serving(cx, now, &mut [it], logs)).await
    }
}

async fn run<C: Connect>(
    timer: &impl Timer,
    mut stream: C,
    mut turn: impl FnMut(&mut Context<'_>, Instant, &mut PipeTransport<'_>) -> Option<Instant>,
) -> ! {
    let pipe = Pipe::default();
    let mut transport = PipeTransport::new(&pipe, C::HAS_CONNECTIONS);
    let mut carrying = pin!(keep_carrying(&pipe, &mut stream, timer));
    let mut driving = pin!(take_turns(timer, |cx, now| turn(cx, now, &mut transport)));
    poll_fn(|cx| {
        let Poll::Pending = carrying.as_mut().poll(cx);
        let Poll::Pending = driving.as_mut().poll(cx);
        if pipe.take_has_news() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

/// Moves bytes between the pipe and one connection after another.
async fn keep_carrying<C: Connect>(pipe: &Pipe, stream: &mut C, timer: &impl Timer) -> ! {
    loop {
        // Whatever has asked for another connection gets the one that is made now.
        pipe.take_must_reconnect();
        let failure = {
            let mut carrying = pin!(carry(pipe, stream));
            poll_fn(|cx| match pipe.take_must_reconnect() {
                true => Poll::Ready(None),
                false => carrying.as_mut().poll(cx).map(Some),
            })
            .await
        };
        if let Some(error) = failure {
            pipe.fail(error);
            timer.sleep(if C::HAS_CONNECTIONS { CONNECTION_PAUSE } else { LINE_PAUSE }).await;
        }
    }
}

/// Makes one connection, and returns why it failed.
async fn carry(pipe: &Pipe, stream: &mut impl Connect) -> TransportError {
    let (reader, writer) = match stream.connect().await {
        Ok(halves) => halves,
        Err(error) => return error,
    };
    let mut reading = pin!(pipe.fill_from(reader));
    let mut writing = pin!(pipe.drain_to(writer));
    poll_fn(|cx| match reading.as_mut().poll(cx) {
        Poll::Pending => writing.as_mut().poll(cx),
        failed => failed,
    })
    .await
}

/// A serial transport that also ends the stream's connection when its link ends.
struct PipeTransport<'a> {
    serial: SerialTransport<&'a Pipe>,
    pipe: &'a Pipe,
    has_connections: bool,
}

impl<'a> PipeTransport<'a> {
    /// Inlined, this would leave a copy of the transport on the stack below every turn.
    #[inline(never)]
    fn new(pipe: &'a Pipe, has_connections: bool) -> Self {
        Self { serial: SerialTransport::new(pipe), pipe, has_connections }
    }
}

impl Transport for PipeTransport<'_> {
    fn scheme(&self) -> &str {
        "stream"
    }

    fn listen(&mut self, address: &str, bound: &mut dyn fmt::Write) -> Result<(), TransportError> {
        self.serial.listen(address, bound)
    }

    fn connect(&mut self, address: &str) -> Result<ConnectionId, TransportError> {
        self.serial.connect(address)
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<(ConnectionId, Event)> {
        self.serial.poll(cx, now)
    }

    fn lend(&mut self, connection: ConnectionId, buffer: ReceiveBuffer) {
        self.serial.lend(connection, buffer);
    }

    fn can_send(&self, connection: ConnectionId, head_len: usize) -> bool {
        self.serial.can_send(connection, head_len)
    }

    fn send(&mut self, connection: ConnectionId, head: &[u8], payload: Option<Payload>) {
        self.serial.send(connection, head, payload);
    }

    fn flush(&mut self, connection: ConnectionId) {
        self.serial.flush(connection);
    }

    fn close(&mut self, connection: ConnectionId) {
        self.serial.close(connection);
        if self.has_connections {
            self.pipe.disconnect();
        }
    }
}
