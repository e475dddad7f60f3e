//! Opening a logged partition, and the handle that keeps it served.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use penstock_core::batch::BatchError;

use super::appender::Appender;
use super::{LoggedOptions, Logs, beside, deletion, file_stem, log_name};
use crate::io::{lock, with_thread_waker};
use crate::log::{Error, LogError, ReadOnlyLog, StandardCodecs, WriterLock};
use crate::upkeep::{Task, UPKEEP};
use crate::{Cause, GateOptions, Node, PartitionId, Route, Source, Writer};

/// The logs of a logged partition. Consumers can read them for as long as this is kept, or until a
/// later attempt is opened on the same node.
///
/// Dropping it fails a writer that has not finished, and closes the logs. It [deletes](Self::delete) nothing.
pub struct LoggedPartition {
    node: Node,
    names: Vec<String>,
    logs: Arc<Logs>,
    appender: Option<Task>,
    /// Releases what is acknowledged, and syncs for those who cannot block.
    releaser: Option<Task>,
    /// The number of the sync that [`try_sync`](Self::try_sync) has asked for.
    tried_sync: Mutex<Option<u64>>,
}

impl Node {
    /// Opens a partition of a [logged edge](crate::logged), with a log for each subpartition. The
    /// few threads that all logs of the process share append to them, and release what is acknowledged.
    ///
    /// The writer's [`Watch`](crate::Watch) succeeds when everything is in the logs and durable,
    /// whether or not it has been read.
    pub fn logged_writer(
        &self,
        partition: PartitionId,
        route: Route,
        options: LoggedOptions,
    ) -> Result<(Writer, LoggedPartition), Error> {
        let count = route.subpartitions();
        let directory = &options.directory;
        file_stem(partition)?;
        let own = beside(partition, "log");
        // This refuses a count that is beyond the node's limits, before anything is sized by it.
        let writer = self.writer_with(own, route, options.partition.barriers_in_stream())?;
        let sources: Vec<_> = (0..count).map(|index| Source::local(own, index)).collect();
        let gate = self.gate_with(&sources, GateOptions::new().manual_acknowledgement())?;

        let names = (0..count).map(|index| log_name(partition, index));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        let refuse = |error| Err(Error::of(directory.display(), error));
        let exists = |name: &String| directory.join(name).exists();
        let was_written = |name| ReadOnlyLog::open(directory.join(name)).and_then(|it| it.extent());
        let has_more = exists(&log_name(partition, count)?);
        let has_fewer = || {
            !exists(&names[count - 1]) && was_written(&names[0]).is_ok_and(|it| it.end_offset() > 0)
        };
        if has_more || has_fewer() {
            return refuse(LogError::Invalid(
                "it has another number of subpartitions of this partition, or the last one is gone",
            ));
        } else if !StandardCodecs::supports(options.compression) {
            return refuse(BatchError::Unsupported(options.compression).into());
        }
        let logs = Arc::new(Logs::open(&names, &options)?);
        let mut this = LoggedPartition {
            node: self.clone(),
            names,
            logs: logs.clone(),
            appender: None,
            releaser: None,
            tried_sync: Mutex::new(None),
        };

        let batch_bytes =
            (2 * self.limits().segment_size).min(options.segment_bytes(count).max(4 << 10));
        let mut appender =
            Appender::new(gate.unmerged(), logs.clone(), batch_bytes as usize, options.compression);
        let append = UPKEEP.add(move |cx| appender.run(cx)).map_err(Error::io(directory))?;
        this.appender.insert(append).waker().wake();
        let release = UPKEEP.add(move |cx| {
            if logs.release_next() {
                cx.waker().wake_by_ref();
            }
        });
        let release = this.releaser.insert(release.map_err(Error::io(directory))?);
        this.logs.releaser.get_or_init(|| release.waker());
        // A gate that takes the edge for a pipelined one is told so, and need not time out.
        self.exchange().refuse(partition, Cause::Logged)?;
        // This comes last, so that an attempt which fails to open displaces no earlier one.
        for (index, name) in this.names.iter().enumerate() {
            self.catalog().set_logged(name, this.log(index).clone(), this.logs.clone(), index);
        }
        Ok((writer, this))
    }
}

impl LoggedPartition {
    /// Blocks until the barrier of `checkpoint`, and all before it, is durable in every log. The
    /// checkpoint must not complete before that. The writer may go on meanwhile.
    pub fn commit(&self, checkpoint: u64) -> Result<(), Cause> {
        self.logs.wait_for_barrier(checkpoint)?;
        self.logs.sync()
    }

    /// As [`commit`](Self::commit), for async code. Another thread does the syncing.
    pub async fn commit_async(&self, checkpoint: u64) -> Result<(), Cause> {
        poll_fn(|cx| self.node.for_task(self.logs.poll_commit(cx, checkpoint))).await
    }

    /// As [`commit`](Self::commit), but it returns at once. After `Pending`, [`Node::poll`] returns
    /// when it is worth calling again.
    pub fn try_commit(&self, checkpoint: u64) -> Result<Poll<()>, Cause> {
        Ok(with_thread_waker(|cx| self.logs.poll_commit(cx, checkpoint))?)
    }

    /// Makes whatever has been appended durable.
    pub fn sync(&self) -> Result<(), Cause> {
        self.logs.sync()
    }

    /// As [`sync`](Self::sync), for async code.
    pub async fn sync_async(&self) -> Result<(), Cause> {
        let number = self.logs.request_sync();
        poll_fn(|cx| self.node.for_task(self.logs.poll_sync(cx, number))).await
    }

    /// Begins a [`sync`](Self::sync), unless an earlier call has and was `Pending`. It is ready when
    /// that sync is over, and [`Node::poll`] returns then.
    pub fn try_sync(&self) -> Result<Poll<()>, Cause> {
        let mut tried = lock(&self.tried_sync);
        let number = tried.take().unwrap_or_else(|| self.logs.request_sync());
        let synced = with_thread_waker(|cx| self.logs.poll_sync(cx, number));
        *tried = synced.is_pending().then_some(number);
        Ok(synced?)
    }

    /// Blocks until the writer has finished, and every log has been acknowledged to its end.
    /// It fails if a log stops before that is durable.
    pub fn wait_until_acknowledged(&self) -> Result<(), Cause> {
        self.logs.wait_until_acknowledged()
    }

    /// As [`wait_until_acknowledged`](Self::wait_until_acknowledged), for async code.
    pub async fn wait_until_acknowledged_async(&self) -> Result<(), Cause> {
        poll_fn(|cx| self.node.for_task(self.logs.poll_acknowledged(cx))).await
    }

    /// As [`wait_until_acknowledged`](Self::wait_until_acknowledged), but it returns at once. After
    /// `Pending`, [`Node::poll`] returns when it is worth calling again.
    pub fn try_wait_until_acknowledged(&self) -> Result<Poll<()>, Cause> {
        Ok(with_thread_waker(|cx| self.logs.poll_acknowledged(cx))?)
    }

    /// How many records and events have been appended to a subpartition, in all runs together.
    ///
    /// # Panics
    ///
    /// If there is no such subpartition.
    pub fn end_offset(&self, subpartition: usize) -> u64 {
        self.logs.end_offset(subpartition)
    }

    /// The log of a subpartition.
    ///
    /// # Panics
    ///
    /// If there is no such subpartition.
    pub fn log(&self, subpartition: usize) -> &ReadOnlyLog {
        &self.logs.each[subpartition].read_only
    }

    /// How much of the [disk budget](LoggedOptions::disk_budget) is in use.
    pub fn disk_bytes(&self) -> u64 {
        self.logs.bytes()
    }

    /// Closes the logs, as dropping does, and deletes them, whether or not they have been acknowledged.
    pub fn delete(mut self) -> Result<(), Error> {
        // A log that could not be closed is deleted like the others.
        let (_, _lock) = self.close();
        deletion::remove(self.logs.each.iter().map(|log| log.read_only.path()))
    }

    /// This empties `names`, by which dropping knows that the partition is closed already.
    fn close(&mut self) -> (Result<(), Error>, Option<WriterLock>) {
        for name in self.names.drain(..) {
            self.node.catalog().remove_logged(&name, &self.logs);
        }
        self.logs.stop_appender(Cause::ProducerDropped);
        // The last runs are made here, so that closing never waits for a shared thread to be free.
        if let Some(mut append) = self.appender.take().and_then(|task| task.stop()) {
            append(&mut Context::from_waker(Waker::noop()));
        }
        let closed = self.logs.close();
        if self.releaser.take().and_then(|task| task.stop()).is_some() {
            while self.logs.release_next() {}
        }
        closed
    }
}

impl Drop for LoggedPartition {
    fn drop(&mut self) {
        if !self.names.is_empty()
            && let (Err(error), _) = self.close()
        {
            tracing::warn!("{error}");
        }
    }
}

impl fmt::Debug for LoggedPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoggedPartition").field("first", &self.names[0]).finish_non_exhaustive()
    }
}
