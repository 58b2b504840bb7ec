//! What is kept of finished containers, for pages and against replayed tokens.

use std::time::Duration;

use keddah_model::{ApplicationId, ContainerId};

use super::records::{Stage, Write};
use super::{Core, Timer};

/// Finished containers kept for pages and logs, once no peer needs them.
pub(super) const HISTORY: usize = 10_000;
const SPENT_TOKEN_SWEEP: Duration = Duration::from_secs(30);

impl Core {
    /// Notes that the ResourceManager needs to hear no more of these, if they have finished.
    pub(super) fn acknowledge(&mut self, ids: Vec<ContainerId>) {
        for id in ids {
            let record = self.containers.get_mut(&id).map(|container| &mut container.record);
            if let Some(record) = record.filter(|record| record.is_done() && !record.acknowledged) {
                record.acknowledged = true;
                self.effects.writes.push(Write::Container(id, Some(Box::new(record.clone()))));
                self.history.push_back(id);
            }
        }
        self.trim_history();
    }

    fn trim_history(&mut self) {
        for _ in HISTORY..self.history.len() {
            let Some(id) = self.history.pop_front() else { break };
            let Some(container) = self.containers.get(&id) else { continue };
            if !container.is_settled() {
                self.history.push_back(id);
                continue;
            }
            let expires_at = container.record.token.expires_at;
            self.forget_container(id);
            if self.is_running(id.application()) {
                self.spent.insert(id, expires_at);
                self.write(Write::Spent(id, Some(expires_at)));
                self.arm_spent_tokens();
            }
        }
    }

    pub(super) fn forget_container(&mut self, id: ContainerId) {
        self.containers.remove(&id);
        self.reporting.remove(&id);
        self.increased.remove(&id);
        self.awaiting_store.remove(&id);
        self.timers.cancel(&Timer::Container(id));
        self.write(Write::Container(id, None));
    }

    pub(super) fn forget_spent_tokens(&mut self) {
        for (id, expires_at) in std::mem::take(&mut self.spent) {
            match expires_at >= self.now.wall && self.is_running(id.application()) {
                true => _ = self.spent.insert(id, expires_at),
                false => self.write(Write::Spent(id, None)),
            }
        }
        self.arm_spent_tokens();
    }

    fn arm_spent_tokens(&mut self) {
        if !self.spent.is_empty() && !self.timers.is_set(&Timer::SpentTokens) {
            self.timers.set(Timer::SpentTokens, self.now.moment + SPENT_TOKEN_SWEEP);
        }
    }

    pub(super) fn is_running(&self, id: ApplicationId) -> bool {
        self.applications.get(&id).is_some_and(|it| it.record.stage == Stage::Running)
    }
}
