//! The `kafka-protocol` crate on batches of 100-byte records, in records per second.

use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use kafka_protocol::records::*;
use penstock_bench::{RECORDS_PER_BATCH, TIMESTAMP, VALUE, rate_over};

const OPTIONS: RecordEncodeOptions =
    RecordEncodeOptions { version: 2, compression: Compression::None };

/// Encoding, and then decoding.
pub(crate) fn run(time: Duration) -> [f64; 2] {
    let (records, mut buffer) = (records(TIMESTAMP), BytesMut::with_capacity(16 << 10));
    let encoded = rate_over(time, || {
        buffer.clear();
        RecordBatchEncoder::encode(&mut buffer, black_box(&records), &OPTIONS).unwrap();
        RECORDS_PER_BATCH as u64
    });
    let bytes = buffer.freeze();
    let decoded = rate_over(time, || {
        let records = RecordBatchDecoder::decode(&mut black_box(bytes.clone())).unwrap().records;
        let values = records.iter().map(|record| record.value.as_ref().unwrap().len());
        assert_eq!(values.sum::<usize>(), RECORDS_PER_BATCH * VALUE.len());
        RECORDS_PER_BATCH as u64
    });
    [encoded, decoded]
}

/// A broker refuses a time in the future, and deletes one that is long past.
pub(crate) fn encoded() -> Bytes {
    let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut buffer = BytesMut::new();
    RecordBatchEncoder::encode(&mut buffer, &records(now), &OPTIONS).unwrap();
    buffer.freeze()
}

fn records(timestamp: i64) -> Vec<Record> {
    let record = |offset: i32| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        // The encoder starts a new batch unless these rise together.
        sequence: NO_SEQUENCE + offset,
        timestamp,
        key: None,
        value: Some(Bytes::from_static(&VALUE)),
        headers: Default::default(),
    };
    (0..RECORDS_PER_BATCH as i32).map(record).collect()
}
