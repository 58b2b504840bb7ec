//! Starts a program as an account, in a cgroup, behind a profile. Containers and workers both start here.

mod init;
mod mounts;
mod privileges;
mod seccomp;
mod view;

use std::convert::Infallible;
use std::io::{PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

pub use init::{KILL_ALL, Report};
pub use seccomp::Seccomp;
pub use view::View;

use crate::account::{Account, is_privileged};
use crate::cgroup::{Cgroup, Entrance};
use crate::protocol::Enforcement;
use crate::sys;

pub struct Sandbox<'a> {
    pub account: &'a Account,
    pub cgroup: &'a Cgroup,
    /// The namespaces and the filter of `standard` and `strict`.
    pub confinement: Option<(View, &'a Seccomp)>,
    pub host_network: bool,
}

/// What runs in a sandbox.
pub trait Program {
    /// Descriptors that the two steps below need.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
    /// Runs while privileges remain.
    fn before_dropping(&self) -> Result<()>;
    /// Runs as the account.
    fn exec(&self) -> Result<Infallible>;
}

pub struct Spawned {
    /// The init if there is one, or else the program.
    pub child: Pid,
    /// The init's reports.
    pub reports: Option<UnixDatagram>,
}

impl Sandbox<'_> {
    fn namespaces(&self) -> CloneFlags {
        let mut flags = CloneFlags::empty();
        if self.confinement.is_some() {
            flags |= CloneFlags::CLONE_NEWPID
                | CloneFlags::CLONE_NEWNS
                | CloneFlags::CLONE_NEWIPC
                | CloneFlags::CLONE_NEWUTS;
        }
        flags.set(CloneFlags::CLONE_NEWNET, !self.host_network);
        flags.set(CloneFlags::CLONE_NEWUSER, !flags.is_empty() && !is_privileged());
        flags
    }

    /// Returns once the program has replaced our code, or with the reason why it never will.
    pub fn spawn(&self, program: &dyn Program) -> Result<Spawned> {
        let entrance = self.cgroup.entrance()?;
        let (mut failure_reader, failures) = std::io::pipe()?;
        let (reports, reporter) = UnixDatagram::pair()?;
        reports.set_nonblocking(true)?;
        let mut keep = program.descriptors();
        keep.extend(entrance.descriptors().chain([failures.as_fd(), reporter.as_fd()]));
        let birthplace = entrance.birthplace().filter(|_| self.confinement.is_none());
        let child = sys::spawn(self.namespaces(), birthplace, &keep, |born_inside| {
            let outcome = self.enter_namespaces().and_then(|()| match &self.confinement {
                Some((view, _)) => {
                    self.become_init(view, &entrance, program, &keep, &failures, &reporter)
                }
                None => {
                    self.become_program(&entrance, born_inside, program).map(|never| match never {})
                }
            });
            outcome.unwrap_or_else(|error| report_failure(&failures, &error))
        })
        .context("cannot start a process in new namespaces")?;
        drop(failures);
        let mut failure = String::new();
        failure_reader.read_to_string(&mut failure)?;
        if !failure.is_empty() {
            let _ = nix::sys::signal::kill(child, Signal::SIGKILL);
            sys::reap(child)?;
            bail!(failure);
        }
        Ok(Spawned { child, reports: self.confinement.is_some().then_some(reports) })
    }

    fn enter_namespaces(&self) -> Result<()> {
        // When the host itself runs out of memory, jobs go before daemons.
        std::fs::write("/proc/self/oom_score_adj", "1000").context("cannot raise the OOM score")?;
        if self.namespaces().contains(CloneFlags::CLONE_NEWUSER) {
            privileges::map_own_ids(self.account)?;
        }
        if !self.host_network {
            sys::raise_loopback(UnixDatagram::unbound()?)
                .context("cannot raise the loopback interface")?;
        }
        Ok(())
    }

    /// The init stays outside the cgroup, so that it outlives an OOM kill and can say who died.
    fn become_init(
        &self,
        view: &View,
        entrance: &Entrance,
        program: &dyn Program,
        keep: &[BorrowedFd],
        failures: &PipeWriter,
        reporter: &UnixDatagram,
    ) -> Result<i32> {
        mounts::build(view, self.account)?;
        // Keeps the job, which has our uid, from tracing us or opening our descriptors.
        nix::sys::prctl::set_dumpable(false)?;
        SigSet::all().thread_block()?;
        let job = sys::spawn(CloneFlags::empty(), entrance.birthplace(), keep, |born_inside| {
            let Err(error) = self.become_program(entrance, born_inside, program);
            report_failure(failures, &error)
        })
        .context("cannot start the job's process")?;
        privileges::drop_to(self.account)?;
        sys::close_all_except(&[reporter.as_fd()])?;
        Ok(init::run(job, reporter))
    }

    fn become_program(
        &self,
        entrance: &Entrance,
        born_inside: bool,
        program: &dyn Program,
    ) -> Result<Infallible> {
        entrance.enter(born_inside)?;
        // With no cgroup of its own to show, a namespace would only contradict the mount table, which crashes JVMs.
        if self.confinement.is_some() && self.cgroup.enforcement != Enforcement::Poll {
            unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
        }
        unistd::setsid()?;
        program.before_dropping()?;
        privileges::drop_to(self.account)?;
        // Root ends here.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o027));
        sys::restore_signal_defaults();
        SigSet::empty().thread_set_mask()?;
        if let Some((_, seccomp)) = &self.confinement {
            seccomp.install()?;
        }
        program.exec()
    }
}

fn report_failure(mut failures: &PipeWriter, error: &anyhow::Error) -> i32 {
    let _ = write!(failures, "{error:#}");
    libc::EXIT_FAILURE
}

/// Tries what `standard` needs of the kernel, and says what is missing.
pub fn probe(seccomp: &Seccomp) -> Result<()> {
    struct Trial;
    impl Program for Trial {
        fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
            Vec::new()
        }
        fn before_dropping(&self) -> Result<()> {
            Ok(())
        }
        fn exec(&self) -> Result<Infallible> {
            std::process::exit(0)
        }
    }
    let account = Account::bare(unistd::getuid().into(), unistd::getgid().into());
    let cgroup = Cgroup { enforcement: Enforcement::Poll, unified: None, v1: Vec::new() };
    let confinement = Some((View::default(), seccomp));
    let spawned = Sandbox { account: &account, cgroup: &cgroup, confinement, host_network: true }
        .spawn(&Trial)?;
    let (status, _) = sys::reap(spawned.child)?;
    ensure!(status.success(), "a trial sandbox ended with {status}");
    Ok(())
}
