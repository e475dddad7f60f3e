//! Turning an address into socket addresses without holding up the I/O.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use penstock_core::transport::{TransportError, check_host_and_port};
use socket2::SockAddr;

pub(crate) type Resolve = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

/// Yields the addresses to try, in order.
pub(crate) type Lookup = mpsc::Receiver<io::Result<Vec<SockAddr>>>;

pub(crate) fn system(address: &str) -> io::Result<Vec<SocketAddr>> {
    address.to_socket_addrs().map(Iterator::collect)
}

pub(crate) enum Resolver {
    Tcp { resolve: Arc<Resolve>, done: Arc<mio::Waker>, lookups: usize },
    Unix,
}

fn look_up(resolve: &Resolve, address: &str, turn: usize) -> io::Result<Vec<SockAddr>> {
    let mut addresses: Vec<_> = resolve(address)?.into_iter().map(SockAddr::from).collect();
    // An address that swallows packets uses up a whole try, so it must not always be first.
    let first = turn.checked_rem(addresses.len()).unwrap_or(0);
    addresses.rotate_left(first);
    Ok(addresses)
}

impl Resolver {
    pub(crate) fn scheme(&self) -> &'static str {
        if let Self::Unix = self { "unix" } else { "tcp" }
    }

    /// A copy of this resolver, for the transport that `done` wakes.
    pub(crate) fn with_waker(&self, done: Arc<mio::Waker>) -> Self {
        match self {
            Self::Tcp { resolve, .. } => Self::Tcp { resolve: resolve.clone(), done, lookups: 0 },
            Self::Unix => Self::Unix,
        }
    }

    pub(crate) fn start(&mut self, address: &str) -> Result<Lookup, TransportError> {
        let Self::Tcp { resolve, done, lookups } = self else {
            return unix_address(address).map(answered);
        };
        if let Ok(literal) = address.parse::<SocketAddr>() {
            return Ok(answered(literal.into()));
        }
        check_host_and_port("tcp", address)?;
        let turn = *lookups;
        *lookups = turn.wrapping_add(1);
        let resolve = resolve.clone();
        let done = done.clone();
        let address = address.to_owned();
        let (result, lookup) = mpsc::sync_channel(1);
        let work = move || {
            // Either call fails only if the try has been given up.
            let _ = result.send(look_up(&*resolve, &address, turn));
            let _ = done.wake();
        };
        let spawned = thread::Builder::new().name("penstock-resolve".into()).spawn(work);
        spawned.map(|_| lookup).map_err(TransportError::new)
    }
}

fn unix_address(path: &str) -> Result<SockAddr, TransportError> {
    let form = "the URL must have the form unix:///PATH, with a path of about 100 bytes at most";
    let parsed = SockAddr::unix(path).ok().filter(|_| !path.is_empty());
    parsed.ok_or_else(|| TransportError::permanent(form))
}

/// A lookup that has its answer already.
fn answered(address: SockAddr) -> Lookup {
    let (result, lookup) = mpsc::sync_channel(1);
    result.send(Ok(vec![address])).expect("the receiver is still here");
    lookup
}
