//! Everything that the node knows of its containers and applications, and how it is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::container::{Command, Record, Samples};
use super::keys::Keys;
use keddah_model::{ApplicationId, ContainerId, Millis};
use keddah_store::Change;

/// The version of the records below, of the cache's and of the auxiliary services'.
pub const STATE_FORMAT: u32 = 1;

/// Kinds of stored record.
pub const CONTAINER: &str = "container";
/// Apart from the container's record, because it is large and holds secrets that should go when it ends.
pub const CONTEXT: &str = "context";
/// All that stays of a container that has left the history while its token could still be replayed.
pub const SPENT: &str = "spent";
pub const APPLICATION: &str = "application";
pub const NODE: &str = "node";

/// Finished containers kept for pages and logs, once no peer needs them.
const HISTORY: usize = 10_000;

pub struct Entry {
    pub record: Record,
    /// Present until the driver has cleaned up.
    pub commands: Option<mpsc::UnboundedSender<Command>>,
    pub samples: Samples,
}

impl Entry {
    pub fn send(&self, command: Command) {
        if let Some(commands) = &self.commands {
            let _ = commands.send(command);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub id: ApplicationId,
    pub user: String,
    pub stage: Stage,
    /// Until then, the record of an ended application is what refuses its containers' tokens.
    pub tokens_expire_at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Running,
    /// Its containers are being stopped and its logs uploaded.
    Ending,
    Ended {
        at: Millis,
        has_directories: bool,
        has_logs: bool,
    },
}

#[derive(Default)]
pub struct Registry {
    pub keys: Keys,
    pub containers: BTreeMap<ContainerId, Entry>,
    /// What heartbeats carry: the live containers, and the finished ones that may not have been delivered.
    pub reporting: BTreeSet<ContainerId>,
    /// Resized since the last heartbeat that was delivered.
    pub increased: BTreeSet<ContainerId>,
    /// The acknowledged containers, oldest first.
    pub history: VecDeque<ContainerId>,
    /// With the time at which each one's token expires.
    pub spent: BTreeMap<ContainerId, Millis>,
    pub applications: BTreeMap<ApplicationId, Application>,
    /// Set when the node is ending everything, and takes no more.
    pub closing: bool,
}

impl Registry {
    pub fn live(&self) -> impl Iterator<Item = &Entry> {
        self.reporting
            .iter()
            .filter_map(|id| self.containers.get(id))
            .filter(|entry| !entry.record.is_done())
    }

    pub fn of_application(&self, id: ApplicationId) -> impl Iterator<Item = &Entry> {
        let first = ContainerId {
            attempt: keddah_model::AttemptId { application: id, attempt: i32::MIN },
            id: i64::MIN,
        };
        self.containers
            .range(first..)
            .map(|(_, entry)| entry)
            .take_while(move |entry| entry.record.token.container.application() == id)
    }

    pub fn allocated_mb(&self) -> u64 {
        self.live().map(|entry| entry.record.token.resource.memory_mb).fold(0, u64::saturating_add)
    }

    fn is_running(&self, application: ApplicationId) -> bool {
        self.applications.get(&application).is_some_and(|known| known.stage == Stage::Running)
    }

    /// Forgets the oldest containers beyond [`HISTORY`].
    pub fn trim_history(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in HISTORY..self.history.len() {
            let Some(id) = self.history.pop_front() else { break };
            if self.containers.get(&id).is_some_and(|entry| entry.commands.is_some()) {
                self.history.push_back(id);
            } else if let Some(entry) = self.containers.remove(&id) {
                self.reporting.remove(&id);
                changes.push(Change::delete(CONTAINER, id));
                if self.is_running(id.application()) {
                    let expires_at = entry.record.token.expires_at;
                    self.spent.insert(id, expires_at);
                    changes.push(Change::put(SPENT, id, &(id, expires_at)));
                }
            }
        }
        changes
    }

    /// Forgets what no peer, page or replay can ask about any more.
    pub fn sweep(&mut self, now: Millis) -> Vec<Change> {
        let mut changes = Vec::new();
        for (id, expires_at) in std::mem::take(&mut self.spent) {
            match expires_at >= now && self.is_running(id.application()) {
                true => _ = self.spent.insert(id, expires_at),
                false => changes.push(Change::delete(SPENT, id)),
            }
        }
        for id in std::mem::take(&mut self.history) {
            if self.applications.contains_key(&id.application()) {
                self.history.push_back(id);
            } else {
                self.containers.remove(&id);
                self.reporting.remove(&id);
                changes.push(Change::delete(CONTAINER, id));
            }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::Life;
    use keddah_model::{AttemptId, ContainerTokenId};
    use keddah_wire::protobuf::Writer;
    use keddah_wire::tokens;

    const ID: ApplicationId = ApplicationId { cluster_timestamp: 17, id: 1 };

    fn container(sequence: usize) -> ContainerId {
        ContainerId::new(AttemptId { application: ID, attempt: 1 }, 0, sequence as i64)
    }

    /// Container `n` has a token that expires at `n`.
    fn with_finished(count: usize) -> Registry {
        let mut registry = Registry::default();
        let (user, stage) = (String::new(), Stage::Running);
        registry.applications.insert(ID, Application { id: ID, user, stage, tokens_expire_at: 0 });
        for sequence in 0..count {
            let (container, expires_at) = (container(sequence), sequence as Millis);
            let mut identifier = Writer::default();
            identifier.put(1, &container);
            let token =
                ContainerTokenId { expires_at, ..tokens::parse(&identifier.into_bytes()).unwrap() };
            let record = Record::new(token, None, Life::new(Default::default(), 0));
            registry
                .containers
                .insert(container, Entry { record, commands: None, samples: Samples::default() });
            registry.history.push_back(container);
            registry.trim_history();
        }
        registry
    }

    #[test]
    fn a_container_that_leaves_the_history_is_known_until_its_token_expires() {
        let mut registry = with_finished(HISTORY + 3);
        assert_eq!(registry.containers.len(), HISTORY);
        assert_eq!(Vec::from_iter(registry.spent.keys().copied()), [0, 1, 2].map(container));
        registry.sweep(2);
        assert_eq!(Vec::from_iter(registry.spent.keys().copied()), [container(2)]);
    }

    #[test]
    fn nothing_outlives_its_application() {
        let mut registry = with_finished(HISTORY + 3);
        registry.applications.clear();
        assert_eq!(registry.sweep(0).len(), HISTORY + 3);
        assert!(
            registry.containers.is_empty()
                && registry.spent.is_empty()
                && registry.history.is_empty()
        );
    }
}
