//! Finds which jobs hold the space of a disk.

use std::ffi::CStr;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use keddah_executor_protocol::layout::{APP_CACHE, PRIVATE, USER_CACHE};
use keddah_executor_protocol::{ApplicationName, ContainerName, Holding, UserName};
use rustix::fs::fstat;

use crate::directories::Directory;
use crate::layout::Layout;
use crate::tree::{self, allocated};

impl Layout<'_> {
    /// In every directory of the policy's that is on the same file system as `directory`.
    pub fn weigh(&self, directory: &Path) -> Result<Vec<Holding>> {
        let [local, logs] =
            [&self.policy.local_dirs, &self.policy.log_dirs].map(|it| self.usable_roots(it));
        let asked = local.iter().chain(&logs).find(|root| root.path == directory);
        let asked = asked.with_context(|| {
            format!("{} is not a usable directory of the policy's", directory.display())
        })?;
        let device = fstat(&asked.handle)?.st_dev;
        let is_on_it = |root: &&Directory| fstat(&root.handle).is_ok_and(|it| it.st_dev == device);

        let mut holdings = Vec::new();
        for root in logs.iter().filter(is_on_it) {
            holdings.extend(of_applications(root, true));
        }
        for users in local.iter().filter(is_on_it).filter_map(|root| child(root, USER_CACHE)) {
            for (_, home) in children::<UserName>(&users) {
                holdings.extend(
                    child(&home, APP_CACHE).iter().flat_map(|it| of_applications(it, false)),
                );
                holdings
                    .extend(child(&home, PRIVATE).iter().flat_map(|it| of_containers(it, false)));
            }
        }
        holdings.retain(|holding| holding.bytes > 0);
        Ok(holdings)
    }
}

/// A job may have removed it, or put something else in its place.
fn child(parent: &Directory, name: &str) -> Option<Directory> {
    parent.child(name).ok()?
}

fn children<T>(parent: &Directory) -> impl Iterator<Item = (T, Directory)>
where
    T: TryFrom<String> + Ord + std::ops::Deref<Target = str>,
{
    let names = parent.names::<T>().unwrap_or_default().into_iter();
    names.filter_map(|name| child(parent, &name).map(|directory| (name, directory)))
}

fn of_containers(parent: &Directory, is_logs: bool) -> impl Iterator<Item = Holding> {
    children::<ContainerName>(parent).map(move |(name, directory)| Holding {
        application: name.application(),
        container: Some(name),
        is_logs,
        bytes: tree::measure(directory.handle.as_fd(), allocated, &|_| false).bytes,
    })
}

/// A job chooses the names in its directory, and must not be able to charge its files to another.
fn of_applications(parent: &Directory, is_logs: bool) -> impl Iterator<Item = Holding> {
    children::<ApplicationName>(parent).flat_map(move |(application, directory)| {
        let own = of_containers(&directory, is_logs).filter(|it| it.application == application);
        let mut holdings = Vec::from_iter(own);
        let counted: std::collections::BTreeSet<&[u8]> =
            holdings.iter().flat_map(|it| &it.container).map(|name| name.as_bytes()).collect();
        let is_counted = |name: &CStr| counted.contains(name.to_bytes());
        let bytes = tree::measure(directory.handle.as_fd(), allocated, &is_counted).bytes;
        holdings.push(Holding { application, container: None, is_logs, bytes });
        holdings
    })
}
