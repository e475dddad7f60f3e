//! A node: one pool of memory, and the connections that it shares with other nodes.

use std::fmt;
use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use penstock_core::{
    Attempt, Exchange, GateOptions, LOCAL, Limits, OpenError, PartitionId, PartitionOptions, Route,
    Source, Usage,
};

use crate::catalog::Catalog;
use crate::disk::Disk;
use crate::gate::JoinSpace;
use crate::io::{Parker, Reactors, block_on_with, with_thread_waker};
use crate::log::{Origin, Position, ReadOnlyLog, ReadOptions, Reader};
use crate::{Acknowledgement, Gate, NodeBuilder, Writer};

/// Opens writers and gates. Clones share the node, and so does every handle that it opens.
///
/// Dropping the last of them [closes](Self::close) it, which can block for a second. On an executor,
/// await [`close_async`](Self::close_async) first.
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    /// This is dropped first, which closes the node.
    reactors: Reactors,
    exchange: Exchange,
    bound: Vec<String>,
    join_space: Arc<JoinSpace>,
    disk: Arc<Disk>,
    has_collector: AtomicBool,
}

impl Node {
    /// The settings for a new node.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::new()
    }

    pub(crate) fn new(
        exchange: Exchange,
        reactors: Reactors,
        bound: Vec<String>,
        join_space: JoinSpace,
        disk: Arc<Disk>,
    ) -> Self {
        let join_space = Arc::new(join_space);
        let has_collector = AtomicBool::new(false);
        Self(Arc::new(Inner { exchange, reactors, bound, join_space, disk, has_collector }))
    }

    /// What gates name this node by. A gate on this node reads such a source without a connection.
    ///
    /// It is the advertised URL, or else the first that is listened on, or else a unique name.
    pub fn url(&self) -> &str {
        self.0.exchange.name()
    }

    /// The URLs that the node listens on, with their real ports.
    pub fn listening(&self) -> impl Iterator<Item = &str> {
        self.0.bound.iter().map(String::as_str)
    }

    /// Opens a partition to write to. Its consumers may have asked for it already, or ask later.
    pub fn writer(&self, partition: PartitionId, route: Route) -> Result<Writer, OpenError> {
        self.writer_with(partition, route, PartitionOptions::new())
    }

    /// As [`writer`](Self::writer), with options.
    pub fn writer_with(
        &self,
        partition: PartitionId,
        route: Route,
        options: PartitionOptions,
    ) -> Result<Writer, OpenError> {
        Ok(Writer::new(self.0.exchange.partition(partition, route, options)?, self.clone()))
    }

    /// Opens a gate on one subpartition of each partition, each named with the URL of its node.
    ///
    /// It does not wait for them: a source that cannot be reached in time fails its channel.
    pub fn gate<U: AsRef<str>>(
        &self,
        partitions: impl IntoIterator<Item = (U, PartitionId)>,
        subpartition: usize,
    ) -> Result<Gate, OpenError> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        let sources =
            partitions.iter().map(|(url, id)| Source::new(url.as_ref(), *id, subpartition));
        self.gate_with(&sources.collect::<Vec<_>>(), GateOptions::new())
    }

    /// As [`gate`](Self::gate), with any subpartition for each source, and with options.
    pub fn gate_with(
        &self,
        sources: &[Source<'_>],
        options: GateOptions,
    ) -> Result<Gate, OpenError> {
        let gate = self.0.exchange.gate(sources, options)?;
        Ok(Gate::new(gate, sources, self.clone()))
    }

    /// Lets other nodes read `log` by `name`, in place of any log that had that name.
    pub fn serve_log(&self, name: &str, log: &ReadOnlyLog) {
        self.catalog().set(name, Some(log.clone()));
    }

    /// Undoes [`serve_log`](Self::serve_log). Answers that are under way are finished.
    pub fn stop_serving_log(&self, name: &str) {
        self.catalog().set(name, None);
    }

    /// A reader of the log that the node at `url` serves as `name`. It connects when first read.
    pub fn log_reader(&self, url: &str, name: &str, options: ReadOptions) -> Reader {
        let node = self.clone();
        let url = url.into();
        let log = name.into();
        Reader::new(Origin::Remote { node, url, log, has_started: false }, options)
    }

    /// Tells the node at `url` that every record before `position` in its log `name` has been taken
    /// safely. The log's owner [hears of it](ReadOnlyLog::acknowledged), and may delete them.
    ///
    /// It fails if the position is of another log, beyond the end, or among records that have since
    /// been cut off.
    ///
    /// ```
    /// # use penstock::{Node, batch::NewRecord, log::*};
    /// # let directory = tempfile::tempdir()?;
    /// let log = Log::builder(Durability::EachAppend).open(&directory)?;
    /// log.append(&[NewRecord::new(b"21.5"), NewRecord::new(b"21.7")])?;
    /// let server = Node::builder().listen("tcp://127.0.0.1:0").start()?;
    /// server.serve_log("readings-0", &log);
    ///
    /// let client = Node::builder().start()?;
    /// let mut reader = client.log_reader(server.url(), "readings-0", ReadOptions::new());
    /// reader.next_record()?;
    /// let position = reader.position().expect("a record has been read");
    /// client.acknowledge_log(server.url(), "readings-0", position).wait()?;
    ///
    /// let taken = log.acknowledged().expect("the server has answered");
    /// log.delete_before(taken.offset)?;
    /// assert_eq!(log.extent()?.start_offset(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn acknowledge_log(&self, url: &str, name: &str, position: Position) -> Acknowledgement {
        let node = self.clone();
        let log = name.into();
        let origin = if self.is_named(url) {
            Origin::Served { node, log }
        } else {
            Origin::Remote { node, url: url.into(), log, has_started: false }
        };
        let mut acknowledgement = Acknowledgement::new(self.clone());
        acknowledgement.add(origin, position);
        acknowledgement
    }

    /// Fails every writer and channel of `attempt` that is open on this node, and tells their
    /// other ends. Other attempts and jobs carry on.
    pub fn cancel(&self, attempt: impl Into<Attempt>) {
        self.0.exchange.cancel(attempt);
    }

    /// Does the node's I/O on this thread, until `timeout` has passed or one of this thread's
    /// `try_` calls that could not go on is worth repeating. It may also return early.
    ///
    /// ```
    /// # use std::{task::Poll, time::Duration};
    /// # use penstock::*;
    /// let node = Node::builder().caller_driven().start()?;
    /// let ticks = PartitionId::new("ticks", 0);
    /// let mut writer = node.writer(ticks, Route::forward())?;
    /// let mut gate = node.gate([(LOCAL, ticks)], 0)?;
    ///
    /// writer.try_emit(b"tick")?;
    /// // Polling runs the timer that flushes the record.
    /// while gate.try_next_record()?.is_pending() {
    ///     node.poll(Duration::MAX);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn poll(&self, timeout: Duration) {
        self.0.reactors.first().poll(timeout);
    }

    /// For an event loop of the caller's own: call this just before waiting for the node's
    /// [descriptor](AsFd) to be readable, wait no longer than it says, and then call
    /// [`poll`](Self::poll) with [`Duration::ZERO`]. `None` is no limit.
    ///
    /// A node serves one such loop. Other threads may use and block on its handles meanwhile.
    pub fn prepare_wait(&self) -> Option<Duration> {
        self.0.reactors.first().prepare_wait()
    }

    /// Fails every channel that is still open, tells the peers, and stops listening.
    ///
    /// That includes partitions that are finished but not yet read, so [wait](crate::Watch::wait)
    /// for those first. This blocks until the peers have heard, or for at most a second.
    pub fn close(&self) {
        self.catalog().batches().close();
        self.0.reactors.close();
    }

    /// As [`close`](Self::close), for async code. Once it has been polled, the node goes on closing
    /// even if it is cancelled. A [caller-driven](NodeBuilder::caller_driven) node must still be
    /// polled meanwhile.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), penstock::StartError> {
    /// let node = penstock::Node::builder().start()?;
    /// node.close_async().await;
    /// # Ok(()) }
    /// ```
    pub async fn close_async(&self) {
        poll_fn(|cx| self.poll_close(cx)).await;
    }

    /// As [`close`](Self::close), but it is `Pending` while the peers have yet to hear.
    /// [`poll`](Self::poll) then returns when it is worth calling again.
    pub fn try_close(&self) -> Poll<()> {
        with_thread_waker(|cx| self.poll_close(cx))
    }

    /// What the node's memory was divided into.
    pub fn limits(&self) -> &Limits {
        self.0.exchange.limits()
    }

    /// What is in use at this moment.
    pub fn usage(&self) -> Usage {
        self.0.exchange.usage()
    }

    fn poll_close(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.catalog().batches().close();
        self.0.reactors.poll_close(cx)
    }

    pub(crate) fn exchange(&self) -> &Exchange {
        &self.0.exchange
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        self.0.disk.catalog()
    }

    pub(crate) fn disk(&self) -> &Arc<Disk> {
        &self.0.disk
    }

    /// Whether a source with this node's name is read without a connection.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        name == LOCAL || name == self.url()
    }

    /// Notes whether a collector runs on the node, and returns whether one did.
    pub(crate) fn set_collecting(&self, is_collecting: bool) -> bool {
        self.0.has_collector.swap(is_collecting, Ordering::AcqRel)
    }

    pub(crate) fn join_space(&self) -> Arc<JoinSpace> {
        self.0.join_space.clone()
    }

    pub(crate) fn block_on<T>(&self, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
        block_on_with(&mut (), |(), cx| poll(cx), |(), parker| self.wait(parker))
    }

    /// Returns when the thread of `parker` is woken, and helps with the I/O meanwhile.
    pub(crate) fn wait(&self, parker: &Arc<Parker>) {
        self.wait_until(parker, None);
    }

    /// As [`wait`](Self::wait), but it also returns at the deadline.
    pub(crate) fn wait_until(&self, parker: &Arc<Parker>, deadline: Option<Instant>) {
        self.0.reactors.first().wait(parker, deadline);
    }

    /// Every poll that is made for a task passes its result through here. A task does no I/O while
    /// it waits, so the node must know of it.
    #[inline]
    pub(crate) fn for_task<T>(&self, polled: Poll<T>) -> Poll<T> {
        if polled.is_pending() {
            self.0.reactors.first().note_waiting_task();
        }
        polled
    }

    /// Sends what has just been queued from this thread, unless another is doing the I/O.
    pub(crate) fn push(&self) {
        self.0.reactors.first().push();
    }

    /// As [`push`](Self::push), but only where sending takes no system call.
    pub(crate) fn push_if_cheap(&self) {
        self.0.reactors.first().push_if_cheap();
    }
}

impl AsFd for Node {
    /// Readable when the node has work, after [`Node::prepare_wait`].
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.reactors.first().descriptor()
    }
}

impl AsRawFd for Node {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("url", &self.url()).finish_non_exhaustive()
    }
}
