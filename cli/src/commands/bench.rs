//! `penstock bench`: one writer thread and one reader thread, as fast as they can go.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use penstock::{Gate, Node, PartitionId, Route, Writer};

use crate::crew::Crew;
use crate::options::{self, Via};

/// Each node's memory: the default, and room for the channels on top.
const MEMORY_BASE: usize = 64 << 20;
const MEMORY_PER_CHANNEL: usize = 160 << 10;

/// About how much is written between two looks at the clock.
const BURST_BYTES: usize = 64 << 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Records from one partition to a gate for each of its subpartitions
    Shuffle(Args),
}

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
    /// The size of each record
    #[arg(long, value_name = "B", default_value = "100", value_parser = options::size)]
    record_bytes: usize,
    /// How many subpartitions the writer feeds
    #[arg(long, value_name = "N", default_value = "1", value_parser = options::consumer_count())]
    channels: usize,
    /// How a record finds its channel
    #[arg(long, value_enum, default_value = "rebalance")]
    by: By,
    /// How long to write
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Give each node its own I/O thread
    #[arg(long)]
    io_threads: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number above zero")
}

/// What one side counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Totals {
    records: u64,
    sum: u64,
}

pub(crate) fn run(Command::Shuffle(args): Command) -> Result<()> {
    let (producing, consuming) = args.via.start(|| {
        let node = Node::builder().memory(MEMORY_BASE + args.channels * MEMORY_PER_CHANNEL);
        if args.io_threads { node } else { node.caller_driven() }
    })?;
    let limit = producing.limits().record_size_max as usize;
    ensure!(args.record_bytes <= limit, "--record-bytes must be at most {limit}");
    let partition = PartitionId::new("bench", 0);
    let route = match args.by {
        By::Key => Route::by_key(args.channels),
        By::Rebalance => Route::rebalance(args.channels),
    };
    let writer = producing.writer(partition, route)?;
    let open = |channel| consuming.gate([(producing.url(), partition)], channel);
    let gate =
        (1..args.channels).try_fold(open(0)?, |gates, channel| gates.union(open(channel)?))?;

    let start = Instant::now();
    let crew = Crew::new();
    crew.spawn(move |_| match args.by {
        By::Key => write(writer, args.record_bytes, args.seconds, Writer::emit_keyed),
        By::Rebalance => {
            write(writer, args.record_bytes, args.seconds, |writer, _, record| writer.emit(record))
        }
    })?;
    crew.spawn(move |_| read(gate))?;
    let totals = crew.wait()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        totals[0] == totals[1],
        "records were lost or damaged: the two sides counted {totals:?}"
    );

    let records = totals[0].records;
    let records_per_second = records as f64 / seconds;
    let bytes_per_second = records_per_second * args.record_bytes as f64;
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

/// Each record is filler, with its number in the first eight bytes if it has that many.
fn write(
    mut writer: Writer,
    len: usize,
    duration: Duration,
    emit: impl Fn(&mut Writer, u64, &[u8]) -> Result<(), penstock::EmitError>,
) -> Result<Totals> {
    let numbered = len >= 8;
    let mut buffer: Vec<u8> = [0; 8].into_iter().chain((1..=251).cycle().take(len)).collect();
    let record = if numbered { 0..len } else { 8..8 + len };
    let filler_sum = sum(&buffer[record.clone()]);
    let burst = (BURST_BYTES / len.max(8)).max(1) as u64;
    let (start, mut records) = (Instant::now(), 0);
    while start.elapsed() < duration {
        for number in records..records + burst {
            buffer[..8].copy_from_slice(&u64::to_le_bytes(number));
            emit(&mut writer, number, &buffer[record.clone()])?;
        }
        records += burst;
    }
    writer.finish()?.wait()?;
    let numbers_sum = u128::from(records) * u128::from(records.saturating_sub(1)) / 2;
    let numbers_sum = if numbered { numbers_sum as u64 } else { 0 };
    Ok(Totals { records, sum: filler_sum.wrapping_mul(records).wrapping_add(numbers_sum) })
}

fn read(mut gate: Gate) -> Result<Totals> {
    let mut totals = Totals { records: 0, sum: 0 };
    while let Some(record) = gate.next_record()? {
        totals.records += 1;
        totals.sum = totals.sum.wrapping_add(sum(&record));
    }
    Ok(totals)
}

/// Adds up every byte, eight at a time.
#[inline]
fn sum(record: &[u8]) -> u64 {
    let (words, tail) = record.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    words.chain(tail.iter().map(|&byte| byte.into())).fold(0, u64::wrapping_add)
}
