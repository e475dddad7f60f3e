//! `penstock bench batch`: writing one partition of a batch edge, and then reading it over TCP.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::slice;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use penstock::batch_edge::{BatchOptions, BatchSource};
use penstock::{Gate, GateOptions, Node, PartitionId, Route, Writer};

use super::check_record_bytes;
use crate::kept::{KeptBatch, explain};
use crate::options::{self, Network, Via};
use crate::sizing::Sizing;

const PARTITION: PartitionId = PartitionId::new("bench", 0);

/// The reading node's memory, and room for the gates on top.
const MEMORY_BASE: usize = 16 << 20;
const MEMORY_PER_READER: usize = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the partition's two files go; they are deleted afterwards
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// How many subpartitions there are
    #[arg(long, value_name = "R", default_value = "1000", value_parser = options::consumer_count())]
    subpartitions: usize,
    /// How many records to write, in all
    #[arg(long, value_name = "N", default_value = "10000000")]
    records: u64,
    /// The size of each record
    #[arg(long, value_name = "B", default_value = "100", value_parser = options::size)]
    record_bytes: usize,
    /// How many gates are read at a time, each on one subpartition
    #[arg(long, value_name = "K", default_value = "8", value_parser = options::consumer_count())]
    readers: usize,
    /// The writer's memory, for sorting and for its node
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = options::size)]
    memory: usize,
    /// How the files are compressed
    #[arg(long, value_enum, default_value = "none")]
    codec: options::Codec,
    /// Before reading, sync the files and have the kernel drop them from its cache
    #[arg(long)]
    cold: bool,
    /// How records get from the files to the reader
    #[arg(long, value_name = "local|URL", default_value = "tcp://127.0.0.1:0")]
    via: Via,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

/// Each record starts with as much of its number as fits, and `sum` is that of those numbers.
#[derive(Debug, Default, PartialEq, Eq)]
struct Totals {
    records: u64,
    bytes: u64,
    sum: u64,
}

impl Totals {
    #[inline]
    fn count(&mut self, record: &[u8]) {
        let number = match record.first_chunk() {
            Some(&number) => u64::from_le_bytes(number),
            None => record.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)),
        };
        self.records += 1;
        self.bytes += record.len() as u64;
        self.sum = self.sum.wrapping_add(number);
    }
}

pub(super) fn run(args: Args) -> Result<()> {
    let readers = args.readers.min(args.subpartitions);
    let (sizing, sort_memory) = Sizing::for_batch(args.memory, 1, readers, 1)?;
    let access = args.network.access()?.with_own_token()?;
    let reading = Node::builder().memory(MEMORY_BASE + readers * MEMORY_PER_READER).caller_driven();
    let reading = args.network.start_with(&access, reading, &[])?;
    let writing = match &args.via {
        Via::Local => reading.clone(),
        Via::Url(url) => args.network.start_with(&access, sizing.node(), slice::from_ref(url))?,
    };
    check_record_bytes(&writing, args.record_bytes)?;

    let start = Instant::now();
    let options = BatchOptions::new(&args.dir).memory(sort_memory).compression(args.codec.into());
    let route = Route::global(args.subpartitions);
    let (writer, files) = writing.batch_writer(PARTITION, route, options).map_err(explain)?;
    let files = KeptBatch::new(files);
    let written = write(writer, &args)?;
    let write_seconds = start.elapsed().as_secs_f64();

    if args.cold {
        drop_from_cache(&args).context("cannot drop the files from the cache")?;
    }
    let start = Instant::now();
    let mut read = Totals::default();
    for first in (0..args.subpartitions).step_by(readers) {
        let subpartitions = first..args.subpartitions.min(first + readers);
        let mut gates = open_gates(&reading, writing.url(), subpartitions)?;
        while let Some(record) = gates.next_record()? {
            read.count(&record);
        }
    }
    let read_seconds = start.elapsed().as_secs_f64();
    ensure!(read == written, "wrote {written:?}, but read {read:?}");
    files.delete()?;
    reading.close();

    let Totals { records, bytes, .. } = read;
    let line = if args.json {
        serde_json::json!({
            "records": records,
            "bytes": bytes,
            "subpartitions": args.subpartitions,
            "write_seconds": write_seconds,
            "read_seconds": read_seconds,
        })
        .to_string()
    } else {
        format!("{records} records: written in {write_seconds:.3} s, read in {read_seconds:.3} s")
    };
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn write(mut writer: Writer, args: &Args) -> Result<Totals> {
    let mut record: Vec<_> =
        (0..args.record_bytes as u64).map(|at| (mix(at) >> 24) as u8).collect();
    let mut totals = Totals::default();
    for number in 0..args.records {
        match record.first_chunk_mut() {
            Some(first) => *first = number.to_le_bytes(),
            None => record.copy_from_slice(&number.to_le_bytes()[..args.record_bytes]),
        }
        let subpartition = (mix(number) * args.subpartitions as u64) >> 32;
        writer.emit_to(subpartition as usize, &record)?;
        totals.count(&record);
    }
    writer.finish()?.wait()?;
    Ok(totals)
}

/// Spreads consecutive numbers evenly over 32 bits.
fn mix(number: u64) -> u64 {
    number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}

/// One gate for each subpartition, in a union.
fn open_gates(node: &Node, url: &str, mut subpartitions: Range<usize>) -> Result<Gate> {
    let open =
        |index| node.batch_gate(&[BatchSource::new(url, PARTITION, index)], GateOptions::new());
    let first = open(subpartitions.next().expect("there is a reader"))?;
    Ok(subpartitions.try_fold(first, |union, index| union.union(open(index)?))?)
}

#[cfg(target_os = "linux")]
fn drop_from_cache(args: &Args) -> io::Result<()> {
    for kind in ["data", "index"] {
        let file = std::fs::File::open(args.dir.join(format!("bench.0.attempt-0.{kind}")))?;
        file.sync_data()?;
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn drop_from_cache(_: &Args) -> io::Result<()> {
    Err(io::Error::other("only Linux can"))
}
