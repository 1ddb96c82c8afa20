//! What plans share on a device for as long as any of them holds it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use crate::error::Result;
use crate::sync::{Mutex, lock};

/// Each key has a lock of its own, so making one value holds up only those who want that value.
pub(in crate::device) struct WeakCache<K, V>(Mutex<HashMap<K, Arc<Mutex<Weak<V>>>>>);

impl<K, V> Default for WeakCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakCache<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut entries = lock(&self.0);
        // Dead entries are dropped instead of growing the table. The room after that keeps such sweeps rare.
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1 || lock(entry).strong_count() > 0);
            let live = entries.len();
            entries.reserve(live);
        }
        let entry = Arc::clone(entries.entry(key).or_default());
        drop(entries);

        let mut entry = lock(&entry);
        if let Some(value) = entry.upgrade() {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        *entry = Arc::downgrade(&value);
        Ok(value)
    }
}

#[test]
fn a_value_is_made_again_only_once_it_is_dropped_and_dead_keys_do_not_pile_up() {
    let cache = WeakCache::default();
    let held = cache.get_or_make(0, || Ok(0)).unwrap();
    for made in 1..1000 {
        assert_eq!(*cache.get_or_make(made.max(10), || Ok(made)).unwrap(), made);
        assert_eq!(cache.get_or_make(0, || Ok(made)).unwrap(), held);
    }
    assert!(lock(&cache.0).len() < 10);
}
