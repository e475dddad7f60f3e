//! Compacting a changelog of 16-byte keys and 100-byte values, in which each key comes four times on
//! average.

use std::path::Path;

use penstock::batch::NewRecord;
use penstock::log::{CompactionOptions, Durability, Log, LogBuilder, ReadOnlyLog, ReadOptions};
use penstock_bench::{TIMESTAMP, VALUE, rate};

/// So many make a batch of just under 16 KiB.
const RECORDS_PER_BATCH: usize = 128;
const RECORD_BYTES: u64 = 126;

fn settings() -> LogBuilder {
    Log::builder(Durability::OperatingSystem).segment_bytes(64 << 20)
}

/// Writes the changelog. Returns the count and the sum of the offsets that compaction must leave.
pub(crate) fn create(directory: &Path, bytes: u64) -> [f64; 2] {
    let log = settings().open(directory).unwrap();
    let mut last_offsets = vec![None; (bytes / RECORD_BYTES / 4) as usize];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..bytes / RECORD_BYTES / RECORDS_PER_BATCH as u64 {
        let numbers = [(); RECORDS_PER_BATCH].map(|()| random.usize(..last_offsets.len()));
        let keys = numbers.map(|number| format!("user-{number:011}"));
        let record = |key| NewRecord::new(&VALUE).key(key).timestamp(TIMESTAMP);
        let offsets = log.append(&keys.each_ref().map(|key| record(key.as_bytes()))).unwrap();
        for (number, offset) in numbers.into_iter().zip(offsets) {
            last_offsets[number] = Some(offset);
        }
    }
    count_and_sum(last_offsets.into_iter().flatten())
}

/// The bytes of the log that are compacted in a second.
pub(crate) fn run(directory: &Path) -> f64 {
    let log = settings().open(directory).unwrap();
    let bytes = log.segments().unwrap().iter().map(|segment| segment.bytes).sum();
    rate(|| {
        log.compact(CompactionOptions::new()).unwrap();
        bytes
    })
}

/// The count and the sum of the offsets that a log has records at.
pub(crate) fn census(directory: &Path) -> [f64; 2] {
    let mut reader = ReadOnlyLog::open(directory).unwrap().reader(ReadOptions::new());
    count_and_sum(std::iter::from_fn(|| Some(reader.next_record().unwrap()?.offset)))
}

fn count_and_sum(offsets: impl Iterator<Item = u64>) -> [f64; 2] {
    offsets.fold([0.0; 2], |[count, sum], offset| [count + 1.0, sum + offset as f64])
}
