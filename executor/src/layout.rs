//! Hadoop's layout of the local and log directories, derived from ids alone.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, OFlags};
use rustix::io::Errno;

use crate::account::Account;
use crate::directories::{Directory, open_if_present};
use crate::tree;
use keddah_executor_protocol::Policy;
use keddah_executor_protocol::{
    ApplicationName, ContainerName, Inventory, Launch, Removal, UserName, WorkerScope,
};

/// Setgid, so that what a job makes stays readable by the NodeManager's group.
const LISTABLE: u32 = 0o2750;
const PASSABLE: u32 = 0o2710;

/// The part of the node's directories that one sandbox may see.
#[derive(Default)]
pub struct Visible {
    pub writable: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
}

pub struct ContainerDirectories {
    pub work: Directory,
    pub logs: Directory,
    /// Holds `tmp` and `var-tmp`, out of sight of the application's other containers.
    pub private: Directory,
    /// The application's directory on each disk.
    pub application: Vec<Directory>,
    pub visible: Visible,
}

pub struct Layout<'a> {
    pub policy: &'a Policy,
}

impl Layout<'_> {
    fn root(&self, roots: &[PathBuf], index: usize) -> Result<Directory> {
        let path = roots
            .get(index)
            .with_context(|| format!("the executor's policy has no directory number {index}"))?;
        Directory::root(path, self.policy.node_uid)
    }

    /// Leaves out failed disks, which must not stop work on the others.
    fn usable_roots(&self, roots: &[PathBuf]) -> Vec<Directory> {
        (0..roots.len()).filter_map(|index| self.root(roots, index).ok()).collect()
    }

    fn owner(&self, account: &Account) -> (u32, u32) {
        (account.uid.as_raw(), self.policy.node_gid)
    }

    fn make_public_cache(&self, disk: &Directory) -> Result<PathBuf> {
        Ok(disk.make_child("filecache", (self.policy.node_uid, self.policy.node_gid), 0o755)?.path)
    }

    /// Returns the user's directory and their cache.
    fn make_user(
        &self,
        disk: &Directory,
        user: &UserName,
        account: &Account,
    ) -> Result<(Directory, PathBuf)> {
        let executor = (rustix::process::geteuid().as_raw(), self.policy.node_gid);
        let home = disk.make_child("usercache", executor, 0o755)?.make_child(
            user,
            self.owner(account),
            LISTABLE,
        )?;
        let cache = home.make_child("filecache", self.owner(account), PASSABLE)?.path;
        Ok((home, cache))
    }

    /// Returns the application's directory and its cache.
    fn make_application(
        &self,
        home: &Directory,
        name: &ApplicationName,
        account: &Account,
    ) -> Result<(Directory, PathBuf)> {
        let owner = self.owner(account);
        let application =
            home.make_child("appcache", owner, LISTABLE)?.make_child(name, owner, LISTABLE)?;
        let cache = application.make_child("filecache", owner, PASSABLE)?.path;
        Ok((application, cache))
    }

    pub fn make_container(
        &self,
        launch: &Launch,
        account: &Account,
    ) -> Result<ContainerDirectories> {
        let (owner, name) = (self.owner(account), launch.container.application());
        ensure!(
            launch.local_dirs.len() <= self.policy.local_dirs.len(),
            "a local directory is named twice"
        );
        let (mut homes, mut application, mut visible) =
            (Vec::new(), Vec::new(), Visible::default());
        for &index in &launch.local_dirs {
            let disk = self.root(&self.policy.local_dirs, index)?;
            let (home, user_cache) = self.make_user(&disk, &launch.user, account)?;
            let (directory, application_cache) = self.make_application(&home, &name, account)?;
            visible.read_only.extend([
                self.make_public_cache(&disk)?,
                user_cache,
                application_cache,
            ]);
            visible.writable.push(directory.path.clone());
            homes.push(home);
            application.push(directory);
        }
        // A full disk takes no new files, but its cache entries and shuffle data are still of use.
        for disk in self.usable_roots(&self.policy.local_dirs) {
            if application.iter().all(|directory| !directory.path.starts_with(&disk.path)) {
                let home = Path::new("usercache").join(&*launch.user);
                let kept = [
                    "filecache".into(),
                    home.join("filecache"),
                    home.join("appcache").join(&*name),
                ];
                visible
                    .read_only
                    .extend(kept.iter().filter_map(|path| Some(disk.child(path).ok()??.path)));
            }
        }
        ensure!(!homes.is_empty(), "the launch names no local directory");
        let work = application[0].make_child(&launch.container, owner, PASSABLE)?;
        work.make_child("tmp", owner, PASSABLE)?;
        let private = homes[0].make_child("private", owner, 0o700)?.make_child(
            &launch.container,
            owner,
            0o700,
        )?;
        private.make_child("tmp", owner, 0o1777)?;
        private.make_child("var-tmp", owner, 0o1777)?;
        let logs =
            self.root(&self.policy.log_dirs, launch.log_dir)?.make_child(&name, owner, LISTABLE)?;
        let logs = logs.make_child(&launch.container, owner, LISTABLE)?;
        visible.writable.push(logs.path.clone());
        Ok(ContainerDirectories { work, logs, private, application, visible })
    }

    pub fn make_worker(&self, scope: &WorkerScope, account: &Account) -> Result<Visible> {
        let mut visible = Visible::default();
        let mut outcome = Ok(());
        for index in 0..self.policy.local_dirs.len() {
            let disk = self.root(&self.policy.local_dirs, index);
            match disk.and_then(|disk| self.make_worker_on(&disk, scope, account)) {
                Ok(paths) => visible.writable.extend(paths),
                Err(error) => outcome = Err(error),
            }
        }
        if visible.writable.is_empty() {
            outcome?;
        }
        if let WorkerScope::Application(_, name) = scope {
            let logs = self.usable_roots(&self.policy.log_dirs);
            visible
                .read_only
                .extend(logs.iter().filter_map(|root| Some(root.child(&**name).ok()??.path)));
        }
        Ok(visible)
    }

    fn make_worker_on(
        &self,
        disk: &Directory,
        scope: &WorkerScope,
        account: &Account,
    ) -> Result<Vec<PathBuf>> {
        Ok(match scope {
            WorkerScope::Public => vec![self.make_public_cache(disk)?],
            WorkerScope::User(user) => vec![self.make_user(disk, user, account)?.1],
            WorkerScope::Application(user, name) => {
                let (home, cache) = self.make_user(disk, user, account)?;
                vec![cache, self.make_application(&home, name, account)?.0.path]
            }
        })
    }

    pub fn remove(&self, removal: &Removal) -> Result<()> {
        let home = |user: &UserName| Path::new("usercache").join(&**user);
        let application = |user: &UserName, name: &str| home(user).join("appcache").join(name);
        let (roots, paths) = match removal {
            Removal::Container(user, name) => (
                &self.policy.local_dirs,
                vec![
                    application(user, &name.application()).join(&**name),
                    home(user).join("private").join(&**name),
                ],
            ),
            Removal::Application(user, name) => {
                let mut paths = vec![application(user, name)];
                let private = home(user).join("private");
                let leftovers = self.names_in::<ContainerName>(&self.policy.local_dirs, &private);
                let leftovers =
                    leftovers.iter().filter(|container| container.application() == *name);
                paths.extend(leftovers.map(|container| private.join(&**container)));
                (&self.policy.local_dirs, paths)
            }
            Removal::Logs(name) => (&self.policy.log_dirs, vec![PathBuf::from(&**name)]),
        };
        let roots = self.usable_roots(roots);
        let outcomes =
            roots.iter().flat_map(|root| paths.iter().map(move |path| remove_as_owner(root, path)));
        outcomes.collect::<Vec<_>>().into_iter().collect()
    }

    fn names_in<T: TryFrom<String> + Ord>(&self, roots: &[PathBuf], path: &Path) -> Vec<T> {
        let listed = |root: &Directory| root.child(path).ok()??.names().ok();
        let mut names: Vec<T> =
            self.usable_roots(roots).iter().filter_map(listed).flatten().collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn inventory(&self, containers: Vec<ContainerName>) -> Inventory {
        let (disks, users) = (&self.policy.local_dirs, Path::new("usercache"));
        let applications = self.names_in::<UserName>(disks, users).into_iter().flat_map(|user| {
            let names = self.names_in(disks, &users.join(&*user).join("appcache"));
            names.into_iter().map(move |name| (user.clone(), name))
        });
        let logs = self.names_in(&self.policy.log_dirs, Path::new("."));
        Inventory { containers, applications: applications.collect(), logs }
    }
}

/// The contents go with the owner's access alone, so no trick of theirs can aim root at anything.
fn remove_as_owner(root: &Directory, path: &Path) -> Result<()> {
    let failed = || format!("cannot remove {}", root.path.join(path).display());
    let name = path.file_name().with_context(failed)?;
    let Some(parent) = root.child(Path::new(".").join(path.parent().with_context(failed)?))? else {
        return Ok(());
    };
    // A job may have put a file or a link in the directory's place.
    match fs::unlinkat(&parent.handle, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        Ok(()) | Err(Errno::NOENT) => return Ok(()),
        Err(errno) => return Err(errno).with_context(failed),
    }
    let Some(located) =
        open_if_present(&parent.handle, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?
    else {
        return Ok(());
    };
    let status = fs::fstat(&located)?;
    if status.st_uid != 0 {
        let empty = || tree::unlock(&located).and_then(|directory| tree::empty(directory.as_fd()));
        Account::bare(status.st_uid, status.st_gid).act(empty)?.with_context(failed)?;
    }
    fs::unlinkat(&parent.handle, name, AtFlags::REMOVEDIR).with_context(failed)
}
