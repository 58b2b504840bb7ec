//! What queues and users may have.

use super::Scheduler;
use super::asks::{Applicant, AskKey, Purpose};
use super::partition::Partition;
use super::queues::QueueIndex;
use super::shares::{capped_by, entitlements};
use crate::amount::{Amount, Calculator};
use keddah_model::{ApplicationId, Resource};

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    TooManyRunning(QueueIndex),
    MasterShare { limit: Resource },
    UserLimit { limit: Resource },
    QueueFull(QueueIndex),
}

impl Scheduler {
    /// What stops this application in particular, if its user had `extra` more.
    pub(super) fn own_obstacle(
        &self,
        partition: &Partition,
        applicant: &Applicant,
        key: &AskKey,
        extra: &Resource,
    ) -> Option<Obstacle> {
        let (calculator, load) = (self.tree.calculator, &partition.queues[applicant.queue]);
        let is_full = |queue: &QueueIndex| {
            self.tree[*queue].max_running.is_some_and(|most| self.census[*queue].running >= most)
        };
        if !applicant.admitted
            && let Some(queue) = self.tree.lineage(applicant.queue).find(is_full)
        {
            return Some(Obstacle::TooManyRunning(queue));
        }
        // One master always gets in, or a small queue could run nothing.
        if key.purpose == Purpose::Master
            && load.masters != Resource::default()
            && let Some(limit) = self.master_limit(partition, applicant.queue)
            && !calculator.within(&load.masters.plus(&key.size), &limit)
        {
            return Some(Obstacle::MasterShare { limit });
        }
        // Likewise one task for each user, whose masters could otherwise fill the limit and wait for ever.
        let user = load.users.get(&applicant.user).filter(|user| user.tasks > 0)?;
        let limit = self.user_limit(partition, applicant.queue, &key.size)?;
        // As in Hadoop, the last container may pass the limit, so that size alone starves nobody.
        (calculator.share(&user.used.plus(extra), &limit) >= 1.0)
            .then_some(Obstacle::UserLimit { limit })
    }

    fn master_limit(&self, partition: &Partition, leaf: QueueIndex) -> Option<Resource> {
        let load = &partition.queues[leaf];
        let in_reach = load.used.plus(&partition.unused()).least(&load.entitlement.maximum);
        Some(in_reach.most(&load.entitlement.guarantee).times(self.tree[leaf].master_share?))
    }

    fn user_limit(
        &self,
        partition: &Partition,
        leaf: QueueIndex,
        size: &Resource,
    ) -> Option<Resource> {
        let (queue, load) = (&self.tree[leaf], &partition.queues[leaf]);
        let guarantee = &load.entitlement.guarantee;
        let fraction = queue.minimum_user_share.max(1.0 / load.waiting_users.max(1) as f64);
        let shared =
            (fraction < 1.0).then(|| guarantee.most(&load.used.plus(size)).times(fraction));
        let factor = queue.user_limit_factor.filter(|_| guarantee.memory_mb > 0);
        let alone = factor.map(|factor| guarantee.times(factor));
        shared.into_iter().chain(alone).reduce(|one, other| one.least(&other))
    }

    /// The nearest queue whose maximum forbids `size`, given what is `set_aside` in each.
    pub(super) fn full_queue(
        &self,
        partition: &Partition,
        leaf: QueueIndex,
        size: &Resource,
        set_aside: impl Fn(QueueIndex) -> Resource,
    ) -> Option<QueueIndex> {
        self.tree.lineage(leaf).find(|queue| {
            let load = &partition.queues[*queue];
            load.entitlement.capped && {
                let after = load.used.plus(size).plus(&set_aside(*queue));
                !self.tree.calculator.within(&after, &load.entitlement.maximum)
            }
        })
    }

    /// What `queue` keeps for asks that have waited longer than this one.
    pub(super) fn set_aside(
        &self,
        partition: &Partition,
        queue: QueueIndex,
        id: ApplicationId,
        key: &AskKey,
    ) -> Resource {
        let own = partition.reservations.values().find(|held| held.is_for(id, key));
        let reserved = (partition.reservations.iter())
            .filter(|(_, held)| own.is_none_or(|own| held.serial < own.serial))
            .map(|(leaf, held)| (*leaf, &held.key.size));
        let promised =
            self.promises_in(partition).map(|promise| (promise.queue, &promise.key.size));
        (reserved.chain(promised))
            .filter(|(leaf, _)| self.tree.is_within(*leaf, queue))
            .fold(Resource::default(), |sum, (_, size)| sum.plus(size))
    }

    /// What the application could still get on nodes with `label`.
    pub fn headroom(&self, id: ApplicationId, label: &str) -> Resource {
        let (Some(applicant), Some(partition)) =
            (self.applicants.get(&id), self.partitions.get(label))
        else {
            return Resource::default();
        };
        let loads = self.tree.lineage(applicant.queue).map(|queue| &partition.queues[queue]);
        let mut room = loads.fold(partition.unused(), |room, load| {
            room.least(&load.entitlement.maximum.minus(&load.used))
        });
        let user = partition.queues[applicant.queue].users.get(&applicant.user);
        if let Some((user, limit)) = user.zip(self.user_limit(partition, applicant.queue, &room)) {
            room = room.least(&limit.minus(&user.used));
        }
        if self.tree.calculator == Calculator::Memory {
            room.vcores = partition.total.vcores;
        }
        room
    }

    /// Why `target` cannot take the application with all that it holds and wants.
    pub fn obstacle_to_move(&self, id: ApplicationId, target: QueueIndex) -> Option<String> {
        let applicant = self.applicants.get(&id)?;
        self.partitions.iter().find_map(|(label, partition)| {
            let held = partition.queues[applicant.queue].holders.get(&id);
            if (held.is_some() || applicant.open.contains_key(label))
                && !self.tree[target].allows_label(label)
            {
                return Some(format!(
                    "queue {} may not use nodes with label {label}",
                    self.tree[target].path
                ));
            }
            let entered = |queue: &QueueIndex| !self.tree.is_within(applicant.queue, *queue);
            let full = self
                .full_queue(partition, target, held?, |_| Resource::default())
                .filter(entered)?;
            let maximum =
                self.tree.calculator.describe(&partition.queues[full].entitlement.maximum);
            Some(format!(
                "its containers would take queue {} past its maximum of {maximum}",
                self.tree[full].path
            ))
        })
    }

    /// Why no container of `size` could ever run in `leaf`, judging by the nodes known so far.
    pub fn never_fits(&self, leaf: QueueIndex, label: &str, size: &Resource) -> Option<String> {
        let queue = &self.tree[leaf];
        let allowed = capped_by(size, &queue.max_allocation);
        if allowed != *size {
            return Some(format!("queue {} allows a container no more than {allowed}", queue.path));
        }
        let partition = self.partitions.get(label)?;
        let largest = partition.capacities.iter().next_back()?;
        if !partition.capacities.iter().rev().any(|capacity| capacity.covers(size)) {
            let nodes =
                if label.is_empty() { String::new() } else { format!(" with label {label}") };
            return Some(format!("no node{nodes} could hold it; the largest has {largest}"));
        }
        let calculator = self.tree.calculator;
        if calculator.within(size, &partition.queues[leaf].entitlement.maximum) {
            return None;
        }
        let maximum = &entitlements(&self.tree, label, &partition.known_total)[leaf].maximum;
        (!calculator.within(size, maximum)).then(|| {
            format!("all of queue {} may use at most {}", queue.path, calculator.describe(maximum))
        })
    }
}
