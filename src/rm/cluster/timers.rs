use std::collections::{BTreeMap, BTreeSet};

use keddah_model::{ApplicationId, ContainerId, Moment, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The node has been silent, or has been gone long enough to be forgotten.
    Node(NodeId),
    Drain(NodeId),
    Master(ApplicationId),
    Lifetime(ApplicationId),
    /// One of its containers may not have been started in time.
    Starts(ApplicationId),
    /// The container has had its time after SIGTERM.
    Grace(ContainerId),
    Preemption,
    Keys,
}

#[derive(Default)]
pub struct Timers {
    by_time: BTreeSet<(Moment, Timer)>,
    by_timer: BTreeMap<Timer, Moment>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Moment) {
        self.cancel(&timer);
        self.by_timer.insert(timer.clone(), at);
        self.by_time.insert((at, timer));
    }

    pub fn set_no_later(&mut self, timer: Timer, at: Moment) {
        if self.by_timer.get(&timer).is_none_or(|earlier| at < *earlier) {
            self.set(timer, at);
        }
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.by_timer.remove_entry(timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.by_timer.contains_key(timer)
    }

    pub fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        let (_, timer) = self.by_time.pop_first()?;
        self.by_timer.remove(&timer);
        Some(timer)
    }
}
