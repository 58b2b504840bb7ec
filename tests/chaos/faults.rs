use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use fastrand::Rng;
use keddah_model::ContainerId;
use keddah_test_support::processes_in;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::herd::{Herd, Role};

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
    StateDiskFrozen(Role),
    StateDiskFilled(Role),
    ClockStepped(Role),
    ExecutorStopped,
}

use Fault::*;

pub const FAULTS: [Fault; 15] = [
    NodeManagerKilled,
    ExecutorKilled,
    BothKilled,
    MonitorKilled,
    ResourceManagerKilled,
    HeartbeatsLost,
    RepliesLost,
    DiskFilledOrFreed,
    StateDiskFrozen(Role::NodeManager),
    StateDiskFrozen(Role::ResourceManager),
    StateDiskFilled(Role::NodeManager),
    StateDiskFilled(Role::ResourceManager),
    ClockStepped(Role::NodeManager),
    ClockStepped(Role::ResourceManager),
    ExecutorStopped,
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
            NodeManagerKilled => herd.kill(Role::NodeManager, || ()),
            ExecutorKilled => herd.executor().into_iter().for_each(end),
            BothKilled => {
                herd.executor().into_iter().for_each(end);
                herd.kill(Role::NodeManager, || ());
            }
            MonitorKilled => {
                if let Some((pid, container)) = chance.choice(monitors(herd)) {
                    self.without_monitor.insert(container);
                    end(pid);
                }
            }
            ResourceManagerKilled => herd.kill(Role::ResourceManager, || ()),
            HeartbeatsLost => herd.relay.lose_requests(chance.usize(1..4)),
            RepliesLost => herd.relay.lose_replies(chance.usize(1..4)),
            DiskFilledOrFreed => herd.fill_or_free_disk(),
            StateDiskFrozen(role) => {
                let frozen = herd.state_disk(role).map(|disk| disk.freeze());
                last_a_while(herd, role, chance, || drop(frozen));
            }
            StateDiskFilled(role) => {
                let full = herd.state_disk(role).inspect(|disk| disk.fill());
                last_a_while(herd, role, chance, || _ = full.map(|disk| disk.free()));
            }
            ClockStepped(role) => herd.set_clock(role, chance.choice([-660, 0, 660]).unwrap()),
            ExecutorStopped => {
                let executor = herd.executor().inspect(|pid| signal(*pid, Signal::SIGSTOP));
                let resume = || executor.into_iter().for_each(|pid| signal(pid, Signal::SIGCONT));
                last_a_while(herd, Role::NodeManager, chance, resume);
            }
        }
    }
}

/// Half the time the daemon is killed before the fault is over, with what it had not stored.
fn last_a_while(herd: &mut Herd, role: Role, chance: &mut Rng, mend: impl FnOnce()) {
    std::thread::sleep(Duration::from_millis(chance.u64(..800)));
    if chance.bool() { herd.kill(role, mend) } else { mend() }
}

fn signal(pid: i32, signal: Signal) {
    // It may have just ended by itself.
    let _ = kill(Pid::from_raw(pid), signal);
}

fn end(pid: i32) {
    signal(pid, Signal::SIGKILL);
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
