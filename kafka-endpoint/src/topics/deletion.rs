//! Deleting a topic: one rename, then its files, then its commits, and last its tombstone.
//!
//! The files go before the commits because forgetting those is a write, which a full disk refuses.
//! The name is not used again until all is done, or old commits would stand for the new records.

use std::io;
use std::sync::{Arc, Mutex};

use penstock::log::Reservation;

use super::Topics;
use super::catalog::Topic;
use super::closing::close_all;
use super::stored::reserve;
use super::tombstone::Tombstone;
use crate::lock;
use crate::wire::Code;

/// Few, since the endpoint goes on serving meanwhile.
const CLOSING_THREADS: usize = 4;

/// A deleted topic of which something may be left.
pub(super) struct Deletion {
    tombstone: Tombstone,
    /// They keep other programs from writing to partitions that are about to be removed.
    reservations: Mutex<Vec<Reservation>>,
    /// Held by whoever is removing the rest.
    is_finished: tokio::sync::Mutex<bool>,
}

/// How far an attempt to finish a deletion came.
enum Progress {
    CommitsRemain,
    Finished,
}

impl Topics {
    /// With `only_id`, a later topic of that name is spared. Removing its files holds up no change
    /// to other topics.
    pub(crate) async fn delete(&self, topic: &str, only_id: Option<u128>) -> Result<(), Code> {
        if self.is_being_deleted(topic) && self.known(topic) == 0 {
            return self.remove_remains(topic).await.map(drop);
        }
        let (Topic { id, partitions, shared }, _turn) = self.take_turn(topic).await?;
        if only_id.is_some_and(|wanted| wanted != id) {
            return Err(Code::UnknownTopicOrPartition);
        }
        for partition in &partitions {
            partition.check_is_ours().await?;
        }
        let mut open_logs = Vec::new();
        for partition in &partitions {
            open_logs.extend(partition.retire().await);
        }
        // The files are about to be deleted, so it does not matter what closing leaves in them.
        let _ = self.disk.run(|| close_all(&open_logs, CLOSING_THREADS, |it| it.close())).await;
        drop(open_logs);

        let changing = self.changing.lock().await;
        let current = self.find(topic);
        let current = current.filter(|current| Arc::ptr_eq(&current.partitions[0], &partitions[0]));
        let mut current = current.ok_or(Code::UnknownTopicOrPartition)?.partitions;
        match self.disk.run(|| self.begin_deletion(topic, current.len())).await {
            Ok(()) => _ = lock(&self.all).remove(topic),
            Err(code) => {
                for (index, retired) in current.iter_mut().enumerate().take(partitions.len()) {
                    *retired = self.stored(topic, index, &shared);
                }
                lock(&self.all).insert(topic, Topic { id, partitions: current, shared });
                return Err(code);
            }
        }
        drop(changing);
        self.remove_remains(topic).await.map(drop)
    }

    /// Whether any commits for this name are those of a topic that has been deleted.
    pub(crate) fn is_being_deleted(&self, topic: &str) -> bool {
        self.deletion_of(topic).is_some()
    }

    /// Fails unless the name is free for a new topic.
    pub(super) async fn finish_deleting(&self, topic: &str) -> Result<(), Code> {
        match self.remove_remains(topic).await? {
            Progress::CommitsRemain => Err(Code::KafkaStorageError),
            Progress::Finished => Ok(()),
        }
    }

    /// Goes on with what an earlier process left. No request may be running.
    pub(super) fn resume_deletions(&self) -> io::Result<()> {
        for tombstone in self.root.tombstones()? {
            let finish = || {
                self.root
                    .remove_partitions(&tombstone, self.root.topic_of(&tombstone)?.as_deref())?;
                let forgotten = self.offsets.forget_at_start(|topic| tombstone.is_of(topic));
                forgotten.map_err(io::Error::other)?;
                self.root.remove_tombstone(&tombstone)
            };
            if let Err(error) = finish() {
                let name = tombstone.name();
                tracing::warn!("cannot finish deleting a topic, so {name} stays: {error}");
                self.note_deletion(tombstone, Vec::new());
            }
        }
        Ok(())
    }

    /// Another program may have taken a partition since it was checked, or added one.
    fn begin_deletion(&self, topic: &str, count: usize) -> Result<(), Code> {
        let reservations = (0..count).map(|index| reserve(&self.root.path(topic, index)));
        let reservations = reservations.collect::<Result<_, _>>()?;
        let explain = |error| Code::storage(format_args!("cannot delete {topic}: {error}"));
        self.note_deletion(self.root.set_tombstone(topic, count).map_err(explain)?, reservations);
        Ok(())
    }

    async fn remove_remains(&self, topic: &str) -> Result<Progress, Code> {
        let Some(deletion) = self.deletion_of(topic) else { return Ok(Progress::Finished) };
        let mut is_finished = deletion.is_finished.lock().await;
        if *is_finished {
            return Ok(Progress::Finished);
        }
        let explain = |error| Code::storage(format_args!("cannot remove {topic}: {error}"));
        let tombstone = &deletion.tombstone;
        self.disk
            .run(|| self.root.remove_partitions(tombstone, Some(topic)))
            .await
            .map_err(explain)?;
        lock(&deletion.reservations).clear();
        if self.offsets.forget(|_, committed| committed == topic).await.is_err() {
            return Ok(Progress::CommitsRemain);
        }
        self.disk.run(|| self.root.remove_tombstone(tombstone)).await.map_err(explain)?;
        *is_finished = true;
        lock(&self.deletions).retain(|other| !Arc::ptr_eq(other, &deletion));
        Ok(Progress::Finished)
    }

    fn note_deletion(&self, tombstone: Tombstone, reservations: Vec<Reservation>) {
        let (reservations, is_finished) = (reservations.into(), false.into());
        lock(&self.deletions).push(Arc::new(Deletion { tombstone, reservations, is_finished }));
    }

    fn deletion_of(&self, topic: &str) -> Option<Arc<Deletion>> {
        lock(&self.deletions).iter().find(|it| it.tombstone.is_of(topic)).cloned()
    }
}
