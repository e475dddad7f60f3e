//! Values that exist for as long as somebody holds them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use crate::lock;

pub(crate) struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V: Default> Shared<K, V> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        lock(&self.0).get(key)?.upgrade()
    }

    pub(crate) fn get_or_make(&self, key: K) -> Arc<V> {
        let mut values = lock(&self.0);
        values.retain(|_, value| value.strong_count() > 0);
        let value = values.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        values.insert(key, Arc::downgrade(&value));
        value
    }
}
