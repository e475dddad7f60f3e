//! The topics: those in the root, and those that the embedder lends.

mod deletion;
mod files;
mod opened;
mod partition;
mod producers;
mod tombstone;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use deletion::Deletion;
use files::Root;
pub(crate) use opened::Appended;
pub(crate) use partition::Partition;
use partition::Stored;
use penstock::log::{self, LogBuilder, ReadOnlyLog};
use tokio::task::block_in_place;

use crate::groups::Offsets;
use crate::wire::{Code, Refusal};
use crate::{EndpointBuilder, Error, lock};

const NAME_RULE: &str =
    "a topic's name has 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'";
const RESERVED: &str = "that name is kept for a log of a broker's or the endpoint's own";

pub(crate) struct Topics {
    root: Root,
    logs: LogBuilder,
    is_beside_collector: bool,
    partitions_max: usize,
    offsets: Arc<Offsets>,
    all: Mutex<BTreeMap<String, Vec<Arc<Partition>>>>,
    deletions: Mutex<Vec<Arc<Deletion>>>,
    /// Held while a topic is made, found or deleted, so that none is seen with only some partitions.
    changing: tokio::sync::Mutex<()>,
}

/// Such a name cannot lead out of the root, nor to a log that is not for clients.
pub(crate) fn check_name(topic: &str) -> Result<(), Refusal> {
    broken_rule(topic).map_or(Ok(()), |rule| Err(Code::InvalidTopic.because(rule)))
}

fn broken_rule(topic: &str) -> Option<&'static str> {
    let first = format!("{topic}-0");
    if topic.len() > 249 || [".", ".."].contains(&topic) || !ReadOnlyLog::is_partition_name(&first)
    {
        Some(NAME_RULE)
    } else if topic == Offsets::TOPIC || ReadOnlyLog::is_broker_internal(&first) {
        Some(RESERVED)
    } else {
        None
    }
}

impl Topics {
    pub(crate) fn open(settings: &EndpointBuilder, offsets: Arc<Offsets>) -> io::Result<Self> {
        let this = Self {
            root: Root::open(settings.root.clone())?,
            logs: settings.logs,
            is_beside_collector: settings.is_beside_collector,
            partitions_max: settings.partitions_max,
            offsets,
            all: Mutex::default(),
            deletions: Mutex::default(),
            changing: tokio::sync::Mutex::new(()),
        };
        this.resume_deletions()?;
        for (topic, index) in this.root.partitions()? {
            this.adopt(&topic);
            let (path, count) = (this.root.path(&topic, index), this.known(&topic));
            if index >= count && path.is_dir() && !files::is_unused(&path) {
                tracing::warn!("{topic}-{index} is not served, because {topic}-{count} is missing");
            }
        }
        Ok(this)
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, Code> {
        let found = lock(&self.all).get(topic).and_then(|it| it.get(index as usize).cloned());
        found.ok_or(Code::UnknownTopicOrPartition)
    }

    /// The names of all topics, with any that another program has added to the root.
    pub(crate) fn names(&self) -> Vec<String> {
        // If the root cannot be listed just now, the topics that are known are still served.
        let partitions = self.root.partitions().unwrap_or_default();
        let firsts = partitions.into_iter().filter(|&(_, index)| index == 0);
        let mut names: Vec<_> = firsts.map(|(topic, _)| topic).collect();
        names.extend(lock(&self.all).keys().cloned());
        names
    }

    /// How many partitions a topic has, with any that another program has added to the root.
    pub(crate) async fn count(&self, topic: &str) -> Result<usize, Code> {
        check_name(topic).map_err(|Refusal(code, _)| code)?;
        if self.root.path(topic, self.known(topic)).is_dir() {
            self.finish_deleting(topic).await?;
            let _changing = self.changing.lock().await;
            self.adopt(topic);
        }
        Some(self.known(topic)).filter(|&count| count > 0).ok_or(Code::UnknownTopicOrPartition)
    }

    /// With `dry_run`, only says whether it could be done.
    pub(crate) async fn create(
        &self,
        topic: &str,
        count: usize,
        dry_run: bool,
    ) -> Result<(), Refusal> {
        check_name(topic)?;
        let _changing = loop {
            self.finish_deleting(topic).await?;
            let changing = self.changing.lock().await;
            if !self.is_being_deleted(topic) {
                break changing;
            }
        };
        self.adopt(topic);
        if self.known(topic) > 0 {
            return Err(Code::TopicAlreadyExists.because("the topic exists already"));
        } else if lock(&self.all).values().map(Vec::len).sum::<usize>() + count
            > self.partitions_max
        {
            return Err(
                Code::PolicyViolation.because("the endpoint would have too many partitions")
            );
        } else if dry_run {
            return Ok(());
        }
        block_in_place(|| self.root.create(topic, count)).map_err(Code::storage)?;
        self.adopt(topic);
        Ok(())
    }

    pub(crate) fn lend(
        &self,
        topic: &str,
        partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), Error> {
        if let Some(rule) = broken_rule(topic) {
            return Err(Error::Invalid(rule));
        }
        let partitions: Vec<_> = partitions.map(Arc::new).collect();
        if partitions.is_empty() {
            return Err(Error::Invalid("a topic needs at least one partition"));
        }
        let _replaced = lock(&self.all).insert(topic.to_owned(), partitions);
        Ok(())
    }

    pub(crate) fn take_back(&self, topic: &str) {
        let mut all = lock(&self.all);
        if all.get(topic).is_some_and(|partitions| partitions[0].is_lent()) {
            all.remove(topic);
        }
    }

    /// No request may be running.
    pub(crate) fn close(&self) -> Result<(), log::Error> {
        let mut outcome = Ok(());
        for partition in std::mem::take(&mut *lock(&self.all)).into_values().flatten() {
            outcome = outcome.and(partition.close());
        }
        outcome
    }

    fn known(&self, topic: &str) -> usize {
        lock(&self.all).get(topic).map_or(0, Vec::len)
    }

    fn stored(&self, topic: &str, index: usize) -> Arc<Partition> {
        Arc::new(Partition::stored(Stored {
            topic: topic.to_owned(),
            index: index as i32,
            path: self.root.path(topic, index),
            settings: self.logs,
            may_be_collected: self.is_beside_collector && index == 0,
            offsets: self.offsets.clone(),
        }))
    }

    /// Takes in the directories that follow the topic's known partitions.
    fn adopt(&self, topic: &str) {
        if self.is_being_deleted(topic) {
            return;
        }
        let found = (self.known(topic)..).take_while(|&it| self.root.path(topic, it).is_dir());
        let found: Vec<_> = found.map(|index| self.stored(topic, index)).collect();
        let mut all = lock(&self.all);
        if !found.is_empty() && all.get(topic).is_none_or(|partitions| !partitions[0].is_lent()) {
            all.entry(topic.to_owned()).or_default().extend(found);
        }
    }
}
