//! Batches of every magic and codec, beside the `kafka-protocol` crate.

use std::hint::black_box;

use bytes::{Bytes, BytesMut};
use crc::{CRC_32_ISCSI, CRC_32_ISO_HDLC, Crc};
use kafka_protocol::records::{self, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};
use penstock::batch::{Batch, BatchBuilder, BatchError, Codecs, Compression, Header, NewRecord};
use penstock::log::StandardCodecs;

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
const THEIR_CODECS: [records::Compression; 5] = {
    use records::Compression::*;
    [None, Gzip, Snappy, Lz4, Zstd]
};

/// An offset, a key and a value.
type Plain = (u64, Option<Vec<u8>>, Option<Vec<u8>>);

pub fn run(input: &[u8]) {
    black_box(Batch::parse(input).ok());
    let bytes = sealed(input.to_vec());
    let Ok(Some(batch)) = Batch::parse(&bytes) else { return };
    black_box((batch.marker(), penstock_core::logged::Control::read(&batch)));
    let Ok(ours) = read(&batch) else { return };
    // The other decoder trusts lengths, so it gets only what ours has checked.
    if batch.header().magic() == 2
        && let Ok(theirs) = RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(batch.bytes()))
    {
        assert_eq!(ours, theirs.records.iter().map(plain).collect::<Vec<_>>());
    }
    if !ours.is_empty() && ours.len() < 1000 {
        cross(&ours, input.len() % CODECS.len());
    }
}

/// We write the records and they read them, and then the other way round.
fn cross(records: &[Plain], codec: usize) {
    let new: Vec<_> = records
        .iter()
        .map(|(_, key, value)| {
            let mut record = NewRecord::default().timestamp(7);
            (record.key, record.value) = (key.as_deref(), value.as_deref());
            record
        })
        .collect();
    let expected: Vec<_> = (0..)
        .zip(records)
        .map(|(offset, (_, key, value))| (offset, key.clone(), value.clone()))
        .collect();
    let theirs = RecordBatchDecoder::decode(&mut Bytes::from(build(&new, CODECS[codec])))
        .expect("they read ours")
        .records;
    assert_eq!(theirs.iter().map(plain).collect::<Vec<_>>(), expected);

    let (mut bytes, options) =
        (BytesMut::new(), RecordEncodeOptions { version: 2, compression: THEIR_CODECS[codec] });
    RecordBatchEncoder::encode(&mut bytes, &theirs, &options).expect("they write");
    let (mut rest, mut again) = (&bytes[..], Vec::new());
    while let Some(batch) = Batch::parse(rest).expect("we parse theirs") {
        again.extend(read(&batch).expect("we read theirs"));
        rest = &rest[batch.bytes().len()..];
    }
    assert_eq!(again, expected);
}

fn read(batch: &Batch<'_>) -> Result<Vec<Plain>, BatchError> {
    let mut codecs = StandardCodecs::default();
    let own = |record: penstock::batch::Record<'_>| {
        black_box(record.headers.iter().count());
        (record.offset, record.key.map(Vec::from), record.value.map(Vec::from))
    };
    batch.records(&mut codecs)?.map(|record| record.map(own)).collect()
}

fn plain(record: &records::Record) -> Plain {
    (
        record.offset as u64,
        record.key.as_deref().map(Vec::from),
        record.value.as_deref().map(Vec::from),
    )
}

fn build(records: &[NewRecord<'_>], compression: Compression) -> Vec<u8> {
    let size =
        |it: &NewRecord<'_>| 64 + it.key.map_or(0, <[u8]>::len) + it.value.map_or(0, <[u8]>::len);
    let (mut builder, mut compressed) =
        (BatchBuilder::new(vec![0; 64 + records.iter().map(size).sum::<usize>()]), Vec::new());
    records.iter().for_each(|record| builder.push(record).expect("room"));
    let (room, mut codecs) = (&mut compressed, StandardCodecs::default());
    let batch = builder.finish_compressed(compression, &mut codecs, move |size| {
        room.resize(size, 0);
        room
    });
    batch.expect("a batch").bytes().to_vec()
}

/// Gives the bytes the length and the CRC that let a mutation reach the records.
fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    static CRCS: [Crc<u32>; 2] =
        [Crc::<u32>::new(&CRC_32_ISO_HDLC), Crc::<u32>::new(&CRC_32_ISCSI)];
    if bytes.len() > 21 {
        let (is_new, length) = (bytes[16] == 2, bytes.len() as u32 - 12);
        let at = if is_new { 17 } else { 12 };
        let crc = CRCS[usize::from(is_new)].checksum(&bytes[at + 4..]);
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[at..at + 4].copy_from_slice(&crc.to_be_bytes());
    }
    bytes
}

/// Penstock writes no old format, so these are put together here.
fn message(offset: u64, magic: u8, codec: u8, value: &[u8]) -> Vec<u8> {
    let (timestamp, len) = (&[1; 8][..8 * usize::from(magic)], (value.len() as u32).to_be_bytes());
    sealed(
        [&offset.to_be_bytes()[..], &[0; 8], &[magic, codec], timestamp, &[0xFF; 4], &len, value]
            .concat(),
    )
}

pub fn seeds() -> Vec<Vec<u8>> {
    let headers = [Header { key: b"trace", value: Some(b"1") }, Header { key: b"", value: None }];
    let records = [
        NewRecord::new(&[7; 200]).key(b"key").timestamp(5),
        NewRecord::default(),
        NewRecord::new(b"").headers(&headers),
    ];
    let mut seeds: Vec<_> = CODECS.map(|codec| build(&records, codec)).into();
    for (magic, codec) in (0..2).flat_map(|magic| (1..4).map(move |codec| (magic, codec))) {
        let set = [message(0, magic, 0, b"first"), message(1, magic, 0, b"second")].concat();
        let compressed =
            StandardCodecs::default().compress(CODECS[codec], &set).expect("a codec").to_vec();
        seeds.extend([message(1, magic, codec as u8, &compressed), message(3, magic, 0, b"plain")]);
    }
    seeds
}
