//! The node's health: its disks, the admin's scripts and its own parts. No job's exit code counts.

mod disks;
mod scripts;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use keddah_executor_protocol::NodeFacts;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

pub use disks::probe as probe_disk;

use super::Node;
use super::container::{Command, Site, Verdict};
use disks::{Condition, Disks};
use keddah_model::{ExitCode, Millis, NodeHealth, now_millis};

pub struct Health {
    state: Mutex<State>,
    /// Held for a whole check, so that probes of a hung disk do not pile up.
    probes: tokio::sync::Mutex<disks::Probes>,
    next_disk: AtomicUsize,
}

struct State {
    local: Disks,
    logs: Disks,
    min_healthy_fraction: f64,
    /// By the part that is at fault.
    faults: BTreeMap<String, String>,
    checked_at: Millis,
}

impl Health {
    pub fn new(facts: &NodeFacts) -> Self {
        let state = State {
            local: Disks::new("local-dirs", &facts.local_dirs),
            logs: Disks::new("log-dirs", &facts.log_dirs),
            min_healthy_fraction: 0.0,
            faults: BTreeMap::new(),
            checked_at: now_millis(),
        };
        Self {
            state: Mutex::new(state),
            probes: Default::default(),
            next_disk: AtomicUsize::new(0),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn report(&self) -> NodeHealth {
        let state = self.state();
        let enough = |disks: &Disks| disks.has_enough(state.min_healthy_fraction);
        let problems = state
            .local
            .problems()
            .chain(state.logs.problems())
            .chain(state.faults.values().cloned());
        NodeHealth {
            healthy: state.faults.is_empty() && enough(&state.local) && enough(&state.logs),
            report: problems.collect::<Vec<_>>().join("; "),
            checked_at: state.checked_at,
        }
    }

    /// `None` clears the part's fault.
    pub fn set_fault(&self, part: &str, fault: Option<String>) {
        let mut state = self.state();
        state.checked_at = now_millis();
        match fault {
            Some(fault) => _ = state.faults.insert(part.to_owned(), fault),
            None => _ = state.faults.remove(part),
        }
    }

    pub fn has_fault(&self, part: &str) -> bool {
        self.state().faults.contains_key(part)
    }

    pub fn good_local_dirs(&self) -> Vec<PathBuf> {
        self.state().local.good()
    }

    pub fn is_good(&self, site: &Site) -> bool {
        let state = self.state();
        state.local.good().contains(&site.local_dir) && state.logs.good().contains(&site.log_dir)
    }

    /// Takes the good disks in turn, unless a relaunch can stay where it was. The error is the disks' report.
    pub fn choose_site(&self, previous: Option<&Site>) -> Result<Site, String> {
        if let Some(site) = previous.filter(|site| self.is_good(site)) {
            return Ok(site.clone());
        }
        let turn = self.next_disk.fetch_add(1, Ordering::Relaxed);
        let chosen = {
            let state = self.state();
            let pick = |disks: &Disks| {
                disks
                    .has_enough(state.min_healthy_fraction)
                    .then(|| disks.good())
                    .map(|good| good[turn % good.len()].clone())
            };
            pick(&state.local).zip(pick(&state.logs))
        };
        chosen
            .map(|(local_dir, log_dir)| Site { local_dir, log_dir })
            .ok_or_else(|| self.report().report)
    }

    /// Evicts from the cache before calling a disk full, and ends the containers on one that has failed.
    pub async fn check_disks(&self, node: &Node) {
        let settings = node.settings().disks;
        let facts = &node.executor.facts;
        let mut probes = self.probes.lock().await;
        let mut conditions = BTreeMap::new();
        for directory in facts.local_dirs.iter().chain(&facts.log_dirs) {
            let mut condition = if settings.checked {
                probes.run(directory, settings).await
            } else {
                Condition::Good
            };
            if let Condition::Full { excess_bytes, .. } = condition
                && facts.local_dirs.contains(directory)
                && timeout(Duration::from_secs(60), node.cache.evict_from(directory, excess_bytes))
                    .await
                    != Ok(0)
            {
                condition = probes.run(directory, settings).await;
            }
            conditions.insert(directory.clone(), condition);
        }
        {
            let mut state = self.state();
            state.local.update(&conditions);
            state.logs.update(&conditions);
            (state.min_healthy_fraction, state.checked_at) =
                (settings.min_healthy_fraction, now_millis());
        }
        node.cache.set_good_dirs(self.good_local_dirs());
        for (directory, condition) in conditions {
            let Condition::Failed(why) = condition else { continue };
            let reason = Verdict::new(
                ExitCode::DISKS_FAILED,
                format!("The container's disk failed: {}: {why}", directory.display()),
            );
            let registry = node.registry();
            let on_it = |site: &Site| site.local_dir == directory || site.log_dir == directory;
            let running = registry
                .live()
                .filter(|entry| entry.record.life.phase == super::container::Phase::Running);
            running
                .filter(|entry| entry.record.site.as_ref().is_some_and(on_it))
                .for_each(|entry| entry.send(Command::Stop(reason.clone())));
        }
    }
}

/// Starts the checks, which run until the node stops.
pub fn watch(node: &Arc<Node>) {
    node.spawn(watch_disks(node.clone()));
    node.spawn(watch_own_parts(node.clone()));
    node.spawn(scripts::watch(node.clone()));
}

async fn watch_disks(node: Arc<Node>) {
    let mut settings = node.settings.subscribe();
    loop {
        let _ = timeout(node.settings().disks.interval, settings.changed()).await;
        node.health.check_disks(&node).await;
    }
}

/// Renewing the cap on all containers doubles as the test that the executor answers.
async fn watch_own_parts(node: Arc<Node>) {
    let (mut answered_at, mut reported) =
        (Instant::now(), NodeHealth { healthy: true, ..NodeHealth::default() });
    loop {
        let patience = node.settings().executor_patience;
        sleep((patience / 4).min(Duration::from_secs(5))).await;
        let outcome = timeout(patience, node.cap_containers())
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("no answer")));
        if outcome.is_ok() {
            answered_at = Instant::now();
        }
        let fault = outcome.err().filter(|_| answered_at.elapsed() >= patience);
        node.health.set_fault(
            "executor",
            fault.map(|error| format!("the executor is failing: {error:#}")),
        );
        node.probe_store();

        let health = node.health.report();
        if (health.healthy, &health.report) != (reported.healthy, &reported.report) {
            match (health.healthy, health.report.as_str()) {
                (true, "") => info!("the node is healthy"),
                (true, report) => warn!("the node carries on, but {report}"),
                (false, report) => warn!("the node is unhealthy: {report}"),
            }
            reported = health;
        }
    }
}
