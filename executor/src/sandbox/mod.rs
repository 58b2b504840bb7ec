//! Starts a program as an account, in a cgroup, behind a profile. Containers and workers both start here.

mod init;
mod mounts;
mod privileges;
mod seccomp;
mod view;

use std::convert::Infallible;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid};

pub use init::{KILL_ALL, Report};
pub use seccomp::Seccomp;
pub use view::View;

use crate::account::{Account, is_privileged};
use crate::cgroup::{Cgroup, Entrance};
use crate::sys;
use keddah_executor_protocol::Enforcement;

pub struct Sandbox<'a> {
    pub account: &'a Account,
    pub cgroup: &'a Cgroup,
    /// The namespaces and the filter of `standard` and `strict`.
    pub confinement: Option<(View, &'a Seccomp)>,
    pub host_network: bool,
}

/// What runs in a sandbox.
pub trait Program {
    /// Descriptors that the steps below need.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
    /// Runs while privileges remain.
    fn before_dropping(&self) -> Result<()>;
    /// Runs as the account while the mounts are being built, so it must use no path.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }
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
    /// `meanwhile` runs here as the sandbox is built, and the program starts only after it succeeds.
    pub fn spawn<T>(
        &self,
        program: &dyn Program,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Spawned, T)> {
        let entrance = self.cgroup.entrance()?;
        let (mut failure_reader, failures) = std::io::pipe()?;
        let (gate, mut opener) = std::io::pipe()?;
        let (reports, reporter) = UnixDatagram::pair()?;
        reports.set_nonblocking(true)?;
        let mut keep = program.descriptors();
        keep.extend(entrance.descriptors());
        keep.extend([failures.as_fd(), reporter.as_fd(), gate.as_fd()]);
        let start = Start { program, entrance: &entrance, keep: &keep, failures: &failures };
        let birthplace = entrance.birthplace().filter(|_| self.confinement.is_none());
        let child = sys::spawn(self.namespaces(), birthplace, &keep, |born_inside| {
            let outcome = self.enter_namespaces().and_then(|()| match &self.confinement {
                Some((view, _)) => self.become_init(view, &start, &gate, &reporter),
                None => self.become_program(&start, born_inside, &gate).map(|never| match never {}),
            });
            outcome.unwrap_or_else(|error| report_failure(&failures, &error))
        })
        .context("cannot start a process in new namespaces")?;
        drop(failures);
        let started = meanwhile().and_then(|prepared| {
            opener.write_all(&[0])?;
            let mut failure = String::new();
            failure_reader.read_to_string(&mut failure)?;
            ensure!(failure.is_empty(), failure);
            Ok(prepared)
        });
        if started.is_err() {
            let _ = nix::sys::signal::kill(child, Signal::SIGKILL);
            sys::reap(child)?;
        }
        Ok((Spawned { child, reports: self.confinement.is_some().then_some(reports) }, started?))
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
        privileges::clear_bounding_set()
    }

    /// The init stays outside the cgroup, so that it outlives an OOM kill and can say who died.
    fn become_init(
        &self,
        view: &View,
        start: &Start,
        gate: &PipeReader,
        reporter: &UnixDatagram,
    ) -> Result<i32> {
        // Keeps the job, which has our uid, from tracing us or opening our descriptors.
        nix::sys::prctl::set_dumpable(false)?;
        SigSet::all().thread_block()?;
        // The job gives up its privileges while we mount, and then waits for us.
        let (job_gate, mut opener) = std::io::pipe()?;
        let keep = [start.keep, &[job_gate.as_fd()]].concat();
        let birthplace = start.entrance.birthplace();
        let job = sys::spawn(CloneFlags::empty(), birthplace, &keep, |born_inside| {
            let Err(error) = self.become_program(start, born_inside, &job_gate);
            report_failure(start.failures, &error)
        })
        .context("cannot start the job's process")?;
        mounts::build(view, self.account)?;
        pass(gate);
        opener.write_all(&[0])?;
        drop((job_gate, opener));
        privileges::drop_to(self.account)?;
        sys::close_all_except(&[reporter.as_fd()])?;
        Ok(init::run(job, reporter))
    }

    fn become_program(
        &self,
        &Start { program, entrance, .. }: &Start,
        born_inside: bool,
        gate: &PipeReader,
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
        SigSet::empty().thread_set_mask()?;
        if let Some((_, seccomp)) = &self.confinement {
            seccomp.install()?;
        }
        program.prepare()?;
        pass(gate);
        program.exec()
    }
}

/// What the processes of a new sandbox inherit.
struct Start<'a> {
    program: &'a dyn Program,
    entrance: &'a Entrance,
    keep: &'a [BorrowedFd<'a>],
    failures: &'a PipeWriter,
}

/// Waits for a byte. If none comes, whoever should have sent it has failed and says why.
fn pass(mut gate: &PipeReader) {
    if gate.read_exact(&mut [0]).is_err() {
        std::process::exit(libc::EXIT_FAILURE);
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
    let sandbox = Sandbox { account: &account, cgroup: &cgroup, confinement, host_network: true };
    let (spawned, ()) = sandbox.spawn(&Trial, || Ok(()))?;
    let (status, _) = sys::reap(spawned.child)?;
    ensure!(status.success(), "a trial sandbox ended with {status}");
    Ok(())
}
