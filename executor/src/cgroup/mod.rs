//! One cgroup, over however many hierarchies the host spreads its controllers.

mod discover;
mod limits;
mod oom;
mod usage;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub use discover::Subtree;
pub use oom::{Oom, OomWatch};

use keddah_executor_protocol::Enforcement;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    pub enforcement: Enforcement,
    /// Also held without controllers where the host allows, to kill and to tell a job's sockets apart.
    pub unified: Option<Branch>,
    pub v1: Vec<Branch>,
}

/// A cgroup's directory in one hierarchy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch {
    pub mount: PathBuf,
    pub directory: PathBuf,
    /// Empty in the unified hierarchy.
    pub controllers: Vec<String>,
}

impl Cgroup {
    pub fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.unified.iter().chain(&self.v1)
    }

    pub fn child(&self, name: &str) -> Self {
        let mut child = self.clone();
        child
            .unified
            .iter_mut()
            .chain(&mut child.v1)
            .for_each(|branch| branch.directory.push(name));
        child
    }

    fn is_v2(&self) -> bool {
        self.enforcement == Enforcement::V2
    }

    /// Where a controller's files are, if it is in force.
    fn directory(&self, controller: &str) -> Option<&Path> {
        let branch = match self.enforcement {
            Enforcement::V2 => self.unified.as_ref(),
            _ => self
                .v1
                .iter()
                .find(|branch| branch.controllers.iter().any(|name| name == controller)),
        };
        branch.map(|branch| branch.directory.as_path())
    }

    /// The path of a file such as `memory.max`, in its controller's hierarchy.
    fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.directory(name.split('.').next()?)?.join(name))
    }

    pub fn create(&self) -> Result<()> {
        self.branches().try_for_each(|branch| match fs::create_dir(&branch.directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => {
                made.with_context(|| format!("cannot make cgroup {}", branch.directory.display()))
            }
        })
    }

    pub fn children(&self) -> Vec<String> {
        let entries = self
            .branches()
            .filter_map(|branch| fs::read_dir(&branch.directory).ok())
            .flatten()
            .flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut names: Vec<String> =
            directories.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Opens the way in now, for a process that will no longer see the host's cgroup files.
    pub fn entrance(&self) -> Result<Entrance> {
        let unified = self.unified.as_ref().map(|branch| -> Result<_> {
            Ok((
                File::open(&branch.directory)?.into(),
                open_for_writing(&branch.directory.join("cgroup.procs"))?,
            ))
        });
        // Unlike `cgroup.procs`, `tasks` lets a lone thread move itself without the kernel's global lock.
        let v1 = self.v1.iter().map(|branch| open_for_writing(&branch.directory.join("tasks")));
        Ok(Entrance { unified: unified.transpose()?, v1: v1.collect::<Result<_>>()? })
    }

    /// `None` where there is no cgroup to ask.
    pub fn members(&self) -> Option<Vec<i32>> {
        let listed =
            fs::read_to_string(self.branches().next()?.directory.join("cgroup.procs")).ok()?;
        Some(listed.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid > 0).collect())
    }

    /// Sends SIGKILL to every member. A later call catches what forked past a v1 sweep.
    pub fn kill(&self) {
        if self
            .unified
            .as_ref()
            .is_some_and(|branch| write(&branch.directory.join("cgroup.kill"), "1").is_ok())
        {
            return;
        }
        if let Some(limit) = self.file("pids.max") {
            let _ = write(&limit, "0");
        }
        for pid in self.members().unwrap_or_default() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }

    /// Kills what is in this cgroup and beneath it, and removes them.
    pub fn destroy(&self, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        let remains = |branch: &&Branch| {
            fs::remove_dir(&branch.directory).is_err() && branch.directory.exists()
        };
        while let Some(busy) = self.branches().filter(remains).last() {
            ensure!(
                Instant::now() <= deadline,
                "cgroup {} is still in use",
                busy.directory.display()
            );
            self.kill();
            self.children().iter().try_for_each(|name| self.child(name).destroy(patience))?;
            // The kernel sends no event when a v1 cgroup empties.
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}

pub struct Entrance {
    /// The directory, to be born in, and its `cgroup.procs` for when that fails.
    unified: Option<(OwnedFd, File)>,
    v1: Vec<File>,
}

impl Entrance {
    pub fn birthplace(&self) -> Option<BorrowedFd<'_>> {
        self.unified.as_ref().map(|(directory, _)| AsFd::as_fd(directory))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.files(false).map(AsFd::as_fd).chain(self.birthplace())
    }

    fn files(&self, born_inside: bool) -> impl Iterator<Item = &File> {
        self.unified
            .iter()
            .filter(move |_| !born_inside)
            .map(|(_, members)| members)
            .chain(&self.v1)
    }

    pub fn enter(&self, born_inside: bool) -> Result<()> {
        self.files(born_inside)
            .try_for_each(|mut file| file.write_all(b"0"))
            .context("cannot join the cgroup")
    }
}

fn open_for_writing(file: &Path) -> Result<File> {
    File::options()
        .write(true)
        .open(file)
        .with_context(|| format!("cannot open {}", file.display()))
}

fn write(file: &Path, value: &str) -> Result<()> {
    let written = open_for_writing(file)?.write_all(value.as_bytes());
    written.with_context(|| format!("cannot write {value:?} to {}", file.display()))
}

fn read(file: &Path) -> Result<String> {
    Ok(fs::read_to_string(file)
        .with_context(|| format!("cannot read {}", file.display()))?
        .trim()
        .to_owned())
}
