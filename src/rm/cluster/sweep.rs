//! Writes every container again, a few at a time, so that the journal can drop its older entries.

use std::ops::Bound::{Excluded, Unbounded};

use super::Cluster;
use super::records::{Phase, Write};
use crate::model::{ApplicationId, ContainerId};

/// So the log holds at most two sweeps, each of this many entries and one more for a container.
const CHANGES_FOR_EACH_VISIT: usize = 3;
const FEWEST_VISITS: usize = 8;

#[derive(Default)]
pub struct Sweep {
    /// Changes that no visit has answered yet.
    changes: usize,
    /// The last application that is done.
    application: Option<ApplicationId>,
    /// The last container that was visited.
    container: Option<ContainerId>,
}

impl Cluster {
    pub(super) fn sweep(&mut self) {
        let (sweep, writes) = (&mut self.sweep, &mut self.effects.writes);
        sweep.changes +=
            writes.iter().filter(|write| matches!(write, Write::Container(..))).count();
        let mut visits = sweep.changes / CHANGES_FOR_EACH_VISIT;
        if visits < FEWEST_VISITS {
            return;
        }
        sweep.changes = 0;
        let applications = (sweep.application.map_or(Unbounded, Excluded), Unbounded);
        for (id, application) in self.applications.range(applications) {
            let containers = (sweep.container.map_or(Unbounded, Excluded), Unbounded);
            for (id, container) in application.containers.range(containers).take(visits) {
                if container.phase != Phase::Granted {
                    writes.push(Write::Container(*id, Some(container.clone())));
                }
                sweep.container = Some(*id);
                visits -= 1;
            }
            if visits == 0 {
                return;
            }
            sweep.application = Some(*id);
            visits -= 1;
        }
        writes.push(Write::EndOfSweep);
        *sweep = Sweep::default();
    }
}
