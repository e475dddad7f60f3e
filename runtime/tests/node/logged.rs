//! Logged edges.

use std::path::Path;
use std::thread;
use std::time::Duration;

use penstock::log::Position;
use penstock::logged::*;
use penstock::*;

use crate::support::*;

fn open(node: &Node, directory: &Path, restore: Restore) -> (Writer, LoggedPartition) {
    node.logged_writer(EDGE, Route::forward(), LoggedOptions::new(directory, restore)).unwrap()
}

fn gate(from: &Node, on: &Node, position: Position) -> Gate {
    on.logged_gate(&[LoggedSource::new(from.url(), EDGE, 0).at(position)], GateOptions::new())
        .unwrap()
}

fn acknowledge(from: &Node, on: &Node, position: Position) {
    on.acknowledge(LoggedSource::new(from.url(), EDGE, 0).at(position)).unwrap();
}

fn barrier(checkpoint: u64) -> Event<'static> {
    Event::Barrier(Barrier::unaligned(checkpoint))
}

fn describe(item: Item<'_>) -> String {
    match item {
        Item::Record(record) => String::from_utf8_lossy(&record).into(),
        Item::Custom(bytes) => format!("custom of {}", bytes.len()),
        Item::Event(Event::Barrier(barrier)) => format!("barrier {}", barrier.checkpoint),
        Item::Saved { in_flight, .. } if in_flight.is_empty() => "saved".into(),
        other => format!("{other:?}"),
    }
}

fn take(gate: &mut Gate, count: usize) -> Vec<String> {
    (0..count).map(|_| gate.next_item().unwrap().map_or("end".into(), describe)).collect()
}

/// Runs `test` with a fresh directory, locally and over TCP.
fn both(test: fn(&Node, &Node, &Path)) {
    bounded(move || {
        for (a, b) in pairs(small) {
            test(&a, &b, tempfile::tempdir().unwrap().path());
        }
    });
}

#[test]
fn a_consumer_follows_live_from_before_the_producer_and_sees_its_events() {
    both(|a, b, directory| {
        let mut gate = gate(a, b, Position::default());
        assert!(gate.try_next_item().unwrap().is_pending());
        let (mut writer, _logs) = open(a, directory, Restore::Nothing);
        writer.emit(b"quiet").unwrap();
        assert_eq!(take(&mut gate, 1), ["quiet"]);
        for event in [
            Event::Watermark(5),
            Event::Custom(&[0; SEGMENT_SIZE]),
            barrier(1),
            barrier(2),
            barrier(3),
        ] {
            writer.emit_event(event).unwrap();
        }
        assert!(writer.take_in_flight().is_empty());
        writer.finish().unwrap().wait().unwrap();
        let expected = "Event(Watermark(5)),custom of 4096,barrier 1,saved,barrier 2,saved,barrier 3,saved,end";
        assert_eq!(take(&mut gate, 9).join(","), expected);
        assert_eq!(gate.position(0).unwrap().offset, 7);
    });
}

#[test]
fn records_larger_than_the_pool_are_read_twice_and_resumed_anywhere() {
    both(|a, b, directory| {
        let lens = [0, 10, 3 * MEMORY, SEGMENT_SIZE, 5000].into_iter().chain([100; 200]);
        let records: Vec<_> = lens.enumerate().map(|(number, len)| record(number, len)).collect();
        let (mut writer, _logs) = open(a, directory, Restore::Nothing);
        for record in &records {
            writer.emit(record).unwrap();
            if record.len() != 100 {
                writer.emit_event(Event::Custom(b"between")).unwrap();
            }
        }
        writer.finish().unwrap().wait().unwrap();
        let mut whole = gate(a, b, Position::default());
        for taken in 0..=records.len() {
            if taken < 8 || taken % 41 == 0 {
                assert!(
                    read_all(gate(a, b, whole.position(0).unwrap())).unwrap() == records[taken..]
                );
            }
            assert!(
                whole.next_record().unwrap().as_deref() == records.get(taken).map(|it| &it[..])
            );
        }
    });
}

#[test]
fn a_restored_producer_keeps_its_barrier_and_refuses_a_consumer_that_was_past_it() {
    both(|a, b, directory| {
        let (mut writer, logs) = open(a, directory, Restore::Nothing);
        let mut first = gate(a, b, Position::default());
        writer.emit(b"kept").unwrap();
        writer.emit_event(barrier(1)).unwrap();
        writer.emit(b"lost").unwrap();
        logs.commit(1).unwrap();
        assert_eq!(take(&mut first, 2), ["kept", "barrier 1"]);
        let at_barrier = first.position(0).unwrap();
        acknowledge(a, b, at_barrier);
        assert_eq!(take(&mut first, 2), ["saved", "lost"]);
        writer.fail("out of paper");
        assert_eq!(
            first.next_item().unwrap_err().cause(),
            Cause::ProducerFailed(Detail::new("out of paper"))
        );
        drop(logs);

        for impossible in [Restore::Nothing, Restore::Checkpoint(2)] {
            let options = LoggedOptions::new(directory, impossible);
            let error = a.logged_writer(EDGE.attempt(1), Route::forward(), options).unwrap_err();
            assert!(error.to_string().contains("restore a"), "{error}");
        }
        let (mut writer, _logs) = open(a, directory, Restore::Checkpoint(1));
        writer.emit(b"again").unwrap();
        writer.finish().unwrap().wait().unwrap();
        assert_eq!(read_all(gate(a, b, at_barrier)).unwrap(), [b"again"]);

        let cause = |position| read_all(gate(a, b, position)).unwrap_err().cause();
        assert_eq!(cause(first.position(0).unwrap()), Cause::LogTruncated { offset: 2 });
        assert_eq!(cause(Position { log: at_barrier.log ^ 1, ..at_barrier }), Cause::OtherLog);
        for (offset, end) in [(0, 4), (4, 3)] {
            assert_eq!(
                cause(Position { offset, ..Position::default() }),
                Cause::OutOfRange { start: 1, end }
            );
        }
        let stale = LoggedSource::new(a.url(), EDGE, 0).at(first.position(0).unwrap());
        assert!(b.acknowledge(stale).is_err());
    });
}

#[test]
fn only_an_acknowledgement_releases_disk_and_it_is_remembered() {
    both(|a, b, directory| {
        let (mut writer, logs) = open(a, directory, Restore::Nothing);
        (0..1000).for_each(|number| writer.emit(&record(number, 1000)).unwrap());
        writer.finish().unwrap().wait().unwrap();
        let mut gate = gate(a, b, Position::default());
        while gate.next_record().unwrap().is_some() {}
        assert!(logs.disk_bytes() > 1_000_000);
        acknowledge(a, b, gate.position(0).unwrap());
        let files = std::fs::read_dir(logs.log(0).path()).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 4000);
        drop(logs);

        let (mut writer, logs) = open(a, directory, Restore::Everything);
        assert_eq!((logs.end_offset(0), logs.wait_until_acknowledged()), (1000, Ok(())));
        writer.emit(b"after the end").unwrap();
        let refusal = writer.finish().and_then(|mut watch| watch.wait()).unwrap_err();
        assert!(matches!(refusal.cause, Cause::LogUnwritable(_)));
    });
}

#[test]
fn a_full_budget_is_an_error_unless_waiting_was_chosen() {
    const BUDGET: u64 = 100_000;
    both(|a, b, directory| {
        let options =
            LoggedOptions::new(directory, Restore::Nothing).disk_budget(BUDGET).without_syncs();
        let (mut writer, logs) = a.logged_writer(EDGE, Route::forward(), options.clone()).unwrap();
        let error = std::iter::repeat_with(|| writer.emit(&[0; 1000])).find_map(Result::err);
        assert!(
            matches!(error, Some(EmitError::Failed(it)) if it.cause == Cause::DiskBudget { bytes: BUDGET })
        );
        assert!(matches!(
            read_all(gate(a, b, Position::default())).unwrap_err().cause(),
            Cause::ProducerFailed(_)
        ));
        drop((writer, logs));

        let (mut writer, logs) =
            a.logged_writer(EDGE, Route::forward(), options.wait_for_disk()).unwrap();
        let mut gate = gate(a, b, Position::default());
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..1000).for_each(|number| writer.emit(&record(number, 1000)).unwrap());
                writer.finish().unwrap().wait().unwrap();
            });
            for number in 0..1000 {
                assert!(*gate.next_record().unwrap().unwrap() == record(number, 1000));
                assert!(logs.disk_bytes() <= BUDGET + 200);
                if number % 50 == 49 {
                    acknowledge(a, b, gate.position(0).unwrap());
                }
            }
        });
    });
}

#[test]
fn a_union_aligns_a_logged_channel_with_a_busy_pipelined_one() {
    both(|a, b, directory| {
        let (mut logged, _logs) = open(a, directory, Restore::Nothing);
        let mut pipelined = a.writer(OTHER, Route::forward()).unwrap();
        let mut both =
            b.gate([(a.url(), OTHER)], 0).unwrap().union(gate(a, b, Position::default())).unwrap();
        logged.emit(b"logged").unwrap();
        logged.emit_event(barrier(1)).unwrap();
        logged.emit(b"later").unwrap();
        loop {
            while pipelined.try_emit(&[0; 1000]).is_ok() {}
            if both.next_record().unwrap().unwrap().gate() == 1 {
                break;
            }
        }
        pipelined.emit_event(Event::Barrier(Barrier::aligned(1))).unwrap();
        while take(&mut both, 1) != ["barrier 1"] {}
        assert_eq!((both.position(0), both.position(1).unwrap().offset), (None, 2));
        assert_eq!(take(&mut both, 2), ["saved", "later"]);
    });
}

#[test]
fn mistakes_are_refused_with_their_remedy() {
    both(|a, b, directory| {
        let refusal = |id, count| {
            let options = LoggedOptions::new(directory, Restore::Everything);
            a.logged_writer(id, Route::rebalance(count), options).unwrap_err().to_string()
        };
        let mut early = b.gate([(a.url(), EDGE)], 1).unwrap();
        let options = LoggedOptions::new(directory, Restore::Nothing);
        let (writer, logs) = a.logged_writer(EDGE, Route::rebalance(2), options).unwrap();
        writer.finish().unwrap().wait().unwrap();
        assert_eq!(early.next_record().unwrap_err().cause(), Cause::Logged);
        assert_eq!(
            read_all(b.gate([(a.url(), EDGE)], 0).unwrap()).unwrap_err().cause(),
            Cause::Logged
        );
        assert!(refusal(EDGE.attempt(1), 2).contains("another writer"));
        let impatient = GateOptions::new().partition_timeout(Duration::from_millis(30));
        let missing = b.logged_gate(&[LoggedSource::new(a.url(), EDGE, 2)], impatient).unwrap();
        assert_eq!(read_all(missing).unwrap_err().cause(), Cause::NoSuchLog);
        drop(logs);
        assert!([1, 3].iter().all(|&count| refusal(EDGE, count).contains("another number")));
        assert!(refusal(PartitionId::new("../up", 0), 1).contains("ASCII letters"));
    });
}

#[test]
fn an_absurd_number_of_consumers_is_refused_at_once() {
    both(|node, _, directory| {
        let options = LoggedOptions::new(directory, Restore::Nothing);
        let opened = node.logged_writer(EDGE, Route::rebalance(usize::MAX), options);
        assert!(matches!(opened, Err(log::Error::Open(_))));
    });
}

#[test]
fn a_last_barrier_outlives_its_acknowledgement_and_the_end_can_be_resumed_at() {
    both(|a, b, directory| {
        let (mut writer, logs) = open(a, directory, Restore::Nothing);
        writer.emit_event(barrier(1)).unwrap();
        writer.finish().unwrap().wait().unwrap();
        let mut first = gate(a, b, Position::default());
        take(&mut first, 1);
        acknowledge(a, b, first.position(0).unwrap());
        assert_eq!(take(&mut first, 2), ["saved", "end"]);
        let mut at_end = gate(a, b, first.position(0).unwrap());
        assert_eq!(
            (take(&mut at_end, 1), at_end.position(0)),
            (vec!["end".into()], first.position(0))
        );
        drop(logs);
        assert_eq!(open(a, directory, Restore::Checkpoint(1)).1.end_offset(0), 1);
    });
}

#[test]
fn a_failure_comes_after_the_last_record_and_an_event_may_exceed_the_consumers_segments() {
    both(|a, _, directory| {
        let (mut writer, logs) = open(a, directory, Restore::Nothing);
        writer.emit_event(Event::Custom(&[0; SEGMENT_SIZE])).unwrap();
        writer.emit(b"last").unwrap();
        writer.emit_event(barrier(1)).unwrap();
        logs.commit(1).unwrap();
        drop(writer);
        logs.commit(2).unwrap_err();
        let tiny = small().segment_size(64).start().unwrap();
        let mut gate =
            gate(a, if a.listening().count() > 0 { &tiny } else { a }, Position::default());
        assert_eq!(take(&mut gate, 4), ["custom of 4096", "last", "barrier 1", "saved"]);
        assert!(matches!(gate.next_item().unwrap_err().cause(), Cause::ProducerFailed(_)));
    });
}

#[test]
fn a_restored_union_does_not_take_its_own_barrier_again() {
    both(|a, b, directory| {
        let (mut logged, _logs) = open(a, directory, Restore::Nothing);
        let union = |id| {
            b.gate([(a.url(), id)], 0).unwrap().union(gate(a, b, Position::default())).unwrap()
        };
        let (mut first, mut pipelined) = (union(OTHER), a.writer(OTHER, Route::forward()).unwrap());
        pipelined.emit_event(barrier(1)).unwrap();
        assert_eq!(take(&mut first, 1), ["barrier 1"]);
        logged.emit_event(barrier(1)).unwrap();
        logged.emit(b"after").unwrap();
        let Some(Item::Saved { in_flight, .. }) = first.next_item().unwrap() else {
            panic!("it is saved")
        };
        let mut second = union(OTHER.attempt(1));
        second.restore(in_flight).unwrap();
        assert_eq!(take(&mut second, 1), ["after"]);
    });
}

#[test]
fn a_gate_that_dials_once_does_not_wait_for_a_node_that_is_gone() {
    bounded(|| {
        let url = small().listen("tcp://127.0.0.1:0").start().unwrap().url().to_owned();
        let node = small().connect_timeout(Duration::from_secs(3600)).start().unwrap();
        let sources = [LoggedSource::new(&url, EDGE, 0)];
        let mut gate = node.logged_gate(&sources, GateOptions::new().dial_once()).unwrap();
        assert!(gate.next_record().is_err());
    });
}

#[test]
fn a_consumer_hears_of_a_failure_that_the_log_could_not_take() {
    both(|a, b, directory| {
        // One record fills a segment, and the next segment cannot be made.
        let options = LoggedOptions::new(directory, Restore::Nothing).disk_budget(400);
        let (mut writer, logs) = a.logged_writer(EDGE, Route::forward(), options).unwrap();
        std::fs::create_dir(logs.log(0).path().join(format!("{:020}.log", 1))).unwrap();
        let (record, mut waiting) = ("x".repeat(50), gate(a, b, Position::default()));
        writer.emit(record.as_bytes()).unwrap();
        assert_eq!(take(&mut waiting, 1), [&*record]);
        assert!(waiting.try_next_item().unwrap().is_pending());
        writer.emit(record.as_bytes()).unwrap();
        writer.finish().unwrap().wait().unwrap_err();

        let mut late = gate(a, b, Position::default());
        assert_eq!(take(&mut late, 1), [record]);
        for mut gate in [waiting, late] {
            let cause = gate.next_item().unwrap_err().cause();
            assert!(matches!(cause, Cause::LogUnreadable(_)), "{cause}");
            assert!(cause.to_string().contains("00001.log"), "{cause}");
        }
    });
}
