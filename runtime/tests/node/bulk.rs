//! Bulk and single calls, which must give the same streams.

use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use penstock::*;

use crate::support::*;

const SEGMENT: usize = 256;
const CONSUMERS: usize = 3;

type Streams = Vec<Vec<Vec<u8>>>;

/// One random piece of work: records of every size, with keys of every kind.
struct Case {
    route: Route,
    options: PartitionOptions,
    alignment: usize,
    has_partitioner: bool,
    has_random_route: bool,
    records: Vec<Vec<u8>>,
    /// The size of every record, if they have one.
    size: Option<usize>,
    numbers: Vec<u32>,
    key_kind: u8,
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let consumers = rng.choice([1, CONSUMERS]).unwrap();
        let routes = [
            Route::global(consumers),
            Route::rebalance(consumers),
            Route::random(consumers),
            Route::broadcast(consumers),
            Route::by_key(consumers),
            Route::by_key_groups(consumers, 77),
            Route::by_kafka_key(consumers),
            Route::custom(consumers, |bytes, count| {
                bytes.iter().map(|&it| usize::from(it)).sum::<usize>() % count
            }),
        ];
        let kind = rng.usize(..routes.len());
        let alignment = rng.choice([1, 1, 1, 2, 8, 64]).unwrap();
        let flush = rng.choice([Flush::OnDemand, Flush::OnDemand, Flush::EachRecord]).unwrap();
        let size = rng
            .choice([0, 0, 0, 1, 4, 8, 8, 16, 100, 191, 192, SEGMENT, SEGMENT + 1])
            .filter(|&it| it > 0);
        let longest = rng.choice([3, 20, 300]).unwrap();
        let count = rng.usize(..700);
        let mut record =
            |_| (0..size.unwrap_or_else(|| rng.usize(..longest))).map(|_| rng.u8(..)).collect();
        let records = (0..count).map(&mut record).collect();
        Self {
            route: routes[kind].clone(),
            options: PartitionOptions::new().alignment(alignment).flush(flush),
            alignment,
            has_partitioner: kind != 3 && rng.u8(..8) == 0,
            has_random_route: kind == 1 || kind == 2,
            records,
            size,
            numbers: (0..count).map(|_| rng.u32(..)).collect(),
            // The three routes by key cannot do without one.
            key_kind: rng.u8(u8::from((4..7).contains(&kind))..7),
        }
    }

    fn open(&self, node: &Node, id: PartitionId) -> Writer {
        let writer = node.writer_with(id, self.route.clone(), self.options).unwrap();
        if !self.has_partitioner {
            return writer;
        }
        writer
            .with_partitioner(|bytes, count| bytes.last().map_or(0, |&it| usize::from(it) % count))
            .unwrap()
    }

    /// Whether two writers would choose differently.
    fn is_random(&self) -> bool {
        self.has_random_route && !self.has_partitioner && self.key_kind != 6
    }

    fn text(&self, index: usize) -> String {
        format!("ké𝄞{}", self.numbers[index])
    }

    fn subpartition(&self, index: usize) -> u32 {
        self.numbers[index] % self.route.subpartitions() as u32
    }

    fn write_singly(&self, writer: &mut Writer) {
        for (index, record) in self.records.iter().enumerate() {
            let number = self.numbers[index];
            match self.key_kind {
                0 => writer.emit(record),
                1 => writer.emit_keyed(number as i32, record),
                2 => writer.emit_keyed(-i64::from(number) << 7, record),
                3 => writer.emit_keyed(self.text(index), record),
                4 => writer.emit_keyed(self.text(index).as_bytes(), record),
                5 => writer.emit_keyed(KeyHash(number), record),
                _ => writer.emit_to(self.subpartition(index) as usize, record),
            }
            .unwrap();
        }
    }

    /// Writes the records in a few bulks, each in one of the three ways to wait.
    fn write_in_bulk(&self, writer: &mut Writer, node: &Node, rng: &mut Rng) {
        let mut next = 0;
        while next < self.records.len() {
            let range = next..rng.usize(next..=self.records.len());
            next = range.end;
            let (bytes, offsets) = joined(self.records[range.clone()].iter().cloned());
            let large: Vec<_> = offsets.iter().map(|&it| i64::from(it)).collect();
            let records = match self.size {
                Some(size) if rng.u8(..4) > 0 => Column::fixed(&bytes, size),
                _ if rng.bool() => Column::with_offsets(&bytes, &offsets),
                _ => Column::with_large_offsets(&bytes, &large),
            };
            let numbers = &self.numbers[range.clone()];
            let ints: Vec<_> = numbers.iter().map(|&it| it as i32).collect();
            let longs: Vec<_> = numbers.iter().map(|&it| -i64::from(it) << 7).collect();
            let (texts, text_offsets) = joined(range.clone().map(|it| self.text(it).into_bytes()));
            let texts = Column::with_offsets(&texts, &text_offsets);
            let given: Vec<_> = range.clone().map(|index| self.subpartition(index)).collect();
            let mut bulk = Bulk::new(records);
            bulk = match self.key_kind {
                0 => bulk,
                1 => bulk.by(Keys::I32(&ints)),
                2 => bulk.by(Keys::I64(&longs)),
                3 => bulk.by(Keys::Strings(texts)),
                4 => bulk.by(Keys::Bytes(texts)),
                5 => bulk.by(Keys::Hashes(numbers)),
                _ => bulk.by(Keys::Subpartitions(&given)),
            };
            match rng.u8(..3) {
                0 => writer.emit_bulk(&mut bulk).unwrap(),
                1 => tokio::runtime::Builder::new_current_thread()
                    .build()
                    .unwrap()
                    .block_on(writer.emit_bulk_async(&mut bulk))
                    .unwrap(),
                _ => loop {
                    match writer.try_emit_bulk(&mut bulk) {
                        Ok(()) => break,
                        Err(EmitError::Full { .. }) => node.poll(Duration::from_secs(30)),
                        Err(EmitError::SpansSegments { .. }) => {
                            writer.emit_bulk(&mut bulk).unwrap()
                        }
                        Err(error) => panic!("{error}"),
                    }
                },
            }
            assert_eq!(bulk.written(), range.len());
        }
    }

    /// Runs `write` beside a reader, and returns what that gets from each subpartition.
    fn streams(
        &self,
        producer: &Node,
        consumer: &Node,
        id: PartitionId,
        reads_in_bulk: bool,
        write: impl FnOnce(&mut Writer) + Send,
    ) -> Streams {
        let consumers = self.route.subpartitions();
        let sources: Vec<_> =
            (0..consumers).map(|it| Source::new(producer.url(), id, it)).collect();
        let mut gate = consumer.gate_with(&sources, GateOptions::new()).unwrap();
        let mut writer = self.open(producer, id);
        let mut route = writer.route().clone();
        let streams = std::thread::scope(|scope| {
            scope.spawn(move || {
                write(&mut writer);
                writer.finish().unwrap().wait().unwrap();
            });
            let mut streams = vec![Vec::new(); consumers];
            while !reads_in_bulk && let Some(record) = gate.next_record().unwrap() {
                streams[record.channel()].push(record.to_vec());
            }
            while let Some(records) = gate.next_records().unwrap() {
                self.check(&records);
                streams[records.channel()].extend(records.iter().map(<[u8]>::to_vec));
            }
            streams
        });
        // A copy of a random route tells what that very writer had to choose.
        if self.is_random() {
            let mut expected = vec![Vec::new(); consumers];
            for record in &self.records {
                expected[route.take(record).unwrap()].push(record.clone());
            }
            assert!(streams == expected, "{id:?}");
        }
        streams
    }

    fn check(&self, records: &Records<'_>) {
        assert_eq!(records.iter().count(), records.count());
        assert!(
            records
                .iter()
                .all(|it| it.is_empty() || it.as_ptr().addr().is_multiple_of(self.alignment))
        );
        if let Some(Strided { bytes, size, stride, .. }) = records.strided() {
            let column = (0..records.count()).map(|index| &bytes[index * stride..][..size]);
            assert!(column.eq(records.iter()));
        } else {
            assert!(self.size.is_none(), "records of one size were not evenly spaced");
        }
    }
}

fn joined(values: impl Iterator<Item = Vec<u8>>) -> (Vec<u8>, Vec<i32>) {
    let mut bytes = Vec::new();
    let mut offsets = vec![0];
    for value in values {
        bytes.extend(value);
        offsets.push(bytes.len() as i32);
    }
    (bytes, offsets)
}

#[test]
fn bulk_and_single_calls_give_the_same_streams_under_backpressure() {
    bounded(|| {
        // So little memory holds a fraction of most cases' records.
        let tiny = || Node::builder().segment_size(SEGMENT).memory(64 << 10).channels(16);
        for (producer, consumer) in pairs(tiny) {
            for seed in 0..scaled(400) as u64 {
                let rng = &mut Rng::with_seed(seed);
                let case = Case::new(rng);
                let id = PartitionId::new("edge", seed as u32);
                let singly =
                    case.streams(&producer, &consumer, id, rng.bool(), |it| case.write_singly(it));
                let id = id.attempt(1);
                let reads_in_bulk = rng.bool();
                let write = |writer: &mut Writer| case.write_in_bulk(writer, &producer, rng);
                let in_bulk = case.streams(&producer, &consumer, id, reads_in_bulk, write);
                assert!(singly.iter().map(Vec::len).sum::<usize>() >= case.records.len());
                assert!(in_bulk == singly || case.is_random(), "seed {seed}");
            }
        }
    });
}

#[test]
fn a_call_that_stops_says_how_many_it_took_and_has_written_just_those() {
    let node = small().start().unwrap();
    let bytes = *b"abcdef\xff";
    let three = Column::with_offsets(&bytes, &[0, 2, 4, 6]);
    let bad_key = Keys::Strings(Column::with_offsets(&bytes, &[0, 1, 7, 7]));
    let cases = [
        (Bulk::new(Column::with_offsets(&bytes, &[0, 2, 4, 3])), 2, "must not fall"),
        (Bulk::new(Column::with_offsets(&bytes, &[0, 2, 8])), 1, "within its bytes"),
        (Bulk::new(Column::with_large_offsets(&bytes, &[-1, 2])), 0, "within its bytes"),
        (Bulk::new(Column::fixed(&bytes, 2)), 0, "divide its length"),
        (Bulk::new(Column::fixed(&[], 0)), 0, "above 0"),
        (Bulk::new(three).by(Keys::I32(&[1, 2])), 0, "exactly one key"),
        (Bulk::new(three).by(bad_key), 1, "not UTF-8"),
        (Bulk::new(three).by(Keys::Subpartitions(&[0, 0, 1])), 2, "no subpartition 1"),
    ];
    for (number, (mut bulk, written, words)) in (0..).zip(cases) {
        let id = PartitionId::new("edge", number);
        let mut writer = node.writer(id, Route::forward()).unwrap();
        let error = writer.emit_bulk(&mut bulk).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!(bulk.written(), written);
        writer.finish().unwrap();
        assert_eq!(
            read_all(node.gate([(LOCAL, id)], 0).unwrap()).unwrap(),
            [b"ab", b"cd"][..written]
        );
    }
    let mut keyed = node.writer(PartitionId::new("keyed", 0), Route::by_key(1)).unwrap();
    assert_eq!(keyed.emit_bulk(&mut Bulk::new(three)), Err(EmitError::KeyRequired));
}

#[test]
fn the_records_of_a_buffer_come_in_one_item_and_stop_at_an_event() {
    let node = small().start().unwrap();
    let id = PartitionId::new("edge", 0);
    let mut writer = node.writer(id, Route::forward()).unwrap();
    let mut gate = node.gate([(LOCAL, id)], 0).unwrap();
    for time in [5, 6] {
        writer.emit_bulk(&mut Bulk::new(Column::fixed(&[7; 400], 4))).unwrap();
        writer.emit_event(Event::Watermark(time)).unwrap();
    }
    writer.flush().unwrap();
    let mut items = Vec::new();
    while let Poll::Ready(Some(item)) = gate.try_next_bulk().unwrap() {
        items.push(match item {
            Item::Records(records) => records.count() as i64,
            Item::Event(Event::Watermark(time)) => -time,
            other => panic!("{other:?}"),
        });
    }
    assert_eq!(items, [100, -5, 100, -6]);
}

#[test]
fn logged_and_batch_edges_take_bulk_calls_and_count_them_in_positions() {
    use penstock::batch_edge::{BatchOptions, BatchSource};
    use penstock::logged::{LoggedOptions, LoggedSource, Restore};

    let node = small().memory(32 << 20).start().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let numbers: Vec<_> = (0..50_000u64).map(u64::to_le_bytes).collect();
    let write = |mut writer: Writer| {
        let given: Vec<_> = (0..50_000).map(|number| number % 2).collect();
        let records = Column::fixed(numbers.as_flattened(), 8);
        writer.emit_bulk(&mut Bulk::new(records).by(Keys::Subpartitions(&given))).unwrap();
        writer.finish().unwrap();
    };
    let read = |mut gate: Gate| {
        let mut odd = numbers.iter().skip(1).step_by(2);
        let mut count = 0;
        while let Some(records) = gate.next_records().unwrap() {
            assert!(records.iter().all(|record| record == odd.next().unwrap()));
            count += records.count() as u64;
            assert!(gate.position(0).is_none_or(|position| position.offset == count));
        }
        assert_eq!(count, 25_000);
    };

    let id = PartitionId::new("logged", 0);
    let options = LoggedOptions::new(directory.path(), Restore::Nothing);
    let (writer, _logs) = node.logged_writer(id, Route::global(2), options).unwrap();
    write(writer);
    read(node.logged_gate(&[LoggedSource::new(LOCAL, id, 1)], GateOptions::new()).unwrap());

    let id = PartitionId::new("batch", 0);
    let options = BatchOptions::new(directory.path());
    let (writer, _files) = node.batch_writer(id, Route::global(2), options).unwrap();
    write(writer);
    read(node.batch_gate(&[BatchSource::new(LOCAL, id, 1)], GateOptions::new()).unwrap());
}
