//! Turning a few settings into a running node.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, io, mem};

use penstock_core::{Config, Limits, Token, Transport};

use crate::catalog::Catalog;
use crate::disk::Disk;
use crate::gate::JoinSpace;
use crate::io::{BoxedTransport, IoState, Reactors, clock};
use crate::sizing::{Sizing, saturate};
use crate::transports::{MISSING, RDMA_TO_TCP, Transports};
use crate::{ConfigError, Node, SocketTransport, StartError, memory};

/// The settings of a [`Node`]. All have defaults.
#[must_use]
pub struct NodeBuilder {
    sizing: Sizing,
    /// This holds the segment size, the record limit and the timeouts. The counts are worked out
    /// when the node starts.
    config: Config<'static>,
    join_memory: Option<usize>,
    spill_dir: Option<PathBuf>,
    log_root: Option<PathBuf>,
    listen: Vec<String>,
    listeners: Vec<OwnedFd>,
    dial: Vec<String>,
    advertise: Option<String>,
    transports: Vec<BoxedTransport>,
    #[cfg(target_os = "linux")]
    shm: penstock_shm::ShmOptions,
    #[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
    rdma: penstock_rdma::RdmaOptions,
    #[cfg(feature = "tls")]
    tls: Option<crate::Tls>,
    io_threads: usize,
}

impl NodeBuilder {
    pub(crate) fn new() -> Self {
        Self {
            sizing: Sizing { memory: 64 << 20, channels: None, fetches: None, links: None },
            config: Config::new(Limits::new(0)),
            join_memory: None,
            spill_dir: None,
            log_root: None,
            listen: Vec::new(),
            listeners: Vec::new(),
            dial: Vec::new(),
            advertise: None,
            transports: Vec::new(),
            #[cfg(target_os = "linux")]
            shm: penstock_shm::ShmOptions::new(),
            #[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
            rdma: penstock_rdma::RdmaOptions::new(),
            #[cfg(feature = "tls")]
            tls: None,
            io_threads: 1,
        }
    }

    /// The bytes for all segments and tables. 64 MiB by default.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.sizing.memory = bytes;
        self
    }

    /// The largest record that is read in place. A multiple of 64; 32 KiB by default.
    pub fn segment_size(mut self, bytes: usize) -> Self {
        self.config.limits.segment_size = saturate(bytes);
        self
    }

    /// The largest record that is written or accepted. 64 MiB by default, and under 2 GiB.
    pub fn record_size_max(mut self, bytes: usize) -> Self {
        self.config.limits.record_size_max = saturate(bytes);
        self
    }

    /// How many subpartitions, input channels and remote consumers may each be open at once.
    /// By default two for each segment that the memory would hold, and at least 16.
    pub fn channels(mut self, count: usize) -> Self {
        self.sizing.channels = Some(count);
        self
    }

    /// How many fetches the node may make at once, and serve. A remote channel of a logged or batch
    /// edge is one on each side. By default a quarter of the channels.
    pub fn fetches(mut self, count: usize) -> Self {
        self.sizing.fetches = Some(count);
        self
    }

    /// How many connections may be open at once. Each sets one segment aside, or three in a build
    /// with RDMA. By default one for every 16 segments, from 2 to 256.
    pub fn links(mut self, count: usize) -> Self {
        self.sizing.links = Some(count);
        self
    }

    /// The heap that the node's gates together may spend on joining records that span segments.
    /// Beyond it, a record's pieces wait in a temporary file. By default as much as `memory`.
    pub fn join_memory(mut self, bytes: usize) -> Self {
        self.join_memory = Some(bytes);
        self
    }

    /// Where the temporary files of [`join_memory`](Self::join_memory) go. By default the system's
    /// temporary directory.
    pub fn spill_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.spill_dir = Some(path.into());
        self
    }

    /// Serves each `topic-N` directory in `root` as a log of that name, only to be read.
    pub fn serve_logs_in(mut self, root: impl Into<PathBuf>) -> Self {
        self.log_root = Some(root.into());
        self
    }

    /// Accepts connections on `url`, such as `tcp://0.0.0.0:7000`, `rdma://10.0.0.1:7000`,
    /// `unix:///run/job.sock`, `shm:///run/job.sock` or `serial:///dev/ttyUSB0?baud=115200`. Port 0
    /// picks a free one. May be given more than once.
    pub fn listen(mut self, url: impl Into<String>) -> Self {
        self.listen.push(url.into());
        self
    }

    /// Accepts connections on a socket that is listening already, such as a `TcpListener` or a
    /// `UnixListener`. It is served as `tcp://` or `unix://`, by the built-in transport. May be given
    /// more than once, and counts as coming before any URL of [`listen`](Self::listen).
    ///
    /// ```
    /// let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// let url = format!("tcp://{}", listener.local_addr()?);
    /// assert_eq!(penstock::Node::builder().listener(listener).start()?.url(), url);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn listener(mut self, socket: impl Into<OwnedFd>) -> Self {
        self.listeners.push(socket.into());
        self
    }

    /// Sets [`Node::url`]: what other nodes call this one, where that is not what it listens on.
    pub fn advertise(mut self, url: impl Into<String>) -> Self {
        self.advertise = Some(url.into());
        self
    }

    /// Keeps a connection to `url`, so that the node there can read from this one without being
    /// able to dial it. Gates dial their own sources, and need none of this.
    pub fn keep_connected(mut self, url: impl Into<String>) -> Self {
        self.dial.push(url.into());
        self
    }

    /// Serves the URLs of the transport's scheme with it. It takes the place of a built-in one.
    pub fn transport(mut self, transport: impl Transport + Send + 'static) -> Self {
        self.transports.insert(0, Box::new(transport));
        self
    }

    /// Accepts only peers that have this token, on every transport, and sends it to those it dials.
    pub fn token(mut self, token: Token) -> Self {
        self.config.token = token;
        self
    }

    /// Makes the built-in transport for `tcp://` use mutual TLS, and nothing else.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// The settings of the built-in transport for `shm://`.
    #[cfg(target_os = "linux")]
    pub fn shm(mut self, options: penstock_shm::ShmOptions) -> Self {
        self.shm = options;
        self
    }

    /// The settings of the built-in transport for `rdma://`.
    #[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
    pub fn rdma(mut self, options: penstock_rdma::RdmaOptions) -> Self {
        self.rdma = options;
        self
    }

    /// Uses TCP, at the same host and port, where an `rdma://` URL cannot be listened on or
    /// reached. Each time is a `tracing` warning. Without this, such a URL is an error.
    pub fn fall_back_to_tcp(mut self) -> Self {
        self.config.fallback = Some(RDMA_TO_TCP);
        self
    }

    /// How long a channel keeps trying to reach its producer's node. 60 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.config.connect_timeout = timeout;
        self
    }

    /// How long a peer may be silent before its channels fail. 30 s by default.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.config.peer_timeout = timeout;
        self
    }

    /// How many threads do the node's I/O, up to 64. 1 by default, and 0 is
    /// [`caller_driven`](Self::caller_driven).
    ///
    /// Connections over the built-in `tcp://` and `unix://` are spread over the threads. Two nodes
    /// may then use as many connections as either has threads, and each channel keeps to one of
    /// them. Each connection takes one of the [`links`](Self::links). Any other transport stays on
    /// the first thread.
    ///
    /// ```
    /// let node = penstock::Node::builder().io_threads(4).listen("tcp://127.0.0.1:0").start()?;
    /// # Ok::<(), penstock::StartError>(())
    /// ```
    pub fn io_threads(mut self, count: usize) -> Self {
        self.io_threads = count;
        self
    }

    /// Starts no I/O thread for the node. I/O, heartbeats and timed flushes then happen only while some
    /// thread is in [`Node::poll`], or blocked on one of the node's handles.
    pub fn caller_driven(self) -> Self {
        self.io_threads(0)
    }

    /// Maps the memory, starts listening, and starts the node's threads.
    pub fn start(mut self) -> Result<Node, StartError> {
        if self.io_threads > Limits::DRIVERS_MAX as usize {
            return Err(ConfigError::Invalid("a node can have at most 64 I/O threads").into());
        }
        let mut transports = self.transports().map_err(StartError::Os)?;
        self.config.limits.link_segments = transports.link_segments();
        self.config.limits.drivers = saturate(self.io_threads.max(1));
        let limits = self.sizing.limits(self.config.limits)?;
        self.listen.iter().try_for_each(|url| transports.listen(url))?;
        let incarnation = RandomState::new().hash_one(());
        let name = self.advertise.or_else(|| transports.bound.first().cloned());
        let name = name.unwrap_or_else(|| format!("node-{incarnation:016x}"));

        let mut config = self.config;
        config.limits = limits;
        config.name = &name;
        config.incarnation = incarnation;
        config.clock = Some(clock::now);
        config.missing_transports = MISSING;
        let region = memory::map(limits.bytes()).map_err(StartError::Os)?;
        let (exchange, mut first) = penstock_core::start(region, &config)?;
        let mut further = Vec::new();
        first.split(&mut |driver| further.push(driver));
        exchange.set_segment_cost(self.sizing.segment_cost(limits));
        transports.attach(exchange.segment_area())?;
        for url in &self.dial {
            exchange.keep_connected(url).map_err(StartError::Dial)?;
        }

        let spill_dir = self.spill_dir.unwrap_or_else(env::temp_dir);
        let join_space = JoinSpace::new(self.join_memory.unwrap_or(self.sizing.memory), spill_dir);
        let disk = Arc::new(Disk::new(Catalog::new(self.log_root)));
        let further = further.into_iter().zip(transports.further);
        let drivers = [(first, transports.all)].into_iter().chain(further);
        let states = drivers.map(|(driver, all)| IoState::new(driver, all, disk.clone()));
        let states = states.collect::<io::Result<_>>().map_err(StartError::Os)?;
        let reactors = Reactors::start(states, self.io_threads).map_err(StartError::Os)?;
        Ok(Node::new(exchange, reactors, transports.bound, join_space, disk))
    }

    fn transports(&mut self) -> io::Result<Transports> {
        let given = mem::take(&mut self.transports);
        let mut transports =
            Transports::new(given, self.io_threads, self.config.fallback.is_some());
        let listeners = mem::take(&mut self.listeners);
        self.config.spread_schemes = transports.add_sockets(|| self.tcp(), listeners)?;
        #[cfg(target_os = "linux")]
        if !transports.has("shm") {
            transports.all.push(Box::new(penstock_shm::ShmTransport::new(self.shm)?));
        }
        #[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
        if !transports.has("rdma") {
            transports.all.push(Box::new(penstock_rdma::RdmaTransport::new(self.rdma)?));
        }
        #[cfg(feature = "serial")]
        if !transports.has("serial") {
            transports.all.push(Box::new(penstock_serial::SerialPortTransport::new()?));
        }
        Ok(transports)
    }

    fn tcp(&self) -> io::Result<SocketTransport> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok(SocketTransport::tcp()?.with_tls(tls.clone()));
        }
        SocketTransport::tcp()
    }
}

impl fmt::Debug for NodeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeBuilder")
            .field("memory", &self.sizing.memory)
            .field("listen", &self.listen)
            .finish_non_exhaustive()
    }
}
