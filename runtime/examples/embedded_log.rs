//! A program keeps its state as a log of changes, and rebuilds it on each start.

use std::collections::BTreeMap;
use std::path::Path;

use penstock::batch::NewRecord;
use penstock::log::{Durability, Error, Log, ReadOptions};

struct Store {
    log: Log,
    values: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Store {
    /// After a crash, opening cuts off a write that was torn.
    fn open(directory: &Path) -> Result<Self, Error> {
        let log = Log::builder(Durability::EachAppend).open(directory)?;
        let (mut reader, mut values) = (log.reader(ReadOptions::new()), BTreeMap::new());
        while let Some(record) = reader.next_record()? {
            values.extend(record.key.zip(record.value).map(|(key, it)| (key.into(), it.into())));
        }
        Ok(Self { log, values })
    }

    /// When it returns, the change survives a power cut.
    fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.log.append(&[NewRecord::new(value.as_bytes()).key(key.as_bytes())])?;
        self.values.insert(key.into(), value.into());
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = tempfile::tempdir()?;
    let directory = root.path().join("valves-0");

    let mut store = Store::open(&directory)?;
    store.set("intake", "open")?;
    store.set("spillway", "shut")?;
    store.set("intake", "shut")?;
    let before = store.values.clone();
    drop(store);

    let store = Store::open(&directory)?;
    assert_eq!(store.values, before);
    for (key, value) in &store.values {
        println!("{} is {}", key.escape_ascii(), value.escape_ascii());
    }
    Ok(store.log.close()?)
}
