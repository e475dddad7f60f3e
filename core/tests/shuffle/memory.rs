//! The region, the budgets and the slots.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use penstock_core::*;
use penstock_simulator::Cluster;

use crate::support::*;

#[test]
fn the_stated_bytes_suffice_at_any_address_and_one_fewer_is_refused() {
    for count in [0, 1, 2, 3, 17] {
        let mut config = Cluster::config(count);
        config.limits.links = count / 2;
        let needed = config.limits.bytes();
        for offset in 0..64 {
            let region = Region::new(&mut vec![0; offset + needed].leak()[offset..]);
            assert!(start(region, &config).is_ok());
        }
        let refused = start(Region::new(vec![0; needed - 1].leak()), &config).err();
        let Some(StartError::RegionTooSmall { needed: asked, given, .. }) = refused else {
            panic!("{refused:?}")
        };
        assert_eq!((asked, given), (needed, needed - 1));
    }
}

#[test]
fn the_region_is_released_once_with_the_last_buffer() {
    static RELEASES: AtomicUsize = AtomicUsize::new(0);
    let config = Cluster::config(8);
    let bytes = NonNull::from(vec![0; config.limits.bytes()].leak());
    // SAFETY: the bytes are leaked and unshared, and the hook does not touch them.
    let region =
        unsafe { Region::with_release(bytes, |_| _ = RELEASES.fetch_add(1, Ordering::Relaxed)) };
    let (node, driver) = start(region, &config).unwrap();
    let mut partition = node.partition(EDGE, Route::forward(), UNTIMED).unwrap();
    let mut gate = node.gate(&[Source::local(EDGE, 0)], GateOptions::new()).unwrap();
    partition.try_emit(&SEGMENT).unwrap();
    gate.try_advance().unwrap();
    let kept = gate.keep().unwrap();

    drop((node, driver, partition, gate));
    assert_eq!((RELEASES.load(Ordering::Relaxed), &*kept), (0, &SEGMENT[..]));
    drop(kept);
    assert_eq!(RELEASES.load(Ordering::Relaxed), 1);
}

#[test]
fn a_guarantee_that_does_not_fit_says_how_much_is_missing() {
    let pair = Pair::new(Cluster::config(4), Cluster::config(4));
    let _open = pair.partition(EDGE, Route::rebalance(3));
    let before = pair.a.usage();
    let refusals = [
        pair.a.partition(OTHER, Route::rebalance(4), UNTIMED).unwrap_err(),
        pair.a.gate(&[Source::new("sim://b", EDGE, 0); 2], GateOptions::new()).unwrap_err(),
    ];
    for refusal in refusals {
        let OpenError::OutOfSegments { needed, available, missing_bytes, .. } = refusal else {
            panic!("{refusal}")
        };
        assert_eq!((needed, available, missing_bytes), (4, 1, 3 * (256 + 64)));
    }
    assert_eq!(pair.a.usage(), before);
}

#[test]
fn every_segment_and_slot_is_back_after_100_000_partitions_and_gates() {
    for local in [true, false] {
        let mut pair = Pair::new(Cluster::config(8), Cluster::config(8));
        if local {
            pair.b = pair.a.clone();
        }
        for number in 0..100_000 {
            let id = EDGE.attempt(number);
            let mut partition = pair.partition(id, Route::rebalance(2));
            let mut reader = pair.gate(&[(id, 0), (id, 1)]);
            partition.try_emit(b"record").unwrap();
            match number % 5 {
                0 => drop((partition, reader)),
                1 => drop((reader, partition)),
                2 => pair.b.cancel(number),
                3 => drop((partition.finish(), reader)),
                _ => {
                    partition.finish().unwrap();
                    assert_eq!(pair.payloads(&mut reader), [b"record"]);
                }
            }
            pair.cluster.settle();
        }
        pair.assert_nothing_is_held();
    }
}
