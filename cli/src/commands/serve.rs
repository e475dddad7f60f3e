//! `penstock serve`: lets other machines read the logs in a directory, and Kafka clients use them.
//! It can also collect the logs of devices there.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use penstock::log::{Collector, Durability, Log, LogBuilder, LogError, ReadOnlyLog};
use penstock::{Node, NodeBuilder};
use penstock_kafka::Endpoint;

use crate::access::Access;
use crate::metrics::Metrics;
use crate::{durable, options, report, shutdown};

/// Each device has a segment for its link, or three with RDMA, and two for its fetch. The rest is
/// for the tables, and for lending to the devices that have a backlog.
const SEGMENTS_PER_DEVICE: usize = 6;

/// With smaller segments, the tables would take more of the memory than is left for them.
const SEGMENT_SIZE_MIN: usize = 4 << 10;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("writes").args(["kafka", "collect"]).multiple(true))]
pub(crate) struct Args {
    /// A directory of partitions, each named topic-N
    root: PathBuf,
    /// Where `penstock log read` and devices connect; may be given more than once
    /// [default: tcp://127.0.0.1:7000, or nowhere with only --kafka]
    #[arg(long, value_name = "URL", value_parser = options::url)]
    listen: Vec<String>,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    memory: options::Memory,
    #[command(flatten)]
    io_threads: options::IoThreads,
    #[command(flatten)]
    collecting: Collecting,
    #[command(flatten)]
    kafka: Kafka,
    #[command(flatten)]
    segments: Segments,
    #[command(flatten)]
    network: options::Network,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Collecting")]
struct Collecting {
    /// Copy the log of each device that dials in to ROOT/NAME-0, and acknowledge what is synced
    #[arg(long)]
    collect: bool,
    /// How many devices may have a copy in ROOT
    #[arg(long, value_name = "N", default_value = "2000", requires = "collect")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::from(1..=100_000))]
    devices: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
#[group(requires = "kafka")]
struct Kafka {
    /// Where Kafka clients connect, to read and write. One node: no replication, no transactions
    #[arg(long, value_name = "HOST:PORT")]
    kafka: Option<String>,
    /// The address that clients are told to use [default: the one that they reached]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// How many partitions a new topic has
    #[arg(long, value_name = "N", default_value = "1")]
    partitions: usize,
    /// Make a topic only when a client asks for that, and not on first use
    #[arg(long)]
    no_auto_create: bool,
    /// The largest batch that a producer may send [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    batch_bytes_max: Option<usize>,
    /// When to sync; with `always`, before a producer is answered
    #[arg(long, value_name = "always|never|DURATION", default_value = "1s", value_parser = options::durability)]
    sync: Durability,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs that --kafka or --collect writes")]
#[group(requires = "writes")]
struct Segments {
    /// The size of a full segment
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = options::size)]
    segment_bytes: usize,
    /// Delete a partition's old segments while this much remains, unless its topic says otherwise [default: keep all]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    retention_bytes: Option<usize>,
    /// Delete a segment when its latest record is this old, unless its topic says otherwise [default: keep all]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    retention: Option<Duration>,
}

pub(crate) fn run(mut args: Args) -> Result<()> {
    // This comes first, because a writer that opens a log goes on from what is left of it.
    let losses = losses_in(&args.root);
    let Collecting { collect, devices } = args.collecting;
    let node = sized_node(args.memory.bytes, collect.then_some(devices))?;
    let logs = args.segments.apply(Log::builder(args.kafka.sync));
    if let Some(address) = &args.kafka.kafka {
        args.kafka.start(address, &args.root, logs, collect, args.network.access()?)?;
    }
    if args.listen.is_empty() && (collect || args.kafka.kafka.is_none()) {
        args.listen.push("tcp://127.0.0.1:7000".to_owned());
    }
    if collect {
        durable::create_directory(&args.root)?;
    }
    fs::read_dir(&args.root).with_context(|| format!("cannot list {:?}", args.root))?;
    let node = node.io_threads(args.io_threads.count).serve_logs_in(&args.root);
    let node = args.network.start(node, &args.listen)?;
    if collect {
        let collector = Collector::builder(&args.root).devices(devices).logs(logs).start(&node)?;
        shutdown::then(move || {
            collector.close();
            Ok(())
        });
    }
    report::listening(&node);
    // The endpoint has since removed what a crash had left of deleted topics.
    for (_, loss) in losses.iter().filter(|(partition, _)| partition.exists()) {
        report::note(loss);
    }
    args.metrics.serve(&args.network, &[&node])?;
    loop {
        thread::park();
    }
}

/// A node with room for readers, and for that many `devices` if it collects.
fn sized_node(memory: usize, devices: Option<usize>) -> Result<NodeBuilder> {
    // A reader's link keeps up to three segments, and may have a few fetches.
    let readers = (memory / (256 << 10)).clamp(2, 4096);
    let node = Node::builder().memory(memory);
    let Some(devices) = devices else { return Ok(node.links(readers).channels(8 * readers)) };

    let links = readers + devices;
    let room = memory / links / SEGMENTS_PER_DEVICE;
    // A device needs 24 KiB, and the readers' links take up to a tenth of the whole.
    let enough = (devices * 28).div_ceil(1024) + 1;
    ensure!(
        room >= SEGMENT_SIZE_MIN,
        "{devices} devices need --memory {enough}MiB; give that, or fewer --devices"
    );
    let segment_size = (1 << room.ilog2()).min(32 << 10);
    // The slot of a fetch comes free a moment after the next one has begun.
    let fetches = 2 * links;
    Ok(node.segment_size(segment_size).links(links).fetches(fetches).channels(fetches))
}

/// A line for each place where a log in `root` has lost a segment, or the end of one, each with
/// the log's directory.
fn losses_in(root: &Path) -> Vec<(PathBuf, String)> {
    let mut losses = Vec::new();
    // A root that cannot be listed is reported once it is clear that nobody is about to make it.
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if !ReadOnlyLog::is_partition_name(&name) || !entry.path().is_dir() {
            continue;
        }
        let lines = match ReadOnlyLog::open(entry.path()).and_then(|log| log.find_missing()) {
            Ok(missing) => missing.iter().map(|damage| format!("{name}: {damage}")).collect(),
            Err(error) if error.log_error() == Some(LogError::NoSuchLog) => Vec::new(),
            Err(error) => vec![error.to_string()],
        };
        losses.extend(lines.into_iter().map(|line| (entry.path(), line)));
    }
    losses.sort();
    losses
}

impl Segments {
    fn apply(&self, logs: LogBuilder) -> LogBuilder {
        let mut logs = logs.segment_bytes(self.segment_bytes as u64);
        if let Some(bytes) = self.retention_bytes {
            logs = logs.retention_bytes(bytes as u64);
        }
        if let Some(age) = self.retention {
            logs = logs.retention_age(age);
        }
        logs
    }
}

impl Kafka {
    /// Serves until the process ends.
    fn start(
        &self,
        address: &str,
        root: &Path,
        logs: LogBuilder,
        collects: bool,
        access: &Access,
    ) -> Result<()> {
        let mut endpoint = Endpoint::builder(root).logs(logs).partitions(self.partitions);
        if collects {
            endpoint = endpoint.beside_collector();
        }
        if let Some(bytes) = self.batch_bytes_max {
            endpoint = endpoint.batch_size_max(bytes);
        }
        if let Some(address) = &self.advertise {
            endpoint = endpoint.advertise(address);
        }
        match &access.tls {
            Some(tls) => endpoint = endpoint.tls(tls.clone()),
            None => access.check_open(
                address,
                "--tls-cert or --trusted-network, since Kafka clients send no token",
            )?,
        }
        let endpoint = endpoint.auto_create(!self.no_auto_create).open()?;
        let bound = endpoint.listen(address)?;
        shutdown::then(move || Ok(endpoint.close()?));
        report::note(&format!("Kafka clients: listening on {bound}"));
        Ok(())
    }
}
