//! The core's records in the node's database.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use keddah_config::Config;
use keddah_config::keys::node::STATE_DIR;
use keddah_executor_protocol::layout::NODE_STATE;
use keddah_store::{Change, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::core::{ApplicationRecord, Record, Saved, Write};

/// The version of the core's records, of the cache's and of the auxiliary services'.
pub const FORMAT: u32 = 1;

const CONTAINER: &str = "container";
const CONTEXT: &str = "context";
const SPENT: &str = "spent";
const APPLICATION: &str = "application";
const NODE: &str = "node";

pub fn state_dir(config: &Config, local_dirs: &[PathBuf]) -> Result<PathBuf> {
    let beside_the_cache = || local_dirs.first().map(|first| first.join(NODE_STATE));
    config.get(&STATE_DIR)?.or_else(beside_the_cache).context("the node has no local directory")
}

/// What makes this the same node, on the same boot, as last time.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub port: u16,
    pub http_port: u16,
    pub boot_id: String,
}

impl Identity {
    pub fn load(store: &Store) -> Result<Self, StoreError> {
        Ok(store.get(NODE, "identity")?.unwrap_or_default())
    }

    pub fn saved(&self) -> Change {
        Change::put(NODE, "identity", self)
    }
}

pub fn change(write: &Write) -> Change {
    fn keyed(kind: &'static str, key: impl ToString, record: Option<impl Serialize>) -> Change {
        match record {
            Some(record) => Change::put(kind, key, &record),
            None => Change::delete(kind, key),
        }
    }
    match write {
        Write::Container(id, record) => keyed(CONTAINER, id, record.as_deref()),
        Write::Context(id, context) => keyed(CONTEXT, id, context.as_deref()),
        Write::Spent(id, expires_at) => keyed(SPENT, id, expires_at.map(|at| (id, at))),
        Write::Application(id, record) => keyed(APPLICATION, id, record.as_ref()),
        Write::Keys(keys) => Change::put(NODE, "keys", keys),
    }
}

pub fn load(store: &Store) -> Result<Saved, StoreError> {
    let applications = store.all::<ApplicationRecord>(APPLICATION)?.into_iter();
    let containers = store.all::<Record>(CONTAINER)?.into_iter();
    let contexts = store.all_by_key(CONTEXT)?.into_iter();
    let saved = Saved {
        keys: store.get(NODE, "keys")?.unwrap_or_default(),
        applications: applications.map(|record| (record.id, record)).collect(),
        spent: store.all(SPENT)?.into_iter().collect(),
        containers: containers.map(|record| (record.token.container, record)).collect(),
        contexts: contexts.filter_map(|(id, it)| Some((id.parse().ok()?, Arc::new(it)))).collect(),
    };
    // An empty command would run in its place, and succeed.
    match saved.containers.iter().find(|(id, it)| !it.is_done() && !saved.contexts.contains_key(id))
    {
        Some((id, _)) => Err(store.damaged(format!("the launch context of {id} is missing"))),
        None => Ok(saved),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A record of each kind as the first release wrote it.
    fn format_1() -> [(&'static str, &'static str, Value); 5] {
        let (id, key) = ("container_17_0002_01_000002", json!({"id": -9, "bytes": [1, 2]}));
        let retry = json!({"policy": "NEVER", "max_retries": null, "interval_ms": 1000, "validity_ms": null});
        let token = json!({
            "container": id, "node_address": "node:1", "user": "ann", "expires_at": 9, "key_id": -9,
            "resource": {"memory_mb": 256, "vcores": 1}, "rm_identifier": 17, "priority": 0,
            "created_at": 1, "log_aggregation": null, "label": "", "container_type": "TASK",
            "execution_type": "GUARANTEED", "version": 0, "allocation_request_id": 0, "allocation_tags": [],
        });
        let life = json!({
            "phase": "running", "stop": {"code": -105, "diagnostics": "asked"}, "verdict": null,
            "usage": {"peak_memory_bytes": 3, "cpu_seconds": null, "throttled_seconds": null, "limits_hit": []},
            "retry": retry, "failures": [], "accepted_at": 2, "started_at": 3, "finished_at": null,
        });
        let container = json!({
            "token": token, "view_acl": null, "life": life, "acknowledged": false,
            "site": {"local_dir": "/local", "log_dir": "/logs"}, "links": {"f": "/local/filecache/1/f"},
        });
        let context = json!({
            "resources": {}, "credentials": [72], "service_data": {}, "environment": {"A": "b"},
            "commands": ["true"], "view_acl": null, "modify_acl": null, "retry": retry,
        });
        let stage = json!({"ended": {"at": 4, "has_directories": false, "has_logs": true}});
        let application = json!({"id": "application_17_0001", "user": "ann", "stage": stage, "tokens_expire_at": 9});
        let keys = json!({
            "rm_identifier": 17, "container": [key], "nm": [key], "by_attempt": {"appattempt_17_0002_000001": key},
        });
        [
            (CONTAINER, id, container),
            (CONTEXT, id, context),
            (SPENT, "container_17_0002_01_000001", json!(["container_17_0002_01_000001", 9])),
            (APPLICATION, "application_17_0001", application),
            (NODE, "keys", keys),
        ]
    }

    fn store_of(records: &[(&'static str, &str, Value)]) -> Store {
        let store = Store::in_memory().unwrap();
        store
            .apply(records.iter().map(|(kind, key, record)| Change::put(kind, key, record)))
            .unwrap();
        store
    }

    #[test]
    fn format_1_is_read_whole_and_written_the_same() {
        let Saved { containers, contexts, spent, applications, keys } =
            load(&store_of(&format_1())).unwrap();
        let writes =
            (containers.into_iter().map(|(id, it)| Write::Container(id, Some(Box::new(it)))))
                .chain(contexts.into_iter().map(|(id, it)| Write::Context(id, Some(it))))
                .chain(spent.into_iter().map(|(id, it)| Write::Spent(id, Some(it))))
                .chain(applications.into_iter().map(|(id, it)| Write::Application(id, Some(it))))
                .chain([Write::Keys(keys)]);
        let copy = store_of(&[]);
        copy.apply(writes.map(|write| change(&write))).unwrap();
        for (kind, key, record) in format_1() {
            assert_eq!(copy.get(kind, key).unwrap(), Some(record));
        }
    }

    #[test]
    fn a_live_container_without_its_context_is_damage() {
        let refusal = load(&store_of(&format_1()[..1])).err().unwrap().to_string();
        assert!(refusal.contains("the launch context of container_17_0002_01_000002 is missing"));
    }
}
