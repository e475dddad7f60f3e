//! Opening a batch partition, and the handle that keeps it served.

use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, JoinHandle};

use penstock_core::spill::{FileKind, Index, Layout, Sorter};

use super::files::{Appender, Files};
use super::sorting::Sorting;
use super::spiller::{Shares, Spiller};
use super::{BatchOptions, Error, Served, Size};
use crate::io::with_thread_waker;
use crate::log::StandardCodecs;
use crate::logged::{beside, file_stem};
use crate::{
    Cause, Detail, Flush, GateOptions, Node, OpenError, PartitionId, PartitionOptions, Route,
    Source, Writer,
};

const SUBPARTITIONS_MAX: usize = 1 << 24;

/// The files of a batch partition. Consumers can read them for as long as this is kept.
///
/// Dropping it fails a writer that has not finished. It also deletes the files, unless they are
/// [durable](BatchOptions::durable) and the writer has finished.
pub struct BatchPartition {
    node: Node,
    id: PartitionId,
    served: Arc<Served>,
    /// This is `None` once the partition has been closed.
    files: Option<Arc<Files>>,
    is_durable: bool,
    spiller: Option<JoinHandle<()>>,
}

impl Node {
    /// Opens a partition of a [batch edge](crate::batch_edge). A thread writes its files, until the
    /// writer has finished.
    ///
    /// The writer's [`Watch`](crate::Watch) succeeds when everything is in the files, whether or not
    /// it has been read. The edge's name must be 1 to 40 ASCII letters, digits, `_` and `-`.
    pub fn batch_writer(
        &self,
        partition: PartitionId,
        route: Route,
        options: BatchOptions,
    ) -> Result<(Writer, BatchPartition), Error> {
        file_stem(partition)?;
        route.check()?;
        if route.subpartitions() > SUBPARTITIONS_MAX {
            return Err(OpenError::Invalid("a batch edge has at most 16,777,216 consumers").into());
        } else if !StandardCodecs::supports(options.writer.compression) {
            return Err(Error::NoCodec(options.writer.compression));
        }
        let layout = Layout {
            identity: RandomState::new().hash_one(()).max(1),
            subpartitions: route.subpartitions() as u32,
            is_broadcast: route.shape().copies_records(),
        };
        let shares = Shares::new(options.memory, &layout)?;

        let own = beside(partition, "sort");
        let tagged = PartitionOptions::new().flush(Flush::OnDemand).floating_segments(0).tagged();
        let writer = self.writer_with(own, route, tagged)?;
        let manual = GateOptions::new().manual_acknowledgement();
        let gate = self.exchange().gate(&[Source::local(own, 0)], manual)?;
        let watch = gate.watch().expect("a new gate has no watch");
        let regions = shares.regions(&layout).map_err(Error::Os)?;
        let sorting = Sorting::new(Sorter::new(gate, layout), regions);
        let writer = writer.sorted_by(sorting.for_writer());

        let files = Arc::new(Files::create(&options.directory, partition)?);
        let [index, data] =
            [FileKind::Index, FileKind::Data].map(|file| (options.wrap_reads)(files.reader(file)));
        let served = Arc::new(Served::new(Index::new(index, data, layout)));
        let this = self.serve(partition, &served, &files, options.writer.is_durable);
        // The error to report is the first.
        let mut this = this.inspect_err(|_| _ = files.remove())?;

        let files = Appender(files);
        let options = options.writer;
        let spiller = Spiller { sorting, watch, files, served, partition, layout, shares, options };
        let thread = thread::Builder::new().name("penstock-spill".into());
        this.spiller = Some(thread.spawn(|| spiller.run()).map_err(Error::Os)?);
        Ok((writer, this))
    }

    /// Serves a [durable](BatchOptions::durable) partition that has finished, from the files that
    /// this process or another wrote in `directory`.
    ///
    /// Files that are missing, unfinished or cut are [`Error::OutputLost`]. Other damage is found by
    /// the consumer that comes to it.
    pub fn serve_batch(
        &self,
        directory: impl AsRef<Path>,
        partition: PartitionId,
    ) -> Result<BatchPartition, Error> {
        let files = Arc::new(Files::open(directory.as_ref(), partition)?);
        let [index, data] = [FileKind::Index, FileKind::Data].map(|file| files.reader(file));
        let index_bytes = index.size().unwrap_or(0);
        let mut sizes = Vec::new();
        let opened = Index::open(index, data, &partition, |size| sizes.push(size));
        let (index, progress) =
            opened.map_err(|it| Error::lost(files.path(FileKind::Index), it))?;
        let served = Arc::new(Served::new(index));
        served.show(progress, index_bytes + progress.data_size, sizes);
        Ok(self.serve(partition, &served, &files, true)?)
    }

    fn serve(
        &self,
        id: PartitionId,
        served: &Arc<Served>,
        files: &Arc<Files>,
        is_durable: bool,
    ) -> Result<BatchPartition, OpenError> {
        // A gate that takes the edge for a pipelined one is told so, and need not time out.
        self.exchange().refuse(id, Cause::Batch)?;
        self.catalog().batches().insert(id, served.clone())?;
        let served = served.clone();
        let files = Some(files.clone());
        Ok(BatchPartition { node: self.clone(), id, served, files, is_durable, spiller: None })
    }
}

impl BatchPartition {
    /// How many subpartitions it has.
    pub fn subpartitions(&self) -> usize {
        self.served.subpartitions()
    }

    /// The records and bytes of a subpartition. It is `None` until the writer's
    /// [`Watch`](crate::Watch) has succeeded, and for a subpartition that there is not.
    pub fn size(&self, subpartition: usize) -> Option<Size> {
        self.served.size(subpartition)
    }

    /// How much of the [disk budget](BatchOptions::disk_budget) is in use.
    pub fn disk_bytes(&self) -> u64 {
        self.served.disk_bytes()
    }

    /// Blocks until the writer has finished, and every subpartition has been
    /// [acknowledged](Node::acknowledge_batch) since this handle was made. It fails if the writer does,
    /// or the node is closed.
    pub fn wait_until_acknowledged(&self) -> Result<(), Cause> {
        self.node.block_on(|cx| self.served.poll_acknowledged(cx))
    }

    /// As [`wait_until_acknowledged`](Self::wait_until_acknowledged), for async code.
    pub async fn wait_until_acknowledged_async(&self) -> Result<(), Cause> {
        poll_fn(|cx| self.node.for_task(self.served.poll_acknowledged(cx))).await
    }

    /// As [`wait_until_acknowledged`](Self::wait_until_acknowledged), but it returns at once. After
    /// `Pending`, [`Node::poll`] returns when it is worth calling again.
    pub fn try_wait_until_acknowledged(&self) -> Result<Poll<()>, Cause> {
        Ok(with_thread_waker(|cx| self.served.poll_acknowledged(cx))?)
    }

    /// Stops serving the partition, and deletes its files. A consumer that has yet to fetch some of
    /// it fails with [`Cause::OutputLost`].
    pub fn delete(mut self) -> Result<(), Error> {
        self.is_durable = false;
        self.close()
    }

    fn close(&mut self) -> Result<(), Error> {
        let Some(files) = self.files.take() else { return Ok(()) };
        let cause = if !self.served.is_finished() {
            Cause::ProducerDropped
        } else if self.is_durable {
            Cause::NoSuchLog
        } else {
            Cause::OutputLost(Detail::new("it has been deleted"))
        };
        let cause = self.served.fail(cause);
        if let Some(spiller) = self.spiller.take() {
            // If the thread panicked, its panic has been reported already.
            let _ = spiller.join();
        }
        // The writer may have finished just now, and its watch then says that the files are durable.
        let is_kept = self.is_durable && self.served.is_finished();
        self.node.catalog().batches().remove(self.id, Some(cause).filter(|_| !is_kept));
        if is_kept { Ok(()) } else { files.remove() }
    }
}

impl Drop for BatchPartition {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("{error}");
        }
    }
}

impl fmt::Debug for BatchPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchPartition").field("id", &self.id).finish_non_exhaustive()
    }
}
