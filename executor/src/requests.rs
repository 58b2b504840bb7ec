//! Answers the requests of one connection, in a process forked for it.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{User, getuid};

use crate::account::{Account, is_privileged};
use crate::cgroup::Subtree;
use crate::layout::Layout;
use crate::monitor::Monitor;
use crate::sandbox::Seccomp;
use crate::state::{Slot, State};
use crate::worker;
use keddah_executor_protocol::Policy;
use keddah_executor_protocol::{Launch, NodeFacts, Reply, Request, receive, receive_bytes, send};

/// A client that stalls mid-message loses its connection, and cannot hold up a monitor for longer.
const STALL: Duration = Duration::from_secs(10);

pub struct Executor {
    pub policy: Policy,
    pub cgroups: Subtree,
    pub seccomp: Seccomp,
    pub namespace_fault: Option<String>,
}

enum Answer {
    Reply(Reply),
    /// By a monitor, which has ended.
    Given,
    /// The connection went to a monitor or a worker, or should be made again.
    HangUp,
}

impl Executor {
    /// A refusal ends the connection, since what follows it may not be the start of a request.
    pub fn serve(&self, connection: &UnixStream) {
        if let Err(error) = self.converse(connection) {
            let _ = send(connection, &Reply::Refused(format!("{error:#}")));
        }
    }

    fn converse(&self, connection: &UnixStream) -> Result<()> {
        connection.set_read_timeout(Some(STALL))?;
        connection.set_write_timeout(Some(STALL))?;
        let state = State::open(&self.policy.state_dir)?;
        loop {
            match self.answer(connection, &state)? {
                Answer::Reply(reply) => send(connection, &reply)?,
                Answer::Given => {}
                Answer::HangUp => return Ok(()),
            }
        }
    }

    fn answer(&self, connection: &UnixStream, state: &State) -> Result<Answer> {
        let layout = Layout { policy: &self.policy };
        let done = |()| Answer::Reply(Reply::Done);
        match receive(connection)? {
            Request::Describe => Ok(Answer::Reply(Reply::Node(self.facts()?))),
            Request::Cap { memory_bytes, millicores } => {
                self.cgroups.containers.cap(memory_bytes, millicores).map(done)
            }
            Request::Launch(launch) => self.launch(connection, state, &launch),
            Request::Attach(name) => match state.slot(&name)? {
                Some(slot) => attach(connection, &slot, || Ok(Answer::Reply(Reply::Unknown))),
                None => Ok(Answer::Reply(Reply::Unknown)),
            },
            Request::List => {
                Ok(Answer::Reply(Reply::Inventory(layout.inventory(state.containers()?))))
            }
            Request::Forget(name) => state.forget(&name).map(done),
            Request::Remove(removal) => layout.remove(&removal).map(done),
            Request::Worker { task, scope } => {
                worker::run(self, connection, task, &scope).map(|()| Answer::HangUp)
            }
        }
    }

    fn launch(&self, connection: &UnixStream, state: &State, launch: &Launch) -> Result<Answer> {
        let (script, credentials) = (receive_bytes(connection)?, receive_bytes(connection)?);
        ensure!(launch.limits.processes > 0, "a container needs at least one process");
        let slot = state.make_slot(&launch.container)?;
        attach(connection, &slot, || {
            Monitor { executor: self, state, slot: &slot, launch }
                .run(connection, script, credentials)
                .map(|kept| if kept { Answer::Given } else { Answer::HangUp })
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
    never_launched: impl FnOnce() -> Result<Answer>,
) -> Result<Answer> {
    if !slot.try_hold() {
        // A monitor that is just starting or ending takes nothing, and the client asks again.
        let _ = slot.pass_to_monitor(connection);
        return Ok(Answer::HangUp);
    }
    match slot.settle()? {
        Some(record) => Ok(Answer::Reply(Reply::Exited(Box::new(record)))),
        None => never_launched(),
    }
}
