//! Everything that the node knows of its containers and applications, and how it is stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::container::{Command, Record, Samples};
use super::keys::Keys;
use crate::model::{ApplicationId, ContainerId, Millis};

/// The version of the records below, of the cache's and of the auxiliary services'.
pub const STATE_FORMAT: u32 = 1;

/// Kinds of stored record.
pub const CONTAINER: &str = "container";
/// Apart from the container's record, because it is large and holds secrets that should go when it ends.
pub const CONTEXT: &str = "context";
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
            attempt: crate::model::AttemptId { application: id, attempt: i32::MIN },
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

    /// Containers that can be forgotten. Until its token expires, a record is what refuses a replay.
    pub fn expired(&self, now: Millis) -> Vec<ContainerId> {
        let unneeded = |entry: &&Entry| {
            entry.record.acknowledged
                && entry.commands.is_none()
                && entry.record.token.expires_at < now
        };
        let mut unneeded: Vec<&Record> =
            self.containers.values().filter(unneeded).map(|entry| &entry.record).collect();
        unneeded.sort_by_key(|record| std::cmp::Reverse(record.life.finished_at));
        let ids = unneeded.iter().map(|record| record.token.container).enumerate();
        ids.filter(|(rank, id)| {
            *rank >= HISTORY || !self.applications.contains_key(&id.application())
        })
        .map(|(_, id)| id)
        .collect()
    }
}
