//! Consumer groups: who is in each, and what each has committed.
//!
//! Only the offsets are stored. After a restart every member is unknown, and joins again.

mod group;
mod member;
mod offsets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use group::{Group, Joined};
pub(crate) use member::{Application, Identity};
pub(crate) use offsets::{Commit, Offsets};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::wire::Code;

/// For the names, subscriptions and assignments of all members together.
const MEMORY_MAX: usize = 64 << 20;

pub(crate) const GROUP_NAME_MAX: usize = 1024;

/// An answer that may have to wait for other members.
pub(crate) type Promise<T> = oneshot::Receiver<Result<T, Code>>;

/// The groups that have members.
pub(crate) struct Groups {
    pub(crate) all: BTreeMap<String, Group>,
    memory: Memory,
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
        Self { all: BTreeMap::new(), memory: Memory(Arc::new(Semaphore::new(MEMORY_MAX))) }
    }

    pub(crate) fn join(
        &mut self,
        name: &str,
        application: &Application<'_>,
        now: Instant,
    ) -> Result<Promise<Joined>, Code> {
        if !(1..=GROUP_NAME_MAX).contains(&name.len()) {
            return Err(Code::InvalidGroupId);
        }
        let group =
            self.all.entry(name.to_owned()).or_insert_with(|| Group::new(self.memory.clone()));
        let joined = group.join(application, now);
        if group.members.is_empty() {
            self.all.remove(name);
        }
        joined
    }

    pub(crate) fn get(&mut self, name: &str) -> Result<&mut Group, Code> {
        self.all.get_mut(name).filter(|it| !it.members.is_empty()).ok_or(Code::UnknownMemberId)
    }

    /// A group with no members takes commits from anyone who claims no generation.
    pub(crate) fn check_commit(
        &mut self,
        (name, has_commits): (&str, bool),
        who: Identity<'_>,
        now: Instant,
    ) -> Result<(), Code> {
        match self.get(name) {
            _ if name.len() > GROUP_NAME_MAX => Err(Code::InvalidGroupId),
            Ok(group) => group.check_commit(who, now),
            Err(_) if who.generation < 0 => Ok(()),
            Err(_) if has_commits => Err(Code::UnknownMemberId),
            Err(_) => Err(Code::IllegalGeneration),
        }
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        self.all.retain(|_, group| {
            group.tick(now);
            !group.members.is_empty()
        });
    }
}
