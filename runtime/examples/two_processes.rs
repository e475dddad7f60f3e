//! A keyed shuffle of serde records. This process writes orders, and starts another to total them.

use std::collections::BTreeMap;
use std::error::Error;
use std::process::Command;
use std::{env, thread};

use penstock::{Gate, Node, PartitionId, Route};
use serde::{Deserialize, Serialize};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ORDERS: PartitionId = PartitionId::new("orders", 0);
const CUSTOMERS: [&str; 5] = ["north", "east", "south", "west", "online"];
const ORDERS_EACH: u64 = 10_000;
const CONSUMERS: usize = 2;

/// It borrows from the segment that it arrived in.
#[derive(Serialize, Deserialize)]
struct Order<'a> {
    customer: &'a str,
    cents: u64,
}

fn main() -> Result {
    match env::args().nth(1) {
        None => produce(),
        Some(url) => consume(&url),
    }
}

fn produce() -> Result {
    let node = Node::builder().listen("tcp://127.0.0.1:0").start()?;
    let mut writer = node.writer(ORDERS, Route::by_key(CONSUMERS))?;
    let mut consumer = Command::new(env::current_exe()?).arg(node.url()).spawn()?;
    for cents in 1..=ORDERS_EACH {
        for customer in CUSTOMERS {
            let subpartition = writer.select_keyed(customer);
            let order = Order { customer, cents };
            writer.serialize(subpartition, |record| serde_json::to_writer(record, &order))?;
        }
    }
    writer.finish()?.wait()?;
    if consumer.wait()?.success() { Ok(()) } else { Err("the consumer failed".into()) }
}

fn consume(url: &str) -> Result {
    let node = Node::builder().start()?;
    let mut threads = Vec::new();
    for index in 0..CONSUMERS {
        let gate = node.gate([(url, ORDERS)], index)?;
        threads.push(thread::spawn(|| totals(gate)));
    }
    for (index, thread) in threads.into_iter().enumerate() {
        for (customer, cents) in thread.join().expect("no panic")? {
            // One consumer has all of a key's records.
            assert_eq!(cents, (1..=ORDERS_EACH).sum::<u64>());
            println!("consumer {index}: {customer} {cents}");
        }
    }
    Ok(())
}

fn totals(mut gate: Gate) -> Result<BTreeMap<String, u64>> {
    let mut totals = BTreeMap::new();
    while let Some(record) = gate.next_record()? {
        let order: Order<'_> = serde_json::from_slice(&record)?;
        *totals.entry(order.customer.to_owned()).or_default() += order.cents;
    }
    Ok(totals)
}
