//! Reads a container's logs without holding up the port.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use keddah_storage::{JobDirectory, JobFile};

use super::NodeContainer;

const CHUNK_BYTES: u64 = 128 << 10;

/// Only what lies directly in the directory is a log.
pub fn open_in(directory: &JobDirectory, name: &str) -> io::Result<File> {
    let foreign = || {
        let why = format!("{name:?} is not a plain file that belongs to the job");
        io::Error::new(io::ErrorKind::PermissionDenied, why)
    };
    if name.contains('/') {
        return Err(foreign());
    }
    directory.file(name).map_err(|error| match error.raw_os_error() {
        None => foreign(),
        Some(_) => io::Error::new(error.kind(), format!("log file {name:?}: {error}")),
    })
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Empty if the container has no log directory, yet or any more.
pub async fn list(container: &NodeContainer) -> Vec<JobFile> {
    let Some(path) = container.log_dir.clone() else { return Vec::new() };
    blocking(move || JobDirectory::of_logs(&path)?.list()).await.unwrap_or_default()
}

pub async fn open(container: &NodeContainer, name: String) -> io::Result<(File, JobFile)> {
    let no_logs = || io::Error::new(io::ErrorKind::NotFound, "the container has no logs");
    let path = container.log_dir.clone().ok_or_else(no_logs)?;
    blocking(move || {
        let file = open_in(&JobDirectory::of_logs(&path)?, &name)?;
        let description = JobFile::describe(&file, name)?;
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
