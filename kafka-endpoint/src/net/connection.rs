//! One client's requests, answered in order.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::socket::Socket;
use super::{Advertised, Lease};
use crate::api::{self, Client, RequestName};
use crate::endpoint::Broker;
use crate::wire::Dismissal;

/// For the TLS handshake, and then for the first request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For each later request to arrive, and for each response to leave.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// A small request comes with its size in one read. A larger one passes this buffer by.
const READ_AHEAD: usize = 512;
/// Holds the usual largest request without growing. Pages cost nothing until they are filled.
const FIRST_CAPACITY_MAX: usize = 2 << 20;

pub(super) struct Connection {
    pub(super) broker: Arc<Broker>,
    pub(super) peer: SocketAddr,
    pub(super) advertised: Advertised,
    pub(super) evicted: Arc<Notify>,
    /// An eviction waits while this is held.
    pub(super) changing_topics: Mutex<()>,
}

/// A connection holds this until its first request has arrived. Meanwhile, the listener may evict
/// it to make room.
pub(super) struct Stranger(pub(super) Arc<Notify>);

#[derive(Debug, thiserror::Error)]
enum End {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it was silent for too long")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    Dismissed(#[from] Dismissal),
    #[error("{0} was refused: {1}")]
    Refused(RequestName, Dismissal),
}

impl End {
    fn refusing(request: &[u8], reason: Dismissal) -> Self {
        RequestName::of(request).map_or(reason.into(), |name| Self::Refused(name, reason))
    }
}

impl Connection {
    pub(super) async fn run(self, stream: TcpStream, stranger: Arc<Stranger>) {
        let end = tokio::select! {
            biased;
            Err(end) = self.secure(stream, stranger) => end,
            () = self.eviction() => Dismissal("it stalled while others needed room").into(),
        };
        match end {
            End::Dismissed(_) | End::Refused(..) => {
                warn!("dropped the Kafka client at {}: {end}", self.peer)
            }
            _ => tracing::debug!("the Kafka client at {} has gone: {end}", self.peer),
        }
    }

    async fn eviction(&self) {
        self.evicted.notified().await;
        drop(self.changing_topics.lock().await);
    }

    async fn secure(&self, stream: TcpStream, stranger: Arc<Stranger>) -> Result<(), End> {
        stream.set_nodelay(true)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.broker.settings.tls {
            // Boxed, or plain connections would carry the size of a session too.
            let encrypted = async {
                let handshake = tokio_rustls::TlsAcceptor::from(tls.server_config()).accept(stream);
                self.converse(timeout(GREETING_TIMEOUT, handshake).await??, stranger).await
            };
            return Box::pin(encrypted).await;
        }
        self.converse(stream, stranger).await
    }

    async fn converse(&self, socket: impl Socket, stranger: Arc<Stranger>) -> Result<(), End> {
        let mut socket = BufReader::with_capacity(READ_AHEAD, socket);
        let mut stranger = Some(stranger);
        let client = Client { broker: &self.broker, address: self.peer, reaches: &self.advertised };
        loop {
            let mut lease = self.broker.budget.lease(&self.evicted);
            let patience = if stranger.is_some() { GREETING_TIMEOUT } else { IDLE_TIMEOUT };
            let request = timeout(patience, self.read(&mut socket, &mut lease)).await??;
            stranger = None;
            let changing_topics = match api::changes_topics(&request) {
                true => Some(self.changing_topics.lock().await),
                false => None,
            };
            let response = tokio::select! {
                biased;
                response = api::answer(&client, &request, &mut lease) => {
                    response.map_err(|reason| End::refusing(&request, reason))?
                }
                left = has_left(&mut socket), if api::only_waits(&request) => return Err(left.into()),
            };
            drop((request, changing_topics));
            if let Some(response) = response {
                lease.charge(response.bytes.len() + size_of_val(&response.ranges[..]))?;
                timeout(IDLE_TIMEOUT, socket.get_mut().send(response)).await??;
            }
            // Requests that are already buffered must not keep other connections waiting.
            tokio::task::consume_budget().await;
        }
    }

    async fn read(
        &self,
        socket: &mut BufReader<impl Socket>,
        lease: &mut Lease<'_>,
    ) -> Result<Vec<u8>, End> {
        let size = socket.read_u32().await? as usize;
        if size > self.broker.budget.request_size_max() {
            return Err(Dismissal("the request is too large, or not of Kafka's protocol").into());
        }
        let mut request = Vec::with_capacity(size.min(FIRST_CAPACITY_MAX));
        while request.len() < size {
            let room = lease.room_for(size - request.len()).await;
            match (&mut *socket).take(room as u64).read_buf(&mut request).await? {
                0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
                read => lease.charge(read)?,
            }
        }
        Ok(request)
    }
}

/// Never returns for a client that is still there, or has sent another request.
async fn has_left(socket: &mut BufReader<impl Socket>) -> io::Error {
    match socket.fill_buf().await {
        Ok([]) => io::ErrorKind::UnexpectedEof.into(),
        Ok(_) => pending().await,
        Err(error) => error,
    }
}
