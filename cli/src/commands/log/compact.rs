//! `penstock log compact`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use penstock::log::{CompactionOptions, Durability, Log, ReadOnlyLog};

use super::printable;
use crate::report::{count, note};
use crate::{options, shutdown};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A partition's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// How long a record with a key and a null value stays, from the first compaction that meets it
    #[arg(long, value_name = "DURATION", default_value = "1d", value_parser = humantime::parse_duration)]
    tombstone_retention: Duration,
    /// Leave the segments alone that have records younger than this
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    min_lag: Duration,
    /// The most memory for keys, which take 35 bytes each; more keys take more passes
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = options::size)]
    memory: usize,
    /// Small segments are merged up to this size
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = options::size)]
    segment_bytes: usize,
}

pub(super) fn run(args: Args) -> Result<()> {
    let name = printable(&args.directory);
    // A root is refused, because compacting a topic that is no changelog destroys its records.
    ensure!(
        super::partitions(&args.directory)? == [args.directory.as_path()],
        "{name} holds partitions; name one of them, such as topic-0"
    );
    // Opening to write would make a log where there is none.
    ReadOnlyLog::open(&args.directory)?;
    let settings = Log::builder(Durability::OperatingSystem);
    let log = settings.segment_bytes(args.segment_bytes as u64).open(&args.directory)?;
    let kept = log.clone();
    shutdown::then(move || Ok(kept.close()?));

    let before = size_of_log(&log)?;
    let options = CompactionOptions::new()
        .tombstone_retention(args.tombstone_retention)
        .min_lag(args.min_lag)
        .map_bytes(args.memory);
    let compacted = log.compact(options)?;
    let after = size_of_log(&log)?;
    let end = log.extent()?.end_offset();
    if compacted.end_offset < end {
        let why = if log.stable_offset()? == compacted.end_offset {
            "a transaction is open there"
        } else if args.min_lag.is_zero() {
            "more transactions were open at once than --memory has room for"
        } else {
            "they are younger than --min-lag"
        };
        note(&format!("the records from offset {} on stay: {why}", compacted.end_offset));
    }
    log.close()?;
    let removed = count(compacted.records_removed, "record");
    Ok(writeln!(io::stdout(), "{name}: removed {removed}; {before} became {after}")?)
}

fn size_of_log(log: &ReadOnlyLog) -> Result<HumanBytes> {
    Ok(HumanBytes(log.segments()?.iter().map(|segment| segment.bytes).sum()))
}
