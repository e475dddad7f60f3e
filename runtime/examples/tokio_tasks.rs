//! Two writers and three readers as tokio tasks. The async calls work on any other executor too.

use penstock::{Gate, Node, PartitionId, Route, Writer};
use tokio::task::JoinSet;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const COUNT: u64 = 100_000;
const READERS: usize = 3;

#[tokio::main]
async fn main() -> Result {
    let producer = Node::builder().listen("tcp://127.0.0.1:0").start()?;
    let consumer = Node::builder().start()?;
    let partitions = [0, 1].map(|index| PartitionId::new("numbers", index));

    let (mut writers, mut readers) = (JoinSet::new(), JoinSet::new());
    for partition in partitions {
        writers.spawn(write(producer.writer(partition, Route::rebalance(READERS))?));
    }
    for index in 0..READERS {
        readers.spawn(sum(consumer.gate(partitions.map(|it| (producer.url(), it)), index)?));
    }
    writers.join_all().await.into_iter().collect::<Result>()?;
    let total = readers.join_all().await.into_iter().sum::<Result<u64>>()?;
    assert_eq!(total, 2 * (0..COUNT).sum::<u64>());
    println!("the sum is {total}");
    Ok(())
}

async fn write(mut writer: Writer) -> Result {
    for number in 0..COUNT {
        writer.emit_async(&number.to_le_bytes()).await?;
    }
    Ok(writer.finish()?.await?)
}

async fn sum(mut gate: Gate) -> Result<u64> {
    let mut sum = 0;
    while let Some(record) = gate.next_record_async().await? {
        sum += u64::from_le_bytes(record.bytes().try_into()?);
    }
    Ok(sum)
}
