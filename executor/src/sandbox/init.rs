//! Process 1 of a PID namespace: reaps, passes on the monitor's signals and relays the job's status.

use std::os::unix::net::UnixDatagram;

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::processes::reap_ended;
use keddah_executor_protocol::{End, Process};

/// Asks the init to SIGKILL everything else, and to stay and report.
pub const KILL_ALL: Signal = Signal::SIGUSR1;

#[derive(Serialize, Deserialize)]
pub enum Report {
    JobEnded(End),
    /// A victim of SIGKILL, which may have been the OOM killer's.
    Killed(Process),
    /// Only the init is left, and it is about to exit.
    Empty,
}

impl Report {
    pub fn take(reports: &UnixDatagram) -> Option<Self> {
        let mut buffer = [0; 512];
        let length = reports.recv(&mut buffer).ok()?;
        serde_json::from_slice(&buffer[..length]).ok()
    }
}

pub fn run(job: Pid, reporter: &UnixDatagram) -> nix::Result<()> {
    let everyone = Pid::from_raw(-1);
    let report =
        |report: Report| drop(serde_json::to_vec(&report).map(|bytes| reporter.send(&bytes)));
    let signals = SignalFd::new(&SigSet::all())?;
    loop {
        let children_remain = reap_ended(|reaped| {
            if reaped.pid == job {
                report(Report::JobEnded(reaped.end()));
                let _ = kill(everyone, Signal::SIGTERM);
            }
            if reaped.was_killed() {
                report(Report::Killed(reaped.process));
            }
        });
        if !children_remain {
            report(Report::Empty);
            return Ok(());
        }
        // A sender outside the namespace has no pid in it.
        let received =
            signals.read_signal().ok().flatten().filter(|received| received.ssi_pid == 0);
        let _ = match received.and_then(|received| Signal::try_from(received.ssi_signo as i32).ok())
        {
            Some(KILL_ALL) => kill(everyone, Signal::SIGKILL),
            Some(signal @ (Signal::SIGTERM | Signal::SIGQUIT)) => killpg(job, signal),
            _ => Ok(()),
        };
    }
}
