//! The state's disk, and the writer in front of it.

use std::collections::{BTreeMap, VecDeque};

use crate::core::{Batch, Saved, Write};

#[derive(Default)]
pub struct Disk {
    /// What a crash of the node leaves, of which a power cut leaves only the beginning.
    written: Vec<Vec<Write>>,
    /// How much of that a power cut is sure to leave.
    flushed: usize,
    pub pending: VecDeque<(Batch, Vec<Write>)>,
}

impl Disk {
    /// Stores the first `count` pending batches, and returns the number of the last.
    pub fn store(&mut self, count: usize) -> Batch {
        let (batches, writes): (Vec<_>, Vec<_>) = self.pending.drain(..count).unzip();
        self.written.extend(writes);
        batches.last().copied().unwrap_or(0)
    }

    pub fn cut_power(&mut self, lost: usize) {
        self.written.truncate(self.written.len().saturating_sub(lost).max(self.flushed));
        self.flushed = self.written.len();
    }

    pub fn load(&self) -> Saved {
        fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        let mut saved = Saved::default();
        for write in self.written.iter().flatten().cloned() {
            match write {
                Write::Container(id, record) => {
                    put(&mut saved.containers, id, record.map(|it| *it))
                }
                Write::Context(id, context) => put(&mut saved.contexts, id, context),
                Write::Spent(id, expires_at) => put(&mut saved.spent, id, expires_at),
                Write::Application(id, record) => put(&mut saved.applications, id, record),
                Write::Keys(keys) => saved.keys = keys,
            }
        }
        saved
    }
}
