//! Writes every container again, a few at a time, so that the journal can drop its older entries.

use std::collections::VecDeque;

use super::Cluster;
use super::records::{Phase, Write};
use keddah_model::{ApplicationId, ContainerId};

/// So the log holds at most two sweeps, each of this many entries and one more for a container.
const CHANGES_FOR_EACH_VISIT: usize = 3;
const FEWEST_VISITS: usize = 8;

#[derive(Default)]
pub struct Sweep {
    /// Changes that no visit has answered yet.
    changes: usize,
    /// What came later has been written since, and a sweep that chased it might never end.
    applications: VecDeque<ApplicationId>,
    /// What is left of the application that is being visited.
    containers: VecDeque<ContainerId>,
}

impl Cluster {
    pub(super) fn sweep(&mut self) {
        let (sweep, writes) = (&mut self.sweep, &mut self.effects.writes);
        sweep.changes +=
            writes.iter().filter(|write| matches!(write, Write::Container(..))).count();
        let visits = sweep.changes / CHANGES_FOR_EACH_VISIT;
        if visits < FEWEST_VISITS {
            return;
        }
        sweep.changes = 0;
        if sweep.applications.is_empty() && sweep.containers.is_empty() {
            sweep.applications.extend(self.applications.keys());
        }
        for _ in 0..visits {
            if let Some(id) = sweep.containers.pop_front() {
                let application = self.applications.get(&id.application());
                let container = application.and_then(|it| it.containers.get(&id));
                if let Some(container) = container.filter(|it| it.phase != Phase::Granted) {
                    writes.push(Write::Container(id, Some(container.clone())));
                }
            } else if let Some(id) = sweep.applications.pop_front() {
                let application = self.applications.get(&id);
                sweep.containers.extend(application.iter().flat_map(|it| it.containers.keys()));
            }
        }
        if sweep.applications.is_empty() && sweep.containers.is_empty() {
            writes.push(Write::EndOfSweep);
        }
    }
}
