//! The topics: those in the root, and those that the embedder lends.

mod catalog;
mod checked_file;
mod deletion;
mod files;
mod id;
mod opened;
mod partition;
mod producers;
mod tombstone;
mod topic_file;

use std::io;
use std::sync::{Arc, Mutex};

use catalog::{Catalog, Topic};
use deletion::Deletion;
use files::Root;
pub(crate) use opened::Appended;
pub(crate) use partition::Partition;
use partition::Stored;
use penstock::log::{self, Log, LogBuilder, ReadOnlyLog};
use tokio::task::block_in_place;
use topic_file::TopicFile;

use crate::groups::Offsets;
use crate::wire::{Code, Refusal};
use crate::{EndpointBuilder, Error, lock};

const NAME_RULE: &str =
    "a topic's name has 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'";
const RESERVED: &str = "that name is kept for a log of a broker's or the endpoint's own";
const EXISTS: Refusal = Code::TopicAlreadyExists.because("the topic exists already");

pub(crate) struct Topics {
    root: Root,
    logs: LogBuilder,
    is_beside_collector: bool,
    partitions_max: usize,
    offsets: Arc<Offsets>,
    all: Mutex<Catalog>,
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
        let mut partitions = this.root.partitions()?;
        // Of two topics that have one id, the same one must keep it at each start.
        partitions.sort_unstable();
        for (topic, index) in partitions {
            this.adopt(&topic);
            let (path, count) = (this.root.path(&topic, index), this.known(&topic));
            if index >= count && path.is_dir() && !files::is_unused(&path) {
                tracing::warn!("{topic}-{index} is not served, because {topic}-{count} is missing");
            }
        }
        Ok(this)
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<Arc<Partition>, Code> {
        let all = lock(&self.all);
        let found = all.get(topic).and_then(|it| it.partitions.get(index as usize));
        found.cloned().ok_or(Code::UnknownTopicOrPartition)
    }

    #[allow(dead_code)]
    pub(crate) fn id(&self, topic: &str) -> Option<u128> {
        lock(&self.all).get(topic).map(|it| it.id)
    }

    #[allow(dead_code)]
    pub(crate) fn name_of(&self, id: u128) -> Option<String> {
        lock(&self.all).name_of(id).map(str::to_owned)
    }

    /// The names of all topics, with any that another program has added to the root.
    pub(crate) fn names(&self) -> Vec<String> {
        // If the root cannot be listed just now, the topics that are known are still served.
        let partitions = self.root.partitions().unwrap_or_default();
        let firsts = partitions.into_iter().filter(|&(_, index)| index == 0);
        let mut names: Vec<_> = firsts.map(|(topic, _)| topic).collect();
        names.extend(lock(&self.all).iter().map(|(name, _)| name.to_owned()));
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
            return Err(EXISTS);
        } else if lock(&self.all).partitions() + count > self.partitions_max {
            return Err(
                Code::PolicyViolation.because("the endpoint would have too many partitions")
            );
        } else if dry_run {
            return Ok(());
        }
        // A collector takes over only a directory that has nothing but an empty segment.
        let file = (!self.is_beside_collector).then(|| TopicFile { id: id::random() });
        let created = block_in_place(|| self.root.create(topic, count, file.as_ref()));
        self.adopt(topic);
        created.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists if self.known(topic) > 0 => EXISTS,
            _ => Code::storage(format_args!("cannot create {topic}: {error}")).into(),
        })
    }

    pub(crate) fn lend(
        &self,
        topic: &str,
        logs: Vec<(ReadOnlyLog, Option<Log>)>,
    ) -> Result<(), Error> {
        if let Some(rule) = broken_rule(topic) {
            return Err(Error::Invalid(rule));
        }
        let (first, _) =
            logs.first().ok_or(Error::Invalid("a topic needs at least one partition"))?;
        let id = id::derived(topic, first.path());
        let lend = |(log, writer)| Arc::new(Partition::lent(log, writer));
        let partitions = logs.into_iter().map(lend).collect();
        let _replaced = lock(&self.all).insert(topic, Topic { id, partitions });
        Ok(())
    }

    pub(crate) fn take_back(&self, topic: &str) {
        let mut all = lock(&self.all);
        if all.get(topic).is_some_and(Topic::is_lent) {
            all.remove(topic);
        }
    }

    /// No request may be running.
    pub(crate) fn close(&self) -> Result<(), log::Error> {
        let mut outcome = Ok(());
        let all = std::mem::take(&mut *lock(&self.all));
        for partition in all.iter().flat_map(|(_, topic)| &topic.partitions) {
            outcome = outcome.and(partition.close());
        }
        outcome
    }

    fn known(&self, topic: &str) -> usize {
        lock(&self.all).get(topic).map_or(0, |it| it.partitions.len())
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
        if found.is_empty() {
            return;
        }
        let known = lock(&self.all).get(topic).cloned();
        let mut grown =
            known.unwrap_or_else(|| Topic { id: self.find_id(topic), partitions: vec![] });
        grown.partitions.extend(found);
        let mut all = lock(&self.all);
        if !grown.is_lent() && !all.get(topic).is_some_and(Topic::is_lent) {
            all.insert(topic, grown);
        }
    }

    fn find_id(&self, topic: &str) -> u128 {
        let first = self.root.path(topic, 0);
        let stored = id::of_broker(&first).or_else(|| Some(TopicFile::load(&first).ok()??.id));
        // A copy of another topic's directories has that one's id in its files.
        let unique = stored.filter(|&id| lock(&self.all).name_of(id).is_none());
        unique.unwrap_or_else(|| id::derived(topic, &first))
    }
}
