use std::collections::{BTreeMap, BTreeSet};

use crate::Moment;

/// The deadlines of a pure core, at most one for each key.
pub struct Timers<K> {
    by_key: BTreeMap<K, Moment>,
    by_time: BTreeSet<(Moment, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    pub fn set(&mut self, key: K, due: Moment) {
        self.cancel(&key);
        if due != Moment::NEVER {
            self.by_time.insert((due, key.clone()));
            self.by_key.insert(key, due);
        }
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some(due) = self.by_key.remove(key) {
            self.by_time.remove(&(due, key.clone()));
        }
    }

    pub fn is_set(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<K> {
        let (_, key) = self.by_time.first().filter(|(due, _)| *due <= now)?.clone();
        self.cancel(&key);
        Some(key)
    }
}
