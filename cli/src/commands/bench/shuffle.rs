//! `penstock bench shuffle`: pairs of a writer thread and a reader thread, as fast as they can go.

use std::io::{self, Write};
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use penstock::{Node, PartitionId, Route};

use super::records::{self, Totals, Work};
use super::{check_record_bytes, seconds};
use crate::metrics::Metrics;
use crate::options::{self, Network, Via};
use crate::report;
use crate::workers::Workers;

/// Each node's memory: the default, and room for the channels on top.
const MEMORY_BASE: usize = 64 << 20;
const MEMORY_PER_CHANNEL: usize = 160 << 10;

/// What each further pair may borrow at either end.
const MEMORY_PER_FURTHER_PAIR: usize = 16 << 20;
const CHANNELS_MAX: usize = 32_768;

/// The most that the records of one bulk call may take together.
const BULK_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, ValueEnum)]
enum By {
    /// Flink's key groups, on the record's number
    Key,
    /// To each channel in turn
    Rebalance,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How records get from the writer to the reader
    #[arg(long, value_name = "local|URL", default_value = "tcp://127.0.0.1:0")]
    via: Via,
    /// Be only the writer, for a reader on another machine
    #[arg(long, value_name = "URL", value_parser = options::url, conflicts_with_all = ["via", "from"])]
    listen: Option<String>,
    /// Be only the reader, of the writer that listens there; give both the same --channels
    /// and --pairs
    #[arg(long, value_name = "URL", value_parser = options::url, conflicts_with = "via")]
    from: Option<String>,
    /// The size of each record
    #[arg(long, value_name = "B", default_value = "100", value_parser = options::size)]
    record_bytes: usize,
    /// How many subpartitions the writer feeds
    #[arg(long, value_name = "N", default_value = "1", value_parser = options::consumer_count())]
    channels: usize,
    /// How a record finds its channel
    #[arg(long, value_enum, default_value = "rebalance")]
    by: By,
    /// Write N records in each call, and read a buffer's in each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    bulk: Option<u32>,
    /// How long to write
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// How many writer threads there are, each with a partition and a reader thread of its own
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=256))]
    pairs: u32,
    /// Give each node its own I/O thread, or N of them
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", value_parser = options::thread_count())]
    io_threads: Option<usize>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    network: Network,
}

/// The partitions of one pair.
#[derive(Clone, Copy)]
struct Partitions {
    records: PartitionId,
    /// This has no record. Its end tells both sides that the other is there.
    start: PartitionId,
    /// This has one record, at the end: the writer's totals, for the reader to check.
    totals: PartitionId,
}

impl Partitions {
    fn of(pair: u32) -> Self {
        Self {
            records: PartitionId::new("bench", pair),
            start: PartitionId::new("bench-start", pair),
            totals: PartitionId::new("bench-totals", pair),
        }
    }
}

pub(super) fn run(args: Args) -> Result<()> {
    let pairs = args.pairs as usize;
    let all_channels = pairs * args.channels;
    ensure!(
        all_channels <= CHANNELS_MAX,
        "--pairs times --channels must be at most {CHANNELS_MAX}"
    );
    let work = Work {
        record_bytes: args.record_bytes,
        is_keyed: matches!(args.by, By::Key),
        bulk: args.bulk.map(|count| count as usize),
        duration: args.seconds,
    };
    ensure!(
        work.bulk.is_none_or(|count| count.saturating_mul(work.record_bytes) <= BULK_BYTES_MAX),
        "--bulk times --record-bytes must be at most 1 GiB"
    );
    let memory =
        MEMORY_BASE + all_channels * MEMORY_PER_CHANNEL + (pairs - 1) * MEMORY_PER_FURTHER_PAIR;
    let node = || Node::builder().memory(memory).io_threads(args.io_threads.unwrap_or(0));
    let (producing, consuming) = match (&args.listen, &args.from) {
        (Some(url), _) => {
            let producing = args.network.start(node(), slice::from_ref(url))?;
            report::listening(&producing);
            (Some(producing), None)
        }
        (_, Some(_)) => (None, Some(args.network.start(node(), &[])?)),
        _ => {
            let (producing, consuming) = args.network.start_both(&args.via, node)?;
            (Some(producing), Some(consuming))
        }
    };
    args.metrics.serve(&args.network, &producing.iter().chain(&consuming).collect::<Vec<_>>())?;
    let url = args
        .from
        .clone()
        .or(producing.as_ref().map(|node| node.url().to_owned()))
        .unwrap_or_default();
    let channels = args.channels;
    let workers = Workers::new();
    let sides = producing.iter().chain(&consuming).count() as u64;
    for ids in (0..args.pairs).map(Partitions::of) {
        if let Some(node) = producing.clone() {
            workers.spawn(move |_| produce(&node, ids, channels, work))?;
        }
        if let Some(node) = consuming.clone() {
            let url = url.clone();
            workers.spawn(move |_| consume(&node, ids, &url, channels, work.bulk.is_some()))?;
        }
    }
    let totals = workers.wait()?;
    // Where both sides are in this process, each has counted every record.
    let records = totals.iter().map(|totals| totals.records).sum::<u64>() / sides;
    let slowest = totals.into_iter().max_by_key(|totals| totals.time);
    let Totals { record_bytes, time, .. } = slowest.expect("one side at least");

    let seconds = time.as_secs_f64();
    let records_per_second = records as f64 / seconds;
    let bytes_per_second = records_per_second * record_bytes as f64;
    let result = if args.json {
        serde_json::json!({
            "records_per_second": records_per_second,
            "bytes_per_second": bytes_per_second,
            "records": records,
            "seconds": seconds,
        })
        .to_string()
    } else {
        let (millions, megabytes) = (records_per_second / 1e6, bytes_per_second / 1e6);
        format!(
            "{millions:.3} M records/s, {megabytes:.1} MB/s ({records} records in {seconds:.2} s)"
        )
    };
    Ok(writeln!(io::stdout(), "{result}")?)
}

fn produce(node: &Node, ids: Partitions, channels: usize, work: Work) -> Result<Totals> {
    check_record_bytes(node, work.record_bytes)?;
    let route = if work.is_keyed { Route::by_key(channels) } else { Route::rebalance(channels) };
    let writer = node.writer(ids.records, route)?;
    let mut report = node.writer(ids.totals, Route::forward())?;
    node.writer(ids.start, Route::forward())?.finish()?.wait()?;
    let totals = records::write(writer, work)?;
    report
        .emit(&[totals.records, totals.sum, totals.record_bytes].map(u64::to_le_bytes).concat())?;
    report.finish()?.wait()?;
    Ok(totals)
}

fn consume(
    node: &Node,
    ids: Partitions,
    url: &str,
    channels: usize,
    in_bulk: bool,
) -> Result<Totals> {
    let open = |channel| node.gate([(url, ids.records)], channel);
    let mut gate =
        (1..channels).try_fold(open(0)?, |gates, channel| gates.union(open(channel)?))?;
    node.gate([(url, ids.start)], 0)?.next_record()?;
    let start = Instant::now();
    let (records, sum) =
        if in_bulk { records::read_in_bulk(&mut gate) } else { records::read(&mut gate) }?;
    let time = start.elapsed();

    let mut report = node.gate([(url, ids.totals)], 0)?;
    let written = report.next_record()?.map(|record| {
        record.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect::<Vec<_>>()
    });
    report.next_record()?;
    match written.as_deref() {
        Some(&[count, total, record_bytes]) if (count, total) == (records, sum) => {
            Ok(Totals { records, sum, record_bytes, time })
        }
        _ => {
            bail!("records were lost or damaged: read {:?}, but wrote {written:?}", [records, sum])
        }
    }
}
