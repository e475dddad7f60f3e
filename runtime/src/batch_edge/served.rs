//! What a batch partition's writer, its consumers' fetches and its owner share.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Mutex;
use std::task::{Context, Poll};

use penstock_core::Outline;
use penstock_core::spill::{Index, Progress, Size};

use crate::Cause;
use crate::disk::{Planned, in_memory};
use crate::io::{Waiters, lock};
use crate::log::FetchRequest;

pub(crate) struct Served {
    index: Index,
    state: Mutex<State>,
}

struct State {
    progress: Progress,
    disk_bytes: u64,
    /// The size of each lane. It is empty until the partition has finished.
    sizes: Vec<Size>,
    failure: Option<Cause>,
    /// Whether each subpartition has been acknowledged, and how many have not.
    is_acknowledged: Vec<bool>,
    unacknowledged: usize,
    /// Those who wait for a region or the end, and those who wait for the acknowledgements. A
    /// failure wakes both.
    awaiting_progress: Waiters,
    awaiting_acknowledgements: Waiters,
}

impl Served {
    pub(super) fn new(index: Index) -> Self {
        let subpartitions = index.layout().subpartitions as usize;
        let state = State {
            progress: Progress::default(),
            disk_bytes: 0,
            sizes: Vec::new(),
            failure: None,
            is_acknowledged: vec![false; subpartitions],
            unacknowledged: subpartitions,
            awaiting_progress: Waiters::default(),
            awaiting_acknowledgements: Waiters::default(),
        };
        Self { index, state: Mutex::new(state) }
    }

    /// Shows consumers what has been written.
    pub(super) fn show(&self, progress: Progress, disk_bytes: u64, sizes: Vec<Size>) {
        self.update(|state| {
            state.progress = progress;
            state.disk_bytes = disk_bytes;
            state.sizes = sizes;
        });
    }

    /// Stops the writer, and fails every fetch from now on. The first cause counts, and is returned.
    pub(super) fn fail(&self, cause: Cause) -> Cause {
        self.update(|state| *state.failure.get_or_insert(cause))
    }

    pub(super) fn poll_failure(&self, cx: &mut Context<'_>) -> Poll<Cause> {
        let mut state = lock(&self.state);
        state.awaiting_progress.add(cx.waker());
        state.failure.map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) fn is_finished(&self) -> bool {
        lock(&self.state).progress.is_finished
    }

    pub(super) fn subpartitions(&self) -> usize {
        self.index.layout().subpartitions as usize
    }

    pub(super) fn size(&self, subpartition: usize) -> Option<Size> {
        let size = lock(&self.state).sizes.get(self.index.layout().lane_of(subpartition)).copied();
        size.filter(|_| subpartition < self.subpartitions())
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        lock(&self.state).disk_bytes
    }

    /// This reads the disk. If the answer may grow, `cx` is woken when it can.
    pub(crate) fn plan(
        &self,
        cx: &mut Context<'_>,
        subpartitions: &Range<u32>,
        request: &FetchRequest,
    ) -> Result<Planned, Cause> {
        let mut state = lock(&self.state);
        if let Some(cause) = state.failure {
            return Err(cause);
        }
        let progress = state.progress;
        if !progress.is_finished {
            state.awaiting_progress.add(cx.waker());
        }
        drop(state);
        let mut ranges = VecDeque::new();
        let plan =
            self.index.plan(progress, subpartitions, request, |range| ranges.push_back(range))?;
        if let Some(contents) = plan.contents() {
            ranges.push_front(in_memory(contents.to_vec()));
        }
        Ok(Planned { outline: Outline { info: plan.info, may_grow: plan.may_grow }, ranges })
    }

    pub(crate) fn acknowledge(&self, subpartitions: &Range<u32>) -> Result<Outline, Cause> {
        self.index.layout().check(subpartitions)?;
        let mut state = lock(&self.state);
        for index in subpartitions.clone() {
            let was_acknowledged = mem::replace(&mut state.is_acknowledged[index as usize], true);
            if !was_acknowledged {
                state.unacknowledged -= 1;
            }
        }
        if state.unacknowledged == 0 {
            let waiters = mem::take(&mut state.awaiting_acknowledgements);
            drop(state);
            waiters.wake();
        }
        Ok(Outline { info: self.index.info(0, true), may_grow: false })
    }

    pub(super) fn poll_acknowledged(&self, cx: &mut Context<'_>) -> Poll<Result<(), Cause>> {
        let mut state = lock(&self.state);
        match state.failure {
            _ if state.progress.is_finished && state.unacknowledged == 0 => Poll::Ready(Ok(())),
            Some(cause) => Poll::Ready(Err(cause)),
            None => {
                state.awaiting_acknowledgements.add(cx.waker());
                Poll::Pending
            }
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        let awaiting_progress = mem::take(&mut state.awaiting_progress);
        let awaiting_acknowledgements = mem::take(&mut state.awaiting_acknowledgements);
        drop(state);
        awaiting_progress.wake();
        awaiting_acknowledgements.wake();
        result
    }
}
