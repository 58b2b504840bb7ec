//! What the node's tasks share, and the few changes that several of them make.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use keddah_executor_protocol::{Profile, Request};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::cache::Cache;
use super::container::Record;
use super::executor::Executor;
use super::health::Health;
use super::metrics::Metrics;
use super::registry::{CONTAINER, CONTEXT, NODE, Registry};
use super::services::Services;
use super::settings::Settings;
use crate::web::Sample;
use keddah_model::{ContainerId, ContainerUsage, MIB, Millis, NodeId};
use keddah_store::{Change, Store, StoreError};

pub struct Node {
    pub id: NodeId,
    pub http_port: u16,
    pub started_at: Millis,
    pub trusts_network: bool,
    pub settings: watch::Sender<Arc<Settings>>,
    pub executor: Arc<Executor>,
    pub cache: Cache,
    pub services: Services,
    pub health: Health,
    pub metrics: Metrics,
    pub store: Store,
    pub registry: Mutex<Registry>,
    /// Ticks whenever a container is accepted, starts, ends or has been cleaned up.
    pub changes: watch::Sender<()>,
    pub heartbeat_now: Notify,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
}

impl Node {
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn http_address(&self) -> String {
        format!("{}:{}", self.id.host, self.http_port)
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Any task may be dropped at any point, just as by a crash; recovery resumes it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// A node that cannot store its state says so in its health, and carries on from memory.
    pub fn persist(&self, changes: impl IntoIterator<Item = Change>) -> Result<(), StoreError> {
        self.store
            .apply(changes)
            .inspect_err(|error| self.health.set_fault("state", Some(error.to_string())))
    }

    /// After a failure, catches the store up with memory.
    pub fn probe_store(&self) {
        if self.health.has_fault("state") {
            let registry = self.registry();
            let records = registry
                .containers
                .iter()
                .map(|(id, entry)| Change::put(CONTAINER, id, &entry.record));
            if self.persist(records.chain([Change::put(NODE, "keys", &registry.keys)])).is_ok() {
                self.health.set_fault("state", None);
            }
        }
    }

    /// Stores a driver's record and shows it to everyone else.
    pub fn publish(&self, record: &Record) {
        let id = record.token.container;
        let verdict = record.life.verdict.as_ref().filter(|_| record.is_done());
        if let Some(verdict) = verdict {
            self.services.container_finished(id, verdict.code);
            self.metrics.completed(verdict.code);
        }
        let _ = self.persist(
            [Change::put(CONTAINER, id, record)]
                .into_iter()
                .chain(verdict.map(|_| Change::delete(CONTEXT, id))),
        );
        if let Some(entry) = self.registry().containers.get_mut(&id) {
            entry.record = record.clone();
        }
        self.changes.send_replace(());
        if verdict.is_some() {
            self.heartbeat_now.notify_one();
        }
    }

    pub fn driver_ended(&self, id: ContainerId) {
        if let Some(entry) = self.registry().containers.get_mut(&id) {
            entry.commands = None;
        }
        self.changes.send_replace(());
    }

    pub fn add_sample(&self, id: ContainerId, sample: Sample, usage: &ContainerUsage) {
        if let Some(entry) = self.registry().containers.get_mut(&id) {
            entry.samples.push(sample);
            entry.record.life.usage = usage.clone();
        }
    }

    pub async fn wait_until(&self, condition: impl Fn(&Registry) -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition(&self.registry()) && changes.changed().await.is_ok() {}
    }

    /// A lowered capacity takes effect only as containers end, so that a reload kills none.
    pub async fn cap_containers(&self) -> Result<()> {
        let settings = self.settings();
        let memory_mb = settings.capacity.memory_mb.max(self.registry().allocated_mb());
        let cap = Request::Cap {
            memory_bytes: memory_mb.saturating_mul(MIB),
            millicores: settings.node_millicores(),
        };
        self.executor.ask(&cap).await.map(drop)
    }

    pub fn hides_from_containers(&self, path: &Path) -> bool {
        let private = ["/tmp", "/var/tmp"].iter().any(|private| path.starts_with(private));
        self.settings().profile > Profile::Basic
            && private
            && !self.executor.facts.shared_paths.iter().any(|shared| path.starts_with(shared))
    }
}
