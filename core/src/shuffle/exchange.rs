//! The handle that opens partitions and gates.

use core::fmt;

use super::error::{Cause, OpenError};
use super::fetch::Fetch;
use super::id::{Attempt, LOCAL, PartitionId, Source};
use super::input::gate::InputGate;
use super::input::open::{FetchSegments, open_fetch, open_gate};
use super::lifecycle;
use super::limits::{Limits, SegmentCost};
use super::metrics::{self, GateMetrics, InputMetrics, OutputMetrics, Usage};
use super::options::{GateOptions, PartitionOptions};
use super::output::open::open_partition;
use super::output::partition::ResultPartition;
use super::parts::Parts;
use super::route::Route;
use super::signals::Signal;
use crate::linking;
use crate::log::FetchRequest;
use crate::memory::{Counted, SegmentArea};

/// A node's pool and tables, from which partitions and gates are opened. Clones share them.
#[derive(Clone)]
pub struct Exchange {
    parts: Counted<Parts>,
}

impl Exchange {
    pub(crate) fn new(parts: Counted<Parts>) -> Self {
        Self { parts }
    }

    pub(super) fn parts(&self) -> &Counted<Parts> {
        &self.parts
    }

    /// Opens a partition to write to. Its consumers may have asked for it already, or ask later.
    pub fn partition(
        &self,
        id: PartitionId,
        route: Route,
        options: PartitionOptions,
    ) -> Result<ResultPartition, OpenError> {
        open_partition(&self.parts, &id, route, &options)
    }

    /// Opens a gate with one channel for each source, and claims those subpartitions.
    ///
    /// It does not wait for them: a source that cannot be reached fails its channel later.
    #[inline(always)]
    pub fn gate(
        &self,
        sources: &[Source<'_>],
        options: GateOptions,
    ) -> Result<InputGate, OpenError> {
        // This is inlined and has no loop, so that it vanishes where a few sources are plainly local.
        if sources.len() > 2 || may_be_remote(sources.first()) || may_be_remote(sources.last()) {
            linking::REMOTE_CHANNELS.set();
        }
        open_gate(&self.parts, sources, &options)
    }

    /// Starts one fetch from a log that `node` serves. It takes a gate and a channel, and segments
    /// as `options` say.
    pub fn fetch(
        &self,
        node: &str,
        log: &str,
        request: &FetchRequest,
        options: GateOptions,
    ) -> Result<Fetch, OpenError> {
        open_fetch(&self.parts, node, log, request, &options, FetchSegments::Exclusive)
            .map(Fetch::new)
    }

    /// Fails every request for the partition `id` with `cause`, until one of that name is opened or
    /// the slot is needed.
    pub fn refuse(&self, id: PartitionId, cause: Cause) -> Result<(), OpenError> {
        lifecycle::refuse(&self.parts, &id, &cause)
    }

    /// Fails every partition and channel of `attempt` that is open on this node, and tells their
    /// other ends. Other attempts and jobs carry on.
    pub fn cancel(&self, attempt: impl Into<Attempt>) {
        lifecycle::fail_all(&self.parts, Some(attempt.into()), &Cause::Cancelled);
    }

    /// Dials `url` now, and again whenever the connection is lost, whether or not a gate needs it.
    ///
    /// This lets a node that cannot be dialled be read from: its peer's gates name it by its
    /// [`Config::name`](crate::Config::name).
    pub fn keep_connected(&self, url: &str) -> Result<(), OpenError> {
        self.parts.check_open()?;
        let peer = self.parts.use_peer(url, true)?;
        self.parts.signal(peer.driver, Signal::Peer(peer.slot));
        Ok(())
    }

    /// Gives `visit` the peer's name and the number of each open link, and has `waker` woken when
    /// the next is made. Later links have higher numbers. A node keeps only one such waker.
    ///
    /// A peer that this node dialled is named by its URL.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn watch_links(&self, waker: &core::task::Waker, mut visit: impl FnMut(&str, u64)) {
        self.parts.link_watcher().register(waker);
        for slot in self.parts.peers().with(|peers| peers.slots()) {
            if let Some((name, number)) = self.parts.peers().with(|peers| peers.linked(slot)) {
                visit(name.as_str(), number);
            }
        }
    }

    /// The name that the node was started with.
    pub fn name(&self) -> &str {
        self.parts.name()
    }

    /// The limits that the node was started with.
    pub fn limits(&self) -> &Limits {
        self.parts.limits()
    }

    /// What is in use at this moment.
    pub fn usage(&self) -> Usage {
        metrics::usage(&self.parts)
    }

    /// Each subpartition that is open, as it is when the iterator comes to it.
    pub fn outputs(&self) -> impl Iterator<Item = OutputMetrics> {
        metrics::outputs(&self.parts)
    }

    /// Each channel that is open, as it is when the iterator comes to it.
    pub fn inputs(&self) -> impl Iterator<Item = InputMetrics> {
        let channels = self.parts.inputs().channel_indexes();
        channels
            .filter_map(|index| metrics::input(&self.parts, self.parts.inputs().channel_at(index)?))
    }

    /// Each gate that is open, as it is when the iterator comes to it.
    pub fn gates(&self) -> impl Iterator<Item = GateMetrics> {
        self.parts.inputs().gate_slots().filter_map(|slot| metrics::gate(&self.parts, slot))
    }

    /// The memory of all segments, for [`Transport::attach`](crate::Transport::attach).
    pub fn segment_area(&self) -> SegmentArea {
        self.parts.with_pool(|pool| pool.area())
    }

    /// Sets what [`OpenError::OutOfSegments`] reckons with, for a host that gives only a part of any
    /// further memory to segments.
    #[doc(hidden)]
    pub fn set_segment_cost(&self, cost: SegmentCost) {
        self.parts.set_segment_cost(cost);
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("name", &self.name()).finish_non_exhaustive()
    }
}

#[inline(always)]
fn may_be_remote(source: Option<&Source<'_>>) -> bool {
    const LOCAL_BYTES: &[u8] = LOCAL.as_bytes();
    matches!(source, Some(source) if !matches!(source.node.as_bytes(), LOCAL_BYTES))
}
