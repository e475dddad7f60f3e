use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, DictionaryArray, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray,
};
use datafusion::arrow::datatypes::{Int32Type, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::{SinkExt, Stream, StreamExt, TryStreamExt, stream};
use penstock::{Node, PartitionId};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Receiver, Sender, Siblings, encode};
use crate::Exchange;
use crate::query::Batches;

const SEGMENT: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// The partitions of one task, and the node that reads them.
struct Task {
    producer: Exchange,
    consumer: Exchange,
    siblings: Arc<Siblings>,
    senders: JoinSet<()>,
    directory: TempDir,
}

impl Task {
    fn new() -> Self {
        let node =
            || Node::builder().memory(4 << 20).segment_size(SEGMENT).record_size_max(3 << 20);
        let producer = Exchange::new(node().listen("tcp://127.0.0.1:0").start().unwrap());
        let directory = TempDir::new().unwrap();
        Self {
            producer: producer.log_dir(directory.path()),
            consumer: Exchange::new(node().start().unwrap()),
            siblings: Arc::default(),
            senders: JoinSet::new(),
            directory,
        }
    }

    fn logs(&self) -> usize {
        self.directory.path().read_dir().unwrap().count()
    }

    fn carry(
        &mut self,
        schema: SchemaRef,
        compression: &str,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Batches {
        let id = PartitionId::new("test", self.senders.len() as u32);
        let records = encode(Box::pin(RecordBatchStreamAdapter::new(schema, batches)), compression);
        let sender = Sender::open(&self.producer, id, self.siblings.clone()).unwrap();
        self.senders.spawn(sender.send(records.unwrap()));
        let receiver = Receiver::open(&self.consumer, self.producer.node.url(), id).unwrap();
        receiver.into_stream(drop).boxed()
    }
}

fn numbers(first: i64, count: i64) -> RecordBatch {
    let column = Arc::new(Int64Array::from_iter_values(first..first + count));
    RecordBatch::try_from_iter([("n", column as ArrayRef)]).unwrap()
}

async fn all(batches: Batches) -> Vec<RecordBatch> {
    timeout(PATIENCE, batches.try_collect()).await.expect("no deadlock").unwrap()
}

#[tokio::test]
async fn batches_of_any_shape_arrive_as_they_were() {
    let words = |salt| (0..9000).map(move |it| format!("a word of some length {}", it % salt));
    let text = |salt| {
        let words: Vec<_> = words(salt).collect();
        let keys: DictionaryArray<Int32Type> = words.iter().map(String::as_str).collect();
        let views = StringViewArray::from_iter_values(&words);
        let columns: [(_, ArrayRef); 2] = [("keys", Arc::new(keys)), ("views", Arc::new(views))];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let rows = RecordBatchOptions::new().with_row_count(Some(7));
    let no_columns = RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &rows);
    let mut task = Task::new();
    for batches in [
        vec![numbers(0, 1), numbers(0, 0), numbers(0, 1_000_000), numbers(0, 5000).slice(3, 99)],
        vec![text(5), text(700).slice(100, 20), text(9000)],
        vec![no_columns.unwrap(); 3],
    ] {
        for compression in ["none", "lz4", "zstd"] {
            let sent = stream::iter(batches.clone()).map(Ok);
            assert_eq!(all(task.carry(batches[0].schema(), compression, sent)).await, batches);
        }
    }
}

#[tokio::test]
async fn a_batch_that_fits_is_read_in_its_segment() {
    let (mut task, batch) = (Task::new(), numbers(0, SEGMENT as i64 / 10));
    let kept = all(task.carry(batch.schema(), "none", stream::iter([Ok(batch)]))).await;
    let in_use = task.consumer.node.usage().segments_in_use;
    drop(kept);
    assert_eq!(task.consumer.node.usage().segments_in_use, in_use - 1);
}

#[tokio::test]
async fn an_error_follows_the_batches_before_it() {
    let (mut task, batch) = (Task::new(), numbers(0, 10));
    let sent = [Ok(batch.clone()), Err(DataFusionError::ResourcesExhausted("no room".into()))];
    let mut received = task.carry(batch.schema(), "none", stream::iter(sent));
    assert_eq!(received.try_next().await.unwrap(), Some(batch));
    let error = received.try_next().await.unwrap_err();
    assert!(matches!(error, DataFusionError::ResourcesExhausted(text) if text == "no room"));
}

#[tokio::test]
async fn dropping_the_consumer_ends_a_producer_that_is_quiet() {
    let mut task = Task::new();
    drop(task.carry(numbers(0, 0).schema(), "none", stream::pending()));
    timeout(PATIENCE, task.senders.join_next()).await.unwrap().unwrap().unwrap();
}

/// Gives each batch to one stream and then the other, as an operator with bounded queues does.
fn in_step(batches: impl Iterator<Item = RecordBatch> + Send + 'static) -> [Batches; 2] {
    let [(mut left, first), (mut right, second)] = [mpsc::channel(1), mpsc::channel(1)];
    tokio::spawn(async move {
        for batch in batches {
            let sent = (left.send(Ok(batch.clone())).await, right.send(Ok(batch)).await);
            if let (Err(_), Err(_)) = sent {
                break;
            }
        }
    });
    [first.boxed(), second.boxed()]
}

fn uneven_batches() -> Vec<RecordBatch> {
    (0..300).map(|at| numbers(at, 1000 + at % 5 * 3000)).collect()
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap();
}

#[tokio::test]
async fn a_reader_that_drains_one_partition_first_gets_the_other_from_a_log() {
    let (mut task, batches) = (Task::new(), uneven_batches());
    let streams = in_step(batches.clone().into_iter());
    let [first, second] = streams.map(|it| task.carry(batches[0].schema(), "none", it));
    assert_eq!(all(first).await, batches);
    assert_eq!(all(second).await, batches);
    assert_eq!(task.producer.counters().partitions_logged, 1);
    until(|| task.logs() == 0).await;
}

#[tokio::test]
async fn a_partition_that_is_read_within_the_worker_does_not_starve() {
    let (mut task, batches) = (Task::new(), uneven_batches());
    let [local, remote] = in_step(batches.clone().into_iter());
    let remote = task.carry(batches[0].schema(), "none", remote);
    assert_eq!(all(local).await, batches);
    assert_eq!(all(remote).await, batches);
}

#[tokio::test]
async fn dropping_the_consumer_ends_a_partition_that_is_logged() {
    let (mut task, batches) = (Task::new(), uneven_batches());
    let streams = in_step(batches.clone().into_iter());
    let [first, mut second] =
        streams.map(|it| task.carry(batches[0].schema(), "none", it.chain(stream::pending())));
    all(first.take(batches.len()).boxed()).await;
    for _ in &batches {
        second.try_next().await.unwrap();
    }
    assert_eq!(task.logs(), 1);
    drop(second);
    until(|| task.logs() == 0).await;
}

#[tokio::test]
async fn a_log_that_cannot_be_made_is_the_error_that_the_consumer_sees() {
    let (mut task, batches) = (Task::new(), vec![numbers(0, 100_000); 20]);
    task.producer = task.producer.log_dir(task.directory.path().join("missing"));
    let streams = in_step(batches.clone().into_iter());
    let [first, second] = streams.map(|it| task.carry(batches[0].schema(), "none", it));
    assert_eq!(all(first).await, batches);
    let error = second.try_collect::<Vec<_>>().await.unwrap_err();
    assert!(error.to_string().contains("missing"), "{error}");
}

#[tokio::test]
async fn a_slow_reader_alone_is_only_backpressure() {
    let (mut task, batches) = (Task::new(), vec![numbers(0, 5000); 100]);
    let received = task.carry(batches[0].schema(), "none", stream::iter(batches.clone()).map(Ok));
    sleep(Duration::from_millis(1200)).await;
    assert!(task.producer.counters().bytes_sent < 10 * SEGMENT as u64);
    assert_eq!(all(received).await, batches);
    assert_eq!(task.producer.counters().partitions_logged, 0);
}
