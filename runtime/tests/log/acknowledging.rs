//! Acknowledging a served log, and the brief writer that deletes from it.

use std::thread;
use std::time::Duration;

use penstock::log::*;

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(30);

#[test]
fn the_owner_learns_the_furthest_position_that_holds_and_nothing_is_deleted() {
    let directory = tempfile::tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    fill(&log, 0..10, 10);
    let server = small().listen(LOOPBACK).start().unwrap();
    let client = small().start().unwrap();
    let acknowledge = |position| {
        let outcome = client.acknowledge_log(server.url(), "t-0", position).wait();
        outcome.map_err(|error| error.log_error().unwrap())
    };
    let end = log.extent().unwrap().end();
    let at = |offset| Position { offset, ..end };
    assert_eq!(acknowledge(end), Err(LogError::NoSuchLog));

    let files = ReadOnlyLog::open(&directory).unwrap();
    for served in [&*log, &files] {
        server.serve_log("t-0", served);
        assert_eq!(acknowledge(at(11)), Err(LogError::OutOfRange { start: 0, end: 10 }));
        assert_eq!(acknowledge(Position { log: !end.log, ..end }), Err(LogError::OtherLog));
        assert_eq!(acknowledge(Position { epoch: 1, ..end }), Err(LogError::OtherLog));
        assert_eq!(served.acknowledged(), None);
        assert_eq!((acknowledge(at(8)), acknowledge(at(3))), (Ok(()), Ok(())));
        assert_eq!(served.wait_acknowledged(8, Duration::MAX), Some(at(8)));
        assert_eq!(served.wait_acknowledged(9, Duration::from_millis(5)), None);
    }
    assert_eq!(log.extent().unwrap().start_offset(), 0);

    // The records that take the place of acknowledged ones are not acknowledged.
    log.truncate(5).unwrap();
    fill(&log, 5..10, 20);
    assert_eq!(log.acknowledged().unwrap().offset, 5);
    assert_eq!(acknowledge(at(8)), Err(LogError::Truncated { offset: 5 }));
    log.delete_before(4).unwrap();
    assert_eq!(acknowledge(at(2)), Ok(()));
}

#[test]
fn an_owner_that_closes_as_soon_as_it_is_woken_still_answers() {
    let directory = tempfile::tempdir().unwrap();
    let log = lazy().open(&directory).unwrap();
    let executor = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let client = small().start().unwrap();
    for offset in 0..30 {
        fill(&log, offset..offset + 1, 10);
        let end = log.extent().unwrap().end();
        let server = small().listen(LOOPBACK).start().unwrap();
        server.serve_log("t-0", &log);
        let acknowledgement = client.acknowledge_log(server.url(), "t-0", end);
        let reader = thread::spawn(move || acknowledgement.wait());
        let waiting = log.wait_acknowledged_async(end.offset);
        let heard = executor.block_on(async { tokio::time::timeout(PATIENCE, waiting).await });
        server.close();
        assert_eq!(heard, Ok(end));
        reader.join().unwrap().unwrap();
    }
}

#[test]
fn a_writer_waits_for_a_brief_one_and_for_no_other() {
    bounded(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_owned();
        lazy().open(&path).unwrap().close().unwrap();
        let brief = lazy().open_briefly(&path).unwrap();
        let waiting = thread::spawn(move || lazy().open(path));
        thread::sleep(Duration::from_millis(100));
        assert!(!waiting.is_finished());
        brief.close().unwrap();
        let _writer = waiting.join().unwrap().unwrap();
        assert!(matches!(lazy().open_briefly(&directory), Err(Error::Locked(_))));
        assert!(matches!(lazy().open(&directory), Err(Error::Locked(_))));
    });
}
