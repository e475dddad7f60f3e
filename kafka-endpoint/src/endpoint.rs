//! The embedder's handle.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use penstock::log::{Log, ReadOnlyLog};
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::{Semaphore, watch};

use crate::api::FileBudget;
use crate::groups::{Groups, Offsets};
use crate::net::{self, Budget};
use crate::topics::{Disk, Topics};
use crate::{EndpointBuilder, Error, broker_root, lock};

/// How often silent members and stalled requests are looked for.
const TICK: Duration = Duration::from_millis(250);

/// A server of Kafka's protocol. Dropping it [closes](Self::close) it.
pub struct Endpoint {
    broker: Arc<Broker>,
    runtime: Mutex<Option<Runtime>>,
}

/// What all connections share.
pub(crate) struct Broker {
    pub(crate) settings: EndpointBuilder,
    pub(crate) topics: Topics,
    pub(crate) groups: Arc<Mutex<Groups>>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) budget: Budget,
    pub(crate) files: FileBudget,
    /// Each listener holds a receiver until its connections have ended.
    pub(crate) closing: watch::Sender<()>,
    decompressing: Semaphore,
}

impl Endpoint {
    /// The settings of an endpoint whose topics are the `topic-N` directories in `root`.
    pub fn builder(root: impl AsRef<Path>) -> EndpointBuilder {
        EndpointBuilder::new(root.as_ref().into())
    }

    pub(crate) fn open(settings: EndpointBuilder) -> Result<Self, Error> {
        let explain = |error| Error::Root { path: settings.root.clone(), error };
        broker_root::prepare(&settings.root).map_err(explain)?;
        // The lock on this log keeps other endpoints out, so it comes before any change to a topic.
        let offsets = Arc::new(Offsets::open(&settings.root)?);
        let groups = Arc::new(Mutex::new(Groups::new()));
        let broker = Arc::new(Broker {
            topics: Topics::open(&settings, offsets.clone(), groups.clone()).map_err(explain)?,
            offsets,
            groups,
            budget: Budget::new(settings.request_memory),
            files: FileBudget::new(),
            closing: watch::Sender::new(()),
            decompressing: Semaphore::new(settings.threads),
            settings,
        });
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(broker.settings.threads)
            // Each thread that waits for the disk or decompresses needs another in its place.
            .max_blocking_threads(Disk::THREADS + broker.settings.threads.div_ceil(2) + 1)
            .thread_name("penstock-kafka")
            .enable_all()
            .build()
            .map_err(Error::Threads)?;
        crate::groups::keep_stored(&broker, &runtime);
        runtime.spawn(broker.clone().keep_house());
        runtime.spawn(broker.clone().resume_cleanup(broker.closing.subscribe()));
        Ok(Self { broker, runtime: Mutex::new(Some(runtime)) })
    }

    /// Accepts clients on `HOST:PORT`, and returns the address. Port 0 picks a free one.
    ///
    /// Without TLS, whoever can connect can read, write and delete every topic.
    pub fn listen(&self, address: &str) -> Result<SocketAddr, Error> {
        let runtime = lock(&self.runtime);
        let _inside = runtime.as_ref().ok_or(Error::Closed)?.enter();
        net::listen(&self.broker, address)
            .map_err(|error| Error::Listen { address: address.to_owned(), error })
    }

    /// Makes `partitions` a topic that clients read and write, but cannot change, trim or delete.
    /// The program may go on appending. This replaces the topic of that name, if there is one.
    pub fn serve(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = Log>,
    ) -> Result<(), Error> {
        self.lend(topic, partitions.into_iter().map(|log| ((*log).clone(), Some(log))))
    }

    /// As [`serve`](Self::serve), for logs that clients only read, such as a logged edge's.
    pub fn serve_read_only(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = ReadOnlyLog>,
    ) -> Result<(), Error> {
        self.lend(topic, partitions.into_iter().map(|log| (log, None)))
    }

    /// Lets go of the logs that were served as `topic`.
    pub fn stop_serving(&self, topic: &str) {
        self.broker.topics.take_back(topic);
    }

    /// Closes every connection, and then syncs and closes the logs that the endpoint opened.
    pub fn close(&self) -> Result<(), Error> {
        let mut running = lock(&self.runtime);
        if let Some(runtime) = running.take() {
            self.stop(runtime);
        }
        Ok(self.broker.topics.close().and(self.broker.offsets.close())?)
    }

    /// This starts no thread, since the process may be ending for want of them.
    fn stop(&self, runtime: Runtime) {
        // A request that came back from the disk to a stopped runtime would panic, so the
        // connections end first. `block_on` would refuse to wait inside the embedder's runtime.
        let closing = self.broker.closing.clone();
        let (sender, has_ended) = mpsc::channel::<()>();
        closing.send_replace(());
        runtime.spawn(async move {
            closing.closed().await;
            drop(sender);
        });
        // Nothing is ever sent, so this returns when the sender is dropped.
        let _ = has_ended.recv();
        // Dropping a runtime waits for its threads, which is likewise refused there.
        if Handle::try_current().is_ok() {
            runtime.shutdown_background();
        }
    }

    fn lend(
        &self,
        topic: &str,
        logs: impl Iterator<Item = (ReadOnlyLog, Option<Log>)>,
    ) -> Result<(), Error> {
        let runtime = lock(&self.runtime);
        let _inside = runtime.as_ref().ok_or(Error::Closed)?.enter();
        self.broker.topics.lend(topic, logs.collect())
    }
}

impl Broker {
    /// Runs work that may hold a whole decompressed batch. Other connections go on meanwhile.
    pub(crate) async fn decompress<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.decompressing.acquire().await;
        tokio::task::block_in_place(work)
    }

    /// Closing waits for this as it does for a listener, since it may be at work on the disk.
    async fn resume_cleanup(self: Arc<Self>, mut closing: watch::Receiver<()>) {
        tokio::select! {
            biased;
            _ = closing.changed() => {}
            () = self.topics.resume_cleanup() => {}
        }
    }

    async fn keep_house(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            lock(&self.groups).tick(Instant::now());
            self.budget.evict_laggards();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // Only a call of `close` can report a failure.
        let _ = self.close();
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("root", &self.broker.settings.root).finish_non_exhaustive()
    }
}
