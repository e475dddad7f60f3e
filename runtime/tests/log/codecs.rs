//! The four codecs, and the forms in which others write them.

use std::io::Write;

use penstock::batch::*;
use penstock::log::*;

use crate::support::*;

const ALL: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fn compress(compression: Compression, bytes: &[u8]) -> Vec<u8> {
    StandardCodecs::default().compress(compression, bytes).unwrap().into()
}

fn decompress(compression: Compression, magic: u8, bytes: &[u8]) -> Result<Vec<u8>, BatchError> {
    StandardCodecs::default().decompress(compression, magic, bytes).map(Vec::from)
}

#[test]
fn batches_are_stored_with_their_codec_and_read_back() {
    for compression in ALL {
        let directory = tempfile::tempdir().unwrap();
        let log = lazy().compression(compression).open(directory.path()).unwrap();
        let values = [record(0, 200_000), vec![], record(1, 3)];
        log.append(&values.each_ref().map(|value| NewRecord::new(value))).unwrap();
        let (readers, _server) = readers(&log, ReadOptions::new());
        for mut reader in readers {
            values.iter().for_each(|value| {
                assert!(reader.next_record().unwrap().unwrap().value == Some(value))
            });
        }

        // Redpanda stored an unset maximum timestamp as it was.
        let mut bytes =
            log.reader(ReadOptions::new()).next_batch().unwrap().unwrap().bytes().to_vec();
        let header = BatchHeader::parse(&bytes).unwrap().unwrap();
        assert!(header.compression() == compression && bytes.len() < 100_000);
        bytes[35..43].fill(0xff);
        let crc = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        log.append_batch(&Batch::parse(&bytes).unwrap().unwrap()).unwrap();
        log.delete_before(3).unwrap();
        assert_eq!(log.find_time(1).unwrap(), Some((3, header.max_timestamp())));
    }
}

/// kafka-protocol knew only the raw form, and kafka-python insisted on the versions' byte order.
#[test]
fn snappy_is_read_raw_and_in_xerials_framing_with_any_version() {
    let bytes = record(0, 100_000);
    let mut framed = compress(Compression::Snappy, &bytes);
    assert_eq!(framed[..16], *b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
    framed[8..16].copy_from_slice(&[1, 0, 0, 0, 1, 0, 0, 0]);
    for form in [framed, snap::raw::Encoder::new().compress_vec(&bytes).unwrap()] {
        assert!(decompress(Compression::Snappy, 2, &form).unwrap() == bytes);
    }
}

/// kafka-protocol and kafka-python wrote linked blocks, which Java refuses.
#[test]
fn lz4_blocks_are_independent_and_only_magic_0_may_have_a_wrong_header_checksum() {
    let bytes = record(0, 100_000);
    let mut frame = compress(Compression::Lz4, &bytes);
    assert_eq!(frame[4] & 0x20, 0x20);
    frame[6] ^= 0x55;
    assert!(decompress(Compression::Lz4, 0, &frame).unwrap() == bytes);
    assert!(decompress(Compression::Lz4, 1, &frame).is_err());
}

/// kafka-python-ng needed a content size, which Java's frames lack.
#[test]
fn a_streamed_zstd_frame_may_expand_past_a_megabyte() {
    let (bytes, mut encoder) = (record(0, 3 << 20), zstd::Encoder::new(Vec::new(), 1).unwrap());
    encoder.write_all(&bytes).unwrap();
    let frame = encoder.finish().unwrap();
    assert_eq!(zstd::zstd_safe::get_frame_content_size(&frame).ok(), Some(None));
    assert!(decompress(Compression::Zstd, 2, &frame).unwrap() == bytes);
}

#[test]
fn what_is_cut_or_inflates_past_the_limit_is_refused() {
    let zeroes = vec![0; BATCH_SIZE_MAX + 1];
    for compression in ALL {
        assert_eq!(
            decompress(compression, 2, &compress(compression, &zeroes)).err(),
            Some(BatchError::TooLarge)
        );
        let whole = compress(compression, &record(0, 1000));
        assert!(decompress(compression, 2, &whole[..whole.len() / 2]).is_err(), "{compression}");
    }
}
