//! Starting workers, and running queries on them.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{DistributedExt, SessionStateBuilderExt, WorkerResolver};
use penstock::{Node, NodeBuilder};
use penstock_datafusion::Exchange;
use url::Url;

use crate::Result;
use crate::status::Status;
use crate::tables::Tables;

const WORKERS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub(crate) segment_size: usize,
    pub(crate) memory: usize,
}

impl Pool {
    /// A full batch of `numbers` is 1 MiB and its metadata.
    pub(crate) const ROOMY: Self = Self { segment_size: 1152 << 10, memory: 512 << 20 };

    pub(crate) fn node(self) -> NodeBuilder {
        Node::builder().segment_size(self.segment_size).memory(self.memory)
    }
}

pub(crate) struct Cluster {
    pub(crate) session: SessionContext,
    pub(crate) workers: Vec<Process>,
    exchange: Option<(Node, Exchange)>,
}

/// It is killed when dropped.
pub(crate) struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> datafusion::common::Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

impl Cluster {
    /// Without a pool and a URL for Penstock, it uses Arrow Flight.
    pub(crate) async fn start(tables: &Tables, penstock: Option<(Pool, &str)>) -> Result<Self> {
        let mut workers =
            (0..WORKERS).map(|_| Process::start(penstock)).collect::<Result<Vec<_>>>()?;
        let urls = workers.iter_mut().map(|it| Ok(it.line()?.parse()?)).collect::<Result<_>>()?;
        let mut state = SessionStateBuilder::new()
            .with_default_features()
            .with_distributed_worker_resolver(Urls(urls))
            .with_distributed_planner()
            // Or small tables would be scanned by one worker.
            .with_distributed_file_scan_config_bytes_per_partition(1)?;
        let node = penstock.map(|(pool, _)| pool.node().start()).transpose()?;
        let exchange = node.map(|node| (node.clone(), Exchange::new(node)));
        if let Some((_, exchange)) = &exchange {
            state.set_distributed_channel_resolver(exchange.clone());
        }
        Ok(Self { session: tables.session(state).await?, workers, exchange })
    }

    pub(crate) async fn set(&self, setting: &str) -> Result {
        self.session.sql(&format!("set {setting}")).await?.collect().await?;
        Ok(())
    }

    /// The workers', and then the coordinator's.
    pub(crate) fn statuses(&mut self) -> Result<Vec<Status>> {
        let (node, exchange) = self.exchange.as_ref().ok_or("Flight has no counters")?;
        let own = Status::of(node, exchange);
        self.workers.iter_mut().map(Process::status).chain([Ok(own)]).collect()
    }
}

impl Process {
    fn start(penstock: Option<(Pool, &str)>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("worker").stdin(Stdio::piped()).stdout(Stdio::piped());
        if let Some((Pool { segment_size, memory }, url)) = penstock {
            command.args([&segment_size.to_string(), url, &memory.to_string()]);
        }
        let mut child = command.spawn()?;
        Ok(Self { output: BufReader::new(child.stdout.take().expect("a pipe")).lines(), child })
    }

    fn line(&mut self) -> Result<String> {
        Ok(self.output.next().ok_or("a worker has ended")??)
    }

    fn status(&mut self) -> Result<Status> {
        writeln!(self.child.stdin.as_mut().expect("a pipe"))?;
        self.line()?.parse()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The process may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
