//! A logged edge of 10 subpartitions and 100-byte records, in bytes of records per second.

use std::hint::black_box;

use penstock::logged::{LoggedOptions, LoggedSource, Restore};
use penstock::{GateOptions, PartitionId, Route};
use penstock_bench::{Tally, VALUE, rate};

use crate::shuffle::{nodes, read};

const SUBPARTITIONS: usize = 10;

/// Writing it without syncs, and then reading it from the cache over TCP. The first of two runs is not
/// counted, since a virtual machine's memory is slow the first time that it is used.
pub(crate) fn run(bytes: u64) -> [f64; 2] {
    run_once(bytes);
    run_once(bytes)
}

fn run_once(bytes: u64) -> [f64; 2] {
    let directory = tempfile::tempdir().unwrap();
    let [producer, _] = nodes("tcp-own-threads", SUBPARTITIONS);
    let [_, consumer] = nodes("tcp", SUBPARTITIONS);
    let id = PartitionId::new("bench", 0);
    let options = LoggedOptions::new(directory.path(), Restore::Nothing).without_syncs();
    let route = Route::by_key(SUBPARTITIONS);
    let (mut writer, _logs) =
        producer.logged_writer(id, route, options.disk_budget(4 * bytes)).unwrap();

    let records = bytes / VALUE.len() as u64;
    let mut record = [0; VALUE.len()];
    let writing = rate(|| {
        for number in 0..records {
            record[..8].copy_from_slice(&number.to_le_bytes());
            writer.emit_keyed(number, black_box(&record[..])).unwrap();
        }
        writer.finish().unwrap().wait().unwrap();
        bytes
    });

    let sources: Vec<_> =
        (0..SUBPARTITIONS).map(|index| LoggedSource::new(producer.url(), id, index)).collect();
    let reading = rate(|| {
        let read = read(consumer.logged_gate(&sources, GateOptions::new()).unwrap());
        assert_eq!(read, Tally { records, sum: records * (records - 1) / 2 });
        bytes
    });
    [writing, reading]
}
