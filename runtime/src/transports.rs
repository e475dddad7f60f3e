//! A starting node's transports: what they listen on, and falling back to TCP.

use std::io;
use std::os::fd::OwnedFd;

use penstock_core::transport::{SegmentArea, TransportError, split_url};

use crate::io::BoxedTransport;
use crate::{SocketTransport, StartError};

/// The scheme that a node may fall back from, and the one that it then uses.
pub(crate) const RDMA_TO_TCP: [&str; 2] = ["rdma", "tcp"];

/// What to tell someone who names a scheme that this build leaves out.
pub(crate) const MISSING: &[[&str; 2]] = &[
    [
        "rdma",
        "this build has no RDMA; build with the `rdma` or `rdma-mummy` feature, or use tcp://",
    ],
    ["serial", "this build has no serial ports; build with the `serial` feature"],
    ["shm", "shm:// needs Linux; use unix://"],
];

pub(crate) struct Transports {
    /// The transports of the first driver, which alone listens.
    pub(crate) all: Vec<BoxedTransport>,
    /// The transports of each further driver. Only the built-in sockets are spread like this.
    pub(crate) further: Vec<Vec<BoxedTransport>>,
    /// The URLs that are listened on.
    pub(crate) bound: Vec<String>,
    falls_back: bool,
}

impl Transports {
    pub(crate) fn new(given: Vec<BoxedTransport>, drivers: usize, falls_back: bool) -> Self {
        let further = (1..drivers).map(|_| Vec::new()).collect();
        Self { all: given, further, bound: Vec::new(), falls_back }
    }

    /// Adds `tcp` and the transport for `unix://` to every driver, unless the caller gave their own.
    /// They take over the `listeners`. Returns the schemes that were added.
    pub(crate) fn add_sockets(
        &mut self,
        tcp: impl FnOnce() -> io::Result<SocketTransport>,
        mut listeners: Vec<OwnedFd>,
    ) -> io::Result<&'static [&'static str]> {
        let schemes: &[&str] = match (self.has("tcp"), self.has("unix")) {
            (false, false) => &["tcp", "unix"],
            (false, true) => &["tcp"],
            (true, false) => &["unix"],
            (true, true) => &[],
        };
        if !self.has("tcp") {
            self.spread(tcp()?, &mut listeners)?;
        }
        if !self.has("unix") {
            self.spread(SocketTransport::unix()?, &mut listeners)?;
        }
        if !listeners.is_empty() {
            let why =
                "a listener must be a TCP or Unix socket, whose transport is the built-in one";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        Ok(schemes)
    }

    pub(crate) fn has(&self, scheme: &str) -> bool {
        self.all.iter().any(|transport| transport.scheme() == scheme)
    }

    /// The most segments that any of the transports needs for a connection.
    pub(crate) fn link_segments(&self) -> u32 {
        let windows = self.all.iter().filter_map(|transport| transport.receive_window());
        windows.map(|window| *window.start()).fold(1, u32::max)
    }

    pub(crate) fn listen(&mut self, url: &str) -> Result<(), StartError> {
        let listened = split_url(url).and_then(|(scheme, address)| {
            let bound = self.bind(scheme, address);
            if !self.falls_back || scheme != "rdma" {
                return bound.map(drop);
            }
            // Peers that have no RDMA will come to the same port.
            match bound {
                // iWARP takes the TCP port for itself.
                Ok(bound) => self.bind("tcp", &bound).map(drop).or_else(|error| {
                    tracing::warn!("peers cannot fall back to tcp://{bound}: {error}");
                    Ok(())
                }),
                Err(error) => {
                    tracing::warn!("fell back to tcp:// to listen: {error}");
                    self.bind("tcp", address).map(drop)
                }
            }
        });
        listened.map_err(|error| StartError::Listen { url: url.into(), error: Box::new(error) })
    }

    pub(crate) fn attach(&mut self, segments: SegmentArea) -> Result<(), StartError> {
        for at in (0..self.all.len()).rev() {
            match self.all[at].attach(segments) {
                Err(error) if self.falls_back && self.all[at].scheme() == "rdma" => {
                    tracing::warn!("fell back to tcp:// to listen: {error}");
                    self.all.remove(at);
                    self.bound.retain(|url| !url.starts_with("rdma://"));
                }
                attached => attached.map_err(StartError::Attach)?,
            }
        }
        Ok(())
    }

    /// Gives `transport` to the first driver, with the listeners of its kind, and a sibling to each other.
    fn spread(
        &mut self,
        mut transport: SocketTransport,
        listeners: &mut Vec<OwnedFd>,
    ) -> io::Result<()> {
        let own: Vec<_> = listeners.extract_if(.., |it| transport.can_listen_on(it)).collect();
        for listener in own {
            self.bound.push(transport.listen_on(listener)?);
        }
        for transports in &mut self.further {
            transports.push(Box::new(transport.sibling()?));
        }
        self.all.push(Box::new(transport));
        Ok(())
    }

    /// Returns the address that was bound.
    fn bind(&mut self, scheme: &str, address: &str) -> Result<String, TransportError> {
        let transport = self.all.iter_mut().find(|transport| transport.scheme() == scheme);
        let mut bound = String::new();
        transport
            .ok_or_else(|| TransportError::unknown_scheme(scheme, MISSING))?
            .listen(address, &mut bound)?;
        self.bound.push(format!("{scheme}://{bound}"));
        Ok(bound)
    }
}
