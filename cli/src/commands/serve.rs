//! `penstock serve`: lets other machines read the logs in a directory.

use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Context, Result};
use penstock::Node;

use crate::metrics::Metrics;
use crate::{options, report};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A directory of partitions, each named topic-N
    root: PathBuf,
    /// Where `penstock log read` connects; may be given more than once
    #[arg(long, value_name = "URL", default_value = "tcp://127.0.0.1:7000", value_parser = options::url)]
    listen: Vec<String>,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    memory: options::Memory,
    #[command(flatten)]
    network: options::Network,
}

pub(crate) fn run(args: Args) -> Result<()> {
    fs::read_dir(&args.root).with_context(|| format!("cannot list {:?}", args.root))?;
    // A link keeps up to three segments, and may have a few fetches.
    let links = (args.memory.bytes / (256 << 10)).clamp(2, 4096);
    let node = Node::builder().memory(args.memory.bytes).links(links).channels(8 * links);
    let node = args.network.start(node.serve_logs_in(args.root), &args.listen)?;
    report::listening(&node);
    args.metrics.serve(&args.network, &[&node])?;
    loop {
        thread::park();
    }
}
