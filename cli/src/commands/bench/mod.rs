//! `penstock bench`: measuring speed on this machine.

mod batch;
mod latency;
mod records;
mod shuffle;

use std::time::Duration;

use anyhow::{Result, ensure};
use penstock::Node;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Records from one partition to a gate for each of its subpartitions
    Shuffle(shuffle::Args),
    /// The time that one record takes, as half of a round trip
    Latency(latency::Args),
    /// Writing one partition of a batch edge to files, and reading it back
    Batch(batch::Args),
}

pub(crate) fn run(command: Command) -> Result<()> {
    match command {
        Command::Shuffle(args) => shuffle::run(args),
        Command::Latency(args) => latency::run(args),
        Command::Batch(args) => batch::run(args),
    }
}

fn check_record_bytes(node: &Node, record_bytes: usize) -> Result<()> {
    let limit = node.limits().record_size_max as usize;
    ensure!(record_bytes <= limit, "--record-bytes must be at most {limit}");
    Ok(())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number above zero")
}
