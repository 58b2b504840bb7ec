//! An application's logs on this node, as its worker sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use regex::Regex;
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use keddah_model::{ApplicationId, ContainerId};
use keddah_storage::JobDirectory;

/// Chooses files by name.
pub struct Selection {
    include: Option<Regex>,
    exclude: Option<Regex>,
}

impl Selection {
    /// A pattern that only Java understands is left out, so that no log is lost to it.
    pub fn new(include: &Option<String>, exclude: &Option<String>) -> Self {
        let compile = |pattern: &Option<String>| {
            Regex::new(pattern.as_ref().filter(|pattern| !pattern.is_empty())?).ok()
        };
        Self { include: compile(include), exclude: compile(exclude) }
    }

    pub fn admits(&self, name: &str) -> bool {
        self.include.as_ref().is_none_or(|include| include.is_match(name))
            && !self.exclude.as_ref().is_some_and(|exclude| exclude.is_match(name))
    }
}

pub struct LogFile {
    pub name: String,
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl LogFile {
    /// Stays the same when a log is rotated, and differs for a new file in a reused inode.
    pub fn identity(&self) -> String {
        let born = self.metadata.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        format!("{}:{}", self.metadata.ino(), born.unwrap_or_default().as_nanos())
    }

    /// The bytes from `start` to the size at which the file was listed.
    pub fn open(&self, start: u64) -> io::Result<Written> {
        let (directory, name) =
            self.path.parent().zip(self.path.file_name()).ok_or(ErrorKind::NotFound)?;
        let file = JobDirectory::of_logs(directory)?.file(name)?;
        if file.metadata()?.ino() != self.metadata.ino() {
            return Err(ErrorKind::NotFound.into());
        }
        let (mut ranges, mut position, end) = (Vec::new(), start, self.metadata.len());
        while position < end {
            let data = match rustix::fs::seek(&file, SeekFrom::Data(position)) {
                Err(Errno::NXIO) => break,
                data => data?,
            };
            position = rustix::fs::seek(&file, SeekFrom::Hole(data))?;
            ranges.push(data.min(end)..position.min(end));
        }
        ranges.reverse();
        Ok(Written { file, ranges })
    }
}

/// A file without its holes. They hold no text, and a job can make terabytes of them for free.
pub struct Written {
    file: File,
    /// The last comes first.
    ranges: Vec<Range<u64>>,
}

impl Written {
    pub fn length(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }
}

impl Read for Written {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ranges.pop_if(|range| range.is_empty()).is_some() {}
        let Some(range) = self.ranges.last_mut() else { return Ok(0) };
        let wanted = (range.end - range.start).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], range.start)?;
        range.start += count as u64;
        Ok(count)
    }
}

/// Whether the job brought this about, by removing, replacing or locking its own logs. Trying
/// again would not help, so such an error must not hold up the rest.
pub fn is_jobs_doing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
    ) || Errno::from_io_error(error) == Some(Errno::LOOP)
}

fn entries(directory: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let failed = |error: io::Error| io::Error::other(format!("{}: {error}", directory.display()));
    match fs::read_dir(directory) {
        Err(error) if is_jobs_doing(&error) => Ok(Vec::new()),
        listing => listing.and_then(Iterator::collect).map_err(failed),
    }
}

/// The directories of each of the application's containers.
pub fn container_dirs(
    log_dirs: &[PathBuf],
    application: ApplicationId,
) -> io::Result<BTreeMap<ContainerId, BTreeSet<PathBuf>>> {
    let mut containers = BTreeMap::<_, BTreeSet<_>>::new();
    for log_dir in log_dirs {
        for entry in entries(&log_dir.join(application.to_string()))? {
            let id = entry.file_name().to_str().and_then(|name| name.parse::<ContainerId>().ok());
            if let Some(id) = id.filter(|id| id.application() == application)
                && entry.file_type()?.is_dir()
            {
                containers.entry(id).or_default().insert(entry.path());
            }
        }
    }
    Ok(containers)
}

/// The ordinary files directly in `directories`, by name.
pub fn files(directories: &BTreeSet<PathBuf>) -> io::Result<Vec<LogFile>> {
    let mut files = Vec::new();
    for directory in directories {
        for entry in entries(directory)? {
            match entry.metadata() {
                Ok(metadata) if metadata.is_file() => {
                    let name = entry.file_name().to_string_lossy().into_owned();
                    files.push(LogFile { name, path: entry.path(), metadata });
                }
                Err(error) if !is_jobs_doing(&error) => return Err(error),
                _ => {}
            }
        }
    }
    files.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(files)
}
