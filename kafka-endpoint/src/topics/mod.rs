//! The topics: those in the root, and those that the embedder lends.

mod files;
mod opened;
mod partition;
mod producers;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use files::Root;
pub(crate) use partition::Partition;
use penstock::log::{self, LogBuilder, ReadOnlyLog};
use tokio::task::block_in_place;

use crate::groups::Offsets;
use crate::wire::{Code, Refusal};
use crate::{EndpointBuilder, Error, lock};

const NAME_RULE: &str =
    "a topic's name has 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'";

pub(crate) struct Topics {
    root: Root,
    logs: LogBuilder,
    partitions_max: usize,
    all: Mutex<BTreeMap<String, Vec<Arc<Partition>>>>,
    /// Held while a topic is made, found or deleted, so that none is seen with only some partitions.
    changing: tokio::sync::Mutex<()>,
}

/// Such a name cannot lead out of the root.
pub(crate) fn check_name(topic: &str) -> Result<(), Refusal> {
    let is_legal = topic.len() <= 249
        && ![".", "..", Offsets::TOPIC].contains(&topic)
        && ReadOnlyLog::is_partition_name(&format!("{topic}-0"));
    is_legal.then_some(()).ok_or(Code::InvalidTopic.because(NAME_RULE))
}

impl Topics {
    pub(crate) fn open(settings: &EndpointBuilder) -> Self {
        let this = Self {
            root: Root::open(settings.root.clone()),
            logs: settings.logs,
            partitions_max: settings.partitions_max,
            all: Mutex::default(),
            changing: tokio::sync::Mutex::new(()),
        };
        this.root.topics().for_each(|topic| this.adopt(&topic));
        this
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, Code> {
        let found = lock(&self.all).get(topic).and_then(|it| it.get(index as usize).cloned());
        found.ok_or(Code::UnknownTopicOrPartition)
    }

    /// The names of all topics, with any that another program has added to the root.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.root.topics().collect();
        names.extend(lock(&self.all).keys().cloned());
        names
    }

    /// How many partitions a topic has, with any that another program has added to the root.
    pub(crate) async fn count(&self, topic: &str) -> Result<usize, Code> {
        check_name(topic).map_err(|Refusal(code, _)| code)?;
        if self.root.path(topic, self.known(topic)).is_dir() {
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
        let _changing = self.changing.lock().await;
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

    /// The slow steps come before and after the one that holds up other topics.
    pub(crate) async fn delete(&self, topic: &str, offsets: &Offsets) -> Result<(), Code> {
        self.count(topic).await.or(Err(Code::UnknownTopicOrPartition))?;
        let partitions = lock(&self.all).get(topic).cloned().unwrap_or_default();
        for partition in &partitions {
            partition.check_is_ours().await?;
        }
        for partition in &partitions {
            partition.retire().await;
        }
        let changing = self.changing.lock().await;
        let is_it = |name: &String, now: &mut Vec<_>| {
            name == topic && partitions.first().is_some_and(|first| Arc::ptr_eq(first, &now[0]))
        };
        let _removed =
            lock(&self.all).extract_if(.., is_it).next().ok_or(Code::UnknownTopicOrPartition)?;
        // First, or after a crash they could come to stand for a new topic of the same name.
        offsets.forget(|_, committed| committed == topic).await?;
        let trash = block_in_place(|| self.root.discard(topic, partitions.len()));
        drop(changing);
        block_in_place(|| std::fs::remove_dir_all(trash?)).map_err(Code::storage)
    }

    pub(crate) fn lend(
        &self,
        topic: &str,
        partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), Error> {
        check_name(topic).or(Err(Error::Invalid(NAME_RULE)))?;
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

    /// Takes in the directories that follow the topic's known partitions.
    fn adopt(&self, topic: &str) {
        let paths = (self.known(topic)..).map(|index| self.root.path(topic, index));
        let found = paths.take_while(|path| path.is_dir());
        let found: Vec<_> =
            found.map(|path| Arc::new(Partition::stored(path, self.logs))).collect();
        let mut all = lock(&self.all);
        if !found.is_empty() && all.get(topic).is_none_or(|partitions| !partitions[0].is_lent()) {
            all.entry(topic.to_owned()).or_default().extend(found);
        }
    }
}
