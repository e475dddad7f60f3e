//! The formats of batches and records.

use penstock_core::batch::*;
use penstock_core::*;
use penstock_simulator::Cluster;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..3), vec(any::<u8>(), 60..70)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// rskafka had no null keys and values, and kafka-backup made null headers empty.
    #[test]
    fn records_come_back_as_they_went_in(
        base_offset in 0..1u64 << 62,
        written in vec(
            (any::<i64>(), 0..3u32, option::of(bytes()), option::of(bytes()), vec((bytes(), option::of(bytes())), 0..3)),
            1..10,
        ),
    ) {
        let (mut builder, mut expected) = (BatchBuilder::new([0; 8192]), Vec::new());
        let mut offset = base_offset;
        for (timestamp, gap, key, value, headers) in &written {
            let headers: Vec<_> = headers.iter().map(|(key, value)| Header { key, value: value.as_deref() }).collect();
            let mut record = NewRecord::default().timestamp(*timestamp).headers(&headers);
            (record.key, record.value) = (key.as_deref(), value.as_deref());
            builder.base_offset(base_offset).skip(*gap).push(&record)?;
            offset += u64::from(*gap) + 1;
            expected.push((offset - 1, *timestamp, key.as_deref(), value.as_deref(), headers));
        }
        let (bytes, mut codecs) = (builder.finish()?.bytes(), NoCodecs);
        let batch = Batch::parse(bytes)?.unwrap();
        let read = batch.records(&mut codecs)?.map(Result::unwrap);
        let read: Vec<_> = read.map(|it| (it.offset, it.timestamp, it.key, it.value, it.headers.iter().collect())).collect();
        prop_assert_eq!(read, expected);
        prop_assert_eq!(Some(batch.header().max_timestamp()), written.iter().map(|it| it.0).max());
    }

    #[test]
    fn no_bytes_behind_a_valid_crc_cause_a_panic(edits in vec((21..100usize, any::<u8>()), 1..4)) {
        let mut bytes = sized(100, &[1, 2, 3], 0);
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        reseal(&mut bytes);
        if let Ok(read) = records(&bytes) {
            prop_assert!(read.is_sorted_by(|one, next| one.0 < next.0));
        }
    }
}

/// kafka-protocol and franz-go read the time delta as 32 bits.
#[test]
fn time_deltas_have_64_bits_and_a_sign() {
    for [first, second] in [[0, 1_787_086_231_121], [1_787_086_231_121, 0]] {
        assert_eq!(records(&sized(100, &[first, second], 0)).unwrap(), [(0, first), (1, second)]);
    }
}

#[test]
fn records_keep_their_shape_where_a_varint_grows() {
    let edges =
        || [0, 64, 8192].into_iter().flat_map(|edge: usize| edge.saturating_sub(12)..edge + 2);
    let (bytes, mut builder) = ([7; 8200], BatchBuilder::new(vec![0xff; 20_000]));
    let fields = || edges().map(|len| Some(&bytes[..len])).chain([None]);
    for (key, value) in fields().flat_map(|key| fields().map(move |value| (key, value))) {
        for number in [1, 63, 64, 8191, 8192] {
            let mut record = NewRecord::default().timestamp(number.into());
            (record.key, record.value) = (key, value);
            builder.clear();
            builder.push(&NewRecord::default().timestamp(0)).unwrap();
            builder.skip(number - 1).push(&record).unwrap();
            let (batch, mut codecs) = (builder.finish().unwrap(), NoCodecs);
            let read = batch.records(&mut codecs).unwrap().last().unwrap().unwrap();
            assert_eq!((read.offset, read.timestamp), (number.into(), number.into()));
            assert_eq!((read.key, read.value), (key, value));
        }
    }
}

/// kafkajs and Redpanda used the producer's times.
#[test]
fn log_append_time_replaces_every_timestamp() {
    let bytes = build(|builder| {
        builder.push(&NewRecord::new(b"a").timestamp(1000)).unwrap();
        builder.log_append_time(5000).push(&NewRecord::new(b"b").timestamp(9000)).unwrap();
    });
    assert_eq!(records(&bytes).unwrap(), [(0, 5000), (1, 5000)]);
}

/// rskafka took a fetch that was cut inside a batch for an error.
#[test]
fn a_cut_batch_is_no_error_and_a_changed_one_is() {
    let batch = sized(100, &[1], 9);
    let three = batch.repeat(3);
    (0..=300).for_each(|cut| assert_eq!(whole_batches(&three[..cut]).len(), cut / 100));
    for at in 16..100 {
        let mut changed = batch.clone();
        changed[at] ^= 0x10;
        assert!(Batch::parse(&changed).is_err(), "{at}");
    }
}

#[test]
fn absurd_sizes_and_counts_are_refused_at_once() {
    let claiming = |at: usize, numbers: &[i32]| {
        let mut bytes = sized(100, &[1], 0);
        [at, 23]
            .into_iter()
            .zip(numbers)
            .for_each(|(at, number)| bytes[at..at + 4].copy_from_slice(&number.to_be_bytes()));
        reseal(&mut bytes);
        records(&bytes).unwrap_err()
    };
    assert_eq!(claiming(8, &[i32::MAX]), BatchError::TooLarge);
    for error in [
        claiming(8, &[-1]),
        claiming(57, &[-1]),
        claiming(57, &[i32::MAX]),
        claiming(57, &[i32::MAX; 2]),
        claiming(57, &[0]),
    ] {
        assert!(matches!(error, BatchError::Malformed(_)), "{error}");
    }
}

#[test]
fn markers_and_producers_are_kept() {
    let producer = ProducerStamp { id: 5, epoch: 2, sequence: -1 };
    for marker in [Marker::Abort, Marker::Commit] {
        let bytes = build(|builder| builder.producer(producer).push_marker(marker, 1).unwrap());
        let batch = Batch::parse(&bytes).unwrap().unwrap();
        assert_eq!((batch.marker(), batch.header().producer()), (Some(marker), Some(producer)));
        assert!(batch.header().is_control() && batch.header().is_transactional());
    }
}

#[test]
fn a_batch_is_built_in_place_in_a_segment() {
    let mut cluster = Cluster::new();
    let node = cluster.start("a", Cluster::config(2));
    let id = PartitionId::new("batches", 0);
    let mut partition = node.partition(id, Route::forward(), PartitionOptions::new()).unwrap();
    let mut draft = partition.try_draft(0, 100).unwrap();
    assert!(draft.resize(100));
    let mut builder = BatchBuilder::new(&mut draft);
    builder.push(&NewRecord::new(b"fits").timestamp(3)).unwrap();
    assert_eq!(
        builder.push(&NewRecord::new(&[0; 30]).timestamp(3)),
        Err(BatchError::Full { needed: 109 })
    );
    let size = builder.finish().unwrap().bytes().len();
    assert!(draft.resize(size));
    draft.commit();
    partition.finish().unwrap();

    let mut gate = node.gate(&[Source::local(id, 0)], GateOptions::new()).unwrap();
    gate.try_advance().unwrap();
    assert_eq!(records(gate.bytes()).unwrap(), [(0, 3)]);
}

/// Stands in for a codec, so that wrappers can be written by hand.
struct Stored(Vec<u8>);

impl Codecs for Stored {
    fn decompress(&mut self, _: Compression, _: u8, bytes: &[u8]) -> Result<&[u8], BatchError> {
        self.0 = bytes.into();
        Ok(&self.0)
    }

    fn compress(&mut self, compression: Compression, bytes: &[u8]) -> Result<&[u8], BatchError> {
        self.decompress(compression, 2, bytes)
    }
}

fn message(magic: u8, attributes: u8, offset: i64, value: &[u8]) -> Vec<u8> {
    let timestamp = &(offset + 100).to_be_bytes()[..usize::from(magic) * 8];
    let body =
        [&[magic, attributes], timestamp, &[0xff; 4], &(value.len() as u32).to_be_bytes(), value]
            .concat();
    let crc = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&body);
    [&offset.to_be_bytes()[..], &(body.len() as u32 + 4).to_be_bytes(), &crc.to_be_bytes(), &body]
        .concat()
}

/// sarama took magic 1's inner offsets as absolute, and librdkafka shifted magic 0's.
#[test]
fn wrapped_messages_get_their_offsets_by_their_magic() {
    let read = |magic, attributes, offset, inner: &[i64]| {
        let set: Vec<_> =
            inner.iter().flat_map(|&offset| message(magic, 0, offset, b"v")).collect();
        let (bytes, mut codecs) = (message(magic, attributes, offset, &set), Stored(Vec::new()));
        let records = Batch::parse(&bytes)?.unwrap().records(&mut codecs)?;
        records
            .map(|record| record.map(|it| (it.offset, it.timestamp)))
            .collect::<Result<Vec<_>, _>>()
    };
    assert_eq!(read(1, 1, 42, &[0, 2, 5]).unwrap(), [(37, 100), (39, 102), (42, 105)]);
    assert_eq!(read(1, 1 | 8, 42, &[0, 1]).unwrap(), [(41, 142), (42, 142)]);
    assert_eq!(read(1, 1, 0, &[0, 1]).unwrap(), [(0, 100), (1, 101)]);
    assert_eq!(read(0, 1, 42, &[7, 9]).unwrap(), [(7, -1), (9, -1)]);
    assert!(read(1, 1, 42, &[]).is_err() && read(1, 4, 42, &[0]).is_err());
}
