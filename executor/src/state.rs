//! The executor's own directory: its format, and a slot for each container.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use keddah_executor_protocol::{ContainerName, descriptor_path};

use crate::directories::Directory;
use crate::slot::{PATIENCE, Slot, lock_patiently};

const FORMAT: u32 = 1;

/// Opens a directory that only the executor's account can change, making it if need be.
pub fn own_directory(path: &Path, mode: u32) -> Result<Directory> {
    let (parent, name) =
        path.parent().zip(path.file_name()).context("the root directory cannot be used")?;
    let failed = || format!("cannot make {}", path.display());
    let parent =
        crate::directories::open_if_present(rustix::fs::CWD, parent, rustix::fs::OFlags::PATH)?;
    match rustix::fs::mkdirat(parent.with_context(failed)?, name, mode.into()) {
        Ok(()) | Err(rustix::io::Errno::EXIST) => {}
        Err(errno) => return Err(errno).with_context(failed),
    }
    let directory = Directory::root(path, rustix::process::geteuid().as_raw())?;
    let found = rustix::fs::fstat(&directory.handle)?.st_mode;
    ensure!(found & 0o022 == 0, "{} must be writable by its owner alone", path.display());
    Ok(directory)
}

pub struct State {
    pub directory: Directory,
}

impl State {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { directory: own_directory(path, 0o700)? })
    }

    /// Paths go through our descriptor, so that renaming an ancestor cannot redirect them.
    fn path(&self, name: &str) -> PathBuf {
        descriptor_path(&self.directory.handle, name)
    }

    /// Checks the format and shuts out other executors, for as long as the returned file is open.
    pub fn claim(&self) -> Result<File> {
        let shown = self.directory.path.display();
        let mut file =
            File::options().read(true).append(true).create(true).open(self.path("format"))?;
        // The executor of a NodeManager that was just killed takes a moment to notice.
        ensure!(lock_patiently(&file), "another keddah is using {shown}");
        match fs::read_to_string(self.path("format"))?.trim() {
            "" => writeln!(file, "{FORMAT}")?,
            found if found.parse() == Ok(FORMAT) => {}
            found => bail!(
                "{shown} has format {found:?}, and this keddah reads format {FORMAT}. It was left untouched: \
                 run the version that wrote it, or move it away"
            ),
        }
        Ok(file)
    }

    pub fn containers(&self) -> Result<Vec<ContainerName>> {
        self.directory.names()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn slot(&self, name: &ContainerName) -> Result<Option<Slot>> {
        match File::open(self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => Ok(Some(Slot { directory: opened? })),
        }
    }

    pub fn make_slot(&self, name: &ContainerName) -> Result<Slot> {
        let failed = || format!("cannot make {}", self.directory.path.join(&**name).display());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.path(name))
            .with_context(failed)?;
        self.slot(name)?.with_context(failed)
    }

    pub fn forget(&self, name: &ContainerName) -> Result<()> {
        let Some(slot) = self.slot(name)? else { return Ok(()) };
        // A monitor tidies up after it has reported, and must be gone before the name is used again.
        ensure!(lock_patiently(&slot.directory), "{name} is still running");
        slot.release(PATIENCE)?;
        Ok(fs::remove_dir_all(self.path(name))?)
    }
}
