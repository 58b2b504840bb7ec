//! Runs `keddah worker` in a sandbox, on the NodeManager's connection.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd;
use rustix::process::{PidfdFlags, pidfd_open};

use crate::account::Account;
use crate::layout::Layout;
use crate::requests::Executor;
use crate::sandbox::{Program, Sandbox, View};
use crate::sys;
use keddah_executor_protocol::{Profile, Reply, SMALL_ARENAS, WorkerScope, WorkerTask, send};

struct Worker<'a> {
    /// Opened beforehand, so that it runs even from a directory that the account cannot enter.
    program: File,
    task: WorkerTask,
    connection: &'a UnixStream,
}

impl Program for Worker<'_> {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.program.as_fd(), self.connection.as_fd()]
    }

    fn before_dropping(&self) -> Result<()> {
        Ok(unistd::chdir("/")?)
    }

    fn exec(&self) -> Result<Infallible> {
        unistd::dup2_stdin(self.connection)?;
        unistd::dup2_stdout(self.connection)?;
        let arguments = [c"keddah", c"worker", &CString::new(self.task.to_string())?];
        let environment = [CString::new(format!("{}={}", SMALL_ARENAS.0, SMALL_ARENAS.1))?];
        unistd::fexecve(&self.program, &arguments, &environment).context(
            "the job's account cannot run the keddah binary; make it executable for everyone",
        )
    }
}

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
    let confinement = match &executor.namespace_fault {
        None => {
            let view = View::new(policy, &account, &visible)?;
            // Otherwise a resource would be a way to read what `strict` hides.
            let view = if policy.profile_floor == Profile::Strict {
                view.without_homes(&account)
            } else {
                view
            };
            Some((view, &executor.seccomp))
        }
        Some(_) => None,
    };
    let program = File::open(&policy.worker_program);
    let program =
        program.with_context(|| format!("cannot open {}", policy.worker_program.display()))?;
    // Transfers take as long as they take; the NodeManager sets the deadlines.
    connection.set_read_timeout(None)?;
    connection.set_write_timeout(None)?;
    let sandbox = Sandbox {
        account: &account,
        cgroup: &executor.cgroups.workers,
        confinement,
        host_network: true,
    };
    let (spawned, ()) = sandbox.spawn(&Worker { program, task, connection }, || Ok(()))?;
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
