//! Records arrive whole and in order, whatever their size, alignment and way.

use std::panic::{AssertUnwindSafe, catch_unwind};

use penstock_core::*;
use penstock_simulator::Cluster;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

fn sized(segment_size: u32, segments: u32) -> Config<'static> {
    let mut config = Cluster::config(segments);
    config.limits.segment_size = segment_size;
    config
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_records_cross_any_two_tiny_pools(
        lines in (1..8u32, 1..8u32),
        piece_max in prop::sample::select(&[1, 7, 100, 100_000][..]),
        (local, broadcast) in any::<(bool, bool)>(),
        alignment in 0..=6usize,
        writes in prop::collection::vec(
            (0..3usize, prop_oneof![0..20usize, 0..500usize, 0..3000usize], any::<bool>()),
            0..40,
        ),
    ) {
        let mut pair = Pair::new(sized(lines.0 * 64, 4), sized(lines.1 * 64, 6));
        if local {
            pair.b = pair.a.clone();
        }
        pair.cluster.network().limit_pieces(piece_max);
        let route = if broadcast { Route::broadcast(3) } else { Route::rebalance(3) };
        let mut partition = pair.a.partition(EDGE, route, UNTIMED.alignment(1 << alignment))?;
        let mut reader = pair.gate(&[(EDGE, 0), (EDGE, 1), (EDGE, 2)]);

        let (mut sent, mut received) = (Vec::new(), Vec::new());
        for (number, (channel, len, flush)) in writes.into_iter().enumerate() {
            let (bytes, mut pending) = (record(number, len), PendingRecord::new(channel, len));
            for tries in 0.. {
                let rest = &bytes[pending.written()..];
                match partition.try_write(&mut pending, rest) {
                    Err(EmitError::Full { .. }) if tries < 100 => {}
                    written => {
                        written?;
                        break;
                    }
                }
                received.extend(pair.read(&mut reader));
            }
            if flush {
                partition.flush()?;
                received.extend(pair.read(&mut reader));
            }
            let channels = if broadcast { 0..3 } else { channel..channel + 1 };
            sent.extend(channels.map(|channel| (channel, bytes.clone())));
        }
        let mut delivery = partition.finish()?;
        received.extend(pair.read(&mut reader));

        sent.sort_by_key(|(channel, _)| *channel);
        received.sort_by_key(|(channel, _)| *channel);
        prop_assert_eq!(received, sent);
        prop_assert!(reader.ended && outcome(&mut delivery) == Ok(()).into());
        drop((reader, delivery));
        pair.assert_nothing_is_held();
    }
}

#[test]
fn a_record_that_fits_a_segment_is_read_in_place_and_aligned_across_flushes() {
    for alignment in [1, 8, 64] {
        for mut pair in Pair::both() {
            let options = UNTIMED.alignment(alignment);
            let mut partition = pair.a.partition(EDGE, Route::forward(), options).unwrap();
            let mut gate = pair.gate(&[(EDGE, 0)]).gate;
            for len in 0..=256 {
                let fill = |bytes: &mut [u8]| {
                    assert!(bytes.as_ptr().addr().is_multiple_of(alignment));
                    assert!(bytes.iter().all(|&byte| byte == 0));
                    bytes.copy_from_slice(&record(len, len));
                };
                partition.try_emit_with(0, len, fill).unwrap();
                partition.flush().unwrap();
                pair.cluster.settle();
                assert_eq!(gate.try_advance(), Ok(Step::Record));
                assert_eq!(gate.bytes(), record(len, len));
                assert!(gate.bytes().as_ptr().addr().is_multiple_of(alignment));
                let area = pair.b.segment_area().as_ptr();
                assert!(gate.bytes().as_ptr().addr() - area.addr().get() <= area.len());
                assert_eq!(gate.try_advance(), Ok(Step::Empty));
            }
        }
    }
}

#[test]
fn a_serializer_that_fails_or_panics_emits_nothing() {
    for mut pair in Pair::both() {
        let mut partition = pair.partition(EDGE, Route::forward());
        let mut reader = pair.gate(&[(EDGE, 0)]);
        assert!(partition.try_draft(0, 8).unwrap().extend(b"dropped"));
        let panics = || partition.try_emit_with(0, 4, |_| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());

        let mut draft = partition.try_draft(0, 8).unwrap();
        assert!(draft.extend(b"ke") && !draft.extend(&[0; 255]) && draft.extend(b"pt"));
        draft.commit();
        partition.finish().unwrap();
        assert_eq!(pair.payloads(&mut reader), [b"kept"]);
    }
}

#[test]
fn records_beyond_a_limit_are_refused_by_whichever_side_has_it() {
    let limited = |record_size_max| {
        let mut config = Cluster::config(16);
        config.limits.record_size_max = record_size_max;
        config
    };
    let mut pair = Pair::new(limited(1000), limited(500));
    let mut partition = pair.partition(EDGE, Route::forward());
    let mut reader = pair.gate(&[(EDGE, 0)]);
    assert_eq!(partition.try_emit(&[0; 1001]), Err(EmitError::TooLarge { len: 1001, limit: 1000 }));
    let spans = EmitError::SpansSegments { len: 257, segment_size: 256 };
    assert_eq!(partition.try_emit(&[0; 257]), Err(spans));

    partition.try_write(&mut PendingRecord::new(0, 501), &[0; 501]).unwrap();
    let too_large = Some(Cause::RecordTooLarge { len: 501, limit: 500 });
    assert_eq!(pair.failure(&mut reader), too_large);
    assert_eq!(emit_failure(partition.try_emit(b"more")), too_large);
}

#[test]
fn a_half_written_record_blocks_only_its_subpartition_and_fails_it_if_abandoned() {
    for mut pair in Pair::both() {
        let mut partition = pair.partition(EDGE, Route::rebalance(2));
        let mut reader = pair.gate(&[(EDGE, 0), (EDGE, 1)]);
        let mut pending = PendingRecord::new(0, 1000);
        partition.try_write(&mut pending, &[1; 600]).unwrap();
        assert_eq!(partition.try_emit_to(0, b"no"), Err(EmitError::MidRecord { subpartition: 0 }));
        partition.try_emit_to(1, b"yes").unwrap();
        drop(pending);

        assert_eq!(partition.finish().unwrap_err().cause, Cause::RecordAbandoned);
        assert_eq!(pair.read(&mut reader), [(1, b"yes".to_vec())]);
        assert_eq!(pair.failure(&mut reader), Some(Cause::RecordAbandoned));
        assert!(matches!(reader.gate.try_advance(), Err(ReadError::Incomplete(_))));
    }
}

#[test]
fn a_broadcast_is_written_once_and_outlives_a_consumer() {
    let mut pair = Pair::local();
    let mut partition = pair.partition(EDGE, Route::broadcast(50));
    let mut readers: Vec<_> = (0..50).map(|index| pair.gate(&[(EDGE, index)])).collect();
    partition.try_emit(b"one").unwrap();
    assert_eq!(pair.a.usage().segments_in_use, 1);

    readers.pop();
    assert_eq!(emit_failure(partition.try_emit(b"two")), Some(Cause::ConsumerDropped));
    partition.try_emit(b"two").unwrap();
    assert_eq!(partition.finish().unwrap_err().channel, 49);
    for reader in &mut readers {
        assert_eq!(pair.payloads(reader), [b"one", b"two"]);
        assert!(reader.ended);
    }
}

#[test]
fn a_consumer_that_fails_inside_a_broadcast_record_spares_the_others() {
    for mut pair in Pair::both() {
        let mut partition = pair.partition(EDGE, Route::broadcast(2));
        let (mut healthy, failing) = (pair.gate(&[(EDGE, 0)]), pair.gate(&[(EDGE, 1)]));
        let (bytes, mut pending) = (record(0, 2000), PendingRecord::new(0, 2000));
        partition.try_write(&mut pending, &bytes[..1000]).unwrap();
        drop(failing);
        pair.cluster.settle();
        partition.try_write(&mut pending, &bytes[1000..]).unwrap();
        assert_eq!(partition.finish().unwrap_err().channel, 1);
        assert_eq!(pair.payloads(&mut healthy), [bytes]);
    }
}

#[test]
fn a_reserved_record_of_any_length_that_fits_a_segment_can_be_committed() {
    for mut pair in Pair::both() {
        let mut partition = pair.partition(EDGE, Route::forward());
        let mut reader = pair.gate(&[(EDGE, 0)]);
        for len in 0..=SEGMENT.len() {
            partition.try_reserve(0, len).unwrap();
            partition.reserved().unwrap().copy_from_slice(&record(len, len));
            assert!(partition.commit(len));
            partition.flush().unwrap();
            assert_eq!(pair.payloads(&mut reader), [record(len, len)]);
        }
    }
}
