//! Decides what a sandbox sees of the host's files. `mounts` carries it out.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Access, AtFlags, CWD, accessat};

use crate::account::Account;
use crate::cgroup::{Branch, Cgroup};
use crate::layout::Visible;
use keddah_executor_protocol::Enforcement;
use keddah_executor_protocol::Policy;

pub const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

#[derive(Default)]
pub struct View {
    pub(super) host_read_only: bool,
    pub(super) binds: Vec<Bind>,
    pub(super) hidden: Vec<PathBuf>,
    /// Links and their targets, made last.
    pub(super) aliases: Vec<(PathBuf, PathBuf)>,
}

pub(super) struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

impl View {
    /// The host without the node's directories, apart from `own`.
    pub fn new(policy: &Policy, account: &Account, own: &Visible) -> Result<Self> {
        let mut view = Self::default();
        for path in own.writable.iter().chain(&policy.shared_paths) {
            view.bind(path, path, true);
        }
        for path in own.read_only.iter().chain(&policy.read_only_paths) {
            view.bind(path, path, false);
        }
        // Covering a directory that the account cannot enter hides nothing more, and clears the way to its own.
        let barriers = account.act(|| {
            view.binds.iter().filter_map(|bind| barrier(&bind.target)).collect::<Vec<_>>()
        })?;
        view.hidden.extend(barriers);
        let node = policy
            .local_dirs
            .iter()
            .chain(&policy.log_dirs)
            .chain([&policy.state_dir, &policy.socket]);
        view.hidden.extend(node.chain(&policy.hidden_paths).cloned());
        // A user's service manager would start anything for a job, outside the sandbox.
        view.hide_standard_path("/run/user");
        view.hide_standard_path(CGROUP_MOUNT);
        Ok(view)
    }

    fn bind(&mut self, source: &Path, target: &Path, writable: bool) {
        self.binds.push(Bind { source: source.to_owned(), target: target.to_owned(), writable });
    }

    /// For paths that only root can redirect, which some systems make links.
    fn hide_standard_path(&mut self, path: &str) {
        self.hidden.extend(std::fs::canonicalize(path));
    }

    pub fn with_private_tmp(mut self, private: &Path) -> Self {
        for (name, target) in [("tmp", "/tmp"), ("var-tmp", "/var/tmp")] {
            let shared = |target: &PathBuf| self.binds.iter().any(|bind| bind.target == *target);
            if let Some(target) =
                std::fs::canonicalize(target).ok().filter(|target| !shared(target))
            {
                self.hidden.retain(|hidden| *hidden != target);
                self.bind(&private.join(name), &target, true);
            }
        }
        self
    }

    /// Shows the container its own cgroup as the root, which is where runtimes look for their limits.
    pub fn with_cgroup(mut self, cgroup: &Cgroup, cpuset: Option<&Branch>) -> Self {
        if cgroup.enforcement == Enforcement::Poll {
            return self;
        }
        for branch in cgroup.branches().chain(cpuset) {
            self.hidden.retain(|hidden| *hidden != branch.mount);
            self.bind(&branch.directory, &branch.mount, false);
            let names =
                branch.controllers.iter().map(|controller| branch.mount.with_file_name(controller));
            self.aliases.extend(
                names.filter(|name| name.is_symlink()).map(|name| (name, branch.mount.clone())),
            );
        }
        self
    }

    pub fn strict(self, account: &Account) -> Self {
        Self { host_read_only: true, ..self.without_homes(account) }
    }

    pub fn without_homes(mut self, account: &Account) -> Self {
        self.hide_standard_path("/home");
        self.hide_standard_path("/root");
        // System accounts have homes such as /usr/sbin, which are not theirs to lose.
        let is_theirs =
            |home: &PathBuf| home.metadata().is_ok_and(|found| found.uid() == account.uid.as_raw());
        self.hidden.extend(
            account.home.iter().filter_map(|home| home.canonicalize().ok()).filter(is_theirs),
        );
        self
    }
}

/// The outermost ancestor of `path` that the caller cannot pass through.
fn barrier(path: &Path) -> Option<PathBuf> {
    let closed = |ancestor: &&Path| {
        accessat(CWD, *ancestor, Access::EXEC_OK, AtFlags::EACCESS)
            == Err(rustix::io::Errno::ACCESS)
    };
    path.ancestors().skip(1).take_while(closed).last().map(Path::to_owned)
}
