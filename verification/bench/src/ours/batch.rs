//! Batches of 100-byte records, with their CRC, in records per second.

use std::hint::black_box;
use std::time::Duration;

use penstock::batch::{Batch, BatchBuilder, NewRecord, NoCodecs};
use penstock_bench::{RECORDS_PER_BATCH, TIMESTAMP, VALUE, rate_over};

/// Encoding, and then decoding.
#[inline(never)]
pub(crate) fn run(time: Duration) -> [f64; 2] {
    let records = vec![NewRecord::new(&VALUE).timestamp(TIMESTAMP); RECORDS_PER_BATCH];
    let mut builder = BatchBuilder::new(vec![0; 16 << 10]);
    let encoded = rate_over(time, || {
        builder.clear();
        black_box(&records).iter().for_each(|record| builder.push(record).unwrap());
        black_box(builder.finish().unwrap()).header().count().into()
    });
    let bytes = builder.finish().unwrap().bytes();
    let decoded = rate_over(time, || {
        let (batch, mut codecs) = (Batch::parse(black_box(bytes)).unwrap().unwrap(), NoCodecs);
        let records = batch.records(&mut codecs).unwrap();
        let values = records.map(|record| record.unwrap().value.unwrap().len());
        assert_eq!(values.sum::<usize>(), RECORDS_PER_BATCH * VALUE.len());
        RECORDS_PER_BATCH as u64
    });
    [encoded, decoded]
}
