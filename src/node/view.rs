//! What the node's HTTP port may show.

use keddah_executor_protocol::Enforcement;
use tokio::sync::watch;

use super::Node;
use super::container::{Phase, Record};
use crate::web::{NodeContainer, NodeInfo, NodeView, Sample};
use keddah_model::{CacheEntry, ContainerId, MasterKey};

pub fn describe_enforcement(enforcement: Enforcement) -> &'static str {
    match enforcement {
        Enforcement::V2 => "cgroup v2",
        Enforcement::V1 => "cgroup v1",
        Enforcement::Poll => "polling",
    }
}

fn show(record: &Record) -> NodeContainer {
    let life = &record.life;
    let phase = match life.phase {
        Phase::Done => "DONE",
        _ if life.stop.is_some() => "KILLING",
        Phase::Localizing => "LOCALIZING",
        Phase::Launching => "SCHEDULED",
        Phase::Running => "RUNNING",
        Phase::AwaitingRetry { .. } => "RELAUNCHING",
    };
    NodeContainer {
        status: record.status(),
        phase,
        user: record.token.user.clone(),
        view_acl: record.view_acl.clone(),
        usage: life.usage.clone(),
        accepted_at: life.accepted_at,
        started_at: life.started_at,
        finished_at: life.finished_at,
        log_dir: record.log_dir(),
    }
}

impl NodeView for Node {
    fn info(&self) -> NodeInfo {
        let settings = self.settings();
        NodeInfo {
            id: self.id.clone(),
            http_address: self.http_address(),
            started_at: self.started_at,
            capacity: settings.capacity.clone(),
            health: self.health.report(),
            pmem_checked: settings.pmem_checked,
            vmem_checked: settings.vmem_checked,
            vmem_ratio: settings.vmem_ratio,
            enforcement: describe_enforcement(self.executor.facts.enforcement).to_owned(),
            isolation_profile: settings.profile.to_string(),
        }
    }

    fn containers(&self) -> Vec<NodeContainer> {
        self.registry().containers.values().map(|entry| show(&entry.record)).collect()
    }

    fn container(&self, id: ContainerId) -> Option<NodeContainer> {
        self.registry().containers.get(&id).map(|entry| show(&entry.record))
    }

    fn samples(&self, id: ContainerId) -> Vec<Sample> {
        self.registry().containers.get(&id).map(|entry| entry.samples.history()).unwrap_or_default()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn log_token_keys(&self) -> Vec<MasterKey> {
        self.registry().keys.nm.in_force().to_vec()
    }

    fn trusts_network(&self) -> bool {
        self.trusts_network
    }

    fn cache_entries(&self) -> Vec<CacheEntry> {
        self.cache.list()
    }

    fn metrics(&self) -> String {
        super::metrics::render(self)
    }
}
