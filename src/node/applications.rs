//! The end of an application on this node: its containers, then its directories, then its logs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keddah_executor_protocol::{Removal, Request};
use tracing::warn;

use super::Node;
use super::container::{Command, Verdict};
use super::executor::name;
use super::registry::{APPLICATION, Application, CONTAINER, NODE, Stage};
use super::services::Logs;
use keddah_model::{ApplicationId, ExitCode, Millis, now_millis};
use keddah_store::Change;

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

impl Node {
    /// The ResourceManager may name an application twice, or one that never ran here.
    pub(super) fn end_application(self: &Arc<Self>, id: ApplicationId) {
        let mut registry = self.registry();
        if let Some(application) = registry
            .applications
            .get_mut(&id)
            .filter(|application| application.stage == Stage::Running)
        {
            application.stage = Stage::Ending;
            let _ = self.persist([Change::put(APPLICATION, id, application)]);
            self.spawn(self.clone().finish_ending(id));
        }
    }

    pub(super) async fn finish_ending(self: Arc<Self>, id: ApplicationId) {
        let reason = Verdict::new(
            ExitCode::KILLED_AFTER_APPLICATION,
            "Container killed on application-finish event: Application no longer running.",
        );
        self.registry()
            .of_application(id)
            .for_each(|entry| entry.send(Command::Stop(reason.clone())));
        self.wait_until(|registry| {
            registry.of_application(id).all(|entry| entry.commands.is_none())
        })
        .await;
        let ids: Vec<_> =
            self.registry().of_application(id).map(|entry| entry.record.token.container).collect();
        self.acknowledge(ids);
        self.cache.forget_application(id).await;
        // An upload may wait for days on a file system that is down, and scratch space must not.
        let user =
            self.registry().applications.get(&id).map(|application| application.user.clone());
        if let Some(user) = user.filter(|_| self.settings().delete_delay == Some(Duration::ZERO)) {
            self.remove(id, || Ok(Removal::Application(name(user)?, name(id)?))).await;
        }
        if self.services.application_finished(id).await == Logs::Delete {
            self.remove(id, || Ok(Removal::Logs(name(id)?))).await;
        }
        {
            let mut registry = self.registry();
            registry.keys.by_attempt.retain(|attempt, _| attempt.application != id);
            let _ = self.persist([Change::put(NODE, "keys", &registry.keys)]);
        }
        self.set_stage(
            id,
            Stage::Ended { at: now_millis(), has_directories: true, has_logs: true },
        );
        self.expire_application(id).await;
    }

    fn set_stage(&self, id: ApplicationId, stage: Stage) {
        let mut registry = self.registry();
        let is_spent =
            registry.applications.get(&id).is_some_and(|it| it.tokens_expire_at < now_millis());
        if matches!(stage, Stage::Ended { has_directories: false, has_logs: false, .. }) && is_spent
        {
            registry.applications.remove(&id);
            let _ = self.persist([Change::delete(APPLICATION, id)]);
        } else if let Some(application) =
            registry.applications.get_mut(&id).filter(|application| application.stage != stage)
        {
            application.stage = stage;
            let _ = self.persist([Change::put(APPLICATION, id, application)]);
        }
        self.changes.send_replace(());
    }

    /// Removes what has been kept long enough. A removal that fails is tried again by the next sweep.
    async fn expire_application(&self, id: ApplicationId) {
        let application = self.registry().applications.get(&id).cloned();
        let Some(Application {
            user,
            stage: Stage::Ended { at, mut has_directories, mut has_logs },
            ..
        }) = application
        else {
            return;
        };
        let settings = self.settings();
        let has_passed = |delay: Duration| {
            now_millis() - at >= delay.as_millis().min(Millis::MAX as u128) as Millis
        };
        if has_directories && settings.delete_delay.is_none_or(has_passed) {
            let kept_for_good = settings.delete_delay.is_none();
            has_directories = !(kept_for_good
                || self.remove(id, || Ok(Removal::Application(name(&user)?, name(id)?))).await);
        }
        if has_logs && has_passed(settings.log_retention) {
            has_logs = !self.remove(id, || Ok(Removal::Logs(name(id)?))).await;
        }
        self.set_stage(id, Stage::Ended { at, has_directories, has_logs });
    }

    async fn remove(&self, id: ApplicationId, removal: impl FnOnce() -> Result<Removal>) -> bool {
        let removed = async { self.executor.ask(&Request::Remove(removal()?)).await };
        removed.await.inspect_err(|error| warn!("cannot clean up after {id}: {error:#}")).is_ok()
    }

    pub(super) async fn sweep_forever(self: Arc<Self>) {
        loop {
            let ids: Vec<_> = self.registry().applications.keys().copied().collect();
            for id in ids {
                self.expire_application(id).await;
            }
            let _ = self.persist(self.registry().sweep(now_millis()));
            let settings = self.settings();
            let soonest = settings
                .delete_delay
                .into_iter()
                .chain([settings.log_retention])
                .filter(|delay| !delay.is_zero());
            tokio::time::sleep(soonest.fold(SWEEP_INTERVAL, Duration::min)).await;
        }
    }

    /// Notes that the ResourceManager needs to hear no more of these, if they have finished.
    pub(super) fn acknowledge(&self, ids: impl IntoIterator<Item = keddah_model::ContainerId>) {
        let mut registry = self.registry();
        let mut changes = Vec::new();
        for id in ids {
            if let Some(entry) = registry
                .containers
                .get_mut(&id)
                .filter(|entry| entry.record.is_done() && !entry.record.acknowledged)
            {
                entry.record.acknowledged = true;
                changes.push(Change::put(CONTAINER, id, &entry.record));
                registry.history.push_back(id);
            }
        }
        changes.extend(registry.trim_history());
        if !changes.is_empty() {
            let _ = self.persist(changes);
        }
    }
}
