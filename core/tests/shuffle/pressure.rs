//! Overdraft, debloating, and the metrics that show backpressure.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::*;

use crate::support::*;

/// With FLINK-31763: nothing is lent beyond the overdraft.
#[test]
fn a_writer_that_was_available_can_write_its_overdraft_and_is_woken_when_that_is_repaid() {
    for mut pair in Pair::both() {
        let options = UNTIMED.floating_segments(2).overdraft(3);
        let mut partition = pair.a.partition(EDGE, Route::rebalance(2), options).unwrap();
        let (flag, mut written) = (Arc::<Flag>::default(), 0);
        while flag.poll(|cx| partition.poll_available(cx)).is_ready() {
            partition.try_emit_to(0, &SEGMENT).unwrap();
            written += 1;
        }
        assert_eq!((written, fill(&mut partition, 0)), (1 + 2 + 1, 2));
        assert_eq!(fill(&mut partition, 1), 1);

        let mut reader = pair.gate(&[(EDGE, 0)]);
        assert_eq!(pair.read(&mut reader).len(), 6);
        assert!(flag.is_woken() && flag.poll(|cx| partition.poll_available(cx)).is_ready());
        drop((partition, reader, pair.gate(&[(EDGE, 1)])));
        pair.assert_nothing_is_held();
    }
}

#[test]
fn debloating_keeps_about_the_target_in_flight_as_the_reader_changes_pace() {
    let mut config = penstock_simulator::Cluster::config(512);
    config.limits.segment_size = 32 << 10;
    for local in [true, false] {
        let mut pair = Pair::new(config.clone(), config.clone());
        pair.b = if local { pair.a.clone() } else { pair.b };
        let mut partition = pair.partition(EDGE, Route::forward());
        let mut gate = pair.gate_with(&[(EDGE, 0)], GateOptions::new().debloat(SECOND)).gate;
        let mut in_flight = 0;
        for records_per_tick in [100, 20, 100] {
            for _ in 0..1000 {
                in_flight += std::iter::from_fn(|| partition.try_emit(&[0; 99]).ok()).count();
                pair.cluster.advance(Duration::from_millis(10));
                in_flight -= (0..records_per_tick)
                    .filter(|_| gate.try_advance() == Ok(Step::Record))
                    .count();
            }
            let seconds = in_flight as f64 / (100.0 * f64::from(records_per_tick));
            assert!((0.7..1.4).contains(&seconds), "{seconds} s at {records_per_tick}");
        }
    }
}

#[test]
fn metrics_show_which_channel_is_full_and_for_how_long() {
    let mut pair = Pair::remote();
    let mut partition = pair.partition(EDGE, Route::rebalance(2));
    let mut reader = pair.gate(&[(EDGE, 0)]);
    let written = fill(&mut partition, 1) as u64;
    partition.try_emit_to(0, b"abc").unwrap();
    partition.flush().unwrap();
    pair.read(&mut reader);
    pair.cluster.advance(SECOND);

    let summary =
        |it: OutputMetrics| (it.is_claimed, it.records, it.bytes, it.backlog, it.back_pressured);
    let expected = [(true, 1, 4, 0, Duration::ZERO), (false, written, 0, written as u32, SECOND)];
    assert_eq!(pair.a.outputs().map(summary).collect::<Vec<_>>(), expected);
    let input = pair.b.inputs().next().unwrap();
    assert_eq!((input.records, input.bytes, input.queued, input.credit), (1, 4, 0, Some(2)));
    assert_eq!(pair.b.gates().next().unwrap().idle, SECOND);
}

#[test]
fn with_no_overdraft_a_writer_is_available_while_every_subpartition_has_room() {
    let mut pair = Pair::local();
    let (mut partition, flag) = (pair.partition(EDGE, Route::rebalance(2)), Arc::<Flag>::default());
    while flag.poll(|cx| partition.poll_available(cx)).is_ready() {
        partition.try_emit_to(1, &SEGMENT).unwrap();
    }
    assert_eq!(fill(&mut partition, 1), 0);
    let mut reader = pair.gate(&[(EDGE, 1)]);
    pair.read(&mut reader);
    assert!(flag.is_woken() && flag.poll(|cx| partition.poll_available(cx)).is_ready());
}
