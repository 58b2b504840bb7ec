//! Opens files in a directory that a job controls.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{CWD, Dir, Mode, OFlags, fstat, openat};

use super::NodeContainer;
use crate::model::Millis;

const MAX_LISTED_FILES: usize = 1000;
const CHUNK_BYTES: u64 = 128 << 10;

pub struct LogDirectory {
    directory: OwnedFd,
    owner: u32,
}

pub struct LogFile {
    pub name: String,
    pub size: u64,
    pub modified_at: Millis,
}

fn open_in(parent: impl AsFd, name: impl rustix::path::Arg, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

fn refused(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, what)
}

impl LogDirectory {
    /// The job owns the last two parts of `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        let application = open_in(CWD, parent, OFlags::PATH | OFlags::DIRECTORY)?;
        let directory = open_in(&application, name, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let owner = fstat(&application)?.st_uid;
        if fstat(&directory)?.st_uid != owner {
            return Err(refused("the log directory does not belong to the job".to_owned()));
        }
        Ok(Self { directory, owner })
    }

    pub fn file(&self, name: &str) -> io::Result<File> {
        let foreign = || refused(format!("{name:?} is not a plain file that belongs to the job"));
        if name.contains('/') {
            return Err(foreign());
        }
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(open_in(&self.directory, name, flags).map_err(|error| {
            match error.raw_os_error().map(rustix::io::Errno::from_raw_os_error) {
                Some(rustix::io::Errno::LOOP | rustix::io::Errno::NXIO) => foreign(),
                _ => io::Error::new(error.kind(), format!("log file {name:?}: {error}")),
            }
        })?);
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.uid() == self.owner { Ok(file) } else { Err(foreign()) }
    }

    /// In name order, without those that [`Self::file`] refuses.
    pub fn list(&self) -> io::Result<Vec<LogFile>> {
        let entries = Dir::read_from(&self.directory)?.take(MAX_LISTED_FILES);
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let name = entry.ok()?.file_name().to_str().ok()?.to_owned();
                LogFile::describe(&self.file(&name).ok()?, name).ok()
            })
            .collect();
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }
}

impl LogFile {
    fn describe(file: &File, name: String) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { name, size: metadata.len(), modified_at: metadata.mtime().saturating_mul(1000) })
    }
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Empty if the container has no log directory, yet or any more.
pub async fn list(container: &NodeContainer) -> Vec<LogFile> {
    let Some(path) = container.log_dir.clone() else { return Vec::new() };
    blocking(move || LogDirectory::open(&path)?.list()).await.unwrap_or_default()
}

pub async fn open(container: &NodeContainer, name: String) -> io::Result<(File, LogFile)> {
    let no_logs = || io::Error::new(io::ErrorKind::NotFound, "the container has no logs");
    let path = container.log_dir.clone().ok_or_else(no_logs)?;
    blocking(move || {
        let file = LogDirectory::open(&path)?.file(&name)?;
        let description = LogFile::describe(&file, name)?;
        Ok((file, description))
    })
    .await
}

/// The next piece of `start..end`.
pub fn read_chunk(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; end.saturating_sub(start).min(CHUNK_BYTES) as usize];
    let length = file.read_at(&mut chunk, start)?;
    chunk.truncate(length);
    Ok(chunk)
}
