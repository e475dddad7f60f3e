//! The topics: those in the root, and those that the embedder lends.

mod alteration;
mod catalog;
mod checked_file;
mod closing;
mod creation;
mod deletion;
mod disk;
mod files;
mod id;
mod news;
mod opened;
mod partition;
mod producers;
mod settings;
mod stored;
mod tombstone;
mod topic_file;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::{fs, io};

pub(crate) use alteration::Rejection;
use catalog::{Catalog, Shared, Topic};
use deletion::Deletion;
pub(crate) use disk::Disk;
use files::{Root, Space};
pub(crate) use opened::{Appended, Opened};
pub(crate) use partition::Partition;
use penstock::log::{Log, ReadOnlyLog};
pub(crate) use settings::{Change, Kind, Policy, ServerSettings, Settings};
use stored::Stored;
use tokio::sync::OwnedMutexGuard;
use topic_file::TopicFile;

use crate::groups::{Groups, Offsets};
use crate::wire::{Code, Refusal};
use crate::{EndpointBuilder, Error, lock};

const NAME_RULE: &str =
    "a topic's name has 1 to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'";
const RESERVED: &str = "that name is kept for a log of a broker's or the endpoint's own";

pub(crate) struct Topics {
    root: Root,
    pub(crate) server: ServerSettings,
    disk: Disk,
    is_beside_collector: bool,
    partitions_max: usize,
    offsets: Arc<Offsets>,
    groups: Arc<Mutex<Groups>>,
    /// The ids that a broker's files gave to several topics at the start, as copying a topic does.
    /// No topic gets one of them, or a client that fetches by id could be given another's records.
    ambiguous_ids: BTreeSet<u128>,
    all: Mutex<Catalog>,
    deletions: Mutex<Vec<Arc<Deletion>>>,
    /// Held while a topic is made, found, grown or deleted, so that none is seen with only some of
    /// its partitions.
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
    pub(crate) fn open(
        settings: &EndpointBuilder,
        offsets: Arc<Offsets>,
        groups: Arc<Mutex<Groups>>,
    ) -> io::Result<Self> {
        let mut this = Self {
            root: Root::open(settings.root.clone())?,
            server: ServerSettings::of(settings),
            disk: Disk::new(),
            is_beside_collector: settings.is_beside_collector,
            partitions_max: settings.partitions_max,
            offsets,
            groups,
            ambiguous_ids: BTreeSet::new(),
            all: Mutex::default(),
            deletions: Mutex::default(),
            changing: tokio::sync::Mutex::new(()),
        };
        this.resume_deletions()?;
        let partitions = this.root.partitions()?;
        let firsts = partitions.iter().filter(|&&(_, index)| index == 0);
        let ids = firsts.filter_map(|(topic, _)| id::of_broker(&this.root.path(topic, 0)));
        let mut seen = BTreeSet::new();
        this.ambiguous_ids = ids.filter(|&id| !seen.insert(id)).collect();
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

    pub(crate) fn id(&self, topic: &str) -> Option<u128> {
        lock(&self.all).get(topic).map(|it| it.id)
    }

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

    /// The topic's policy, or `None` if its logs have the embedder's settings.
    pub(crate) async fn policy(&self, topic: &str) -> Result<Option<Arc<Policy>>, Code> {
        self.count(topic).await?;
        let first = self.partition(topic, 0)?;
        Ok((!first.is_lent()).then(|| first.policy()))
    }

    pub(crate) async fn space(&self) -> Result<Space, Code> {
        self.disk.run(|| self.root.space()).await.map_err(Code::storage)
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
        let shared = Shared::new(Policy::of_lent(&self.server));
        let lend = |(log, writer)| Arc::new(Partition::lent(log, writer, &shared, &self.disk));
        let partitions = logs.into_iter().map(lend).collect();
        let replaced = lock(&self.all).insert(topic, Topic { id, partitions, shared });
        // This may close logs, so it comes after the lock has been released.
        drop(replaced);
        Ok(())
    }

    pub(crate) fn take_back(&self, topic: &str) {
        let mut all = lock(&self.all);
        if all.get(topic).is_some_and(Topic::is_lent) {
            all.remove(topic);
        }
    }

    fn find(&self, topic: &str) -> Option<Topic> {
        lock(&self.all).get(topic).cloned()
    }

    fn snapshot(&self) -> Vec<Topic> {
        lock(&self.all).iter().map(|(_, topic)| topic.clone()).collect()
    }

    fn known(&self, topic: &str) -> usize {
        lock(&self.all).get(topic).map_or(0, |it| it.partitions.len())
    }

    /// Waits until nobody else is changing the topic. This comes before the lock `changing`.
    async fn take_turn(&self, topic: &str) -> Result<(Topic, OwnedMutexGuard<()>), Code> {
        const UNKNOWN: Code = Code::UnknownTopicOrPartition;
        self.count(topic).await.or(Err(UNKNOWN))?;
        let shared = lock(&self.all).get(topic).ok_or(UNKNOWN)?.shared.clone();
        let turn = shared.turn.clone().lock_owned().await;
        let current = self.find(topic).filter(|it| Arc::ptr_eq(&it.shared, &shared));
        Ok((current.ok_or(UNKNOWN)?, turn))
    }

    fn stored(&self, topic: &str, index: usize, shared: &Arc<Shared>) -> Arc<Partition> {
        let stored = Stored {
            topic: topic.to_owned(),
            index: index as i32,
            path: self.root.path(topic, index),
            may_be_collected: self.is_beside_collector && index == 0,
            offsets: self.offsets.clone(),
            groups: self.groups.clone(),
        };
        Arc::new(Partition::stored(stored, shared, &self.disk))
    }

    /// Takes in the directories that follow the topic's known partitions.
    fn adopt(&self, topic: &str) {
        let is_there = |index: &usize| self.root.path(topic, *index).is_dir();
        if self.is_being_deleted(topic) || !is_there(&self.known(topic)) {
            return;
        }
        let mut grown = self.find(topic).unwrap_or_else(|| self.load(topic));
        for index in (grown.partitions.len()..).take_while(is_there) {
            grown.partitions.push(self.stored(topic, index, &grown.shared));
        }
        let mut all = lock(&self.all);
        let is_ours = grown.partitions.first().is_some_and(|first| !first.is_lent());
        if is_ours && !all.get(topic).is_some_and(Topic::is_lent) {
            all.insert(topic, grown);
        }
    }

    /// Reads a topic's id and settings. It has no partitions yet.
    fn load(&self, topic: &str) -> Topic {
        let first = self.root.path(topic, 0);
        let path = first.join(topic_file::NAME);
        let (own_id, settings) = match TopicFile::load(&first) {
            Ok(None) => (None, Settings::default()),
            Ok(Some(TopicFile { name, id, settings })) => {
                // The file of a topic that was made without a collector would keep a device out.
                let is_free = self.is_beside_collector && settings.is_empty();
                let is_given_up =
                    is_free && files::is_unused(&first) && fs::remove_file(&path).is_ok();
                // A copy of another topic's directories has that one's name and id in its file.
                ((!is_given_up && name == topic).then_some(id), settings)
            }
            Err(error) => {
                tracing::warn!(
                    "the settings of {topic} are lost, because {path:?} cannot be read: {error}. \
                     The topic keeps every record until it is given settings again"
                );
                (None, Settings::keeping_everything())
            }
        };
        let is_free =
            |id: &u128| !self.ambiguous_ids.contains(id) && lock(&self.all).name_of(*id).is_none();
        let id = id::of_broker(&first).or(own_id).filter(is_free);
        Topic {
            id: id.unwrap_or_else(|| id::derived(topic, &first)),
            partitions: Vec::new(),
            shared: Shared::new(Policy::new(settings, &self.server)),
        }
    }
}
