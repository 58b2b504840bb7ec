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
