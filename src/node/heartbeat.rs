//! Registers with the ResourceManager, reports to it, and carries out what it answers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Node;
use super::container::{Command, Verdict};
use super::registry::{NODE, Stage};
use super::settings::host_resources;
use super::utilization::HostMeter;
use keddah_model::*;
use keddah_store::Change;
use keddah_wire::{
    ErrorClass, NodeExtensionClient, NodeLink, ResourceTrackerClient, RpcError, RpcResult,
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub struct Heartbeats {
    node: Arc<Node>,
    link: NodeLink,
    /// `None` once the ResourceManager has shown that it lacks our protocol.
    extension: Option<NodeExtensionClient>,
    response_id: i32,
    token_sequence: i64,
    interval: Duration,
    /// After a failed heartbeat, the next reply may be a replay that did not read our request.
    may_be_replay: bool,
    /// The capacity and label that the configuration gave at the last registration.
    registered_as: (Resource, Option<String>),
    meter: HostMeter,
}

enum Next {
    Beat,
    Register,
    ShutDown(String),
}

impl Heartbeats {
    pub fn new(node: Arc<Node>, link: NodeLink) -> Self {
        Self {
            node,
            extension: None,
            link,
            response_id: 0,
            token_sequence: 0,
            interval: DEFAULT_INTERVAL,
            may_be_replay: false,
            registered_as: Default::default(),
            meter: HostMeter::default(),
        }
    }

    /// Returns when the ResourceManager tells the node to shut down, and fails when it refuses the node.
    pub async fn run(&mut self, registered: &watch::Sender<bool>) -> Result<()> {
        let mut settings = self.node.settings.subscribe();
        let (mut next, mut pause) = (Next::Register, FIRST_PAUSE);
        let mut orders: Option<BoxFuture<RpcResult<bool>>> = None;
        loop {
            let outcome = match next {
                Next::Register => self.register().await,
                Next::Beat => self.beat().await,
                Next::ShutDown(why) if *registered.borrow() => {
                    warn!("the ResourceManager told this node to shut down: {why}");
                    return Ok(());
                }
                Next::ShutDown(why) => bail!("the ResourceManager refused this node: {why}"),
            };
            self.node.metrics.heartbeat(outcome.is_ok());
            next = match outcome {
                Ok(next) => next,
                Err(error) if is_refusal(&error) && !*registered.borrow() => {
                    bail!("the ResourceManager refused this node: {error}")
                }
                Err(error) => {
                    if pause == FIRST_PAUSE {
                        warn!("cannot reach the ResourceManager, and will keep trying: {error}");
                    }
                    sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                    next = if self.registered_as == Default::default() {
                        Next::Register
                    } else {
                        Next::Beat
                    };
                    continue;
                }
            };
            pause = FIRST_PAUSE;
            if !matches!(next, Next::Beat) {
                continue;
            }
            registered.send_replace(true);

            // One long poll spans many heartbeats.
            let (extension, id) = (self.extension.clone(), self.node.id.clone());
            let poll = orders.get_or_insert_with(|| match extension {
                Some(extension) => async move { extension.wait_for_orders(&id).await }.boxed(),
                None => std::future::pending().boxed(),
            });
            tokio::select! {
                () = sleep(self.interval) => {}
                () = self.node.heartbeat_now.notified() => {}
                () = self.node.services.report_due() => {}
                _ = settings.changed() => {}
                polled = poll => {
                    orders = None;
                    match polled {
                        Err(error) if error.is_unsupported() => self.extension = None,
                        Err(_) => sleep(FIRST_PAUSE).await,
                        Ok(_) => {}
                    }
                }
            }
            if self.registered_as != self.configured() {
                next = Next::Register;
            }
        }
    }

    fn configured(&self) -> (Resource, Option<String>) {
        let settings = self.node.settings();
        (settings.configured_capacity.clone(), settings.label.clone())
    }

    async fn register(&mut self) -> RpcResult<Next> {
        self.registered_as = Default::default();
        (self.response_id, self.may_be_replay) = (0, false);
        self.extension = Some(NodeExtensionClient(self.link.channel.clone()));
        let (resource, label) = self.configured();
        let status = self.status();
        let request = {
            let mut registry = self.node.registry();
            let unacknowledged =
                registry.containers.values().filter(|entry| !entry.record.acknowledged);
            let containers: Vec<_> =
                unacknowledged.map(|entry| entry.record.for_registration()).collect();
            // Not every ResourceManager passes on the completions in a registration.
            registry.reporting.extend(containers.iter().map(|container| container.id));
            let running = registry
                .applications
                .values()
                .filter(|application| application.stage == Stage::Running);
            RegisterNode {
                node: self.node.id.clone(),
                http_port: self.node.http_port,
                resource: resource.clone(),
                version: HADOOP_VERSION.to_owned(),
                containers,
                running_applications: running.map(|application| application.id).collect(),
                labels: label.clone().map(|label| vec![label]),
                physical_resource: host_resources().ok(),
                log_reports: self.node.services.recent_log_reports(),
                status: Some(NodeStatus { containers: Vec::new(), ..status }),
            }
        };
        let reply = self.link.register_node(&request).await?;
        if reply.action == NodeAction::Shutdown {
            return Ok(Next::ShutDown(reply.diagnostics));
        }
        if label.is_some() && !reply.labels_accepted {
            warn!("the ResourceManager did not accept this node's label. {}", reply.diagnostics);
        }
        self.take_keys(reply.container_key, reply.nm_key, Some(reply.rm_identifier));
        self.take_capacity(reply.resource.unwrap_or(resource.clone())).await;
        info!("registered as {} with {}", self.node.id, self.node.settings().capacity);
        self.registered_as = (resource, label);
        self.node.heartbeat_now.notify_one();
        Ok(Next::Beat)
    }

    fn status(&mut self) -> NodeStatus {
        let registry = self.node.registry();
        let entries = |ids: &std::collections::BTreeSet<ContainerId>| {
            ids.iter().filter_map(|id| registry.containers.get(id)).collect::<Vec<_>>()
        };
        let increased = entries(&registry.increased)
            .into_iter()
            .map(|entry| &entry.record.token)
            .map(|token| Container {
                id: token.container,
                node: self.node.id.clone(),
                node_http_address: self.node.http_address(),
                resource: token.resource.clone(),
                priority: token.priority,
                token: None,
                execution_type: token.execution_type,
                allocation_request_id: token.allocation_request_id,
                version: token.version,
            });
        let reported = entries(&registry.reporting);
        let live = reported.iter().filter(|entry| !entry.record.is_done());
        NodeStatus {
            node: self.node.id.clone(),
            response_id: self.response_id,
            containers: reported.iter().map(|entry| entry.record.status()).collect(),
            health: self.node.health.report(),
            keep_alive_applications: Vec::new(),
            containers_utilization: super::utilization::of_containers(
                live.map(|entry| &entry.samples),
            ),
            node_utilization: self.meter.read(),
            increased_containers: increased.collect(),
        }
    }

    async fn beat(&mut self) -> RpcResult<Next> {
        let status = self.status();
        let completed: Vec<_> = status
            .containers
            .iter()
            .filter(|status| status.state == ContainerState::Complete)
            .map(|status| status.id)
            .collect();
        self.report_usage(&completed).await?;
        let request = {
            let registry = self.node.registry();
            Heartbeat {
                status,
                container_key_id: registry.keys.container.current_id(),
                nm_key_id: registry.keys.nm.current_id(),
                labels: None,
                log_reports: self.node.services.log_reports(),
                token_sequence: self.token_sequence,
            }
        };
        let was_read = !std::mem::replace(&mut self.may_be_replay, true);
        let reply = self.link.heartbeat(&request).await?;
        self.may_be_replay = false;
        match reply.action {
            NodeAction::Shutdown => return Ok(Next::ShutDown(reply.diagnostics)),
            NodeAction::Resync => return Ok(Next::Register),
            NodeAction::Normal => {}
        }
        if was_read {
            let mut registry = self.node.registry();
            completed.iter().for_each(|id| _ = registry.reporting.remove(id));
            request
                .status
                .increased_containers
                .iter()
                .for_each(|container| _ = registry.increased.remove(&container.id));
            drop(registry);
            self.node.services.reports_delivered(&request.log_reports);
            self.node.changes.send_replace(());
        } else {
            self.node.heartbeat_now.notify_one();
        }
        self.obey(reply).await;
        Ok(Next::Beat)
    }

    async fn report_usage(&mut self, completed: &[ContainerId]) -> RpcResult<()> {
        let Some(extension) = self.extension.as_ref().filter(|_| !completed.is_empty()) else {
            return Ok(());
        };
        let usage = |id: &ContainerId| {
            Some((*id, self.node.registry().containers.get(id)?.record.life.usage.clone()))
        };
        let report = UsageReport {
            node: self.node.id.clone(),
            containers: completed.iter().filter_map(usage).collect(),
        };
        match extension.report_usage(&report).await {
            Err(error) if error.is_passing() => return Err(error),
            Err(error) if error.is_unsupported() => self.extension = None,
            // Figures are no reason to hold back an exit code.
            _ => {}
        }
        Ok(())
    }

    async fn obey(&mut self, reply: HeartbeatReply) {
        (self.response_id, self.token_sequence) = (reply.response_id, reply.token_sequence);
        self.interval = u64::try_from(reply.next_interval_ms)
            .ok()
            .filter(|ms| *ms > 0)
            .map_or(DEFAULT_INTERVAL, Duration::from_millis);
        self.take_keys(reply.container_key, reply.nm_key, None);
        let node = &self.node;
        node.acknowledge(reply.containers_to_forget);
        let killed = Verdict::new(ExitCode::KILLED_BY_RM, "Container Killed by ResourceManager");
        let signals = reply
            .containers_to_signal
            .iter()
            .map(|signal| (signal.container, Command::Signal(signal.command)));
        for (id, command) in signals.chain(
            reply.containers_to_clean_up.iter().map(|id| (*id, Command::Stop(killed.clone()))),
        ) {
            if let Some(entry) = node.registry().containers.get(&id) {
                entry.send(command);
            }
        }
        for token in
            reply.containers_to_update.iter().filter_map(|container| container.token.as_ref())
        {
            if let Err(error) = node.verify(token).and_then(|token| node.resize(token)) {
                warn!("cannot apply the ResourceManager's update: {error}");
            }
        }
        reply.applications_to_clean_up.into_iter().for_each(|id| node.end_application(id));
        if let Some(capacity) = reply.resource {
            self.take_capacity(capacity).await;
        }
    }

    fn take_keys(
        &self,
        container: Option<MasterKey>,
        nm: Option<MasterKey>,
        rm_identifier: Option<i64>,
    ) {
        if container.is_some() || nm.is_some() || rm_identifier.is_some() {
            let keys = &mut self.node.registry().keys;
            keys.container.roll(container);
            keys.nm.roll(nm);
            keys.rm_identifier = rm_identifier.unwrap_or(keys.rm_identifier);
            let _ = self.node.persist([Change::put(NODE, "keys", keys)]);
        }
    }

    /// A ResourceManager may overrule the configuration, as it does while it decommissions a node.
    async fn take_capacity(&self, capacity: Resource) {
        let differs = self.node.settings().capacity != capacity && capacity.memory_mb > 0;
        if differs {
            self.node.settings.send_modify(|settings| Arc::make_mut(settings).capacity = capacity);
            if let Err(error) = self.node.cap_containers().await {
                warn!("cannot apply the node's new capacity yet: {error:#}");
            }
        }
    }

    /// The last word of a node that has ended its containers.
    pub async fn leave(&mut self) -> RpcResult<()> {
        while matches!(self.beat().await?, Next::Beat) && !self.node.registry().reporting.is_empty()
        {
        }
        ResourceTrackerClient(self.link.channel.clone()).unregister_node(&self.node.id).await
    }
}

fn is_refusal(error: &RpcError) -> bool {
    matches!(error.class, ErrorClass::AccessControl | ErrorClass::InvalidToken | ErrorClass::Sasl)
}
