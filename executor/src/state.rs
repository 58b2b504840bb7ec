//! The executor's own directory: per container, a lock, the monitor's socket and the exit record.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::directories::Directory;
use crate::handover;
use keddah_executor_protocol::{ContainerName, End, ExitRecord, descriptor_path};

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

fn lock_patiently(file: &File) -> bool {
    let waits = std::iter::repeat_n(Duration::from_millis(5), 600);
    waits.take_while(|_| file.try_lock().is_err()).for_each(std::thread::sleep);
    file.try_lock().is_ok()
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
        slot.remove_remains()?;
        Ok(fs::remove_dir_all(self.path(name))?)
    }
}

/// One container's directory. Its monitor holds the lock for as long as it lives.
pub struct Slot {
    directory: File,
}

#[derive(Serialize, Deserialize)]
struct Started {
    boot_id: String,
    cgroup: Cgroup,
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

impl Slot {
    fn path(&self, name: &str) -> PathBuf {
        descriptor_path(&self.directory, name)
    }

    pub fn try_hold(&self) -> bool {
        self.directory.try_lock().is_ok()
    }

    fn store(&self, name: &str, value: &impl Serialize) -> Result<()> {
        fs::write(self.path("partial"), serde_json::to_vec(value)?)?;
        Ok(fs::rename(self.path("partial"), self.path(name))?)
    }

    /// A power cut can leave a file empty, which says no more than its absence.
    fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        match fs::read(self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(serde_json::from_slice(&read?).ok()),
        }
    }

    /// From here on the container counts as launched, whatever becomes of its monitor.
    pub fn mark_started(&self, cgroup: &Cgroup) -> Result<()> {
        self.store("started", &Started { boot_id: boot_id(), cgroup: cgroup.clone() })
            .context("cannot record the launch")
    }

    pub fn write_record(&self, record: &ExitRecord) -> Result<()> {
        self.store("exit", record)
    }

    pub fn record(&self) -> Result<Option<ExitRecord>> {
        self.load("exit")
    }

    /// For the lock's holder: how the container ended, after ending it if its monitor is gone.
    pub fn settle(&self) -> Result<Option<ExitRecord>> {
        if let Some(record) = self.record()? {
            return Ok(Some(record));
        }
        if !self.path("started").exists() {
            return Ok(None);
        }
        let same_boot =
            self.load::<Started>("started")?.is_some_and(|started| started.boot_id == boot_id());
        let mut why =
            if same_boot { "its monitor was killed" } else { "the host restarted" }.to_owned();
        if let Err(error) = self.remove_remains() {
            why = format!("{why}, and {error:#}");
        }
        let record = End::Lost(why).into();
        self.write_record(&record)?;
        Ok(Some(record))
    }

    fn remove_remains(&self) -> Result<()> {
        self.load::<Started>("started")?
            .map_or(Ok(()), |started| started.cgroup.destroy(Duration::from_secs(5)))
    }

    /// Where the monitor receives the connections of a restarted NodeManager.
    pub fn open_mailbox(&self) -> Result<Mailbox> {
        let _ = fs::remove_file(self.path("mailbox"));
        let socket =
            UnixDatagram::bind(self.path("mailbox")).context("cannot make the monitor's socket")?;
        socket.set_nonblocking(true)?;
        Ok(Mailbox { socket })
    }

    pub fn pass_to_monitor(&self, connection: &UnixStream) -> Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.connect(self.path("mailbox"))?;
        handover::give(socket, connection)
    }
}

pub struct Mailbox {
    pub socket: UnixDatagram,
}

impl Mailbox {
    pub fn take(&self) -> Option<UnixStream> {
        handover::take(&self.socket)
    }
}
