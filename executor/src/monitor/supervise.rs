//! The monitor's loop, from the job's start until no process of it is left.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid};

use super::disk::DiskWatch;
use super::memory::ProcessWatch;
use crate::cgroup::{Cgroup, Oom, OomWatch};
use crate::layout::ContainerDirectories;
use crate::processes::{Sample, descendants, reap_ended};
use crate::sandbox::{KILL_ALL, Report, Spawned};
use crate::state::{Mailbox, State};
use keddah_executor_protocol::{
    Cause, Control, End, Enforcement, ExitRecord, JobSignal, Limits, Process, Reply, Usage,
    receive, send,
};

/// How often to look again at something for which the kernel sends no event.
const RECHECK: Duration = Duration::from_millis(50);
const PROCESSES_NAMED: usize = 5;

pub fn listen_for_signals() -> Result<SignalFd> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO, Signal::SIGTERM]);
    signals.thread_block()?;
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

pub struct Surroundings<'a> {
    pub cgroup: &'a Cgroup,
    pub directories: &'a ContainerDirectories,
    pub state: &'a State,
    pub oom: OomWatch,
    pub mailbox: Mailbox,
    pub signals: SignalFd,
}

pub struct Client {
    pub stream: Option<UnixStream>,
    /// Whether it is the one that asked for the launch, and not one that attached later.
    pub is_first: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Grace { until: Instant },
    Killing { until: Instant },
}

pub struct Supervisor<'a> {
    around: Surroundings<'a>,
    spawned: Spawned,
    limits: Limits,
    client: &'a mut Client,
    phase: Phase,
    processes: ProcessWatch,
    disk: DiskWatch,
    oom_recheck: Option<Instant>,
    end: Option<End>,
    cause: Option<Cause>,
    largest: Vec<Process>,
    /// What the cgroup said at the last sample.
    counted: Usage,
    /// What `wait` said, for hosts where no cgroup counts.
    reaped_cpu_micros: u64,
    reaped_peak: u64,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        around: Surroundings<'a>,
        spawned: Spawned,
        limits: Limits,
        client: &'a mut Client,
    ) -> Self {
        Self {
            processes: ProcessWatch::new(around.cgroup.enforcement == Enforcement::Poll),
            disk: DiskWatch::new(),
            phase: Phase::Running,
            oom_recheck: None,
            end: None,
            cause: None,
            largest: Vec::new(),
            counted: Usage::default(),
            reaped_cpu_micros: 0,
            reaped_peak: 0,
            around,
            spawned,
            limits,
            client,
        }
    }

    pub fn run(mut self) -> ExitRecord {
        self.tell(&Reply::Started);
        loop {
            let client_spoke = self.wait();
            self.take_signals();
            let children_remain = self.reap();
            // After reaping, because the OOM kill may be counted a moment after the victim is gone.
            self.check_oom();
            if !children_remain {
                return self.record(Vec::new());
            }
            if client_spoke {
                self.obey_client();
            }
            if let Some(connection) = self.around.mailbox.take() {
                *self.client = Client { stream: Some(connection), is_first: false };
                self.tell(&Reply::Started);
            }
            self.check_limits();
            match self.phase {
                Phase::Grace { until } if Instant::now() >= until => self.kill_everything(),
                Phase::Killing { until } if Instant::now() >= until => return self.give_up(),
                Phase::Killing { .. } => self.kill_everything(),
                _ => {}
            }
        }
    }

    /// Sleeps until something happens or is due. Returns whether the client is what happened.
    fn wait(&self) -> bool {
        let due = match self.phase {
            Phase::Running => None,
            Phase::Grace { until } => Some(until),
            Phase::Killing { .. } => Some(Instant::now() + RECHECK),
        };
        let due =
            [due, self.processes.due, self.disk.due, self.oom_recheck].into_iter().flatten().min();
        let timeout = due.map_or(PollTimeout::NONE, |due| {
            let remaining =
                due.saturating_duration_since(Instant::now()) + Duration::from_micros(999);
            remaining.try_into().unwrap_or(PollTimeout::MAX)
        });
        let sources = [
            self.client.stream.as_ref().map(AsFd::as_fd),
            self.spawned.reports.as_ref().map(AsFd::as_fd),
            Some(self.around.signals.as_fd()),
            Some(self.around.mailbox.socket.as_fd()),
        ];
        let readable =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN));
        let mut sources: Vec<PollFd> = readable.chain(self.around.oom.readiness()).collect();
        poll(&mut sources, timeout).is_ok()
            && self.client.stream.is_some()
            && sources[0].any().unwrap_or(true)
    }

    fn take_signals(&mut self) {
        while let Ok(Some(received)) = self.around.signals.read_signal() {
            match Signal::try_from(received.ssi_signo as i32) {
                Ok(Signal::SIGIO) => self.disk.logs_changed(),
                // The host is shutting down. The job gets its grace period, and its true status is recorded.
                Ok(Signal::SIGTERM) => self.begin_grace(),
                _ => {}
            }
        }
    }

    /// Returns whether any process of the container is left.
    fn reap(&mut self) -> bool {
        let mut reaped = Vec::new();
        let mut children_remain = reap_ended(|child| reaped.push(child));
        while let Some(report) = self.spawned.reports.as_ref().and_then(Report::take) {
            match report {
                Report::JobEnded(end) => self.job_ended(end),
                Report::Killed(process) => self.note_size(process),
                // Where no cgroup counts, the job's usage comes with the init's own status.
                Report::Empty => {
                    children_remain &= self.around.cgroup.enforcement == Enforcement::Poll;
                }
            }
        }
        for child in reaped {
            self.reaped_cpu_micros += child.cpu_micros;
            self.reaped_peak = self.reaped_peak.max(child.process.memory_bytes);
            let is_init = self.spawned.reports.is_some();
            if child.pid == self.spawned.child && !is_init {
                self.job_ended(child.end());
                let _ = killpg(child.pid, Signal::SIGTERM);
            } else if child.pid == self.spawned.child {
                // An init that dies before reporting takes the job with it, by SIGKILL.
                self.job_ended(End::Signalled(libc::SIGKILL));
            }
            if child.was_killed() && !is_init {
                self.note_size(child.process);
            }
        }
        children_remain
    }

    /// What the job leaves behind gets the same grace as a job that is stopped.
    fn job_ended(&mut self, end: End) {
        self.end.get_or_insert(end);
        self.begin_grace();
    }

    fn begin_grace(&mut self) {
        if self.phase == Phase::Running {
            self.signal(Signal::SIGTERM);
            self.phase = Phase::Grace { until: after(self.limits.grace_ms) };
        }
    }

    /// Until the job has ended its id cannot be reused, and so names its process group and no other.
    fn signal(&self, signal: Signal) {
        if self.end.is_none() {
            let _ = if self.spawned.reports.is_some() {
                kill(self.spawned.child, signal)
            } else {
                killpg(self.spawned.child, signal)
            };
        }
    }

    fn kill_everything(&mut self) {
        if !matches!(self.phase, Phase::Killing { .. }) {
            self.phase = Phase::Killing { until: after(self.limits.kill_wait_ms) };
        }
        self.around.cgroup.kill();
        if self.spawned.reports.is_some() {
            let _ = kill(self.spawned.child, KILL_ALL);
        } else {
            descendants(getpid())
                .into_iter()
                .for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        }
    }

    fn give_up(mut self) -> ExitRecord {
        let survivors = self.sample().into_iter().take(PROCESSES_NAMED);
        let mut survivors: Vec<_> = survivors
            .map(|sample| Process { name: sample.name, memory_bytes: sample.resident })
            .collect();
        if survivors.is_empty() {
            survivors.push(Process {
                name: "a process that is still exiting".to_owned(),
                memory_bytes: 0,
            });
        }
        self.record(survivors)
    }

    fn obey_client(&mut self) {
        let Some(Ok(control)) = self.client.stream.as_ref().map(receive) else {
            self.client.stream = None;
            return;
        };
        match control {
            Control::Signal(JobSignal::Quit) => self.signal(Signal::SIGQUIT),
            Control::Signal(JobSignal::Terminate) => self.signal(Signal::SIGTERM),
            Control::Signal(JobSignal::Kill) => self.kill_everything(),
            Control::Stop => {
                if self.end.is_none() {
                    self.cause.get_or_insert(Cause::Stopped);
                }
                self.begin_grace();
            }
            Control::Resize(limits) => {
                let reply = self
                    .resize(limits)
                    .map_or_else(|error| Reply::Refused(format!("{error:#}")), |()| Reply::Done);
                self.tell(&reply);
            }
            Control::Measure => {
                self.counted = self.around.cgroup.usage_since(&self.counted);
                self.tell(&Reply::Usage(self.complete(self.counted.clone())));
            }
        }
    }

    fn resize(&mut self, limits: Limits) -> Result<()> {
        self.around
            .cgroup
            .apply(&limits)
            .inspect_err(|_| drop(self.around.cgroup.apply(&self.limits)))?;
        self.limits = limits;
        (self.processes.due, self.disk.due) = (Some(Instant::now()), Some(Instant::now()));
        Ok(())
    }

    fn tell(&mut self, reply: &Reply) {
        self.client.stream.take_if(|client| send(client, reply).is_err());
    }

    fn sample(&self) -> Vec<Sample> {
        sample(self.around.cgroup, &self.spawned)
    }

    fn check_limits(&mut self) {
        let is_due = |due: Option<Instant>| due.is_some_and(|due| due <= Instant::now());
        if self.phase != Phase::Running {
            (self.processes.due, self.disk.due) = (None, None);
        }
        if is_due(self.processes.due)
            && let Some(cause) =
                self.processes.check(&self.limits, || sample(self.around.cgroup, &self.spawned))
        {
            self.end_for(cause);
        } else if is_due(self.disk.due)
            && let Some(cause) =
                self.disk.check(&self.limits, self.around.directories, self.around.state)
        {
            self.end_for(cause);
        }
    }

    fn check_oom(&mut self) {
        let cgroup = self.around.cgroup;
        self.oom_recheck.take_if(|due| *due <= Instant::now());
        let cause = match self.around.oom.check(cgroup) {
            Oom::No => return,
            Oom::Imminent => {
                self.note_sizes();
                self.oom_recheck =
                    (cgroup.enforcement == Enforcement::V1).then(|| Instant::now() + RECHECK * 4);
                return;
            }
            Oom::Above => Cause::OutOfMemoryAbove,
            Oom::OwnLimit => {
                let (limit, swap) =
                    (self.limits.memory_bytes.unwrap_or_default(), self.limits.swap_bytes);
                if swap > 0 && cgroup.ran_out_of_swap(limit, swap) {
                    Cause::MemoryAndSwap {
                        used: limit.saturating_add(swap),
                        limit: limit.saturating_add(swap),
                    }
                } else {
                    Cause::Memory { used: cgroup.usage().peak_memory_bytes.unwrap_or(limit), limit }
                }
            }
        };
        if self.cause.is_none() {
            self.end_for(cause);
        }
    }

    fn end_for(&mut self, cause: Cause) {
        self.cause.get_or_insert(cause);
        self.note_sizes();
        self.kill_everything();
    }

    fn note_sizes(&mut self) {
        let by_address_space = matches!(self.cause, Some(Cause::AddressSpace { .. }));
        for sample in self.sample() {
            let memory_bytes =
                if by_address_space { sample.address_space } else { sample.resident };
            self.note_size(Process { name: sample.name, memory_bytes });
        }
    }

    /// Keeps the largest process of each name. One may be seen alive, and again as it is reaped.
    fn note_size(&mut self, process: Process) {
        self.largest.push(process);
        self.largest.sort_by_key(|process| std::cmp::Reverse(process.memory_bytes));
        let mut names = std::collections::BTreeSet::new();
        self.largest.retain(|process| names.insert(process.name.clone()));
        self.largest.truncate(PROCESSES_NAMED);
    }

    /// Adds what the cgroup does not count on this host.
    fn complete(&self, mut usage: Usage) -> Usage {
        if self.around.cgroup.enforcement == Enforcement::Poll {
            usage.memory_bytes = self.processes.resident;
        }
        let seen = self.processes.peak.max(self.reaped_peak);
        usage.peak_memory_bytes = usage.peak_memory_bytes.or((seen > 0).then_some(seen));
        usage.cpu_micros =
            usage.cpu_micros.or(self.end.is_some().then_some(self.reaped_cpu_micros));
        usage
    }

    fn record(&mut self, survivors: Vec<Process>) -> ExitRecord {
        let usage = self.complete(self.around.cgroup.usage());
        let end = self.end.take().unwrap_or(End::Signalled(libc::SIGKILL));
        ExitRecord {
            end,
            cause: self.cause,
            usage,
            largest: std::mem::take(&mut self.largest),
            survivors,
        }
    }
}

/// The job's processes, without the init.
fn sample(cgroup: &Cgroup, spawned: &Spawned) -> Vec<Sample> {
    let ancestor = if spawned.reports.is_some() { spawned.child } else { getpid() };
    cgroup
        .members()
        .unwrap_or_else(|| descendants(ancestor))
        .into_iter()
        .filter_map(Sample::of)
        .collect()
}

fn after(milliseconds: u64) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds.min(u32::MAX.into()))
}
