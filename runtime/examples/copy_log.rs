//! Copies one partition's batches into another, unchanged but for their offsets.
//!
//! Usage: `copy_log FROM TO`

use penstock::log::{Durability, Log, ReadOnlyLog, ReadOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, from, to] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: copy_log FROM TO".into());
    };
    let mut reader = ReadOnlyLog::open(from)?.reader(ReadOptions::new());
    let copy = Log::builder(Durability::OperatingSystem).segment_bytes(1 << 20).open(to)?;
    while let Some(batch) = reader.next_batch()? {
        copy.append_batch(&batch)?;
    }
    Ok(copy.close()?)
}
