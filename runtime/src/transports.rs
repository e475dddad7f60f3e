//! A starting node's transports: the built-in ones, what they listen on, and falling back to TCP.

use std::io;

use penstock_core::Transport;
use penstock_core::transport::{SegmentArea, TransportError, split_url};
use penstock_tcp::SocketTransport;

use crate::StartError;
use crate::io::BoxedTransport;

pub(crate) const RDMA_TO_TCP: [&str; 2] = ["rdma", "tcp"];

pub(crate) struct Transports {
    pub(crate) all: Vec<BoxedTransport>,
    /// The URLs that are listened on.
    pub(crate) bound: Vec<String>,
    falls_back: bool,
}

impl Transports {
    pub(crate) fn new(given: Vec<BoxedTransport>, falls_back: bool) -> io::Result<Self> {
        let mut this = Self { all: given, bound: Vec::new(), falls_back };
        this.add_unless_given("tcp", SocketTransport::tcp)?;
        this.add_unless_given("unix", SocketTransport::unix)?;
        #[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
        this.add_unless_given("rdma", || penstock_rdma::RdmaTransport::new(Default::default()))?;
        Ok(this)
    }

    pub(crate) fn listen(&mut self, url: &str) -> Result<(), StartError> {
        let listened = split_url(url).and_then(|(scheme, address)| {
            let bound = self.bind(scheme, address);
            if !self.falls_back || scheme != RDMA_TO_TCP[0] {
                return bound.map(drop);
            }
            // Peers that have no RDMA will come to the same port.
            let bound =
                bound.inspect_err(|error| tracing::warn!("fell back to tcp:// to listen: {error}"));
            self.bind(RDMA_TO_TCP[1], bound.as_deref().unwrap_or(address)).map(drop)
        });
        listened.map_err(|error| StartError::Listen { url: url.into(), error })
    }

    pub(crate) fn attach(&mut self, segments: SegmentArea) -> Result<(), StartError> {
        for at in (0..self.all.len()).rev() {
            match self.all[at].attach(segments) {
                Err(error) if self.falls_back && self.all[at].scheme() == RDMA_TO_TCP[0] => {
                    tracing::warn!("fell back to tcp:// to listen: {error}");
                    self.all.remove(at);
                    self.bound.retain(|url| !url.starts_with("rdma://"));
                }
                attached => attached.map_err(StartError::Attach)?,
            }
        }
        Ok(())
    }

    fn add_unless_given<T: Transport + Send + 'static>(
        &mut self,
        scheme: &str,
        make: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<()> {
        if !self.all.iter().any(|transport| transport.scheme() == scheme) {
            self.all.push(Box::new(make()?));
        }
        Ok(())
    }

    /// Returns the address that was bound.
    fn bind(&mut self, scheme: &str, address: &str) -> Result<String, TransportError> {
        let transport = self.all.iter_mut().find(|transport| transport.scheme() == scheme);
        let mut bound = String::new();
        transport
            .ok_or_else(|| TransportError::unknown_scheme(scheme))?
            .listen(address, &mut bound)?;
        self.bound.push(format!("{scheme}://{bound}"));
        Ok(bound)
    }
}
