//! A cached log of 16 KiB batches, in bytes per second.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use penstock::batch::{Batch, BatchBuilder, NewRecord};
use penstock::log::{Durability, FileKind, Log, ReadOptions};
use penstock_bench::{RECORDS_PER_BATCH, TIMESTAMP, VALUE, rate};

use crate::limits::drain;
use crate::shuffle::nodes;
use crate::wire::Wire;

const BATCHES_PER_BURST: u64 = 64;

/// Penstock, and plain `write`. The first of two runs is not counted.
pub(crate) fn append(bytes: u64) -> [f64; 2] {
    append_by_turns(bytes);
    append_by_turns(bytes)
}

/// A virtual machine gives free pages back to its host, and the first write to such a page is
/// several times slower. The two take turns after each burst, so that they get as many of those.
fn append_by_turns(bytes: u64) -> [f64; 2] {
    let directory = tempfile::tempdir().unwrap();
    let log = open(directory.path());
    let mut file = tempfile::tempfile().unwrap();
    let mut ours = Duration::ZERO;
    let mut plain = Duration::ZERO;
    let stored = store(bytes, |batch| {
        ours += time_burst(|| _ = log.append_batch(batch).unwrap());
        plain += time_burst(|| file.write_all(batch.bytes()).unwrap());
    });
    assert_eq!(file.metadata().unwrap().len(), stored);
    assert_eq!(size_of_log(&log), stored);
    [ours, plain].map(|time| stored as f64 / time.as_secs_f64())
}

fn time_burst(mut append: impl FnMut()) -> Duration {
    let start = Instant::now();
    for _ in 0..BATCHES_PER_BURST {
        append();
    }
    start.elapsed()
}

/// Penstock, plain `sendfile`, and polled `sendfile` to a reader that computes a CRC.
pub(crate) fn fetch(bytes: u64) -> [f64; 3] {
    let directory = tempfile::tempdir().unwrap();
    let log = open(directory.path());
    fill(&log, bytes);
    log.sync().unwrap();
    let file = File::open(directory.path().join(FileKind::Log.of(0).to_string())).unwrap();
    let size = file.metadata().unwrap().len();
    let checked = |total: u64| Some(total).filter(|&total| total == size).expect("every byte");

    let ([server, _], [_, client]) = (nodes("tcp-own-threads", 1), nodes("tcp", 1));
    server.serve_log("bench", &log);
    let ours = || {
        let mut reader = client.log_reader(server.url(), "bench", ReadOptions::new());
        let sizes = std::iter::from_fn(|| Some(reader.next_batch().unwrap()?.bytes().len() as u64));
        checked(sizes.sum())
    };
    let send = |socket: Wire| socket.send_file(&file);
    let sleeping = || checked(drain(false, send, |_| ()));
    let polled = || checked(drain(true, send, |bytes| _ = black_box(crc_fast::crc32_iscsi(bytes))));
    [second_rate(ours), second_rate(sleeping), second_rate(polled)]
}

/// Writes a log for others to recover, and returns the number of its records.
pub(crate) fn create(directory: &Path, bytes: u64) -> u64 {
    let log = open(directory);
    fill(&log, bytes);
    log.extent().unwrap().end_offset()
}

/// Opening a log of which nothing is known to be synced, and then only reading its files.
pub(crate) fn recover(directory: &Path) -> [f64; 2] {
    let files = |extension: &'static str| {
        let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(move |path| path.extension().is_some_and(|it| it == extension))
    };
    let (mut block, mut size) = (vec![0; 256 << 10], 0);
    let mut read = |path: PathBuf| {
        let mut file = File::open(path).unwrap();
        std::iter::from_fn(|| Some(file.read(&mut block).unwrap() as u64).filter(|&len| len > 0))
            .sum::<u64>()
    };
    let plain = second_rate(|| {
        size = files("log").map(&mut read).sum();
        size
    });
    files("checkpoint").chain(files("index")).for_each(|path| fs::remove_file(path).unwrap());
    let mut log = None;
    let ours = rate(|| {
        log = Some(open(directory));
        size
    });
    let records = log.unwrap().extent().unwrap().end_offset();
    assert_eq!(records / RECORDS_PER_BATCH as u64, size / batch_size(), "every batch is kept");
    [ours, plain]
}

/// Does the work twice, so that the contender that comes first does not fill the caches for the rest.
fn second_rate(mut work: impl FnMut() -> u64) -> f64 {
    work();
    rate(work)
}

fn open(directory: &Path) -> Log {
    Log::builder(Durability::OperatingSystem).open(directory).unwrap()
}

fn fill(log: &Log, bytes: u64) {
    let stored = store(bytes, |batch| {
        for _ in 0..BATCHES_PER_BURST {
            log.append_batch(batch).unwrap();
        }
    });
    assert_eq!(size_of_log(log), stored);
}

fn size_of_log(log: &Log) -> u64 {
    log.extent().unwrap().end_offset() / RECORDS_PER_BATCH as u64 * batch_size()
}

/// Gives `append_burst` ready-made batches, whose time moves on by a millisecond each megabyte.
/// Returns the bytes of all the bursts.
fn store(bytes: u64, mut append_burst: impl FnMut(&Batch<'_>)) -> u64 {
    let mut builder = BatchBuilder::new(vec![0; 16 << 10]);
    let mut stored = 0;
    while stored < bytes {
        let batch = build(&mut builder, TIMESTAMP + (stored >> 20) as i64);
        append_burst(&batch);
        stored += BATCHES_PER_BURST * batch.bytes().len() as u64;
    }
    stored
}

fn build(builder: &mut BatchBuilder<Vec<u8>>, timestamp: i64) -> Batch<'_> {
    builder.clear();
    let record = NewRecord::new(&VALUE).timestamp(timestamp);
    (0..RECORDS_PER_BATCH).for_each(|_| builder.push(&record).unwrap());
    builder.finish().unwrap()
}

fn batch_size() -> u64 {
    build(&mut BatchBuilder::new(vec![0; 16 << 10]), TIMESTAMP).bytes().len() as u64
}
