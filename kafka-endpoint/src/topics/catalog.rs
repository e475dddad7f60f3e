//! The topics that are served, by name and by id.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Partition;

#[derive(Clone)]
pub(super) struct Topic {
    pub(super) id: u128,
    /// There is at least one.
    pub(super) partitions: Vec<Arc<Partition>>,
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
