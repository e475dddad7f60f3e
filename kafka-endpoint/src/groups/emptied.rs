//! The groups whose members have all gone, in bounded memory.
//!
//! A console consumer makes up a group each time that it runs, and nobody deletes those.

use std::collections::BTreeMap;

const MEMORY_MAX: usize = 8 << 20;
/// About what a group takes in the maps, besides its texts.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub(super) struct EmptyGroup {
    pub(super) protocol_type: String,
    pub(super) generation: i32,
}

#[derive(Default)]
pub(super) struct EmptyGroups {
    /// Each has its key in `by_age`.
    by_name: BTreeMap<String, (u64, EmptyGroup)>,
    by_age: BTreeMap<u64, String>,
    bytes: usize,
}

fn size(name: &str, group: &EmptyGroup) -> usize {
    2 * name.len() + group.protocol_type.len() + OVERHEAD
}

impl EmptyGroups {
    pub(super) fn get(&self, name: &str) -> Option<&EmptyGroup> {
        self.by_name.get(name).map(|(_, group)| group)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &EmptyGroup)> {
        self.by_name.iter().map(|(name, (_, group))| (&**name, group))
    }

    pub(super) fn insert(&mut self, name: &str, group: EmptyGroup) {
        self.remove(name);
        let serial = self.by_age.last_key_value().map_or(0, |(last, _)| last + 1);
        self.bytes += size(name, &group);
        self.by_age.insert(serial, name.to_owned());
        self.by_name.insert(name.to_owned(), (serial, group));
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<EmptyGroup> {
        let (serial, group) = self.by_name.remove(name)?;
        self.by_age.remove(&serial);
        self.bytes -= size(name, &group);
        Some(group)
    }

    /// If they take too much memory, removes the one that has been empty longest, and names it.
    pub(super) fn evict(&mut self) -> Option<String> {
        let oldest = self.by_age.values().next().filter(|_| self.bytes > MEMORY_MAX)?.clone();
        self.remove(&oldest);
        Some(oldest)
    }
}
