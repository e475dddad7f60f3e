//! Shorthands that the scenarios share.

use std::path::Path;

use penstock::Node;
use penstock::batch::*;
use penstock::log::*;

#[path = "../node/support.rs"]
#[allow(dead_code, reason = "only some of it is about logs too")]
mod node;

pub(crate) use node::{LOOPBACK, bounded, eventually, record, small};

pub(crate) fn lazy() -> LogBuilder {
    Log::builder(Durability::OperatingSystem)
}

pub(crate) fn append_built(log: &Log, fill: impl FnOnce(&mut BatchBuilder<Vec<u8>>)) {
    let mut builder = BatchBuilder::new(vec![0; 1 << 12]);
    fill(&mut builder);
    log.append_batch(&builder.finish().unwrap()).unwrap();
}

/// Appends one batch for each offset, whose value is made from it.
pub(crate) fn fill(log: &Log, offsets: std::ops::Range<usize>, len: usize) {
    offsets.for_each(|at| {
        assert_eq!(log.append(&[NewRecord::new(&record(at, len))]).unwrap().start, at as u64)
    });
}

/// Readers of one log: through its writer, through its files, and over TCP in both ways.
pub(crate) fn readers(log: &Log, options: ReadOptions) -> (Vec<Reader>, Node) {
    let files = ReadOnlyLog::open(log.path()).unwrap();
    let server = small().listen(LOOPBACK).start().unwrap();
    server.serve_log("writer", log);
    server.serve_log("files", &files);
    let served = ["writer", "files"]
        .map(|name| small().start().unwrap().log_reader(server.url(), name, options));
    ([log.reader(options), files.reader(options)].into_iter().chain(served).collect(), server)
}

pub(crate) fn offsets(reader: &mut Reader) -> Vec<u64> {
    std::iter::from_fn(|| reader.next_record().unwrap().map(|record| record.offset)).collect()
}

#[track_caller]
pub(crate) fn assert_reads(log: &Log, options: ReadOptions, expected: &[u64]) {
    let (readers, _server) = readers(log, options);
    readers.into_iter().for_each(|mut reader| assert_eq!(offsets(&mut reader), expected));
}

#[track_caller]
pub(crate) fn assert_sound(directory: &Path) {
    assert_eq!(ReadOnlyLog::open(directory).unwrap().verify().unwrap().1, []);
}
