//! `file:`, with the rights of the calling process.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};

use super::file_system::{Upload, Writer, check_ancestors, check_public};
use super::{Cause, Content, Reader, Result, Status};

pub struct Local {
    pub public_only: bool,
}

fn status_of(metadata: &Metadata) -> Status {
    let modified =
        metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000);
    Status { modified: Some(modified), size: metadata.is_file().then_some(metadata.len()) }
}

fn names_in(directory: &Path) -> Result<Vec<String>> {
    let name_of = |entry: std::io::Result<fs::DirEntry>| {
        let name = entry?.file_name().into_string();
        name.map_err(|name| Cause::Other.with(format!("the file name {name:?} is not UTF-8")))
    };
    fs::read_dir(directory)?.map(name_of).collect()
}

impl Reader for Local {
    fn open(&self, path: &str) -> Result<(Status, Content)> {
        // Links such as /proc/PID/root would lead into other containers. O_PATH opens no device or
        // pipe, and every check below is of this handle, so that swapping the path gains nothing.
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
        let handle = File::from(rustix::fs::openat2(CWD, path, flags, Mode::empty(), resolve)?);
        let metadata = handle.metadata()?;
        let in_proc = rustix::fs::fstatfs(&handle)?.f_type == PROC_SUPER_MAGIC;
        if in_proc || !(metadata.is_file() || metadata.is_dir()) {
            return Err(Cause::Other.with("it is not an ordinary file or directory"));
        }
        let opened = format!("/proc/self/fd/{}", handle.as_raw_fd());
        if self.public_only {
            let real_path = fs::read_link(&opened)?;
            let real_path = real_path.to_string_lossy();
            let mode_of = |ancestor: &str| Ok(fs::metadata(ancestor)?.mode());
            check_public(&real_path, metadata.mode(), metadata.is_dir())?;
            check_ancestors(&real_path, mode_of)?;
            check_ancestors(path, mode_of)?;
        }
        let content = match metadata.is_dir() {
            true => Content::Directory(names_in(opened.as_ref())?),
            false => Content::File(Box::new(File::open(opened)?)),
        };
        Ok((status_of(&metadata), content))
    }

    fn status(&self, path: &str) -> Result<Status> {
        Ok(status_of(&fs::metadata(path)?))
    }
}

impl Writer for Local {
    fn make_dir(&self, path: &str, mode: u32) -> Result<()> {
        match DirBuilder::new().mode(mode).create(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            made => made?,
        }
        // The umask has taken bits away. An inherited setgid bit stays.
        let inherited = fs::metadata(path)?.mode() & 0o2000;
        Ok(fs::set_permissions(path, Permissions::from_mode(mode | inherited))?)
    }

    fn create(&self, path: &str, mode: u32) -> Result<Box<dyn Upload>> {
        self.remove(path)?;
        let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        Ok(fs::rename(from, to)?)
    }

    fn remove(&self, path: &str) -> Result<()> {
        let removed = match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
            other => other,
        };
        match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn set_group(&self, path: &str, group: &str) -> Result<()> {
        let found = nix::unistd::Group::from_name(group).map_err(std::io::Error::from)?;
        let found = found.ok_or_else(|| Cause::Other.with(format!("there is no group {group}")))?;
        Ok(std::os::unix::fs::lchown(path, None, Some(found.gid.as_raw()))?)
    }

    fn list(&self, path: &str) -> Result<Vec<String>> {
        names_in(path.as_ref())
    }
}

impl Upload for File {
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.sync_all()?)
    }
}
