//! The settings of an endpoint.

use std::num::NonZero;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use penstock::batch::BATCH_SIZE_MAX;
use penstock::log::{Durability, Log, LogBuilder};

use crate::net::Advertised;
use crate::{Endpoint, Error};

/// The settings of an [`Endpoint`]. All have defaults. Kafka's name for each is in brackets.
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointBuilder {
    pub(crate) root: PathBuf,
    pub(crate) logs: LogBuilder,
    pub(crate) partitions: usize,
    pub(crate) partitions_max: usize,
    pub(crate) auto_create: bool,
    pub(crate) is_beside_collector: bool,
    pub(crate) batch_size_max: usize,
    pub(crate) request_memory: usize,
    pub(crate) connections_max: usize,
    pub(crate) threads: usize,
    pub(crate) advertise: Option<String>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<penstock::Tls>,
}

impl EndpointBuilder {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self {
            root,
            logs: Log::builder(Durability::Every(Duration::from_secs(1))),
            partitions: 1,
            partitions_max: 10_000,
            auto_create: true,
            is_beside_collector: false,
            batch_size_max: 1_048_588,
            request_memory: 250 << 20,
            connections_max: 10_000,
            threads: thread::available_parallelism().map_or(1, NonZero::get).min(8),
            advertise: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// How the logs in the root are opened, unless their topic has settings of its own. By default
    /// they sync each second and delete nothing.
    pub fn logs(mut self, settings: LogBuilder) -> Self {
        self.logs = settings;
        self
    }

    /// How many partitions a new topic has, unless its maker says. 1 by default. (`num.partitions`)
    pub fn partitions(mut self, count: usize) -> Self {
        self.partitions = count;
        self
    }

    /// Clients cannot make partitions that take the total beyond this. 10,000 by default, and at
    /// most 100,000.
    pub fn partitions_max(mut self, count: usize) -> Self {
        self.partitions_max = count;
        self
    }

    /// Whether a topic is made on first use, as it is by default. (`auto.create.topics.enable`)
    pub fn auto_create(mut self, is_enabled: bool) -> Self {
        self.auto_create = is_enabled;
        self
    }

    /// For a root that a [`Collector`](penstock::log::Collector) shares. A topic that is only read
    /// then stays free until its first record, so a consumer may start before its device dials in.
    ///
    /// ```
    /// # let root = tempfile::tempdir()?;
    /// let endpoint = penstock_kafka::Endpoint::builder(&root).beside_collector().open()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn beside_collector(mut self) -> Self {
        self.is_beside_collector = true;
        self
    }

    /// The largest batch that a producer may send, unless its topic says otherwise. 1 MiB and 12
    /// bytes by default, and at most 65 MiB. (`message.max.bytes`)
    pub fn batch_size_max(mut self, bytes: usize) -> Self {
        self.batch_size_max = bytes;
        self
    }

    /// The bytes for all pending requests and responses, beyond 8 KiB for each connection. One
    /// request may have two fifths of it. 250 MiB by default. (`queued.max.request.bytes`)
    pub fn request_memory(mut self, bytes: usize) -> Self {
        self.request_memory = bytes;
        self
    }

    /// How many connections each listener may have. 10,000 by default. (`max.connections`)
    pub fn connections_max(mut self, count: usize) -> Self {
        self.connections_max = count;
        self
    }

    /// How many threads answer requests. By default one for each core, up to 8.
    /// (`num.network.threads`)
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count;
        self
    }

    /// The `HOST:PORT` that clients are told to use. By default it is the one that is listened on,
    /// or for a wildcard the address that the client reached. (`advertised.listeners`)
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.advertise = Some(address.into());
        self
    }

    /// Admits only clients that show a certificate from these authorities.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: penstock::Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Makes the root if need be, finds its topics, and loads the committed offsets. Nobody can
    /// connect before [`Endpoint::listen`].
    pub fn open(self) -> Result<Endpoint, Error> {
        let rules = [
            (self.partitions_max <= 100_000, "an endpoint has at most 100,000 partitions"),
            (
                (1..=self.partitions_max).contains(&self.partitions),
                "a topic needs at least one partition, and no more than the limit for all topics",
            ),
            (self.batch_size_max <= BATCH_SIZE_MAX, "a batch is at most 65 MiB"),
            (
                self.batch_size_max <= self.request_memory / 3,
                "the memory for requests must be at least three times the largest batch",
            ),
            (self.connections_max > 0, "an endpoint needs room for at least one connection"),
            (self.threads > 0, "an endpoint needs at least one thread"),
            (
                self.advertise.as_deref().is_none_or(|it| Advertised::parse(it).is_some()),
                "the advertised address must be HOST:PORT, with a port other than 0",
            ),
        ];
        if let Some((_, rule)) = rules.into_iter().find(|(holds, _)| !holds) {
            return Err(Error::Invalid(rule));
        }
        self.logs.check().map_err(Error::LogSettings)?;
        Endpoint::open(self)
    }
}
