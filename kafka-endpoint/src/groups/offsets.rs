//! Committed offsets: a table in memory, and a log of its changes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use penstock::batch::NewRecord;
use penstock::log::{self, Durability, Log, ReadOptions};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::block_in_place;

use crate::Error;
use crate::wire::{Code, Decoder, Dismissal, Encoder};

const VERSION: i16 = 0;
const MEMORY_MAX: usize = 128 << 20;
/// The log is rewritten once it has this many records more than twice the table's.
const SLACK: u64 = 10_000;
const RECORDS_PER_BATCH: usize = 1000;

/// A group, a topic and a partition.
type Key = (String, String, i32);

/// `None` removes the commit.
type Change = (Key, Option<Commit>);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Commit {
    pub(crate) offset: i64,
    pub(crate) metadata: String,
}

pub(crate) struct Offsets {
    table: Mutex<Table>,
    /// The log may have stopped, and may not have all that the table has.
    has_failed: AtomicBool,
}

pub(crate) struct Table {
    log: Log,
    commits: BTreeMap<Key, Commit>,
    bytes: usize,
}

fn size((group, topic, _): &Key, commit: &Commit) -> usize {
    group.len() + topic.len() + commit.metadata.len() + 2 * size_of::<(Key, Commit)>()
}

impl Table {
    fn load(path: &Path) -> Result<Self, Error> {
        let log = Log::builder(Durability::OperatingSystem).segment_bytes(4 << 20).open(path)?;
        crate::warn_of_loss(&log);
        let mut reader = log.reader(ReadOptions::new());
        let mut this = Self { log, commits: BTreeMap::new(), bytes: 0 };
        while let Some(record) = reader.next_record()? {
            let change = decode(record.key.unwrap_or_default(), record.value);
            let (key, commit) = change.or(Err(Error::UnknownOffsets))?;
            this.set(key, commit);
        }
        Ok(this)
    }

    pub(crate) fn get(&self, group: &str, topic: &str, partition: i32) -> Option<&Commit> {
        self.commits.get(&(group.to_owned(), topic.to_owned(), partition))
    }

    /// Each topic and partition for which `group` has a commit, in order.
    pub(crate) fn partitions(&self, group: &str) -> impl Iterator<Item = (&str, i32)> {
        let from_first = self.commits.range((group.to_owned(), String::new(), 0)..);
        from_first
            .map_while(move |((it, topic, index), _)| (it == group).then_some((&**topic, *index)))
    }

    pub(crate) fn has(&self, group: &str) -> bool {
        self.partitions(group).next().is_some()
    }

    /// The name of each commit's group, so a group comes as often as it has commits.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &str> {
        self.commits.keys().map(|(group, ..)| group.as_str())
    }

    fn set(&mut self, key: Key, commit: Option<Commit>) {
        self.bytes -= self.commits.remove(&key).map_or(0, |old| size(&key, &old));
        if let Some(commit) = commit {
            self.bytes += size(&key, &commit);
            self.commits.insert(key, commit);
        }
    }

    /// The changes that remove the commits whose group and topic match.
    fn removals(&self, matches: impl Fn(&str, &str) -> bool) -> Vec<Change> {
        let keys = self.commits.keys().filter(|(group, topic, _)| matches(group, topic));
        keys.map(|key| (key.clone(), None)).collect()
    }

    /// Appends the changes to the log, and makes them in the table.
    fn apply(&mut self, changes: &[Change]) -> Result<(), log::Error> {
        for batch in changes.chunks(RECORDS_PER_BATCH) {
            self.append(batch.iter().map(|(key, commit)| (key, commit.as_ref())))?;
            for (key, commit) in batch {
                self.set(key.clone(), commit.clone());
            }
        }
        Ok(())
    }

    /// Returns the log's end.
    fn compact_if_due(&self) -> Result<u64, log::Error> {
        let extent = self.log.extent()?;
        let end = extent.end_offset();
        if end - extent.start_offset() > 2 * self.commits.len() as u64 + SLACK {
            block_in_place(|| {
                let mut rest = self.commits.iter().map(|(key, commit)| (key, Some(commit)));
                while rest.len() > 0 {
                    self.append(rest.by_ref().take(RECORDS_PER_BATCH))?;
                }
                self.log.sync().and_then(|()| self.log.delete_before(end))
            })?;
        }
        Ok(end)
    }

    fn append<'a>(
        &self,
        changes: impl Iterator<Item = (&'a Key, Option<&'a Commit>)>,
    ) -> Result<(), log::Error> {
        let changes: Vec<_> = changes.map(|(key, commit)| encode(key, commit)).collect();
        let records = changes.iter().map(|(key, value)| {
            let mut record = NewRecord::default().key(key);
            record.value = value.as_deref();
            record
        });
        self.log.append(&records.collect::<Vec<_>>()).map(drop)
    }
}

impl Offsets {
    /// Clients see no topic of this name. It is named as a partition so that a broker accepts the root.
    pub(crate) const TOPIC: &str = "__penstock_offsets";

    pub(crate) fn path(root: &Path) -> PathBuf {
        root.join(format!("{}-0", Self::TOPIC))
    }

    pub(crate) fn open(root: &Path) -> Result<Self, Error> {
        let table = Table::load(&Self::path(root))?;
        Ok(Self { table: Mutex::new(table), has_failed: false.into() })
    }

    pub(crate) async fn table(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock().await;
        if self.has_failed.swap(false, Ordering::Relaxed) {
            let reopened = block_in_place(|| {
                // The failure that stopped the log has been reported.
                let _ = table.log.close();
                Table::load(table.log.path())
            });
            match reopened {
                Ok(reopened) => *table = reopened,
                Err(error) => _ = self.fail(error),
            }
        }
        table
    }

    /// Stores the commits, and returns once they are durable.
    pub(crate) async fn commit(
        &self,
        table: MutexGuard<'_, Table>,
        group: &str,
        commits: BTreeMap<(&str, i32), Commit>,
    ) -> Result<(), Code> {
        let mut changes = Vec::new();
        let mut growth = 0;
        for ((topic, index), commit) in commits {
            let key = (group.to_owned(), topic.to_owned(), index);
            let old = table.commits.get(&key);
            if old != Some(&commit) {
                growth += size(&key, &commit).saturating_sub(old.map_or(0, |old| size(&key, old)));
                changes.push((key, Some(commit)));
            }
        }
        if growth > 0 && table.bytes + growth > MEMORY_MAX {
            return Err(Code::InvalidCommitOffsetSize);
        }
        self.change(table, changes).await
    }

    /// Removes the commits of `group` whose topic and partition match.
    pub(crate) async fn remove(
        &self,
        table: MutexGuard<'_, Table>,
        group: &str,
        matches: impl Fn(&str, i32) -> bool,
    ) -> Result<(), Code> {
        let removed = table.partitions(group).filter(|&(topic, index)| matches(topic, index));
        let keys = removed.map(|(topic, index)| (group.to_owned(), topic.to_owned(), index));
        let changes = keys.map(|key| (key, None)).collect();
        self.change(table, changes).await
    }

    /// Removes the commits whose group and topic match.
    pub(crate) async fn forget(&self, matches: impl Fn(&str, &str) -> bool) -> Result<(), Code> {
        let table = self.table().await;
        let changes = table.removals(matches);
        self.change(table, changes).await
    }

    /// Removes the commits whose topic matches, durably. No request may be running.
    pub(crate) fn forget_at_start(&self, matches: impl Fn(&str) -> bool) -> Result<(), log::Error> {
        let mut table = self.table.try_lock().expect("no request is running");
        let changes = table.removals(|_, topic| matches(topic));
        let forgotten = table.apply(&changes).and_then(|()| table.log.sync());
        self.has_failed.fetch_or(forgotten.is_err(), Ordering::Relaxed);
        forgotten
    }

    /// Moves the commits of groups that had read any of the `lost` offsets back to the first of them.
    pub(crate) async fn rewind(
        &self,
        topic: &str,
        index: i32,
        lost: &Range<u64>,
    ) -> Result<(), Code> {
        let end = lost.start as i64;
        let table = self.table().await;
        let mut changes = Vec::new();
        for (key @ (_, its_topic, its_index), commit) in &table.commits {
            let has_read_lost = commit.offset > end && commit.offset as u64 <= lost.end;
            if its_topic == topic && *its_index == index && has_read_lost {
                changes.push((key.clone(), Some(Commit { offset: end, ..commit.clone() })));
            }
        }
        self.change(table, changes).await
    }

    /// No request may be running.
    pub(crate) fn close(&self) -> Result<(), log::Error> {
        self.table.try_lock().map_or(Ok(()), |table| table.log.close())
    }

    async fn change(
        &self,
        mut table: MutexGuard<'_, Table>,
        changes: Vec<Change>,
    ) -> Result<(), Code> {
        let end = table.apply(&changes).and_then(|()| table.compact_if_due());
        let end = end.map_err(|error| self.fail(error))?;
        let log = table.log.clone();
        // Whoever commits meanwhile shares the sync.
        drop(table);
        log.wait_durable_async(end).await.map_err(|error| self.fail(error))
    }

    fn fail(&self, error: impl std::fmt::Display) -> Code {
        self.has_failed.store(true, Ordering::Relaxed);
        Code::storage(error);
        Code::CoordinatorNotAvailable
    }
}

fn encode((group, topic, index): &Key, commit: Option<&Commit>) -> (Vec<u8>, Option<Vec<u8>>) {
    let value = commit.map(|it| Encoder::bytes_of((it.offset, &*it.metadata)));
    (Encoder::bytes_of((VERSION, &**group, &**topic, *index)), value)
}

fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Change, Dismissal> {
    let (VERSION, group, topic, index): (i16, &str, &str, i32) = Decoder::new(key).get()? else {
        return Err(Dismissal("a later version"));
    };
    let value: Option<(i64, &str)> = value.map(|value| Decoder::new(value).get()).transpose()?;
    let commit = value.map(|(offset, metadata)| Commit { offset, metadata: metadata.to_owned() });
    Ok(((group.to_owned(), topic.to_owned(), index), commit))
}
