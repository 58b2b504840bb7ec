//! Answers one request, in a process forked for it.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{User, getuid};

use crate::account::{Account, is_privileged};
use crate::cgroup::Subtree;
use crate::layout::Layout;
use crate::monitor::Monitor;
use crate::policy::Policy;
use crate::protocol::{Launch, NodeFacts, Reply, Request, receive, receive_bytes, send};
use crate::sandbox::Seccomp;
use crate::state::{Slot, State};
use crate::worker;

/// A client that stalls mid-message loses its connection, and cannot hold up a monitor for longer.
const STALL: Duration = Duration::from_secs(10);

pub struct Executor {
    pub policy: Policy,
    pub cgroups: Subtree,
    pub seccomp: Seccomp,
    pub namespace_fault: Option<String>,
}

impl Executor {
    pub fn serve(&self, connection: &UnixStream) {
        let reply = self
            .answer(connection)
            .unwrap_or_else(|error| Some(Reply::Refused(format!("{error:#}"))));
        if let Some(reply) = reply {
            let _ = send(connection, &reply);
        }
    }

    /// `None` when the connection was given to a monitor or a worker, or should be made again.
    fn answer(&self, connection: &UnixStream) -> Result<Option<Reply>> {
        connection.set_read_timeout(Some(STALL))?;
        connection.set_write_timeout(Some(STALL))?;
        let state = State::open(&self.policy.state_dir)?;
        let layout = Layout { policy: &self.policy };
        let done = |()| Some(Reply::Done);
        match receive(connection)? {
            Request::Describe => Ok(Some(Reply::Node(self.facts()?))),
            Request::Cap { memory_bytes, millicores } => {
                self.cgroups.containers.cap(memory_bytes, millicores).map(done)
            }
            Request::Launch(launch) => self.launch(connection, &state, &launch),
            Request::Attach(name) => match state.slot(&name)? {
                Some(slot) => attach(connection, &slot, || Ok(Some(Reply::Unknown))),
                None => Ok(Some(Reply::Unknown)),
            },
            Request::List => Ok(Some(Reply::Inventory(layout.inventory(state.containers()?)))),
            Request::Forget(name) => state.forget(&name).map(done),
            Request::Remove(removal) => layout.remove(&removal).map(done),
            Request::Worker { task, scope } => {
                worker::run(self, connection, task, &scope).map(|()| None)
            }
        }
    }

    fn launch(
        &self,
        connection: &UnixStream,
        state: &State,
        launch: &Launch,
    ) -> Result<Option<Reply>> {
        let (script, credentials) = (receive_bytes(connection)?, receive_bytes(connection)?);
        ensure!(launch.limits.processes > 0, "a container needs at least one process");
        let slot = state.make_slot(&launch.container)?;
        attach(connection, &slot, || {
            Monitor { executor: self, state, slot: &slot, launch }
                .run(connection, script, credentials)
                .map(|()| None)
        })
    }

    pub fn facts(&self) -> Result<NodeFacts> {
        let own_name = || {
            User::from_uid(getuid())
                .ok()
                .flatten()
                .map_or_else(|| getuid().to_string(), |user| user.name)
        };
        let sole_user =
            if is_privileged() { self.policy.sole_user.clone() } else { Some(own_name()) };
        let account = sole_user.as_ref().map(|name| Account::for_submitter(&self.policy, name));
        let account_fault = account.and_then(Result::err).map(|error| format!("{error:#}"));
        Ok(NodeFacts {
            enforcement: self.cgroups.containers.enforcement,
            passed_over: self.cgroups.passed_over.clone(),
            namespace_fault: self.namespace_fault.clone(),
            profile_floor: self.policy.profile_floor,
            max_open_files: getrlimit(Resource::RLIMIT_NOFILE)
                .context("cannot read the limit on open files")?
                .1,
            node_uid: self.policy.node_uid,
            sole_user,
            account_fault,
            shared_paths: [&self.policy.shared_paths[..], &self.policy.read_only_paths].concat(),
            local_dirs: self.policy.local_dirs.clone(),
            log_dirs: self.policy.log_dirs.clone(),
        })
    }
}

/// Leads the connection to the container's monitor or its exit record, if it has either.
fn attach(
    connection: &UnixStream,
    slot: &Slot,
    never_launched: impl FnOnce() -> Result<Option<Reply>>,
) -> Result<Option<Reply>> {
    if !slot.try_hold() {
        // A monitor that is just starting or ending takes nothing, and the client asks again.
        let _ = slot.pass_to_monitor(connection);
        return Ok(None);
    }
    match slot.settle()? {
        Some(record) => Ok(Some(Reply::Exited(Box::new(record)))),
        None => never_launched(),
    }
}
