//! Changing a topic's settings: first its file, in one rename, and then its logs.

use std::sync::Arc;

use super::Topics;
use super::catalog::Topic;
use super::settings::{Policy, Settings};
use super::topic_file::TopicFile;
use crate::wire::{Code, Refusal};

/// A code for the client, with words that may name a setting.
pub(crate) struct Rejection {
    pub(crate) code: Code,
    pub(crate) message: Option<String>,
}

impl Rejection {
    pub(crate) fn of_setting(message: String) -> Self {
        Self { code: Code::InvalidConfig, message: Some(message) }
    }

    pub(crate) fn parts<T>(outcome: &Result<T, Self>) -> (Code, Option<&str>) {
        outcome.as_ref().err().map_or((Code::None, None), |it| (it.code, it.message.as_deref()))
    }
}

impl From<Refusal> for Rejection {
    fn from(Refusal(code, reason): Refusal) -> Self {
        Self { code, message: reason.map(str::to_owned) }
    }
}

impl From<Code> for Rejection {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}

impl Topics {
    /// `change` is given the topic's own settings. With `dry_run`, nothing is kept of its work.
    pub(crate) async fn alter(
        &self,
        topic: &str,
        change: impl FnOnce(&mut Settings) -> Result<(), String>,
        dry_run: bool,
    ) -> Result<(), Rejection> {
        let (Topic { id, partitions, shared }, _turn) = self.take_turn(topic).await?;
        let first = self.root.path(topic, 0);
        // The file comes first, in case it could not be read before or has been restored since.
        let stored = self.disk.run(|| TopicFile::load(&first)).await.ok().flatten();
        let mut settings = stored.map_or_else(|| shared.policy().own.clone(), |it| it.settings);
        change(&mut settings).map_err(Rejection::of_setting)?;
        let policy = Policy::checked(settings.clone(), &self.server);
        let policy = policy.map_err(Rejection::of_setting)?;
        if dry_run {
            return Ok(partitions[0].check_is_ours().await?);
        }
        partitions[0].claim().await?;

        let file = TopicFile { name: topic.to_owned(), id, settings };
        let saved = self.disk.run(|| file.save(&first)).await;
        saved.map_err(|error| Code::storage(format_args!("cannot alter {topic}: {error}")))?;
        shared.set_policy(Arc::new(policy));
        // Another program may have added partitions meanwhile.
        for partition in self.find(topic).map_or(partitions, |it| it.partitions) {
            partition.follow_policy().await;
        }
        Ok(())
    }

    /// Opens the logs of the topics whose own settings ask for retention or compaction, so that these
    /// go on after a restart whether or not a client comes.
    pub(crate) async fn resume_cleanup(&self) {
        for Topic { partitions, shared, .. } in self.snapshot() {
            let policy = shared.policy();
            if !policy.own.is_empty() && policy.cleans_up() {
                for partition in partitions {
                    partition.open_if_used().await;
                }
            }
        }
    }
}
