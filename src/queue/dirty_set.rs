//! What has changed since an index was last brought up to date. An index that nobody uses so costs nothing.

use std::hash::Hash;

use foldhash::HashSet;
use parking_lot::Mutex;

/// Past this many, it is as well to start over.
const MOST: usize = 100_000;

/// At first, everything is stale.
pub struct DirtySet<K>(Mutex<Option<HashSet<K>>>);

impl<K> Default for DirtySet<K> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<K: Hash + Eq> DirtySet<K> {
    pub fn mark(&self, key: impl FnOnce() -> K) {
        self.0.lock().take_if(|stale| stale.insert(key()) && stale.len() > MOST);
    }

    pub fn mark_all(&self) {
        *self.0.lock() = None;
    }

    /// What is stale, or `None` for everything. Nothing is from then on.
    pub fn take(&self) -> Option<HashSet<K>> {
        self.0.lock().replace(HashSet::default())
    }
}
