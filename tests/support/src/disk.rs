use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

use crate::{is_root, skip};

/// A small file system that only this thread and its children see.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn at(path: &Path, megabytes: u32) -> Option<Self> {
        if !is_root() || unshare(CloneFlags::CLONE_NEWNS).is_err() {
            skip("mounting a small disk needs root");
            return None;
        }
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
            .unwrap();
        let options = format!("size={megabytes}m,mode=755");
        mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some(options.as_str()))
            .unwrap();
        Some(Self(path.to_owned()))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}
