//! Runs `keddah worker` in a sandbox, on the NodeManager's connection.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use keddah_executor_protocol::{Reply, WorkerScope, WorkerTask, send};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use rustix::process::{PidfdFlags, pidfd_open};

use crate::account::Account;
use crate::executor::Executor;
use crate::launch::{self, Program, Worker};
use crate::layout::Layout;
use crate::sys;

pub fn run(
    executor: &Executor,
    connection: &UnixStream,
    task: WorkerTask,
    scope: &WorkerScope,
) -> Result<()> {
    let policy = &executor.policy;
    let account = match scope {
        WorkerScope::Public => Account::bare(policy.node_uid, policy.node_gid),
        WorkerScope::User(user) | WorkerScope::Application(user, _) => {
            Account::for_submitter(policy, user)?
        }
    };
    let visible = Layout { policy }.make_worker(scope, &account)?;
    let isolation = executor.planner().worker(account, &visible, &executor.cgroups.workers)?;
    let program = File::open(&policy.worker_program);
    let program =
        program.with_context(|| format!("cannot open {}", policy.worker_program.display()))?;
    // Transfers take as long as they take; the NodeManager sets the deadlines.
    connection.set_read_timeout(None)?;
    connection.set_write_timeout(None)?;
    let worker = Worker { program, task, connection };
    let spawned = launch::start(&isolation, &executor.seccomp, Program::Worker(&worker))?;
    let child =
        rustix::process::Pid::from_raw(spawned.child.as_raw()).context("a child has an id")?;
    let ended = pidfd_open(child, PidfdFlags::empty())?;
    if send(connection, &Reply::Started).is_ok() {
        let hangup = PollFd::new(connection.as_fd(), PollFlags::empty());
        let _ =
            poll(&mut [hangup, PollFd::new(ended.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
    }
    let _ = kill(spawned.child, Signal::SIGKILL);
    let _ = sys::reap(spawned.child);
    Ok(())
}
