//! The signing keys that the ResourceManager has given this node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use keddah_model::{AttemptId, MasterKey};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    pub rm_identifier: i64,
    pub container: Rolling,
    pub nm: Rolling,
    /// The NM key of each attempt's last start, so that its old token can still stop what it started.
    pub by_attempt: BTreeMap<AttemptId, MasterKey>,
}

/// The current key, and the one before it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rolling(Vec<MasterKey>);

impl Rolling {
    pub fn roll(&mut self, key: Option<MasterKey>) {
        if let Some(key) = key.filter(|key| self.0.first() != Some(key)) {
            self.0.retain(|held| held.id != key.id);
            self.0.insert(0, key);
            self.0.truncate(2);
        }
    }

    pub fn current_id(&self) -> i32 {
        self.0.first().map_or(0, |key| key.id)
    }

    pub fn in_force(&self) -> &[MasterKey] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_key_does_not_push_out_the_previous_one() {
        let mut keys = Rolling::default();
        [1, 2, -3, -3].into_iter().for_each(|id| keys.roll(Some(MasterKey { id, bytes: vec![] })));
        assert_eq!(keys.in_force().iter().map(|key| key.id).collect::<Vec<_>>(), [-3, 2]);
    }
}
