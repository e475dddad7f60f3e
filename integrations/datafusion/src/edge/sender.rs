//! Writing a stream's records, over a logged edge once a bounded one might deadlock.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::buffer::Buffer;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt};
use penstock::logged::{LoggedOptions, LoggedPartition, Restore};
use penstock::{
    ALIGNMENT_MAX, EmitError, Event, Flush, PartitionId, PartitionOptions, Route, Writer,
};
use tempfile::TempDir;
use tokio::runtime::Handle;

use super::ipc::Records;
use super::{Notice, Siblings, cannot_open, external, logged};
use crate::Exchange;

const OPTIONS: PartitionOptions =
    PartitionOptions::new().alignment(ALIGNMENT_MAX).flush(Flush::EachRecord).floating_segments(3);

pub(crate) struct Sender {
    exchange: Exchange,
    partition: PartitionId,
    siblings: Arc<Siblings>,
    writer: Writer,
}

impl Sender {
    pub(crate) fn open(
        exchange: &Exchange,
        partition: PartitionId,
        siblings: Arc<Siblings>,
    ) -> Result<Self> {
        let writer = exchange.node.writer_with(partition, Route::forward(), OPTIONS);
        Ok(Self {
            exchange: exchange.clone(),
            partition,
            siblings,
            writer: writer.map_err(cannot_open)?,
        })
    }

    /// Ends early if the consumer does.
    pub(crate) async fn send(mut self, records: Records) {
        let cancelled = self.writer.watch().expect("a new writer has no watch");
        let outcome = tokio::select! {
            outcome = self.send_all(records) => outcome,
            _ = cancelled => return,
        };
        finish(self.writer, outcome).await;
    }

    async fn send_all(&mut self, records: Records) -> Result<()> {
        let Some(_logging) = self.send_bounded(records).await? else { return Ok(()) };
        notify(&mut self.writer, Notice::Logged).await.map_err(external)?;
        // The channel stays open, to tell us when the consumer no longer needs the log.
        pending().await
    }

    /// Returns the task that logs the remaining records, if there is one.
    async fn send_bounded(&mut self, mut records: Records) -> Result<Option<SpawnedTask<()>>> {
        while let Some(parts) = self.siblings.hungry_for(records.try_next()).await? {
            let mut write = pin!(write(&self.exchange, &mut self.writer, parts));
            tokio::select! {
                biased;
                written = &mut write => written?,
                () = self.siblings.held_up() => {
                    let (exchange, siblings) = (self.exchange.clone(), self.siblings.clone());
                    let opened = Log::open(exchange.clone(), self.partition).await;
                    let rest = opened.map(move |(writer, log)| {
                        SpawnedTask::spawn(send_logged(exchange, siblings, records, writer, log))
                    });
                    return write.await.and(rest).map(Some);
                }
            }
        }
        Ok(None)
    }
}

async fn send_logged(
    exchange: Exchange,
    siblings: Arc<Siblings>,
    mut records: Records,
    mut writer: Writer,
    _served: Log,
) {
    let mut outcome = Ok(());
    while outcome.is_ok()
        && let Some(record) = siblings.hungry_for(records.next()).await
    {
        outcome = async { write(&exchange, &mut writer, record?).await }.await;
    }
    drop(records);
    finish(writer, outcome).await;
    pending().await
}

async fn write(exchange: &Exchange, writer: &mut Writer, parts: Vec<Buffer>) -> Result<()> {
    let parts: Vec<_> = parts.iter().map(Buffer::as_slice).collect();
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let record_max = exchange.node.limits().record_size_max as usize;
    if len <= record_max {
        writer.emit_vectored_async(0, &parts).await.map_err(external)?;
    } else {
        // The decoder takes its stream cut anywhere.
        for piece in parts.iter().flat_map(|part| part.chunks(record_max)) {
            writer.emit_to_async(0, piece).await.map_err(external)?;
        }
    }
    exchange.count().bytes_sent += len as u64;
    Ok(())
}

async fn notify(writer: &mut Writer, notice: Notice) -> Result<(), EmitError> {
    writer.emit_event_async(Event::Custom(notice.encode().as_bytes())).await
}

async fn finish(mut writer: Writer, outcome: Result<()>) {
    if let Err(failure) = outcome
        && let Err(error) = notify(&mut writer, Notice::Failed(failure)).await
    {
        return writer.fail(error);
    }
    // The consumer hears of a failure here, and reports it.
    let _ = writer.finish();
}

/// A logged edge in a directory of its own, which goes when this is dropped.
struct Log(Option<(LoggedPartition, TempDir)>);

impl Log {
    async fn open(exchange: Exchange, partition: PartitionId) -> Result<(Writer, Self)> {
        let open = move || {
            let directory = TempDir::with_prefix_in("penstock-", &*exchange.log_dir)?;
            let options = LoggedOptions::new(directory.path(), Restore::Nothing);
            let options = options.without_syncs().partition(OPTIONS);
            let opened = exchange.node.logged_writer(logged(partition), Route::forward(), options);
            let (writer, logs) = opened.map_err(external)?;
            exchange.count().partitions_logged += 1;
            Ok((writer, Self(Some((logs, directory)))))
        };
        SpawnedTask::spawn_blocking(open).await.map_err(external)?
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let files = self.0.take();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(|| drop(files));
        }
    }
}
