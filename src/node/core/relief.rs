//! Makes room on a disk that jobs have filled, so that no job takes the node out of service.
//!
//! The cache has been evicted by now. The oldest ended logs go next, if they are enough, and
//! otherwise whoever holds the most. Nothing goes unless it could help: the disk may be full of
//! what is not ours.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use keddah_executor_protocol::Holding;
use keddah_model::{ApplicationId, ContainerId, ExitCode, Moment, human_bytes};
use tracing::warn;

use super::Core;
use super::actions::{Action, Chore};
use super::containers::{Container, Remains};
use super::disks::Shortage;
use super::life::Verdict;
use super::records::Stage;

const FREEING_TIME: Duration = Duration::from_secs(20);
/// How often a disk that could not be helped is weighed again.
const WEIGHING_INTERVAL: Duration = Duration::from_secs(60);

/// One disk at a time, since two directories may share one.
#[derive(Default)]
pub enum Relief {
    #[default]
    Idle,
    Weighing,
    Freeing {
        holders: Vec<Holder>,
        until: Moment,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// With its logs, while it lives.
    Container(ContainerId),
    /// What its containers share, and what the finished ones left.
    Application(ApplicationId),
    EndedLogs(ApplicationId),
    /// Of an application that still runs.
    FinishedLogs(ContainerId),
    /// They are still to be uploaded.
    NeededLogs,
}

impl Core {
    pub(super) fn relieve(&mut self, directory: &Path, shortage: Shortage) {
        let now = self.now.moment;
        let is_free = match &self.relief {
            Relief::Idle => true,
            Relief::Weighing => false,
            Relief::Freeing { holders, until } => {
                *until <= now || holders.iter().all(|it| self.has_let_go(*it))
            }
        };
        let is_worth_it = |(at, then): (Moment, Shortage)| {
            now - at >= WEIGHING_INTERVAL || then.dire_bytes == 0 && shortage.dire_bytes > 0
        };
        if is_free
            && self.health.disks_at(directory).any(|disk| disk.given_up.is_none_or(is_worth_it))
        {
            self.relief = Relief::Weighing;
            self.act(Action::Weigh(directory.to_owned()));
        }
    }

    /// `shortage` was measured just before `holdings`.
    pub fn on_weighed(
        &mut self,
        directory: &Path,
        shortage: Option<Shortage>,
        holdings: &[Holding],
    ) {
        self.relief = Relief::Idle;
        let Some(shortage) = shortage else { return };
        let mut held = BTreeMap::<Holder, u64>::new();
        for (holder, bytes) in
            holdings.iter().filter_map(|it| Some((self.holder_of(it)?, it.bytes)))
        {
            let sum = held.entry(holder).or_default();
            *sum = sum.saturating_add(bytes);
        }
        // While other disks keep the node in service, a job is ended only when this one is nearly gone.
        let vital_bytes = (!self.health.has_enough_good_disks()).then_some(shortage.excess_bytes);
        let goals =
            vital_bytes.into_iter().chain(Some(shortage.dire_bytes).filter(|bytes| *bytes > 0));
        let holders = self.oldest_logs(&held, shortage.excess_bytes).or_else(|| {
            goals
                .into_iter()
                .find_map(|bytes| self.oldest_logs(&held, bytes).or_else(|| greatest(&held, bytes)))
        });
        let Some(holders) = holders else {
            let now = self.now.moment;
            self.effects.is_report_due = true;
            return self
                .health
                .disks_at(directory)
                .for_each(|it| it.given_up = Some((now, shortage)));
        };
        holders.iter().for_each(|holder| self.take_from(*holder, held[holder], directory));
        self.relief = Relief::Freeing { holders, until: self.now.moment + FREEING_TIME };
    }

    pub fn on_logs_dropped(&mut self, id: ContainerId) {
        if let Relief::Freeing { holders, .. } = &mut self.relief {
            holders.retain(|holder| *holder != Holder::FinishedLogs(id));
        }
    }

    fn holder_of(&self, holding: &Holding) -> Option<Holder> {
        let application: ApplicationId = holding.application.parse().ok()?;
        let stage = self.applications.get(&application)?.record.stage;
        let id: Option<ContainerId> = holding.container.as_ref().and_then(|name| name.parse().ok());
        // One that is being cleared still counts, so that no other is ended in its place.
        let is_live =
            |it: &Container| !it.record.is_done() || !holding.is_logs && !it.is_out_of_the_way();
        Some(match (id.filter(|id| self.containers.get(id).is_some_and(is_live)), id) {
            (Some(id), _) => Holder::Container(id),
            _ if !holding.is_logs => Holder::Application(application),
            _ if matches!(stage, Stage::Ended { .. }) => Holder::EndedLogs(application),
            (_, Some(id)) if !self.aggregates_logs => Holder::FinishedLogs(id),
            _ => Holder::NeededLogs,
        })
    }

    /// As few as give `bytes`: those of ended applications, then of running ones' finished containers.
    fn oldest_logs(&self, held: &BTreeMap<Holder, u64>, bytes: u64) -> Option<Vec<Holder>> {
        let age = |holder: &Holder| match holder {
            Holder::EndedLogs(id) => Some((self.applications.get(id)?.ended_at, None)),
            Holder::FinishedLogs(id) => Some((
                Moment::NEVER,
                self.containers.get(id).and_then(|it| it.record.life.finished_at),
            )),
            _ => None,
        };
        let mut logs = Vec::from_iter(held.keys().copied().filter(|holder| age(holder).is_some()));
        logs.sort_by_key(age);
        let mut missing = bytes;
        let last = logs.iter().position(|holder| {
            missing = missing.saturating_sub(held[holder]);
            missing == 0
        })?;
        logs.truncate(last + 1);
        Some(logs)
    }

    fn take_from(&mut self, holder: Holder, bytes: u64, directory: &Path) {
        let (size, disk) = (human_bytes(bytes), directory.display());
        let verdict = |whose: &str| {
            let text = format!(
                "The disk of {disk} was running full, and {whose} held the most on it: {size}. It was \
                 ended so that other work can go on. Write less, or ask an admin for larger disks."
            );
            Verdict::new(ExitCode::EXCESS_LOGS, text)
        };
        match holder {
            Holder::Container(id) => {
                self.containers.entry(id).and_modify(|container| container.must_free_space = true);
                self.stop(id, verdict("this container"));
            }
            Holder::Application(id) => {
                warn!("removing the files of {id}, {size}, as the disk of {disk} is running full");
                let chores = [Chore::ReleaseCache, Chore::RemoveDirectories];
                self.applications.entry(id).and_modify(|it| it.add_chores(chores));
                self.stop_all_of(id, &verdict("this container's application"));
            }
            Holder::EndedLogs(id) => {
                warn!(
                    "removing the logs of {id} early, {size}, as the disk of {disk} is running full"
                );
                self.applications.entry(id).and_modify(|it| it.add_chores([Chore::RemoveLogs]));
                self.drive_application(id);
            }
            Holder::FinishedLogs(id) => {
                warn!(
                    "removing the logs of {id} early, {size}, as the disk of {disk} is running full"
                );
                self.act(Action::DropLogs(id));
            }
            Holder::NeededLogs => {}
        }
    }

    fn has_let_go(&self, holder: Holder) -> bool {
        match holder {
            Holder::Container(id) => (self.containers.get(&id)).is_none_or(|it| {
                it.record.is_done() && matches!(it.remains, Remains::ExitRecord | Remains::Nothing)
            }),
            Holder::Application(id) | Holder::EndedLogs(id) => {
                self.applications.get(&id).is_none_or(|application| !application.has_chores())
            }
            Holder::FinishedLogs(_) => false,
            Holder::NeededLogs => true,
        }
    }
}

/// Whoever holds the most, if jobs hold `bytes` in all. Logs that wait for their upload are waited
/// for, since they go by themselves and no other job should go in their place.
fn greatest(held: &BTreeMap<Holder, u64>, bytes: u64) -> Option<Vec<Holder>> {
    let total = held.values().fold(0, |sum: u64, bytes| sum.saturating_add(*bytes));
    let (holder, _) = held.iter().max_by_key(|(_, bytes)| **bytes).filter(|_| total >= bytes)?;
    Some(vec![*holder])
}
