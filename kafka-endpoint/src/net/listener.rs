//! Accepting connections, up to a limit that silent ones cannot use up.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinSet;

use super::connection::{Connection, Stranger};
use crate::endpoint::Broker;

const BACKLOG: i32 = 4096;

/// The address that clients are told to use.
#[derive(Clone)]
pub(crate) struct Advertised {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Advertised {
    pub(crate) fn parse(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        let (host, port) = (host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?);
        ((1..256).contains(&host.len()) && !host.contains('/') && port != 0)
            .then_some(Self { host, port })
    }
}

pub(crate) fn listen(broker: &Arc<Broker>, address: &str) -> io::Result<SocketAddr> {
    let listener = std::net::TcpListener::bind(address)?;
    rustix::net::listen(&listener, BACKLOG)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    // A certificate may have the name, and not the address that it stands for.
    let named = address.rsplit_once(':').map(|(host, _)| format!("{host}:{}", bound.port()));
    let named = named.filter(|_| !bound.ip().is_unspecified());
    let advertised = broker.settings.advertise.clone().or(named);
    let advertised = advertised.as_deref().and_then(Advertised::parse);
    let (listener, closing) = (TcpListener::from_std(listener)?, broker.closing.subscribe());
    tokio::spawn(accept(broker.clone(), listener, advertised, closing));
    Ok(bound)
}

async fn accept(
    broker: Arc<Broker>,
    listener: TcpListener,
    advertised: Option<Advertised>,
    mut closing: watch::Receiver<()>,
) {
    let (mut connections, mut strangers) = (JoinSet::new(), Strangers::default());
    loop {
        let accepted = tokio::select! {
            biased;
            _ = closing.changed() => return connections.shutdown().await,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let reached = accepted.and_then(|(stream, peer)| Ok((stream.local_addr()?, stream, peer)));
        let (local, stream, peer) = match reached {
            Ok(reached) => reached,
            Err(error) => {
                warn!("cannot accept a Kafka client: {error}");
                let pause = if strangers.evict_oldest() { 1 } else { 100 };
                tokio::time::sleep(Duration::from_millis(pause)).await;
                continue;
            }
        };
        if connections.len() >= broker.settings.connections_max {
            if !strangers.evict_oldest() {
                warn!("refused the Kafka client at {peer}: there are too many connections");
                continue;
            }
            connections.join_next().await;
        }
        let reached =
            || Advertised { host: local.ip().to_canonical().to_string(), port: local.port() };
        let advertised = advertised.clone().unwrap_or_else(reached);
        let evicted = Arc::new(Notify::new());
        let stranger = strangers.add(&evicted);
        let connection = Connection {
            broker: broker.clone(),
            peer,
            advertised,
            evicted,
            changing_topics: Mutex::default(),
        };
        connections.spawn(connection.run(stream, stranger));
    }
}

/// The connections that have yet to send a whole request, oldest first.
#[derive(Default)]
struct Strangers(VecDeque<Weak<Stranger>>);

impl Strangers {
    fn add(&mut self, evicted: &Arc<Notify>) -> Arc<Stranger> {
        while self.0.pop_front_if(|it| it.strong_count() == 0).is_some() {}
        let stranger = Arc::new(Stranger(evicted.clone()));
        self.0.push_back(Arc::downgrade(&stranger));
        stranger
    }

    fn evict_oldest(&mut self) -> bool {
        let oldest = std::iter::from_fn(|| self.0.pop_front()).find_map(|it| it.upgrade());
        oldest.inspect(|stranger| stranger.0.notify_one()).is_some()
    }
}
