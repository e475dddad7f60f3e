//! `penstock send`: the producing half of a shuffle.

use std::path::PathBuf;
use std::sync::Arc;
use std::{mem, slice};

use anyhow::Result;
use penstock::batch_edge::BatchOptions;
use penstock::logged::{LoggedOptions, LoggedPartition, Restore};
use penstock::{Node, Route, Writer};

use crate::kept::{KeptBatch, explain};
use crate::lines::{Inputs, PARTITION, Producer, Resumption};
use crate::metrics::Metrics;
use crate::options::{self, By, Memory, Network, Routing};
use crate::report::{self, Tally};
use crate::shutdown;
use crate::sizing::Sizing;
use crate::workers::Workers;

/// With `--batch`, one consumer is served at a time for each such part of the memory. Others wait.
const MEMORY_PER_PEER: usize = 128 << 10;
const PEERS_MAX: usize = 512;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Files to read, in order; none, or `-`, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the consumers connect, such as tcp://0.0.0.0:7000
    #[arg(long, value_name = "URL", value_parser = options::url)]
    listen: String,
    /// How many `recv` processes will read
    #[arg(long, value_name = "N", value_parser = options::consumer_count())]
    consumers: usize,
    /// Keep each consumer's lines in a log in DIR, and never wait for a consumer to take them.
    /// Run again with the same input, this goes on where it stopped
    #[arg(long, value_name = "DIR", group = "stored")]
    log: Option<PathBuf>,
    /// Keep all the lines in two files in DIR, and never wait for a consumer to take them. The files
    /// are deleted when every consumer has its lines
    #[arg(long, value_name = "DIR", group = "stored")]
    batch: Option<PathBuf>,
    /// The most that the logs or the files may hold; beyond it, sending fails [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = options::size, requires = "stored")]
    disk_budget: Option<usize>,
    /// How the logs or the files are compressed
    #[arg(long, value_enum, default_value = "none", requires = "stored")]
    codec: options::Codec,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    memory: Memory,
    #[command(flatten)]
    io_threads: options::IoThreads,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    routing: Routing,
}

/// Where the lines wait for their consumers.
enum Store {
    Memory,
    Logs(Arc<LoggedPartition>),
    Batch(KeptBatch),
}

impl Args {
    fn open(&self, route: Route) -> Result<(Node, Writer, Store)> {
        let Self { consumers, memory: Memory { bytes: memory }, .. } = *self;
        let threads = self.io_threads.count;
        let start =
            |sizing: Sizing| self.network.start(sizing.node(), slice::from_ref(&self.listen));
        let budget = self.disk_budget.map_or(u64::MAX, |bytes| bytes as u64);
        if let Some(directory) = &self.batch {
            let peers = consumers.min(memory / MEMORY_PER_PEER).clamp(1, PEERS_MAX);
            let (sizing, sort_memory) = Sizing::for_batch(memory, peers, peers, threads)?;
            let node = start(sizing)?;
            let options = BatchOptions::new(directory)
                .memory(sort_memory)
                .disk_budget(budget)
                .compression(self.codec.into());
            let (writer, files) = node.batch_writer(PARTITION, route, options).map_err(explain)?;
            return Ok((node, writer, Store::Batch(KeptBatch::new(files))));
        }

        let node = start(Sizing::fit(memory, 1, consumers, consumers, threads)?)?;
        let Some(directory) = &self.log else {
            let writer = node.writer(PARTITION, route)?;
            return Ok((node, writer, Store::Memory));
        };
        let options = LoggedOptions::new(directory, Restore::Everything)
            .disk_budget(budget)
            .compression(self.codec.into());
        // The producer picks each line's consumers, even for a broadcast.
        let route =
            if self.routing.by == By::Broadcast { Route::rebalance(consumers) } else { route };
        let (writer, logs) = node.logged_writer(PARTITION, route, options)?;
        let logs = Arc::new(logs);
        let kept = logs.clone();
        shutdown::then(move || Ok(kept.sync()?));
        Ok((node, writer, Store::Logs(logs)))
    }
}

pub(crate) fn run(mut args: Args) -> Result<()> {
    let route = args.routing.route(args.consumers)?;
    let inputs = Inputs::new(mem::take(&mut args.files))?;
    let (node, writer, store) = args.open(route)?;
    let mut delivery = writer.watch().expect("a new writer has no watch");
    report::listening(&node);
    args.metrics.serve(&args.network, &[&node])?;

    let progress = inputs.progress();
    let mut producer = Producer::new(inputs, &args.routing, &node, &progress.bar)?;
    let (workers, bar) = (Workers::new(), progress.bar.clone());
    producer.header_is_event = args.batch.is_some();
    if let (Store::Logs(logs), Some(directory)) = (&store, &args.log) {
        producer.resumption = Some(Resumption::read(logs, directory, args.consumers)?);
    }
    let unchecked = producer.resumption.as_ref().map_or(0, Resumption::unchecked);
    workers.spawn(move |first_error| producer.run(writer, first_error))?;
    let logs = if let Store::Logs(logs) = &store { Some(logs.clone()) } else { None };
    let files = if let Store::Batch(files) = &store { Some(files.share()) } else { None };
    let own = node.clone();
    workers.spawn(move |_| {
        delivery.wait().map_err(Producer::explain)?;
        if let Some(logs) = logs {
            bar.suspend(|| report::note("everything is logged; waiting for the consumers"));
            logs.wait_until_acknowledged()?;
        } else if let Some(files) = files {
            bar.suspend(|| report::note("everything is written; waiting for the consumers"));
            files.wait_until_acknowledged(&own)?;
        }
        Ok(Tally::default())
    })?;
    let tallies = workers.wait();
    node.close();
    let tallies = tallies?;
    if let Store::Batch(files) = store {
        files.delete()?;
    }
    progress.summarize("sent", tallies);
    if unchecked > 0 {
        report::note(&format!(
            "warning: skipped {} unchecked, since an earlier run delivered as many and kept no \
             record of them; if its input was another, these have not been sent",
            report::count(unchecked, "line")
        ));
    }
    Ok(())
}
