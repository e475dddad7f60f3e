//! Many records per call from a writer's thread to a reader's, in records per second.

use std::time::Duration;

use penstock::{Bulk, Column, Gate, Keys, Strided, Writer};
use penstock_bench::{Tally, transfer, write_columns};

use crate::shuffle::over_one_edge;

#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub(crate) is_keyed: bool,
    /// The size of a record, and how many are written in each call.
    pub(crate) len: usize,
    pub(crate) count: usize,
}

pub(crate) fn run(time: Duration, via: &str, channels: usize, work: Work) -> f64 {
    over_one_edge(time, via, work.is_keyed, channels, |writer, gate, time| {
        transfer(|| write(writer, work, time), || read(gate))
    })
}

fn write(mut writer: Writer, work: Work, time: Duration) -> Tally {
    let mut keys = vec![0; work.count];
    let written = write_columns(work.len, work.count, time, |first, column| {
        let mut bulk = Bulk::new(Column::fixed(column, work.len));
        if work.is_keyed {
            for (index, key) in keys.iter_mut().enumerate() {
                *key = first.cast_signed() + index as i64;
            }
            bulk = bulk.by(Keys::I64(&keys));
        }
        writer.emit_bulk(&mut bulk).unwrap();
    });
    writer.finish().unwrap().wait().unwrap();
    written
}

#[inline(never)]
fn read(mut gate: Gate) -> Tally {
    let mut read = Tally::default();
    while let Some(records) = gate.next_records().unwrap() {
        if let Some(Strided { bytes, size: 8, stride, .. }) = records.strided() {
            for record in bytes.chunks(stride) {
                read.add(&record[..8]);
            }
        } else {
            for record in records {
                read.add(record);
            }
        }
    }
    read
}
