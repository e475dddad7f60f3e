//! `penstock serve`: lets other machines read the logs in a directory.

use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Context, Result};
use penstock::Node;

use crate::{options, report};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A directory of partitions, each named topic-N
    root: PathBuf,
    /// Where `penstock log read` connects
    #[arg(long, value_name = "URL", default_value = "tcp://127.0.0.1:7000", value_parser = options::url)]
    listen: String,
}

pub(crate) fn run(args: Args) -> Result<()> {
    fs::read_dir(&args.root).with_context(|| format!("cannot list {:?}", args.root))?;
    // Fetched bytes never pass through the pool, so it is slots that count.
    let node = Node::builder().memory(32 << 20).segment_size(1 << 10).channels(4096).links(1024);
    let node = node.serve_logs_in(args.root).listen(args.listen).start()?;
    report::note(&format!("listening on {}", node.url()));
    loop {
        thread::park();
    }
}
