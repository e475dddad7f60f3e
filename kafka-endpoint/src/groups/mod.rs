//! Consumer groups: who is in each, and what each has committed.
//!
//! As on a broker, a group is stored when its members get their assignments and when it empties.
//! After a restart it is as it was then, and each member has a whole session in which to be heard.

mod emptied;
mod group;
mod member;
mod offsets;
mod record;
mod store;
mod unsaved;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use emptied::{EmptyGroup, EmptyGroups};
pub(crate) use group::{Assigned, Group, Joined, SyncRequest};
pub(crate) use member::{Application, Identity};
pub(crate) use offsets::{Commit, Offsets};
use record::Record;
pub(crate) use store::keep_stored;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use unsaved::Unsaved;

use crate::wire::Code;

/// For the names, subscriptions and assignments of all members together.
const MEMORY_MAX: usize = 64 << 20;

pub(crate) const GROUP_NAME_MAX: usize = 1024;

/// Kafka's name for the state of a group that has no members.
pub(crate) const EMPTY: &str = "Empty";

/// An answer that may have to wait for other members.
pub(crate) type Promise<T> = oneshot::Receiver<Result<T, Code>>;

/// The groups that have members, or have had some.
pub(crate) struct Groups {
    live: BTreeMap<String, Group>,
    emptied: EmptyGroups,
    unsaved: Unsaved,
    memory: Memory,
}

/// A group as it is listed.
#[derive(Clone, Copy)]
pub(crate) struct Summary<'a> {
    pub(crate) protocol_type: &'a str,
    pub(crate) state: &'static str,
}

#[derive(Clone)]
struct Memory(Arc<Semaphore>);

impl Memory {
    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Code> {
        let bytes = bytes.try_into().unwrap_or(u32::MAX);
        self.0.clone().try_acquire_many_owned(bytes).or(Err(Code::GroupMaxSizeReached))
    }
}

impl Groups {
    pub(crate) fn new() -> Self {
        Self {
            live: BTreeMap::new(),
            emptied: EmptyGroups::default(),
            unsaved: Unsaved::default(),
            memory: Memory(Arc::new(Semaphore::new(MEMORY_MAX))),
        }
    }

    pub(crate) fn join(
        &mut self,
        name: &str,
        application: &Application<'_>,
        now: Instant,
    ) -> Result<Promise<Joined>, Code> {
        if !(1..=GROUP_NAME_MAX).contains(&name.len()) {
            return Err(Code::InvalidGroupId);
        } else if self.live.contains_key(name) {
            return self.update(name, |group| group.join(application, now));
        }
        let generation = self.emptied.get(name).map_or(0, |it| it.generation);
        let mut group = Group::new(self.memory.clone(), generation);
        let joined = group.join(application, now)?;
        self.emptied.remove(name);
        self.live.insert(name.to_owned(), group);
        Ok(joined)
    }

    /// The group, if it has members.
    pub(crate) fn live(&self, name: &str) -> Option<&Group> {
        self.live.get(name)
    }

    /// The protocol type of a group whose members have all gone.
    pub(crate) fn emptied(&self, name: &str) -> Option<&str> {
        self.emptied.get(name).map(|it| &*it.protocol_type)
    }

    pub(crate) fn summaries(&self) -> impl Iterator<Item = (&str, Summary<'_>)> {
        let live = self.live.iter().map(|(name, group)| {
            (&**name, Summary { protocol_type: &group.protocol_type, state: group.state() })
        });
        live.chain(self.emptied.iter().map(|(name, group)| {
            (name, Summary { protocol_type: &group.protocol_type, state: EMPTY })
        }))
    }

    /// Acts on a group that has members, and notes what has to be stored as a result.
    pub(crate) fn update<T>(
        &mut self,
        name: &str,
        act: impl FnOnce(&mut Group) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let unknown = if name.is_empty() { Code::InvalidGroupId } else { Code::UnknownMemberId };
        let group = self.live.get_mut(name).ok_or(unknown)?;
        let outcome = act(group);
        if group.members.is_empty() {
            let emptied = group.emptied();
            self.live.remove(name);
            self.keep_empty(name, emptied);
        } else if let Some(record) = group.take_record() {
            self.unsaved.note(name, Some(record.encode()));
        }
        outcome
    }

    /// A group with no members takes commits from anyone who claims no generation.
    pub(crate) fn check_commit(
        &mut self,
        name: &str,
        has_commits: bool,
        who: Identity<'_>,
        now: Instant,
    ) -> Result<(), Code> {
        let exists = has_commits || self.emptied.get(name).is_some();
        match self.live.get_mut(name) {
            _ if name.len() > GROUP_NAME_MAX => Err(Code::InvalidGroupId),
            Some(group) => group.check_commit(who, now),
            None if who.generation < 0 => Ok(()),
            None if exists => Err(Code::UnknownMemberId),
            None => Err(Code::IllegalGeneration),
        }
    }

    /// Keeps a group that is known only by its commits, before those are removed.
    pub(crate) fn keep(&mut self, name: &str) {
        if !self.live.contains_key(name) && self.emptied.get(name).is_none() {
            self.keep_empty(name, EmptyGroup::default());
        }
    }

    /// Forgets a group that has emptied. Returns whether there was one.
    pub(crate) fn delete(&mut self, name: &str) -> bool {
        let was_kept = self.emptied.remove(name).is_some();
        if was_kept {
            self.unsaved.note(name, None);
        }
        was_kept
    }

    /// Ready once every change so far is durable, or the disk has refused it.
    pub(crate) fn saved(&self) -> impl Future<Output = Result<(), Code>> + use<> {
        self.unsaved.saved()
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        let mut emptied = Vec::new();
        self.live.retain(|name, group| {
            group.tick(now);
            if group.members.is_empty() {
                emptied.push((name.clone(), group.emptied()));
            }
            !group.members.is_empty()
        });
        for (name, group) in emptied {
            self.keep_empty(&name, group);
        }
    }

    /// Sends whoever may be reading `topic` back to their commits, by making them join again.
    pub(crate) fn dismiss_readers(&mut self, topic: &str) {
        self.dismiss_members(|group| group.subscribed_topics().is_none_or(|it| it.contains(topic)));
    }

    fn dismiss_members(&mut self, matches: impl Fn(&Group) -> bool) {
        for (name, group) in Vec::from_iter(self.live.extract_if(.., |_, group| matches(group))) {
            self.keep_empty(&name, group.emptied());
        }
    }

    /// Brings back a stored group. One for which there is no room is forgotten.
    fn restore(&mut self, name: &str, record: &Record<'_>, now: Instant) {
        if record.members.is_empty() {
            let protocol_type = record.protocol_type.to_owned();
            self.insert_empty(name, EmptyGroup { protocol_type, generation: record.generation });
            return;
        }
        match Group::restore(record, self.memory.clone(), now) {
            Ok(group) => _ = self.live.insert(name.to_owned(), group),
            Err(_) => self.unsaved.note(name, None),
        }
    }

    fn keep_empty(&mut self, name: &str, group: EmptyGroup) {
        let EmptyGroup { ref protocol_type, generation } = group;
        let record = Record { protocol_type, generation, ..Record::default() };
        self.unsaved.note(name, Some(record.encode()));
        self.insert_empty(name, group);
    }

    fn insert_empty(&mut self, name: &str, group: EmptyGroup) {
        self.emptied.insert(name, group);
        while let Some(forgotten) = self.emptied.evict() {
            self.unsaved.note(&forgotten, None);
        }
    }
}
