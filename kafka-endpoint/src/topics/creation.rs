//! Making a topic, and adding partitions to one.

use std::io;

use super::catalog::Topic;
use super::settings::Settings;
use super::topic_file::{self, TopicFile};
use super::{Topics, check_name, id};
use crate::lock;
use crate::wire::{Code, Refusal};

const EXISTS: Refusal = Code::TopicAlreadyExists.because("the topic exists already");

impl Topics {
    /// Makes a topic and returns its id. With `dry_run`, this only says whether that could be done,
    /// and the id is that of no topic.
    pub(crate) async fn create(
        &self,
        topic: &str,
        count: usize,
        settings: Settings,
        dry_run: bool,
    ) -> Result<u128, Refusal> {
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
        }
        self.check_room(count)?;
        if dry_run {
            return Ok(id::random());
        }
        let create = || {
            let settings = self.or_lost(topic, settings);
            let file = TopicFile { name: topic.to_owned(), id: id::random(), settings };
            // A collector takes over only a directory that has nothing but an empty segment.
            let is_left_bare = self.is_beside_collector && file.settings.is_empty();
            let created = self.root.create(topic, count, (!is_left_bare).then_some(&file));
            self.adopt(topic);
            created
        };
        match self.disk.run(create).await {
            Ok(()) => self.id(topic).ok_or(Code::KafkaStorageError.into()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && self.known(topic) > 0 => {
                Err(EXISTS)
            }
            Err(error) => Err(Code::storage(format_args!("cannot create {topic}: {error}")).into()),
        }
    }

    /// Fails if there is no use in trying to make a topic of this name.
    pub(crate) async fn check_is_free(&self, topic: &str) -> Result<(), Refusal> {
        check_name(topic)?;
        self.count(topic).await.map_or(Ok(()), |_| Err(EXISTS))
    }

    /// Gives the topic `count` partitions in all. `check` is told how many of them would be new.
    pub(crate) async fn grow(
        &self,
        topic: &str,
        count: usize,
        check: impl Fn(usize) -> Result<(), Refusal>,
        dry_run: bool,
    ) -> Result<(), Refusal> {
        let (Topic { partitions, .. }, _turn) = self.take_turn(topic).await?;
        let new_partitions = || {
            let known = self.known(topic);
            if count <= known {
                let reason = "the topic has that many already, or more";
                return Err(Code::InvalidPartitions.because(reason));
            }
            check(count - known)?;
            self.check_room(count - known)?;
            Ok(known..count)
        };
        // A request that will change nothing must not take the topic from a device.
        partitions[0].check_is_ours().await?;
        new_partitions()?;
        if dry_run {
            return Ok(());
        }

        partitions[0].claim().await?;
        let _changing = self.changing.lock().await;
        // Other topics may have taken the room meanwhile.
        let new = new_partitions()?;
        let grow = || self.root.grow(topic, new).map(|()| self.adopt(topic));
        let grown = self.disk.run(grow).await;
        grown.map_err(|error| Code::storage(format_args!("cannot add to {topic}: {error}")).into())
    }

    fn check_room(&self, more: usize) -> Result<(), Refusal> {
        match lock(&self.all).partitions() + more <= self.partitions_max {
            true => Ok(()),
            false => {
                Err(Code::PolicyViolation.because("the endpoint would have too many partitions"))
            }
        }
    }

    /// A topic that has lost partition 0 has lost its settings with it. If it is made again without
    /// any, the server's retention must not reach the partitions that are left.
    fn or_lost(&self, topic: &str, settings: Settings) -> Settings {
        let mut left = (1..).map(|index| self.root.path(topic, index)).take_while(|it| it.is_dir());
        if settings.is_empty() && left.any(|partition| topic_file::is_marked(&partition)) {
            tracing::warn!(
                "the settings of {topic} were lost with {topic}-0. It keeps every record until it \
                 is given settings again"
            );
            return Settings::keeping_everything();
        }
        settings
    }
}
