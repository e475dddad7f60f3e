//! The logs and batch partitions that a node serves.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use penstock_core::Outline;
use penstock_core::spill::FetchName;

use crate::disk::Planned;
use crate::io::lock;
use crate::log::{
    FetchInfo, FetchPlan, FetchRequest, LogError, Position, ReadOnlyLog, Root, Start,
};
use crate::{Cause, batch_edge, logged};

pub(crate) struct Catalog {
    logs: Mutex<HashMap<String, Served>>,
    root: Option<Root>,
    batches: batch_edge::Partitions,
}

#[derive(Clone)]
struct Served {
    log: ReadOnlyLog,
    /// The logged partition that the log belongs to, and the log's index there.
    edge: Option<(Arc<logged::Logs>, usize)>,
}

impl Catalog {
    pub(crate) fn new(root: Option<PathBuf>) -> Self {
        Self { logs: Mutex::default(), root: root.map(Root::new), batches: Default::default() }
    }

    pub(crate) fn batches(&self) -> &batch_edge::Partitions {
        &self.batches
    }

    pub(crate) fn set(&self, name: &str, log: Option<ReadOnlyLog>) {
        self.replace(name, log.map(|log| Served { log, edge: None }));
    }

    /// Serves the log of one of a logged partition's subpartitions.
    pub(crate) fn set_logged(
        &self,
        name: &str,
        log: ReadOnlyLog,
        owner: Arc<logged::Logs>,
        index: usize,
    ) {
        self.replace(name, Some(Served { log, edge: Some((owner, index)) }));
    }

    /// Stops serving `name` if it is a log of `owner`, and not one that has since taken its place.
    pub(crate) fn remove_logged(&self, name: &str, owner: &Arc<logged::Logs>) {
        let mut logs = lock(&self.logs);
        let edge = logs.get(name).and_then(|served| served.edge.as_ref());
        if edge.is_some_and(|(current, _)| Arc::ptr_eq(current, owner))
            && let Some(removed) = logs.remove(name)
        {
            drop(logs);
            removed.log.wake_readers();
        }
    }

    /// Each log of a logged edge, with how many records and events it has that are not released.
    #[cfg(feature = "metrics")]
    pub(crate) fn unacknowledged(&self) -> Vec<(String, u64)> {
        let held = |extent: crate::log::Extent| extent.end_offset() - extent.start_offset();
        let logs = lock(&self.logs);
        logs.iter()
            .filter(|(_, it)| it.edge.is_some())
            .map(|(name, it)| (name.clone(), held(it.log.shown())))
            .collect()
    }

    /// Plans a fetch from a log or a batch partition, which may wait for the disk.
    pub(crate) fn poll_answer(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        request: &FetchRequest,
    ) -> Poll<Result<Planned, Cause>> {
        if let Some(FetchName { partition, subpartitions }) = self.batch_name(name) {
            return Poll::Ready(self.batches.find(partition)?.plan(cx, &subpartitions, request));
        }
        let plan = ready!(self.poll_plan(cx, name, request))?;
        let outline = outline_of(&plan);
        let ranges = plan.range.into_iter().filter(|range| range.size() > 0).collect();
        Poll::Ready(Ok(Planned { outline, ranges }))
    }

    /// Answers the request if it acknowledges a logged or batch edge. That never waits for the disk.
    pub(crate) fn poll_acknowledge(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        request: &FetchRequest,
    ) -> Option<Poll<Result<Outline, Cause>>> {
        let Start::Acknowledge(_) = request.start else { return None };
        if let Some(FetchName { partition, subpartitions }) = self.batch_name(name) {
            let served = self.batches.find(partition);
            return Some(Poll::Ready(served.and_then(|it| it.acknowledge(&subpartitions))));
        }
        let (logs, index) = lock(&self.logs).get(name)?.edge.clone()?;
        Some(logs.poll_plan(cx, index, *request).map_ok(|it| outline_of(&it)).map_err(Cause::from))
    }

    /// If `request` is an acknowledgement, which its plan has accepted with `info`, this tells the
    /// log's owner. It never waits for the disk.
    pub(crate) fn note_acknowledgement(
        &self,
        name: &str,
        request: &FetchRequest,
        info: &FetchInfo,
    ) {
        let Start::Acknowledge(Position { offset, .. }) = request.start else { return };
        let served = lock(&self.logs).get(name).cloned();
        if let Some(Served { log, edge: None }) = served {
            log.acknowledgements().note(Position { offset, ..info.position });
        }
    }

    /// Plans a fetch from a log, which may wait for the disk.
    pub(crate) fn poll_plan(
        &self,
        cx: &mut Context<'_>,
        name: &str,
        request: &FetchRequest,
    ) -> Poll<Result<FetchPlan, LogError>> {
        let served = lock(&self.logs).get(name).cloned();
        match (served, &self.root) {
            (Some(Served { edge: Some((logs, index)), .. }), _) => {
                logs.poll_plan(cx, index, *request)
            }
            (Some(Served { log, .. }), _) => log.poll_plan(cx, request),
            (None, Some(root)) => root.poll_plan(cx, name, request),
            (None, None) => Poll::Ready(Err(LogError::NoSuchLog)),
        }
    }

    fn replace(&self, name: &str, served: Option<Served>) {
        let replaced = match served {
            Some(served) => lock(&self.logs).insert(name.to_owned(), served),
            None => lock(&self.logs).remove(name),
        };
        // Fetches that wait at the end of the replaced log must learn that it is gone.
        if let Some(replaced) = replaced {
            replaced.log.wake_readers();
        }
    }

    /// Returns `None` if a log is served under that name, even if it looks like a batch partition's.
    fn batch_name(&self, name: &str) -> Option<FetchName> {
        FetchName::parse(name).filter(|_| !lock(&self.logs).contains_key(name))
    }
}

fn outline_of(plan: &FetchPlan) -> Outline {
    Outline { info: plan.info, may_grow: plan.may_grow }
}
