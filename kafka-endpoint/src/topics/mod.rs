//! The topics: those in the root, and those that the embedder lends.

mod partition;
mod producers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io};

pub(crate) use partition::Partition;
use penstock::log::{self, LogBuilder, ReadOnlyLog};
use tokio::task::block_in_place;

use crate::groups::Offsets;
use crate::wire::{Code, Refusal};
use crate::{EndpointBuilder, Error, lock};

const NAME_RULE: &str =
    "a topic's name has 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'";

/// What a partition is renamed to while it is being deleted. A broker clears such a name away too.
const DELETED: &str = "deleted-0.00000000000000000000000000000000-delete";

pub(crate) struct Topics {
    root: PathBuf,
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
            root: settings.root.clone(),
            logs: settings.logs,
            partitions_max: settings.partitions_max,
            all: Mutex::default(),
            changing: tokio::sync::Mutex::new(()),
        };
        this.stored().for_each(|topic| this.adopt(&topic));
        this
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, Code> {
        let found = lock(&self.all).get(topic).and_then(|it| it.get(index as usize).cloned());
        found.ok_or(Code::UnknownTopicOrPartition)
    }

    /// The names of all topics, with any that another program has added to the root.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.stored().collect();
        names.extend(lock(&self.all).keys().cloned());
        names
    }

    /// How many partitions a topic has, with any that another program has added to the root.
    pub(crate) async fn count(&self, topic: &str) -> Result<usize, Code> {
        check_name(topic).map_err(|Refusal(code, _)| code)?;
        if self.path(topic, self.known(topic)).is_dir() {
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
        // A topic exists once its partition 0 does, so a crash leaves all of it or none.
        let make = |index| self.logs.open(self.path(topic, index))?.close();
        block_in_place(|| (0..count).rev().try_for_each(make)).map_err(Code::storage)?;
        self.adopt(topic);
        Ok(())
    }

    pub(crate) async fn delete(&self, topic: &str, offsets: &Offsets) -> Result<(), Code> {
        check_name(topic).or(Err(Code::UnknownTopicOrPartition))?;
        let _changing = self.changing.lock().await;
        self.adopt(topic);
        let partitions =
            lock(&self.all).get(topic).cloned().ok_or(Code::UnknownTopicOrPartition)?;
        for partition in &partitions {
            partition.check_is_ours().await?;
        }
        lock(&self.all).remove(topic);
        for partition in &partitions {
            partition.retire().await;
        }
        // First, or after a crash they could come to stand for a new topic of the same name.
        offsets.forget(|_, committed| committed == topic).await?;
        block_in_place(|| self.remove_files(topic, partitions.len())).map_err(Code::storage)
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

    fn path(&self, topic: &str, index: usize) -> PathBuf {
        self.root.join(format!("{topic}-{index}"))
    }

    fn known(&self, topic: &str) -> usize {
        lock(&self.all).get(topic).map_or(0, Vec::len)
    }

    fn stored(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let topic =
            |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix("-0")?.to_owned());
        entries.filter_map(topic).filter(|topic| check_name(topic).is_ok())
    }

    /// Takes in the directories that follow the topic's known partitions.
    fn adopt(&self, topic: &str) {
        let paths = (self.known(topic)..).map(|index| self.path(topic, index));
        let found = paths.take_while(|path| path.is_dir());
        let found: Vec<_> =
            found.map(|path| Arc::new(Partition::stored(path, self.logs))).collect();
        let mut all = lock(&self.all);
        if !found.is_empty() && all.get(topic).is_none_or(|partitions| !partitions[0].is_lent()) {
            all.entry(topic.to_owned()).or_default().extend(found);
        }
    }

    /// Partition 0 goes last, so that a crash leaves no records for a new topic to adopt.
    fn remove_files(&self, topic: &str, count: usize) -> io::Result<()> {
        let deleted = self.root.join(DELETED);
        let _left_by_a_crash = fs::remove_dir_all(&deleted);
        for index in (0..count).rev() {
            fs::rename(self.path(topic, index), &deleted)?;
            fs::remove_dir_all(&deleted)?;
        }
        fs::File::open(&self.root)?.sync_all()
    }
}
