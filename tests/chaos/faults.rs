use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use keddah_model::ContainerId;
use keddah_test_support::processes_in;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::herd::Herd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    NodeManagerKilled,
    ExecutorKilled,
    BothKilled,
    MonitorKilled,
    ResourceManagerKilled,
    HeartbeatsLost,
    RepliesLost,
    DiskFilledOrFreed,
}

use Fault::*;

pub const FAULTS: [Fault; 8] = [
    NodeManagerKilled,
    ExecutorKilled,
    BothKilled,
    MonitorKilled,
    ResourceManagerKilled,
    HeartbeatsLost,
    RepliesLost,
    DiskFilledOrFreed,
];

#[derive(Default)]
pub struct Harm {
    pub inflicted: BTreeMap<Fault, usize>,
    pub without_monitor: BTreeSet<ContainerId>,
}

impl Harm {
    pub fn inflict(&mut self, fault: Fault, herd: &mut Herd, chance: &mut Rng) {
        *self.inflicted.entry(fault).or_default() += 1;
        match fault {
            NodeManagerKilled => herd.kill_nodemanager(),
            ExecutorKilled => herd.executor().into_iter().for_each(end),
            BothKilled => {
                herd.executor().into_iter().for_each(end);
                herd.kill_nodemanager();
            }
            MonitorKilled => {
                if let Some((pid, container)) = chance.choice(monitors(herd)) {
                    self.without_monitor.insert(container);
                    end(pid);
                }
            }
            ResourceManagerKilled => herd.kill_resourcemanager(),
            HeartbeatsLost => herd.relay.lose_requests(chance.usize(1..4)),
            RepliesLost => herd.relay.lose_replies(chance.usize(1..4)),
            DiskFilledOrFreed => herd.fill_or_free_disk(),
        }
    }
}

fn end(pid: i32) {
    // It may have just ended by itself.
    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
}

/// Each holds its container's directory in the executor's state, and a signalfd once it supervises.
fn monitors(herd: &Herd) -> Vec<(i32, ContainerId)> {
    let state = herd.scratch.join("state/executor");
    let container_of = |pid: i32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        let held: Vec<_> =
            descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        held.iter().find(|path| path.ends_with("anon_inode:[signalfd]"))?;
        Some((
            pid,
            held.iter().find_map(|path| path.strip_prefix(&state).ok()?.to_str()?.parse().ok())?,
        ))
    };
    processes_in(herd.scratch.path()).into_iter().filter_map(container_of).collect()
}
