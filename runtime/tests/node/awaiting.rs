//! The async and polled forms of calls do what the blocking ones do.

use std::future::poll_fn;
use std::io::Write;
use std::time::Duration;

use penstock::logged::*;
use penstock::*;

use crate::support::*;

async fn promptly<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it hangs")
}

#[tokio::test]
async fn every_way_to_write_waits_for_room() {
    let records: Vec<_> =
        (0..scaled(800)).map(|it| record(it, it * 997 % (3 * SEGMENT_SIZE))).collect();
    for (a, b) in pairs(small) {
        let mut writer = a.writer(EDGE, Route::by_key(1)).unwrap();
        let mut gate = b.gate([(a.url(), EDGE)], 0).unwrap();
        let write = async {
            for (number, it) in records.iter().enumerate() {
                let (head, tail) = it.split_at(it.len() / 3);
                match number % 4 {
                    0 => writer.emit_keyed_async("key", it).await.unwrap(),
                    1 => writer
                        .emit_with_async(0, it.len(), |to| to.copy_from_slice(it))
                        .await
                        .unwrap(),
                    2 => writer.serialize_async(0, |to| to.write_all(it)).await.unwrap(),
                    _ => writer.emit_vectored_async(0, &[head, tail]).await.unwrap(),
                }
            }
            writer.finish().unwrap().await.unwrap();
        };
        let read = async {
            for expected in records.iter().map(Some).chain([None]) {
                let next =
                    poll_fn(|cx| gate.poll_next_record(cx).map_ok(|it| it.map(|it| it.to_vec())));
                assert!(next.await.unwrap().as_ref() == expected);
            }
        };
        promptly(async { tokio::join!(write, read) }).await;
    }
}

#[tokio::test]
async fn an_overtaking_barrier_is_awaited_and_what_it_overtook_is_restored() {
    let node = small().start().unwrap();
    let mut writer = node.writer(EDGE, Route::forward()).unwrap();
    let mut gate = node.gate([(LOCAL, EDGE)], 0).unwrap();
    let is_barrier = |item: Item<'_>| matches!(item, Item::Event(Event::Barrier(_)));
    let urgent = poll_fn(|cx| gate.poll_next_urgent(cx).map_ok(is_barrier));
    let overtake = async {
        writer.emit_async(b"overtaken").await.unwrap();
        writer.emit_event_async(Event::Barrier(Barrier::unaligned(1))).await.unwrap();
        poll_fn(|cx| writer.poll_in_flight(cx)).await
    };
    let (urgent, saved) = promptly(async { tokio::join!(biased; urgent, overtake) }).await;
    assert!(urgent.unwrap());

    let mut restored = node.writer(OTHER, Route::forward()).unwrap();
    promptly(restored.restore_async(&saved)).await.unwrap();
    restored.finish().unwrap();
    assert_eq!(read_all(node.gate([(LOCAL, OTHER)], 0).unwrap()).unwrap(), [b"overtaken"]);
}

#[tokio::test]
async fn an_awaited_acknowledgement_releases_the_records() {
    for (a, b) in pairs(small) {
        let directory = tempfile::tempdir().unwrap();
        let options = LoggedOptions::new(directory.path(), Restore::Nothing);
        let (mut writer, _logs) = a.logged_writer(EDGE, Route::forward(), options).unwrap();
        writer.emit_async(b"one").await.unwrap();
        writer.finish().unwrap();
        let source = LoggedSource::new(a.url(), EDGE, 0);
        let open = || b.logged_gate(&[source], GateOptions::new()).unwrap();
        let mut gate = open();
        while promptly(gate.next_record_async()).await.unwrap().is_some() {}
        promptly(b.acknowledge_async(source.at(gate.position(0).unwrap()))).await.unwrap();
        assert!(matches!(read_all(open()).unwrap_err().cause(), Cause::OutOfRange { .. }));
    }
}
