//! Decides what a sandbox sees of the host's files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use keddah_executor_protocol::Policy;

use super::host::Host;
use crate::account::Account;
use crate::cgroup::Branch;

pub const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

/// The part of the node's directories that one sandbox may see.
#[derive(Default)]
pub struct Visible {
    pub writable: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Mounts {
    pub binds: Vec<Bind>,
    pub hidden: Vec<PathBuf>,
    /// Links and their targets, made last.
    pub aliases: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

impl Mounts {
    /// The host without the node's directories, apart from `own`.
    pub fn new(policy: &Policy, host: &dyn Host, account: &Account, own: &Visible) -> Result<Self> {
        let mut mounts = Self::default();
        for path in own.writable.iter().chain(&policy.shared_paths) {
            mounts.bind(path, path, true);
        }
        for path in own.read_only.iter().chain(&policy.read_only_paths) {
            mounts.bind(path, path, false);
        }
        // Covering a directory that the account cannot enter hides nothing more, and clears the way to its own.
        let targets: Vec<_> = mounts.binds.iter().map(|bind| bind.target.as_path()).collect();
        mounts.hidden = host.barriers(account, &targets)?;
        // Those within our own are covered anyway, and may only be half made by a launch beside this one.
        let disks = policy.local_dirs.iter().chain(&policy.log_dirs);
        mounts.hidden.retain(|barrier| !disks.clone().any(|disk| barrier.starts_with(disk)));
        let node = disks.chain([&policy.state_dir, &policy.socket]);
        mounts.hidden.extend(node.chain(&policy.hidden_paths).cloned());
        // A user's service manager would start anything for a job, outside the sandbox.
        mounts.hide_standard_paths(host, ["/run/user", CGROUP_MOUNT]);
        Ok(mounts)
    }

    fn bind(&mut self, source: &Path, target: &Path, writable: bool) {
        self.binds.push(Bind { source: source.to_owned(), target: target.to_owned(), writable });
    }

    /// For paths that only root can redirect, which some systems make links.
    fn hide_standard_paths(&mut self, host: &dyn Host, paths: [&str; 2]) {
        self.hidden.extend(paths.iter().filter_map(|path| host.real_path(path.as_ref())));
    }

    /// Shows `source` in place of the host's `target`, unless the policy shares that.
    pub fn replace(&mut self, host: &dyn Host, target: &str, source: &Path) {
        let shared = |target: &PathBuf| self.binds.iter().any(|bind| bind.target == *target);
        if let Some(target) = host.real_path(target.as_ref()).filter(|target| !shared(target)) {
            self.hidden.retain(|hidden| *hidden != target);
            self.bind(source, &target, true);
        }
    }

    /// Shows a cgroup as the root of its hierarchy, which is where runtimes look for their limits.
    pub fn show_cgroup(&mut self, host: &dyn Host, branch: &Branch) {
        self.hidden.retain(|hidden| *hidden != branch.mount);
        self.bind(&branch.directory, &branch.mount, false);
        let names =
            branch.controllers.iter().map(|controller| branch.mount.with_file_name(controller));
        self.aliases.extend(
            names.filter(|name| host.is_link(name)).map(|name| (name, branch.mount.clone())),
        );
    }

    pub fn hide_homes(&mut self, host: &dyn Host, account: &Account) {
        self.hide_standard_paths(host, ["/home", "/root"]);
        // System accounts have homes such as /usr/sbin, which are not theirs to lose.
        let home = account.home.as_ref().and_then(|home| host.real_path(home));
        self.hidden.extend(home.filter(|home| host.owner(home) == Some(account.uid.as_raw())));
    }
}
