//! Turning `HOST:PORT` into addresses without holding up the I/O.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use penstock_core::transport::TransportError;

type Resolve = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

/// Yields the addresses to try, in order.
pub(crate) type Lookup = mpsc::Receiver<io::Result<Vec<SocketAddr>>>;

pub(crate) fn system(address: &str) -> io::Result<Vec<SocketAddr>> {
    address.to_socket_addrs().map(Iterator::collect)
}

/// Refuses what no lookup could ever resolve.
pub(crate) fn check(address: &str) -> Result<(), TransportError> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(TransportError::permanent("a TCP URL has the form tcp://HOST:PORT")),
    }
}

pub(crate) struct Resolver {
    resolve: Arc<Resolve>,
    done: Arc<mio::Waker>,
    lookups: usize,
}

impl Resolver {
    pub(crate) fn new(resolve: Arc<Resolve>, done: mio::Waker) -> Self {
        Self { resolve, done: Arc::new(done), lookups: 0 }
    }

    pub(crate) fn resolve_here(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        address.parse().map_or_else(|_| (self.resolve)(address), |literal| Ok(vec![literal]))
    }

    pub(crate) fn start(&mut self, address: &str) -> io::Result<Lookup> {
        let (result, lookup) = mpsc::sync_channel(1);
        if let Ok(literal) = address.parse() {
            result.send(Ok(vec![literal])).map_err(io::Error::other)?;
            return Ok(lookup);
        }
        let (resolve, done, address) =
            (self.resolve.clone(), self.done.clone(), address.to_owned());
        let turn = self.lookups;
        self.lookups = turn.wrapping_add(1);
        thread::Builder::new().name("penstock-resolve".into()).spawn(move || {
            let mut addresses = resolve(&address);
            // An address that swallows packets uses up a whole try, so it must not always be first.
            if let Ok(addresses) = &mut addresses
                && let Some(first) = turn.checked_rem(addresses.len())
            {
                addresses.rotate_left(first);
            }
            // Either fails only if the try has been given up.
            let _ = (result.send(addresses), done.wake());
        })?;
        Ok(lookup)
    }
}
