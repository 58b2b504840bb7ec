//! One monitor per container: starts it, outlives the NodeManager and the executor, and records its end.

mod disk;
mod job;
mod memory;
mod supervise;

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::account::Account;
use crate::cgroup::{Cgroup, OomWatch};
use crate::layout::Layout;
use crate::requests::Executor;
use crate::sandbox::{Sandbox, View};
use crate::state::{Slot, State};
use job::Job;
use keddah_executor_protocol::{End, ExitRecord, Launch, Profile, Reply, send};
use supervise::{Client, Supervisor};

pub struct Monitor<'a> {
    pub executor: &'a Executor,
    pub state: &'a State,
    pub slot: &'a Slot,
    pub launch: &'a Launch,
}

impl Monitor<'_> {
    /// Returns whether `connection` is the one that was told of the end, and so may ask for more.
    pub fn run(
        &self,
        connection: &UnixStream,
        script: Vec<u8>,
        credentials: Vec<u8>,
    ) -> Result<bool> {
        let cgroup = self.executor.cgroups.containers.child(&self.launch.container);
        let mut client = Client { stream: Some(connection.try_clone()?), is_first: true };
        self.slot.mark_started(&cgroup)?;
        let record = self.launch_and_supervise(&cgroup, &mut client, script, credentials);
        let record = record.unwrap_or_else(|error| End::SetupFailed(format!("{error:#}")).into());
        let is_empty = record.survivors.is_empty();
        // Told first, so that on a full disk the NodeManager that is listening still learns the truth.
        let exited = Reply::Exited(Box::new(record.clone()));
        let told = client.stream.is_some_and(|stream| send(&stream, &exited).is_ok());
        let written = self.slot.write_record(&record);
        // The end is known without waiting for the kernel to take the sandbox apart. A cgroup with
        // survivors is tried again when the container is forgotten.
        if is_empty {
            let _ = cgroup.destroy(Duration::from_secs(1));
            while nix::sys::wait::wait().is_ok() {}
        }
        written.map(|()| told && client.is_first)
    }

    fn launch_and_supervise(
        &self,
        cgroup: &Cgroup,
        client: &mut Client,
        script: Vec<u8>,
        credentials: Vec<u8>,
    ) -> Result<ExitRecord> {
        let Self { executor, state, slot, launch } = *self;
        let policy = &executor.policy;
        let profile = launch.profile.max(policy.profile_floor);
        if let Some(fault) = executor.namespace_fault.as_ref().filter(|_| profile > Profile::Basic)
        {
            bail!("{profile} isolation cannot be applied on this host: {fault}");
        }
        let account = Account::for_submitter(policy, &launch.user)?;
        let directories = Layout { policy }.make_container(launch, &account)?;
        let view = || -> Result<View> {
            let view = View::new(policy, &account, &directories.visible)?
                .with_private_tmp(&directories.private.path)
                .with_cgroup(cgroup, executor.cgroups.cpuset.as_ref());
            Ok(if profile == Profile::Strict { view.strict(&account) } else { view })
        };
        let confinement = (profile > Profile::Basic)
            .then(view)
            .transpose()?
            .map(|view| (view, &executor.seccomp));

        cgroup.create()?;
        let signals = supervise::listen_for_signals()?;
        let sandbox =
            Sandbox { account: &account, cgroup, confinement, host_network: launch.host_network };
        let job = Job { launch, directories: &directories, script, credentials };
        let (spawned, (oom, mailbox)) = sandbox.spawn(&job, || {
            cgroup.apply(&launch.limits)?;
            Ok((OomWatch::new(cgroup)?, slot.open_mailbox()?))
        })?;

        let surroundings = supervise::Surroundings {
            cgroup,
            directories: &directories,
            state,
            oom,
            mailbox,
            signals,
        };
        Ok(Supervisor::new(surroundings, spawned, launch.limits.clone(), client).run())
    }
}
