//! One task per live container: carries out the step that its phase calls for, and stores the result.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use keddah_executor_protocol::{Launch, Removal, Request};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::life::{Event, Phase, Verdict};
use super::{Asked, Record};
use crate::Node;
use crate::cache::Lease;
use crate::executor::{Connection, name};
use crate::script::{Placement, launch_script};
use keddah_model::{
    ContainerId, ContainerTokenId, ExitCode, LaunchContext, SignalCommand, now_millis,
};

pub enum Command {
    Stop(Verdict),
    Signal(SignalCommand),
    /// A token of a higher version.
    Resize(Box<ContainerTokenId>),
}

pub struct Driver {
    pub(super) node: Arc<Node>,
    pub(super) record: Record,
    pub(super) context: LaunchContext,
    pub(super) commands: mpsc::UnboundedReceiver<Command>,
    /// The local directories of the latest launch, its own first.
    pub(super) disks: Vec<PathBuf>,
    /// The connection that brought the container's end, to clean up over.
    pub(super) monitor: Option<Connection>,
    leases: Vec<Lease>,
    localization_counters: [u64; 5],
}

impl Driver {
    /// Takes back the cache entries of a recovered container before anything can evict them.
    pub fn spawn(
        node: &Arc<Node>,
        record: Record,
        context: LaunchContext,
        commands: mpsc::UnboundedReceiver<Command>,
    ) {
        let leases = record.links.values().filter_map(|path| node.cache.retake(path)).collect();
        node.spawn(
            Self {
                node: node.clone(),
                record,
                context,
                commands,
                disks: Vec::new(),
                monitor: None,
                leases,
                localization_counters: [0; 5],
            }
            .run(),
        );
    }

    pub(super) fn id(&self) -> ContainerId {
        self.record.token.container
    }

    async fn run(mut self) {
        while !self.record.is_done() {
            match self.record.life.phase {
                Phase::Localizing => self.localize().await,
                Phase::AwaitingRetry { until } => self.await_retry(until).await,
                _ => self.launch_and_watch().await,
            }
        }
        self.leases.clear();
        if let Err(error) = self.clean_up().await {
            warn!("cannot clean up after {}: {error:#}", self.id());
        }
        self.node.driver_ended(self.id());
    }

    pub(super) fn advance(&mut self, event: Event) {
        self.record.life.handle(event, now_millis());
        if let Some(verdict) = self.record.life.verdict.as_ref().filter(|_| self.record.is_done()) {
            info!(
                "{} ended with {}. {}",
                self.id(),
                verdict.code,
                verdict.diagnostics.lines().next().unwrap_or_default()
            );
            self.record.links.clear();
        }
        self.node.publish(&self.record);
    }

    /// Records a command. What it means for a running job is up to the caller.
    pub(super) fn note(&mut self, command: &Command) {
        match command {
            Command::Stop(reason) => self.advance(Event::StopAsked(reason.clone())),
            Command::Resize(token) if token.version > self.record.token.version => {
                self.record.token = (**token).clone();
                self.node.publish(&self.record);
            }
            Command::Resize(_) | Command::Signal(_) => {}
        }
    }

    /// Runs `work` while taking commands. `None` if one of them ended the container.
    pub(super) async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::pin!(work);
        while !self.record.is_done() {
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => self.note(&command),
                outcome = &mut work => return Some(outcome),
            }
        }
        None
    }

    async fn localize(&mut self) {
        let began = Instant::now();
        let (node, user, application) =
            (self.node.clone(), self.record.token.user.clone(), self.id().application());
        let LaunchContext { resources, credentials, .. } = self.context.clone();
        let acquired = try_join_all(
            resources
                .values()
                .map(|resource| node.cache.acquire(&user, application, resource, &credentials)),
        );
        let leases = match self.unless_stopped(acquired).await {
            Some(Ok(leases)) => leases,
            Some(Err(error)) => {
                return self
                    .advance(Event::Failed(Verdict::new(ExitCode::INVALID, error.to_string())));
            }
            None => return,
        };
        // A resource with several link names counts once, and as a miss if any of them was.
        let mut entries: Vec<&Lease> = leases.iter().collect();
        entries.sort_by_key(|lease| (lease.path(), lease.was_hit()));
        entries.dedup_by_key(|lease| lease.path().to_owned());
        let those = |hit: bool| entries.iter().filter(move |lease| lease.was_hit() == hit);
        let bytes = |hit: bool| those(hit).map(|lease| lease.bytes()).sum();
        let (hits, misses) = (those(true).count() as u64, those(false).count() as u64);
        self.localization_counters =
            [bytes(false), bytes(true), misses, hits, began.elapsed().as_millis() as u64];
        node.metrics.localized(began.elapsed(), hits, misses);
        self.record.links = resources
            .keys()
            .cloned()
            .zip(leases.iter().map(|lease| lease.path().to_owned()))
            .collect();
        self.leases = leases;
        match node.health.choose_site(self.record.site.as_ref()) {
            Ok(site) => {
                self.record.site = Some(site);
                self.advance(Event::Localized);
            }
            Err(report) => self.advance(Event::Failed(Verdict::new(
                ExitCode::DISKS_FAILED,
                format!("Most of the disks failed. {report}"),
            ))),
        }
    }

    async fn await_retry(&mut self, until: i64) {
        let (node, id) = (self.node.clone(), self.id());
        let forgotten = async {
            tokio::time::sleep(Duration::from_millis((until - now_millis()).max(0) as u64)).await;
            node.executor.ask(&Request::Forget(name(id)?)).await
        };
        match self.unless_stopped(forgotten).await {
            Some(Ok(_)) => self.advance(Event::RetryDue),
            Some(Err(error)) => {
                warn!("cannot relaunch {id} yet: {error:#}");
                self.unless_stopped(tokio::time::sleep(Duration::from_secs(1))).await;
            }
            None => {}
        }
    }

    /// The request, and the script that goes with it.
    pub(super) fn prepare_launch(&mut self) -> Result<(Launch, String)> {
        let (node, token, settings) = (&self.node, &self.record.token, self.node.settings());
        let (site, log_dir) = self
            .record
            .site
            .as_ref()
            .zip(self.record.log_dir())
            .ok_or_else(|| anyhow!("it has no disk"))?;
        let facts = &node.executor.facts;
        let index = |all: &[PathBuf], wanted| {
            all.iter()
                .position(|path| path == wanted)
                .ok_or_else(|| anyhow!("its disk is no longer configured"))
        };
        let mut disks = node.health.good_local_dirs();
        disks.retain(|disk| *disk != site.local_dir);
        disks.insert(0, site.local_dir.clone());
        self.disks.clone_from(&disks);
        let asked = Asked::by(&self.context).map_err(anyhow::Error::msg)?;
        let links: BTreeMap<_, _> = self
            .record
            .links
            .iter()
            .map(|(link, target)| (tidy_link_name(link), target.clone()))
            .collect();
        let launch = Launch {
            container: name(token.container)?,
            user: name(&token.user)?,
            local_dirs: disks
                .iter()
                .map(|disk| index(&facts.local_dirs, disk))
                .collect::<Result<_>>()?,
            log_dir: index(&facts.log_dirs, &site.log_dir)?,
            links: links
                .iter()
                .map(|(link, target)| Ok((name(link)?, target.clone())))
                .collect::<Result<_>>()?,
            profile: settings.profile.max(asked.profile),
            host_network: asked.host_network,
            limits: settings.limits_for(&token.resource),
        };
        let placement = Placement {
            container: token.container,
            user: &token.user,
            node: &node.id,
            http_port: node.http_port,
            local_dirs: disks.iter().map(AsRef::as_ref).collect(),
            log_dir,
            links: &links,
            localization_counters: self.localization_counters,
            service_metadata: &node.services.metadata(),
        };
        Ok((launch, launch_script(&self.context, &placement, &settings.environment)))
    }

    /// The exit record goes last: while it exists, a restart knows that there is cleaning up to do.
    async fn clean_up(&mut self) -> Result<()> {
        if self.record.site.is_none() {
            return Ok(());
        }
        let (executor, mut monitor) = (&self.node.executor, self.monitor.take());
        let removed = match self.node.settings().delete_delay {
            Some(Duration::ZERO) => {
                let removal = Removal::Container(name(&self.record.token.user)?, name(self.id())?);
                executor.ask_over(&mut monitor, &Request::Remove(removal)).await.map(drop)
            }
            _ => Ok(()),
        };
        executor.ask_over(&mut monitor, &Request::Forget(name(self.id())?)).await?;
        removed
    }
}

/// Hadoop reads a link name as a path, so `./a//b` is `a/b`. A leading slash stays, to be refused.
pub fn tidy_link_name(name: &str) -> String {
    let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    format!("{}{}", if name.starts_with('/') { "/" } else { "" }, parts.join("/"))
}
