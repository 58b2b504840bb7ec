//! The last steps of a launch: lay out the work directory as the job's user, and run the script.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::directories::open_no_links;
use crate::layout::ContainerDirectories;
use crate::sandbox::Program;
use keddah_executor_protocol::Launch;

const SCRIPT: &str = "launch_container.sh";

pub struct Job<'a> {
    pub launch: &'a Launch,
    pub directories: &'a ContainerDirectories,
    pub script: Vec<u8>,
    pub credentials: Vec<u8>,
}

impl Program for Job<'_> {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // It would lead past the covers of the mount namespace, so it must close on exec.
        vec![self.directories.logs.handle.as_fd()]
    }

    fn before_dropping(&self) -> Result<()> {
        let (files, core) = (self.launch.limits.open_files, self.launch.limits.core_bytes);
        setrlimit(Resource::RLIMIT_NOFILE, files, files).with_context(|| {
            format!("cannot allow {files} open files; lower keddah.container.open-files-max")
        })?;
        setrlimit(Resource::RLIMIT_CORE, core, core)
            .context("cannot set keddah.container.core-dump-size")
    }

    fn prepare(&self) -> Result<()> {
        let logs = &self.directories.logs.handle;
        create(logs, SCRIPT, 0o640, &self.script)?;
        unistd::dup2_stdout(create(logs, "prelaunch.out", 0o640, b"")?)?;
        Ok(unistd::dup2_stderr(create(logs, "prelaunch.err", 0o640, b"")?)?)
    }

    fn exec(&self) -> Result<Infallible> {
        // The script opens its logs by path, and could not say why that failed.
        enter(&self.directories.logs.path)?;
        let work = enter(&self.directories.work.path)?;
        unistd::fchdir(&work)?;
        for (name, target) in &self.launch.links {
            link(&work, name, target)
                .with_context(|| format!("cannot link {:?} in the work directory", &**name))?;
        }
        create(&work, "container_tokens", 0o600, &self.credentials)?;
        create(&work, SCRIPT, 0o700, &self.script)?;
        unistd::dup2_stdin(File::open("/dev/null")?)?;
        let script = CString::new(self.directories.work.path.join(SCRIPT).as_os_str().as_bytes())?;
        unistd::execve::<_, CString>(c"/bin/bash", &[c"/bin/bash", &script], &[])
            .context("cannot run /bin/bash")
    }
}

fn enter(path: &Path) -> Result<OwnedFd> {
    open_no_links(CWD, path, OFlags::PATH | OFlags::DIRECTORY).with_context(|| {
        format!(
            "the container's account cannot enter {}; let it pass through each parent directory",
            path.display()
        )
    })
}

/// Replaces whatever an earlier run or a resource's link left under the name.
fn create(directory: impl AsFd, name: &str, mode: u32, contents: &[u8]) -> Result<File> {
    let _ = fs::unlinkat(&directory, name, AtFlags::empty());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let created = fs::openat(directory, name, flags, Mode::from_raw_mode(mode));
    let mut file = File::from(created.with_context(|| format!("cannot create {name}"))?);
    file.write_all(contents).with_context(|| format!("cannot write {name}"))?;
    Ok(file)
}

/// As in Hadoop, a name that ends in `*` links each entry of the target into the work directory.
fn link(work: &OwnedFd, name: &str, target: &Path) -> Result<()> {
    let mut parts = name.split('/');
    let leaf = parts.next_back().unwrap_or(name);
    if leaf == "*" {
        return std::fs::read_dir(target)?.try_for_each(|entry| {
            let entry = entry?;
            replace_link(work, entry.file_name().as_ref(), &entry.path())
        });
    }
    let mut directory = work.try_clone()?;
    for part in parts {
        match fs::mkdirat(&directory, part, Mode::from_raw_mode(0o750)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        directory = open_no_links(&directory, part, OFlags::PATH | OFlags::DIRECTORY)
            .with_context(|| format!("{part:?} is already another resource's link"))?;
    }
    replace_link(&directory, leaf.as_ref(), target)
}

fn replace_link(directory: &OwnedFd, name: &Path, target: &Path) -> Result<()> {
    let _ = fs::unlinkat(directory, name, AtFlags::empty());
    Ok(fs::symlinkat(target, directory, name)?)
}
