//! The topics that are served, by name and by id.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::Partition;
use super::settings::Policy;
use crate::lock;

#[derive(Clone)]
pub(super) struct Topic {
    pub(super) id: u128,
    /// There is at least one.
    pub(super) partitions: Vec<Arc<Partition>>,
    pub(super) shared: Arc<Shared>,
}

/// What a topic's partitions have in common.
pub(super) struct Shared {
    policy: Mutex<Arc<Policy>>,
    /// Held by whoever alters, grows or deletes the topic.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
}

impl Shared {
    pub(super) fn new(policy: Policy) -> Arc<Self> {
        Arc::new(Self { policy: Mutex::new(Arc::new(policy)), turn: Arc::default() })
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    pub(super) fn set_policy(&self, policy: Arc<Policy>) {
        *lock(&self.policy) = policy;
    }
}

impl Topic {
    pub(super) fn is_lent(&self) -> bool {
        self.partitions[0].is_lent()
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    by_name: BTreeMap<String, Topic>,
    names: HashMap<u128, String>,
    partitions: usize,
}

impl Catalog {
    pub(super) fn get(&self, name: &str) -> Option<&Topic> {
        self.by_name.get(name)
    }

    pub(super) fn name_of(&self, id: u128) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Topic)> {
        self.by_name.iter().map(|(name, topic)| (&**name, topic))
    }

    /// How many partitions all topics have together.
    pub(super) fn partitions(&self) -> usize {
        self.partitions
    }

    /// Returns the topic that had the name. No other may have the id.
    pub(super) fn insert(&mut self, name: &str, topic: Topic) -> Option<Topic> {
        let replaced = self.remove(name);
        self.partitions += topic.partitions.len();
        self.names.insert(topic.id, name.to_owned());
        self.by_name.insert(name.to_owned(), topic);
        replaced
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Topic> {
        let topic = self.by_name.remove(name)?;
        self.partitions -= topic.partitions.len();
        self.names.remove(&topic.id);
        Some(topic)
    }
}
