//! The thread behind a batch writer, which writes its regions to the files.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::{Context, Poll};

use penstock_core::Watch;
use penstock_core::spill::{FileWriter, Layout, WriterOptions};

use super::files::Appender;
use super::sorting::{Region, Sorting};
use super::{Error, Served};
use crate::io::block_on;
use crate::log::StandardCodecs;
use crate::memory::Pages;
use crate::{Cause, Detail, PartitionId};

/// Larger writes are no faster, and would not stay in the processor's cache.
const WRITE_SIZE_MAX: usize = 512 << 10;

type Writer = FileWriter<Appender, Vec<u8>>;

/// How a partition's memory is divided.
#[derive(Clone, Copy)]
pub(super) struct Shares {
    writer: usize,
    each_region: usize,
}

impl Shares {
    pub(super) fn new(given: usize, layout: &Layout) -> Result<Self, Error> {
        let needed = Writer::memory_min(layout) + 2 * Region::memory_min(layout);
        let spare = given.checked_sub(needed).ok_or(Error::TooLittleMemory { needed, given })?;
        let writer = Writer::memory_min(layout) + WRITE_SIZE_MAX.min(spare / 8);
        Ok(Self { writer, each_region: (given - writer) / 2 })
    }

    pub(super) fn regions(self, layout: &Layout) -> io::Result<[Region; 2]> {
        let region = || Pages::new(self.each_region).map(|memory| Region::new(memory, layout));
        Ok([region()?, region()?])
    }
}

pub(super) struct Spiller {
    pub(super) sorting: Sorting,
    /// This tells of a cancellation while the writer is quiet.
    pub(super) watch: Watch,
    pub(super) files: Appender,
    pub(super) served: Arc<Served>,
    pub(super) partition: PartitionId,
    pub(super) layout: Layout,
    pub(super) shares: Shares,
    pub(super) options: WriterOptions,
}

impl Spiller {
    /// Writes the files to their end. Consumers are shown the outcome before the writer's watch is.
    pub(super) fn run(mut self) {
        let panicked = |_| Err(Cause::LogUnwritable(Detail::new("its thread has panicked")));
        let outcome =
            panic::catch_unwind(AssertUnwindSafe(|| self.spill())).unwrap_or_else(panicked);
        let outcome = outcome.map_err(|cause| self.served.fail(cause));
        if let Err(cause) = outcome {
            tracing::info!("the batch partition {} failed: {cause}", self.partition);
        }
        self.sorting.settle(outcome);
    }

    fn spill(&mut self) -> Result<(), Cause> {
        let memory = vec![0; self.shares.writer];
        let mut writer =
            Writer::new(self.files.clone(), memory, &self.partition, self.layout, self.options)?;
        let mut codecs = StandardCodecs::default();
        while let Some(mut region) = block_on(|cx| self.poll_region(cx))? {
            let progress = writer.write(&mut region, &mut codecs)?;
            self.served.show(progress, writer.disk_bytes(), Vec::new());
            self.sorting.give_back(region);
        }
        let progress = writer.finish()?;
        self.served.show(progress, writer.disk_bytes(), writer.sizes().collect());
        Ok(())
    }

    fn poll_region(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Region>, Cause>> {
        if let Poll::Ready(cause) = self.served.poll_failure(cx) {
            return Poll::Ready(Err(cause));
        }
        if let Poll::Ready(Err(failure)) = self.watch.poll(cx) {
            return Poll::Ready(Err(failure.cause));
        }
        self.sorting.poll_filled(cx)
    }
}
