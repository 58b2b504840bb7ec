//! Starts the node's parts in order, reloads them, and stops them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::BoxFuture;
use keddah_executor_protocol::NodeFacts;
use keddah_executor_protocol::layout::NODE_STATE;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::cache::{Cache, StagedFiles};
use super::container::{Command, Verdict};
use super::executor::{Executor, Hosting};
use super::health::{self, Health};
use super::heartbeat::Heartbeats;
use super::management::Management;
use super::recovery::{Identity, recover};
use super::registry::{STATE_FORMAT, Stage};
use super::services::Services;
use super::settings::Settings;
use super::{Node, describe_enforcement};
use crate::web;
use keddah_config::keys::addresses::{NM_ADDRESS, NM_WEB_ADDRESS};
use keddah_config::keys::node::{PMEM_CHECK, RECOVERY, RECOVERY_SUPERVISED, STATE_DIR};
use keddah_config::keys::rm::{SECRET_FILE, TRUST_NETWORK};
use keddah_config::{Config, HostPort, RmPort};
use keddah_model::{ExitCode, NodeId, StagedRead, now_millis};
use keddah_store::{Durability, Store};
use keddah_wire::{
    ClusterSecret, LocalUser, NodeExtensionClient, NodeLink, RpcResult, Server, Service,
};

/// How long a stop waits for each thing that may hang: containers, uploads, the ResourceManager.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

pub struct NodeManager {
    node: Arc<Node>,
    hosting: Hosting,
    keeps_containers: bool,
    registered: watch::Receiver<bool>,
    /// Set when the heartbeats end by themselves: by an order to shut down, or with a refusal.
    dismissal: watch::Receiver<Option<Result<(), String>>>,
    leaving: CancellationToken,
    heartbeats: Mutex<Option<JoinHandle<Heartbeats>>>,
}

pub fn state_dir(config: &Config, local_dirs: &[PathBuf]) -> Result<PathBuf> {
    let beside_the_cache = || local_dirs.first().map(|first| first.join(NODE_STATE));
    config.get(&STATE_DIR)?.or_else(beside_the_cache).context("the node has no local directory")
}

impl NodeManager {
    /// Returns once the node has recovered its containers. It registers when the ResourceManager answers.
    pub async fn start(config: &Config, executor: Executor, hosting: Hosting) -> Result<Self> {
        let executor = Arc::new(executor);
        let started = Self::start_on(config, &executor, hosting).await;
        if started.is_err() {
            executor.stop().await;
        }
        started
    }

    async fn start_on(config: &Config, executor: &Arc<Executor>, hosting: Hosting) -> Result<Self> {
        let facts = &executor.facts;
        let settings = Settings::read(config, facts, hosting.conf_dir())?;
        announce(&settings, facts);
        let recovers = config.get(&RECOVERY)? && matches!(hosting, Hosting::Service);
        let store = match recovers {
            true => Store::open(
                &state_dir(config, &facts.local_dirs)?.join("keddah-node.db"),
                STATE_FORMAT,
                Durability::Process,
            )?,
            false => Store::in_memory()?,
        };
        let previous = Identity::stored(&store)?;
        let listener =
            bind(config.nm_bind_address(&NM_ADDRESS)?, previous.port, NM_ADDRESS.name()).await?;
        let web_listener = bind(
            config.nm_bind_address(&NM_WEB_ADDRESS)?,
            previous.http_port,
            NM_WEB_ADDRESS.name(),
        )
        .await?;
        let id = NodeId { host: config.nm_host()?, port: listener.local_addr()?.port() };
        let link = link_to_rm(config)?;
        let staged = Arc::new(NodeExtensionClient(link.channel.clone()));
        let node = Arc::new(Node {
            http_port: web_listener.local_addr()?.port(),
            started_at: now_millis(),
            trusts_network: config.get(&TRUST_NETWORK)?,
            settings: watch::Sender::new(Arc::new(settings)),
            cache: Cache::open(
                config,
                facts.local_dirs.clone(),
                store.clone(),
                executor.clone(),
                staged,
            )?,
            services: Services::start(config, &id, facts, &store, executor.clone()).await?,
            health: Health::new(facts),
            executor: executor.clone(),
            id,
            store,
            metrics: Default::default(),
            registry: Default::default(),
            changes: Default::default(),
            heartbeat_now: Default::default(),
            stopping: Default::default(),
            tasks: Default::default(),
        });
        recover(&node, &previous).await?;
        node.cap_containers().await.context("cannot cap the containers at the node's capacity")?;
        node.cache.start();
        node.health.check_disks(&node).await;
        health::watch(&node);
        node.spawn(node.clone().sweep_forever());
        node.tasks.spawn(web::serve(web_listener, node.clone(), node.stopping.clone()));

        let (registration, registered) = watch::channel(false);
        node.spawn(serve_masters(node.clone(), listener, registered.clone()));
        let (dismiss, dismissal) = watch::channel(None);
        let leaving = CancellationToken::new();
        let (mut heartbeats, until) = (Heartbeats::new(node.clone(), link), leaving.clone());
        let heartbeats = tokio::spawn(async move {
            if let Some(outcome) = until.run_until_cancelled(heartbeats.run(&registration)).await {
                dismiss.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
            }
            heartbeats
        });
        let keeps_containers = recovers && config.get(&RECOVERY_SUPERVISED)?;
        Ok(Self {
            node,
            hosting,
            keeps_containers,
            registered,
            dismissal,
            leaving,
            heartbeats: Mutex::new(Some(heartbeats)),
        })
    }

    pub async fn registered(&self) -> Result<()> {
        match self.registered.clone().wait_for(|registered| *registered).await.map(drop) {
            Ok(()) => Ok(()),
            Err(_) => self.dismissed().await,
        }
    }

    /// Resolves when the ResourceManager shuts the node down, and fails if it refuses the node.
    pub async fn dismissed(&self) -> Result<()> {
        let outcome = self.dismissal.clone().wait_for(Option::is_some).await?.clone();
        outcome.unwrap_or(Ok(())).map_err(|refusal| anyhow!(refusal))
    }

    /// Running containers keep the limits that they started with.
    pub async fn reload(&self, config: &Config) -> Result<()> {
        let node = &self.node;
        let settings =
            Arc::new(Settings::read(config, &node.executor.facts, self.hosting.conf_dir())?);
        let previous = node.settings.send_replace(settings.clone());
        let applied = async {
            node.cap_containers().await?;
            anyhow::Ok(node.cache.reload(config)?)
        };
        applied.await.inspect_err(|_| _ = node.settings.send_replace(previous))?;
        announce(&settings, &node.executor.facts);
        Ok(())
    }

    pub fn prove_alive(&self) {
        drop(self.node.registry());
    }

    pub async fn stop(self) {
        let dismissal = self.dismissal.borrow().clone();
        if matches!(self.hosting, Hosting::Service)
            && (!self.keeps_containers || dismissal == Some(Ok(())))
        {
            self.end_everything(dismissal.is_none() && *self.registered.borrow()).await;
        }
        self.leaving.cancel();
        let node = &self.node;
        node.stopping.cancel();
        node.tasks.close();
        node.services.stop();
        let _ =
            timeout(STOP_PATIENCE, async { tokio::join!(node.tasks.wait(), node.cache.stop()) })
                .await;
        node.executor.stop().await;
    }

    async fn end_everything(&self, unregister: bool) {
        let node = &self.node;
        let reason = Verdict::new(
            ExitCode::KILLED_AFTER_APPLICATION,
            "Container killed because its NodeManager is shutting down.",
        );
        let applications: Vec<_> = {
            let mut registry = node.registry();
            registry.closing = true;
            registry.live().for_each(|entry| entry.send(Command::Stop(reason.clone())));
            registry.applications.keys().copied().collect()
        };
        applications.into_iter().for_each(|id| node.end_application(id));
        let ended = |stage: Stage| matches!(stage, Stage::Ended { has_directories, .. } if !has_directories || node.settings().delete_delay != Some(Duration::ZERO));
        let _ = timeout(
            STOP_PATIENCE,
            node.wait_until(|registry| {
                registry.applications.values().all(|application| ended(application.stage))
            }),
        )
        .await;
        self.leaving.cancel();
        let Some(task) = self.heartbeats.lock().await.take().filter(|_| unregister) else { return };
        if let Ok(mut heartbeats) = task.await
            && let Ok(Err(error)) = timeout(STOP_PATIENCE, heartbeats.leave()).await
        {
            warn!("cannot unregister: {error}");
        }
    }
}

fn announce(settings: &Settings, facts: &NodeFacts) {
    info!(
        "limits are enforced by {}; isolation is {} or more",
        describe_enforcement(facts.enforcement),
        settings.profile
    );
    if let Some(fault) = &facts.account_fault {
        warn!("no container can start: {fault}");
    }
    if !settings.pmem_checked {
        warn!(
            "{} is false: one container can use the memory of all, and cause another's death",
            PMEM_CHECK.name()
        );
    }
}

/// A node's id holds its port, so a port that was left to chance is kept from then on.
async fn bind(address: HostPort, previous_port: u16, key: &str) -> Result<TcpListener> {
    let port = if address.port == 0 { previous_port } else { address.port };
    let bound = TcpListener::bind((address.host.as_str(), port)).await;
    bound.with_context(|| {
        format!("cannot listen on {}:{port}; free the port, or change {key}", address.host)
    })
}

fn link_to_rm(config: &Config) -> Result<NodeLink> {
    let addresses = config.rm_addresses(RmPort::Tracker)?.iter().map(ToString::to_string).collect();
    let secret = config.get(&SECRET_FILE)?.map(|file| ClusterSecret::read(&file)).transpose();
    let secret = secret.map_err(|problem| config.invalid(&SECRET_FILE, problem))?;
    Ok(NodeLink::new(
        addresses,
        LocalUser::of(nix::unistd::geteuid().as_raw()).name,
        secret.as_ref(),
    ))
}

/// Until there are keys to check tokens with, callers wait in the listener's queue.
async fn serve_masters(
    node: Arc<Node>,
    listener: TcpListener,
    mut registered: watch::Receiver<bool>,
) {
    let has_keys = !node.registry().keys.nm.in_force().is_empty();
    if has_keys || registered.wait_for(|registered| *registered).await.is_ok() {
        let management = Arc::new(Management(node.clone()));
        Server::new(management.clone())
            .with(Service::container_management(management))
            .serve(listener, node.stopping.clone())
            .await;
    }
}

impl StagedFiles for NodeExtensionClient {
    fn read(&self, request: StagedRead) -> BoxFuture<'_, RpcResult<Vec<u8>>> {
        Box::pin(async move { self.read_staged(&request).await })
    }
}
