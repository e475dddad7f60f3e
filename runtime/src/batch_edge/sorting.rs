//! The two regions of a batch writer. The writer's thread sorts records into one, while they are still
//! in its cache, and the spiller's thread writes the other to the files.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use penstock_core::spill::{Filled, Sorter};

use crate::Cause;
use crate::io::lock;
use crate::memory::Pages;

pub(super) type Region = penstock_core::spill::Region<Pages>;

/// Clones share it.
#[derive(Clone)]
pub(super) struct Sorting(Arc<Mutex<State>>);

struct State {
    /// This is `None` once the partition is settled.
    sorter: Option<Sorter>,
    /// The first of these regions is being filled.
    unfilled: VecDeque<Region>,
    filled: VecDeque<Region>,
    /// How the writer ended, once all that it wrote has been sorted.
    end: Option<Result<(), Cause>>,
    spiller: Waker,
}

impl Sorting {
    pub(super) fn new(sorter: Sorter, regions: [Region; 2]) -> Self {
        Self(Arc::new(Mutex::new(State {
            sorter: Some(sorter),
            unfilled: regions.into(),
            filled: VecDeque::new(),
            end: None,
            spiller: Waker::noop().clone(),
        })))
    }

    /// Sorts what has been written, as far as the regions have room. That frees the writer's segment.
    fn sort(&self) {
        let mut state = lock(&self.0);
        let State { sorter, unfilled, filled, end, .. } = &mut *state;
        let mut has_news = false;
        // Whoever writes records or empties a region calls this, so nobody has to be woken for it.
        let cx = &mut Context::from_waker(Waker::noop());
        while end.is_none()
            && let (Some(sorter), Some(region)) = (&mut *sorter, unfilled.front_mut())
            && let Poll::Ready(outcome) = sorter.poll_fill(cx, region)
        {
            let region = unfilled.pop_front().expect("it has just been filled");
            match outcome {
                Ok(Filled::Full) => filled.push_back(region),
                Ok(Filled::Last) => {
                    filled.push_back(region);
                    *end = Some(Ok(()));
                }
                Err(cause) => *end = Some(Err(cause)),
            }
            has_news = true;
        }
        let spiller = has_news.then(|| state.spiller.clone());
        drop(state);
        if let Some(spiller) = spiller {
            spiller.wake();
        }
    }

    /// The next region to write, or `None` after the last.
    pub(super) fn poll_filled(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Region>, Cause>> {
        let mut state = lock(&self.0);
        state.spiller.clone_from(cx.waker());
        let region = state.filled.pop_front();
        match state.end {
            Some(Err(cause)) => Poll::Ready(Err(cause)),
            None if region.is_none() => Poll::Pending,
            _ => Poll::Ready(Ok(region)),
        }
    }

    pub(super) fn give_back(&self, emptied: Region) {
        lock(&self.0).unfilled.push_back(emptied);
        self.sort();
    }

    /// Frees the regions, and tells the writer's watch the outcome.
    pub(super) fn settle(&self, outcome: Result<(), Cause>) {
        let mut state = lock(&self.0);
        state.unfilled.clear();
        state.filled.clear();
        let sorter = state.sorter.take();
        drop(state);
        if let Some(sorter) = sorter {
            sorter.settle(outcome);
        }
    }

    pub(super) fn for_writer(&self) -> SortHandle {
        SortHandle(self.clone())
    }
}

/// What a writer holds. It must be dropped after the writer's partition has ended or failed.
pub(crate) struct SortHandle(Sorting);

impl SortHandle {
    pub(crate) fn sort(&self) {
        self.0.sort();
    }
}

impl Drop for SortHandle {
    fn drop(&mut self) {
        self.sort();
    }
}
