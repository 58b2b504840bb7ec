//! Stores the core's writes on a thread of its own, many to a flush.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::cluster::records::*;
use crate::store::{Change, Durability, Store, StoreError};

const FORMAT: u32 = 1;
const RETRY_TIME: Duration = Duration::from_secs(1);

const CLUSTER: &str = "cluster";
const APPLICATION: &str = "application";
const LAUNCH: &str = "launch";
const CONTAINER: &str = "container";
const NODE: &str = "node";
const USER_TOKEN: &str = "user-token";

#[derive(Clone, Default)]
pub struct Progress {
    /// How many batches are safe.
    pub stored: u64,
    /// Why the next is not.
    pub failure: Option<String>,
}

pub struct Journal {
    batches: Sender<Vec<Write>>,
    appended: u64,
    pub progress: watch::Receiver<Progress>,
}

fn address(write: &Write) -> (&'static str, String) {
    match write {
        Write::Cluster(_) => (CLUSTER, String::new()),
        Write::Application(id, _) => (APPLICATION, id.to_string()),
        Write::Launch(id, _) => (LAUNCH, id.to_string()),
        Write::Container(id, _) => (CONTAINER, id.to_string()),
        Write::Node(id, _) => (NODE, id.to_string()),
        Write::UserToken(id, _) => (USER_TOKEN, id.to_string()),
    }
}

fn change(kind: &'static str, key: &str, write: &Write) -> Change {
    fn put_or_delete(kind: &'static str, key: &str, record: &Option<impl Serialize>) -> Change {
        record
            .as_ref()
            .map_or_else(|| Change::delete(kind, key), |record| Change::put(kind, key, record))
    }
    match write {
        Write::Cluster(record) => Change::put(kind, key, record),
        Write::Application(_, record) => put_or_delete(kind, key, record),
        Write::Launch(_, record) => put_or_delete(kind, key, record),
        Write::Container(_, record) => put_or_delete(kind, key, record),
        Write::Node(_, record) => put_or_delete(kind, key, record),
        Write::UserToken(_, record) => put_or_delete(kind, key, record),
    }
}

fn load(store: &Store) -> Result<Saved, StoreError> {
    fn by_key<K: Ord, T: DeserializeOwned>(
        store: &Store,
        kind: &str,
        key: fn(&T) -> K,
    ) -> Result<BTreeMap<K, T>, StoreError> {
        Ok(store.all(kind)?.into_iter().map(|record| (key(&record), record)).collect())
    }
    Ok(Saved {
        cluster: store.get(CLUSTER, "")?,
        applications: by_key(store, APPLICATION, |it: &ApplicationRecord| it.submission.id)?,
        launches: by_key(store, LAUNCH, |it: &LaunchRecord| it.application)?,
        containers: by_key(store, CONTAINER, |it: &ContainerRecord| it.id)?,
        nodes: by_key(store, NODE, |it: &NodeRecord| it.id.clone())?,
        user_tokens: by_key(store, USER_TOKEN, |it: &UserTokenRecord| it.id)?,
    })
}

impl Journal {
    /// Holds the directory against other ResourceManagers for as long as it lives.
    pub fn open(directory: &Path) -> anyhow::Result<(Self, Saved)> {
        let name = directory.display();
        let lock = super::make_private_directory(directory).and_then(|()| File::open(directory));
        let lock = lock.with_context(|| format!("cannot use the state directory {name}"))?;
        lock.try_lock().with_context(|| {
            format!("another ResourceManager is using the state directory {name}")
        })?;
        let store = Store::open(&directory.join("resourcemanager.db"), FORMAT, Durability::Power)?;
        let saved = load(&store)?;
        let (batches, received) = channel();
        let (report, progress) = watch::channel(Progress::default());
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            write_all(&store, &received, &report);
            drop((store, lock));
        })?;
        Ok((Self { batches, appended: 0, progress }, saved))
    }

    /// Returns the number that [`Progress::stored`] reaches once all so far is safe.
    pub fn append(&mut self, writes: Vec<Write>) -> u64 {
        if !writes.is_empty() {
            self.appended += 1;
            self.batches.send(writes).ok();
        }
        self.appended
    }
}

fn write_all(store: &Store, batches: &Receiver<Vec<Write>>, report: &watch::Sender<Progress>) {
    use std::sync::mpsc::RecvTimeoutError::Disconnected;
    // Only the last write to each record matters, which also bounds this while the disk is full.
    let mut pending = BTreeMap::new();
    let mut received = 0;
    loop {
        let first =
            match batches.recv_timeout(if pending.is_empty() { Duration::MAX } else { RETRY_TIME })
            {
                Err(Disconnected) => return,
                first => first.ok(),
            };
        for batch in first.into_iter().chain(batches.try_iter()) {
            pending.extend(batch.into_iter().map(|write| (address(&write), write)));
            received += 1;
        }
        match store.apply(pending.iter().map(|((kind, key), write)| change(kind, key, write))) {
            Ok(()) => {
                pending.clear();
                report.send_replace(Progress { stored: received, failure: None });
            }
            Err(error) => report.send_modify(|progress| {
                if progress.failure.replace(error.to_string()).is_none() {
                    tracing::error!("{error}; nothing starts or ends until it can be written");
                }
            }),
        }
    }
}
