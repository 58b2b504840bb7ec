//! The processes that answer connections. While work is coming, one is forked ahead of its connection.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::poll::PollTimeout;
use nix::sched::CloneFlags;
use nix::unistd;

use crate::cgroup::Entrance;
use crate::executor::Executor;
use crate::handover::{self, Greeting};
use crate::{requests, sys};
use keddah_executor_protocol::{Reply, send};

/// Long enough for the launch that took the last spare to be under way.
const FORK_AFTER_MS: u16 = 20;
const DISMISS_AFTER_MS: u16 = 3000;

/// A spare knows the policy of its birth, so it must be dropped before a reload.
#[derive(Default)]
pub enum Spare {
    #[default]
    Unwanted,
    Wanted,
    Ready(Answerer),
}

impl Spare {
    /// How long the executor may be quiet before [`Self::after_quiet`] is due.
    pub fn patience(&self) -> PollTimeout {
        match self {
            Self::Unwanted => PollTimeout::NONE,
            Self::Wanted => FORK_AFTER_MS.into(),
            Self::Ready(_) => DISMISS_AFTER_MS.into(),
        }
    }

    pub fn after_quiet(&mut self, executor: &Executor) {
        *self = match self {
            Self::Wanted => Answerer::fork(executor).map_or(Self::Unwanted, Self::Ready),
            _ => Self::Unwanted,
        };
    }

    /// Forks anew if there is no spare, or if it has died.
    pub fn answer(&mut self, executor: &Executor, connection: &UnixStream) -> Result<()> {
        match std::mem::replace(self, Self::Wanted) {
            Self::Ready(spare) if spare.give(connection).is_ok() => Ok(()),
            _ => Answerer::fork(executor)?.give(connection),
        }
    }
}

/// The way to a process that waits for one connection, and that ends if this is dropped first.
pub struct Answerer(UnixStream);

impl Answerer {
    fn give(&self, connection: &UnixStream) -> Result<()> {
        handover::give(&self.0, connection, Greeting::Plain)
    }

    fn fork(executor: &Executor) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let entrance = Entrance::to(&executor.cgroups.supervisors)?;
        let keep: Vec<_> = entrance.descriptors().chain([theirs.as_fd()]).collect();
        let serve = |born_inside| {
            let ready = entrance.enter(born_inside).and_then(|()| detach());
            match (handover::take(&theirs), ready) {
                (Some((connection, _)), Ok(())) => requests::serve(executor, &connection),
                (Some((connection, _)), Err(error)) => {
                    let _ = send(&connection, &Reply::Refused(format!("{error:#}")));
                }
                (None, _) => {}
            }
            libc::EXIT_SUCCESS
        };
        sys::spawn(CloneFlags::empty(), entrance.birthplace(), &keep, serve)
            .context("the executor cannot fork")?;
        Ok(Self(ours))
    }
}

/// A monitor may outlive the executor by months, and must not keep its terminal, pipes or session.
fn detach() -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    unistd::setsid()?;
    Ok(())
}
