//! Barriers: aligned, unaligned, and aligned until a timeout.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use penstock_core::*;

use crate::support::*;

fn aligned(checkpoint: u64) -> Event<'static> {
    Event::Barrier(Barrier::aligned(checkpoint))
}

fn unaligned(checkpoint: u64) -> Event<'static> {
    Event::Barrier(Barrier::unaligned(checkpoint))
}

/// How many pieces the last barrier overtook, once that is known.
fn overtaken(partition: &mut ResultPartition) -> Poll<usize> {
    let (mut cx, mut pieces) = (Context::from_waker(Waker::noop()), 0);
    while std::task::ready!(partition.poll_in_flight(&mut cx)).is_some() {
        pieces += 1;
    }
    Poll::Ready(pieces)
}

#[test]
fn an_aligned_barrier_holds_its_channel_with_no_more_than_its_credit() {
    for mut pair in Pair::both() {
        let ([mut a, mut b], mut reader) = pair.fan_in();
        send(&mut a, aligned(1));
        assert!(pair.steps(&mut reader).is_empty());
        let held = fill(&mut a, 0);
        say(&mut b, "before");
        assert_eq!(pair.steps(&mut reader), ["before"]);
        assert!(
            pair.b
                .inputs()
                .all(|input| input.queued <= 2 && input.is_paused == (input.channel == 0))
        );

        pair.cluster.advance(SECOND);
        send(&mut b, aligned(1));
        let steps = pair.steps(&mut reader);
        assert_eq!((steps[..2].join(" "), steps.len()), ("Barrier(1) Saved(1)".into(), 2 + held));
        assert_eq!(pair.b.gates().next().unwrap().aligning, SECOND);
    }
}

/// FLINK-23223.
#[test]
fn what_was_flushed_while_a_channel_was_held_arrives_with_nothing_more() {
    for mut pair in Pair::both() {
        let ([mut a, mut b], mut reader) = pair.fan_in();
        send(&mut a, aligned(1));
        say(&mut a, "held");
        assert!(pair.steps(&mut reader).is_empty());
        let flag = Arc::<Flag>::default();
        assert!(flag.poll(|cx| reader.gate.poll_ready(cx)).is_pending());
        send(&mut b, aligned(1));
        pair.cluster.settle();
        assert!(flag.is_woken());
        assert_eq!(pair.steps(&mut reader), ["Barrier(1)", "Saved(1)", "held"]);
    }
}

#[test]
fn a_newer_barrier_or_a_marker_cancels_and_a_stale_one_holds_nothing() {
    for mut pair in Pair::both() {
        let ([mut a, mut b], mut reader) = pair.fan_in();
        send(&mut a, aligned(1));
        say(&mut a, "a1");
        pair.steps(&mut reader);
        send(&mut b, aligned(2));
        assert_eq!(pair.steps(&mut reader), ["Cancel(1)", "a1"]);
        send(&mut a, Event::Cancel(2));
        assert_eq!(pair.steps(&mut reader), ["Cancel(2)"]);
        send(&mut b, aligned(2));
        say(&mut b, "b1");
        assert_eq!(pair.steps(&mut reader), ["b1"]);
    }
}

#[test]
fn an_end_counts_as_the_barrier_and_a_failure_cancels() {
    for mut pair in Pair::both() {
        let ([mut a, b, mut c], mut reader) = pair.fan_in();
        [&mut a, &mut c].into_iter().for_each(|partition| send(partition, aligned(1)));
        b.finish().unwrap();
        assert_eq!(pair.steps(&mut reader), ["Barrier(1)", "Saved(1)"]);
        send(&mut a, aligned(2));
        pair.steps(&mut reader);
        drop(c);
        assert_eq!(pair.steps(&mut reader), ["Cancel(2)", "ProducerDropped"]);
        send(&mut a, aligned(3));
        assert_eq!(pair.steps(&mut reader), ["Cancel(3)"]);
        drop((a, reader));
        pair.assert_nothing_is_held();
    }
}

#[test]
fn an_unaligned_barrier_needs_no_credit_and_each_overtaken_buffer_is_saved_once() {
    for mut pair in Pair::both() {
        let ([mut a], mut reader) = pair.fan_in();
        let mut written = fill(&mut a, 0);
        pair.cluster.settle();
        written += fill(&mut a, 0);
        send(&mut a, unaligned(1));
        let Poll::Ready(at_producer) = overtaken(&mut a) else { panic!("it overtakes at once") };
        pair.cluster.settle();
        let steps = pair.steps(&mut reader);
        let saved = steps.iter().position(|step| step == "Saved(1)").unwrap();
        assert_eq!((steps[0].as_str(), at_producer + saved - 1), ("Unaligned(1)", written));
        assert_eq!(steps.len() - saved - 1, written);
    }
}

/// FLINK-17564.
#[test]
fn input_that_arrives_during_a_snapshot_is_saved_in_stream_order() {
    let mut pair = Pair::remote();
    let ([mut a, mut b], mut reader) = pair.fan_in();
    b.try_emit(b"0").unwrap();
    say(&mut b, "1");
    pair.cluster.settle();
    assert_eq!(reader.gate.try_advance(), Ok(Step::Record));
    say(&mut b, "2");
    send(&mut a, unaligned(1));
    pair.cluster.settle();
    assert_eq!(reader.gate.try_advance_urgent(), Ok(Step::Event));
    say(&mut b, "3");
    pair.cluster.settle();
    send(&mut b, unaligned(1));
    let left = overtaken(&mut b);
    say(&mut b, "4");
    pair.cluster.settle();
    let steps = pair.steps(&mut reader);
    let saved =
        steps.iter().filter(|it| it.starts_with("InFlight")).map(|it| &it[it.len() - 3..][..1]);
    assert_eq!((saved.collect::<String>(), left), ("123".into(), Poll::Ready(0)));
    assert_eq!(steps[3..], ["Saved(1)", "1", "2", "3", "4"]);
}

/// FLINK-20654.
#[test]
fn an_obsolete_barrier_does_not_end_what_a_newer_one_saves() {
    for mut pair in Pair::both() {
        let ([mut a, mut b], mut reader) = pair.fan_in();
        send(&mut a, unaligned(1));
        pair.steps(&mut reader);
        send(&mut a, unaligned(2));
        assert_eq!(pair.steps(&mut reader), ["Cancel(1)", "Unaligned(2)"]);
        send(&mut b, unaligned(1));
        say(&mut b, "between");
        assert_eq!(pair.steps(&mut reader), [r#"InFlight("\u{7}between")"#, "between"]);
        send(&mut b, unaligned(2));
        assert_eq!(pair.steps(&mut reader), ["Saved(2)"]);
    }
}

#[test]
fn a_barrier_with_a_timeout_is_aligned_until_then_and_overtakes_afterwards() {
    let timed = |checkpoint| Event::Barrier(Barrier::aligned_for(checkpoint, SECOND));
    for mut pair in Pair::both() {
        let ([mut a, mut b], mut reader) = pair.fan_in();
        [&mut a, &mut b].into_iter().for_each(|partition| send(partition, timed(1)));
        assert_eq!(pair.steps(&mut reader), ["Barrier(1)", "Saved(1)"]);
        assert_eq!(overtaken(&mut a), Poll::Ready(0));

        reader.gate.set_paused(1, true);
        fill(&mut b, 0);
        [&mut a, &mut b].into_iter().for_each(|partition| send(partition, timed(2)));
        pair.cluster.advance(SECOND / 2);
        assert!(pair.steps(&mut reader).is_empty() && overtaken(&mut b).is_pending());
        pair.cluster.advance(SECOND / 2);
        let steps = pair.steps(&mut reader);
        assert_eq!([&steps[0], &steps[steps.len() - 1]], ["Unaligned(2)", "Saved(2)"]);
        assert!(matches!(overtaken(&mut b), Poll::Ready(1..)));
    }
}

#[test]
fn barriers_in_the_stream_are_never_displaced() {
    for mut pair in Pair::both() {
        let options = UNTIMED.barriers_in_stream();
        let mut partition = pair.a.partition(EDGE, Route::forward(), options).unwrap();
        (1..=5).for_each(|checkpoint| partition.try_emit_event(unaligned(checkpoint)).unwrap());
        let mut reader = pair.gate(&[(EDGE, 0)]);
        let expected = (1..=5).flat_map(|it| [format!("Barrier({it})"), format!("Saved({it})")]);
        assert!(pair.steps(&mut reader).into_iter().eq(expected));
    }
}

#[test]
fn a_segment_that_is_sealed_empty_hides_no_barrier() {
    for mut pair in Pair::both() {
        let ([mut a], mut reader) = pair.fan_in();
        say(&mut a, "record");
        for checkpoint in [1, 2] {
            send(&mut a, aligned(checkpoint));
            assert!(a.poll_ready(&mut Context::from_waker(Waker::noop()), 0, 1).is_ready());
        }
        a.finish().unwrap();
        assert_eq!(
            pair.steps(&mut reader).join(" "),
            "record Barrier(1) Saved(1) Barrier(2) Saved(2)"
        );
        assert_eq!(reader.gate.try_advance(), Ok(Step::End));
    }
}

#[test]
fn a_cancel_marker_discards_nothing_that_was_overtaken() {
    let mut pair = Pair::local();
    let ([mut a], _reader) = pair.fan_in();
    say(&mut a, "record");
    send(&mut a, unaligned(1));
    send(&mut a, Event::Cancel(2));
    assert_eq!(overtaken(&mut a), Poll::Ready(1));
}

#[test]
fn a_checkpoint_is_not_saved_if_a_failure_takes_its_queued_data_away() {
    let mut pair = Pair::remote();
    let ([mut a], mut reader) = pair.fan_in();
    say(&mut a, "queued");
    pair.cluster.settle();
    send(&mut a, unaligned(1));
    pair.cluster.settle();
    assert_eq!(reader.gate.try_advance(), Ok(Step::Event));
    drop(a);
    pair.cluster.settle();
    assert_eq!(pair.steps(&mut reader), ["Cancel(1)", "ProducerDropped"]);
}
