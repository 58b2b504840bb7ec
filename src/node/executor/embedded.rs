//! Starts this same binary as the executor, tied to us by a socket on its standard input.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use keddah_executor_protocol::Policy;
use keddah_executor_protocol::{Embedding, Enforcement, Hangup, NodeFacts, Reply};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tracing::{debug, warn};

use super::connection::Connection;
use super::policy::Hosting;

const STOP_TIME: Duration = Duration::from_secs(4);
/// For that of a one-host cluster, which ends the containers and removes their files.
const CLEANING_TIME: Duration = Duration::from_secs(60);

pub struct Embedded {
    policy: Policy,
    hosting: Hosting,
    child: Child,
    lifeline: Option<Connection>,
}

impl Embedded {
    pub async fn start(policy: &Policy, hosting: &Hosting) -> Result<(Self, NodeFacts)> {
        // A login's cgroup holds other processes, so only a scope of our own can have controllers.
        let is_one_host = matches!(hosting, Hosting::OneHost { .. });
        let wants_cgroups = policy.enforcement != [Enforcement::Poll];
        if is_one_host && wants_cgroups && Path::new("/run/systemd/system").exists() {
            match Self::spawn(in_delegated_scope()?, policy, hosting).await {
                Ok(started) => return Ok(started),
                Err(error) => debug!("systemd gave no usable scope: {error:#}"),
            }
        }
        let mut command = Command::new("/proc/self/exe");
        command.arg0("keddah");
        Self::spawn(command, policy, hosting).await
    }

    async fn spawn(
        mut command: Command,
        policy: &Policy,
        hosting: &Hosting,
    ) -> Result<(Self, NodeFacts)> {
        let (on_hangup, output) = match hosting {
            // It prints nothing, and so holds the directory's lock until it has cleaned up.
            Hosting::OneHost { remove, lock, .. } => {
                (Hangup::EndContainers { remove: remove.clone() }, lock.try_clone()?.into())
            }
            Hosting::Service => (Hangup::KeepContainers, Stdio::null()),
        };
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        command.arg("executor").stdin(OwnedFd::from(theirs)).stdout(output);
        command.env_remove("NOTIFY_SOCKET").env_remove("RUST_BACKTRACE").process_group(0);
        let mut child = command.spawn().context("cannot start the executor")?;
        drop(command);
        let mut lifeline = Connection::over(ours);
        lifeline.send(&Embedding { policy: policy.clone(), on_hangup }).await?;
        match lifeline.expect_reply().await {
            Ok(Reply::Node(facts)) => Ok((
                Self {
                    policy: policy.clone(),
                    hosting: hosting.clone(),
                    child,
                    lifeline: Some(lifeline),
                },
                facts,
            )),
            Ok(other) => bail!("the executor answered {other:?}"),
            Err(error) => {
                drop(lifeline);
                child.wait().await?;
                Err(error)
            }
        }
    }

    /// Starts the executor again if it has died.
    pub async fn revive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            warn!("the executor ended with {status}; starting another");
            *self = Self::start(&self.policy, &self.hosting).await?.0;
        }
        Ok(())
    }

    pub async fn stop(&mut self) {
        // Even a dead one has cleaning up to do.
        let patience =
            if matches!(self.hosting, Hosting::Service) { STOP_TIME } else { CLEANING_TIME };
        let gone = async {
            self.revive().await?;
            self.lifeline = None;
            anyhow::Ok(self.child.wait().await?)
        };
        match tokio::time::timeout(patience, gone).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => warn!("cannot clean up: {error:#}"),
            // It would shut out the next one, and has nothing to do that the next one cannot.
            Err(_) if matches!(self.hosting, Hosting::Service) => {
                warn!("the executor does not stop; killing it");
                self.child.start_kill().ok();
            }
            Err(_) => warn!("the executor is still cleaning up, and is left to finish"),
        }
    }
}

fn in_delegated_scope() -> Result<Command> {
    let mut command = Command::new("systemd-run");
    command.args((!nix::unistd::geteuid().is_root()).then_some("--user"));
    command.args(["--scope", "--quiet", "--collect", "--description=keddah containers"]);
    command.args(["--property=Delegate=yes", "--property=TasksMax=infinity", "--"]);
    command.arg(std::env::current_exe()?).stderr(Stdio::null());
    Ok(command)
}
