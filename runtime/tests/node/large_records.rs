//! Records that outgrow a segment, on the writer's side and on the reader's.

use std::io::{self, Write};
use std::thread;

use penstock::*;

use crate::support::*;

#[test]
fn interleaved_records_are_joined_on_the_heap_or_in_files() {
    bounded(|| {
        let spill = tempfile::tempdir().unwrap();
        for join_memory in [0, 1 << 20, 64 << 20] {
            for (a, b) in pairs(|| small().join_memory(join_memory).spill_dir(spill.path())) {
                let ids = [0, 1, 2].map(|producer| PartitionId::new("edge", producer));
                let records = [0, 1, 2].map(|number| record(number, 1 << 20));
                let mut gate = b.gate(ids.map(|id| (a.url(), id)), 0).unwrap();
                let writers = ids.map(|id| a.writer(id, Route::forward()).unwrap());
                thread::scope(|scope| {
                    for (mut writer, record) in writers.into_iter().zip(&records) {
                        scope.spawn(move || {
                            (0..2).try_for_each(|_| writer.emit(record)).unwrap();
                            writer.finish().unwrap();
                        });
                    }
                    for _ in 0..6 {
                        let record = gate.next_record().unwrap().unwrap();
                        assert!(*record == records[record.channel()]);
                    }
                    assert!(gate.next_record().unwrap().is_none());
                });
            }
        }
        assert_eq!(spill.path().read_dir().unwrap().count(), 0);
    });
}

#[test]
fn a_record_at_the_default_limit_arrives_and_a_longer_one_is_refused() {
    bounded(|| {
        let [_, (a, b)] = pairs(Node::builder);
        let (mut writer, limit) = (a.writer(EDGE, Route::forward()).unwrap(), 64 << 20);
        let gate = b.gate([(a.url(), EDGE)], 0).unwrap();
        let reader = thread::spawn(|| read_all(gate).unwrap());
        let bytes = record(0, limit + 1);
        assert_eq!(writer.emit(&bytes), Err(EmitError::TooLarge { len: limit + 1, limit }));
        writer.emit(&bytes[..limit]).unwrap();
        writer.finish().unwrap();
        assert!(reader.join().unwrap() == [&bytes[..limit]]);
    });
}

#[test]
fn a_spill_that_fails_fails_its_channel() {
    let parent = tempfile::tempdir().unwrap();
    let node = small().join_memory(0).spill_dir(parent.path().join("missing")).start().unwrap();
    let mut writer = node.writer(EDGE, Route::forward()).unwrap();
    writer.emit(&[0; 2 * SEGMENT_SIZE]).unwrap();
    let error = read_all(node.gate([(LOCAL, EDGE)], 0).unwrap()).unwrap_err();
    assert!(error.to_string().contains("cannot spill a record to a file"), "{error}");
    assert_eq!(writer.finish().unwrap_err().cause, error.cause());
}

#[test]
fn a_serializer_may_outgrow_its_segment_and_emits_nothing_if_it_fails() {
    let node = small().record_size_max(5 * SEGMENT_SIZE).start().unwrap();
    let mut writer = node.writer(EDGE, Route::forward()).unwrap();
    let records = [10, 3000, 3000, 0, 3 * SEGMENT_SIZE].map(|len| record(len, len));
    for bytes in &records {
        let write =
            |out: &mut Serializer<'_>| bytes.chunks(100).try_for_each(|it| out.write_all(it));
        writer.serialize(0, write).unwrap();
        let failed = writer.serialize(0, |out| write(out).and(Err(io::Error::other("no"))));
        assert!(matches!(failed, Err(SerializeError::Serializer(_))));
        writer.emit_with(0, bytes.len(), |out| out.copy_from_slice(bytes)).unwrap();
    }
    let careless =
        writer.serialize(0, |out| out.write_all(&[0; 6 * SEGMENT_SIZE]).or(Ok::<_, ()>(())));
    assert!(matches!(careless, Err(SerializeError::Emit(EmitError::TooLarge { .. }))));
    writer.finish().unwrap();

    let read = read_all(node.gate([(LOCAL, EDGE)], 0).unwrap()).unwrap();
    assert!(read.iter().eq(records.iter().flat_map(|bytes| [bytes, bytes])));
}

#[test]
fn parts_make_one_record_wherever_segments_end() {
    bounded(|| {
        let mut rng = fastrand::Rng::with_seed(1);
        let part = |rng: &mut fastrand::Rng| {
            let len = rng.choice([0, 1, 100, SEGMENT_SIZE, 20 * SEGMENT_SIZE]).unwrap();
            record(rng.usize(..1000), len)
        };
        let records: Vec<Vec<_>> = (0..scaled(400))
            .map(|_| (0..rng.usize(..5)).map(|_| part(&mut rng)).collect())
            .collect();
        for (a, b) in pairs(small) {
            let mut writer = a.writer(EDGE, Route::forward()).unwrap();
            let gate = b.gate([(a.url(), EDGE)], 0).unwrap();
            let reader = thread::spawn(|| read_all(gate).unwrap());
            records.iter().try_for_each(|parts| writer.emit_vectored(0, parts)).unwrap();
            writer.finish().unwrap();
            assert!(reader.join().unwrap().into_iter().eq(records.iter().map(|it| it.concat())));
        }
    });
}

#[test]
fn a_record_beyond_the_limit_is_refused_without_waiting_for_room() {
    bounded(|| {
        let node = small().record_size_max(SEGMENT_SIZE).start().unwrap();
        let mut writer = node.writer(EDGE, Route::forward()).unwrap();
        while writer.try_emit(&[0; 100]).is_ok() {}
        let (len, limit) = (SEGMENT_SIZE + 1, SEGMENT_SIZE);
        let refused = Err(EmitError::TooLarge { len, limit });
        assert_eq!(writer.emit(&vec![0; len]), refused);
        assert_eq!(writer.emit_with(0, len, |_| {}), refused);
        assert_eq!(writer.emit_vectored(0, &[vec![0; limit], vec![0]]), refused);
    });
}
