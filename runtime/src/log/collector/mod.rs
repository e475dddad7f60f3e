//! Copying the logs of the nodes that dial in. `docs/collecting.md` gives the rules.
//!
//! The `supervisor` watches the node's links, and runs a `session` for each device on the `workers`.
//! A session fetches from its `source` and appends to a `copy`, which the `store` has opened. The
//! copy's `sidecar` says which of the source's records it holds.

mod copy;
mod failure;
mod pace;
mod rebuild;
mod session;
mod sidecar;
mod source;
mod store;
mod supervisor;
mod warnings;
mod workers;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub(super) use sidecar::is_copy;
use store::Store;
use supervisor::Running;

use super::{Durability, Error, Log, LogBuilder, ReadOnlyLog};
use crate::io::lock;
use crate::{Node, OpenError};

/// The longest name of a Kafka topic.
const NAME_LEN_MAX: usize = 249;

/// The topic in which the Kafka endpoint keeps its groups' commits.
const ENDPOINT_INTERNAL: &str = "__penstock_offsets";

/// Copies the log of each *device* that dials a node, and acknowledges what it has synced.
///
/// A device is a node named NAME that serves a log named `NAME-0`. Its copy is the directory `NAME-0`
/// in the root, which anyone may read and only a collector writes. After a crash on either side,
/// collecting goes on at the exact record. What keeps a device from being collected is a `tracing`
/// warning. Dropping the collector [closes](Self::close) it.
///
/// ```
/// # use std::time::Duration;
/// # use penstock::{Node, batch::NewRecord, log::*};
/// # let (root, directory) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let gateway = Node::builder().listen("tcp://127.0.0.1:0").start()?;
/// let collector = Collector::builder(&root).start(&gateway)?;
///
/// let log = Log::builder(Durability::EachAppend).open(&directory)?;
/// let end = log.append(&[NewRecord::new(b"21.5")])?.end;
/// let device = Node::builder().advertise("kitchen").keep_connected(gateway.url()).start()?;
/// device.serve_log("kitchen-0", &log);
/// let stored = log.wait_acknowledged(end, Duration::from_secs(60)).expect("the gateway is there");
/// log.delete_before(stored.offset)?;
///
/// let mut copy = ReadOnlyLog::open(root.path().join("kitchen-0"))?.reader(ReadOptions::new());
/// assert_eq!(copy.next_record()?.and_then(|record| record.value), Some(&b"21.5"[..]));
/// collector.close();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "collecting stops when this is dropped"]
pub struct Collector {
    root: PathBuf,
    running: Mutex<Option<(Running, Node)>>,
}

/// The settings of a [`Collector`]. All have defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct CollectorBuilder {
    root: PathBuf,
    devices: usize,
    logs: LogBuilder,
}

impl Collector {
    /// The settings of a collector whose copies are in `root`.
    pub fn builder(root: impl AsRef<Path>) -> CollectorBuilder {
        let logs = Log::builder(Durability::OperatingSystem);
        CollectorBuilder { root: root.as_ref().into(), devices: 2000, logs }
    }

    /// Fails unless a device may have this name, which must be one that a Kafka topic could have.
    ///
    /// ```
    /// # use penstock::log::Collector;
    /// assert!(Collector::check_name("kitchen").is_ok());
    /// assert!(Collector::check_name("../kitchen").is_err());
    /// ```
    pub fn check_name(name: &str) -> Result<(), Error> {
        let log = log_name(name);
        let rule = if name.len() > NAME_LEN_MAX || !ReadOnlyLog::is_partition_name(&log) {
            "use 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'"
        } else if matches!(name, "." | ".." | ENDPOINT_INTERNAL)
            || ReadOnlyLog::is_broker_internal(&log)
        {
            "that name is reserved, so choose another"
        } else {
            return Ok(());
        };
        Err(Error::DeviceName { name: name.to_owned(), rule })
    }

    /// Stops collecting, and blocks until every copy is synced and closed. The node stays open.
    pub fn close(&self) {
        // The lock is held throughout, so that a second caller also waits for the copies.
        let mut running = lock(&self.running);
        if let Some((supervisor, node)) = running.take() {
            supervisor.stop();
            node.set_collecting(false);
        }
    }
}

impl CollectorBuilder {
    /// How many copies the root may have. A further device is refused. 2,000 by default.
    ///
    /// Each device that is connected also takes one of the node's [links](crate::NodeBuilder::links),
    /// up to two each of its [fetches](crate::NodeBuilder::fetches) and
    /// [channels](crate::NodeBuilder::channels), two segments, and two file descriptors. A node with
    /// the default settings has room for 128.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// The copies' settings for segments, indexes and retention. By default nothing is deleted.
    ///
    /// The other settings have no effect: a copy keeps the device's times and compression, and is
    /// synced before each acknowledgement.
    pub fn logs(mut self, settings: LogBuilder) -> Self {
        self.logs = settings.create_time();
        self
    }

    /// Makes the root if need be, and collects from the devices that have dialled `node` or do later.
    ///
    /// It starts nine threads, however many devices there are. A node can have one collector.
    pub fn start(self, node: &Node) -> Result<Collector, Error> {
        let Self { root, devices, logs } = self;
        logs.check().map_err(|error| Error::of(root.display(), error))?;
        let store = Store::open(&root, devices, logs)?;
        if node.set_collecting(true) {
            return Err(OpenError::Invalid("the node has a collector; close that one first").into());
        }
        let running = Running::start(node.clone(), store).inspect_err(|_| {
            node.set_collecting(false);
        });
        let running = running.map_err(Error::io(&root))?;
        Ok(Collector { root, running: Mutex::new(Some((running, node.clone()))) })
    }
}

/// The name of a device's log, and of its copy's directory.
fn log_name(device: &str) -> String {
    format!("{device}-0")
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").field("root", &self.root).finish_non_exhaustive()
    }
}
