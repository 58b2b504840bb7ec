//! Finds a map's output among files that the job controls.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::Job;
use crate::wire::writable::{put_bytes, put_vint};

const INDEX_RECORD_BYTES: u64 = 24;
const INDEX_CHECKSUM_BYTES: u64 = 8;

/// One reducer's part of one map's output.
pub struct Segment {
    /// Precedes the data in a reply.
    pub header: Vec<u8>,
    pub offset: u64,
    pub length: u64,
}

/// The directories of one job, on each disk that has one.
pub struct Outputs(Vec<File>);

impl Outputs {
    pub fn of(job: &Job, local_dirs: &[PathBuf]) -> Self {
        let path = format!("usercache/{}/appcache/{}", job.user, job.application);
        let open = |local: &PathBuf| {
            let local = rustix::fs::open(local, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            open_beneath(&local.ok()?.into(), Path::new(&path), OFlags::PATH).ok()
        };
        Self(local_dirs.iter().filter_map(open).collect())
    }

    /// The index's own checksum is not read, since that would cost the whole index per fetch. A
    /// damaged record cannot leave the job's file, and fails the checksum that the reducer verifies.
    pub fn locate(&self, map: &str, reduce: u32) -> io::Result<Segment> {
        let index = self.open(map, "file.out.index")?;
        let position = u64::from(reduce) * INDEX_RECORD_BYTES;
        if index.metadata()?.len() < position + INDEX_RECORD_BYTES + INDEX_CHECKSUM_BYTES {
            return Err(io::Error::other(format!("its index has no part for reducer {reduce}")));
        }
        let mut record = [[0; 8]; 3];
        index.read_exact_at(record.as_flattened_mut(), position)?;
        let [offset, raw_length, length] = record.map(u64::from_be_bytes);
        let size = self.open_data(map)?.metadata()?.len();
        if offset.checked_add(length).is_none_or(|end| end > size) {
            return Err(io::Error::other("its index points beyond the end of file.out"));
        }
        let mut header = Vec::new();
        put_bytes(&mut header, map.as_bytes());
        for number in [length as i64, raw_length as i64, reduce.into()] {
            put_vint(&mut header, number);
        }
        Ok(Segment { header, offset, length })
    }

    pub fn open_data(&self, map: &str) -> io::Result<File> {
        self.open(map, "file.out")
    }

    fn open(&self, map: &str, name: &str) -> io::Result<File> {
        let path = Path::new("output").join(map).join(name);
        let mut failure = io::Error::new(ErrorKind::NotFound, "no local directory holds it");
        for directory in &self.0 {
            match open_own_file(directory, &path) {
                Ok(file) => return Ok(file),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => failure = error,
            }
        }
        Err(io::Error::new(failure.kind(), format!("{name}: {failure}")))
    }
}

fn open_beneath(directory: &File, path: &Path, flags: OFlags) -> io::Result<File> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    match rustix::fs::openat2(directory, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
        Ok(opened) => Ok(opened.into()),
        Err(Errno::LOOP) => Err(io::Error::other("it is reached through a symbolic link")),
        Err(errno) => Err(errno.into()),
    }
}

/// The node can read more than the job can, so it must not be led to anything else. Jobs may share
/// an account, which is why a second hard link is refused even to a file of the right owner.
fn open_own_file(directory: &File, path: &Path) -> io::Result<File> {
    let file = open_beneath(directory, path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    let found = file.metadata()?;
    if !found.is_file() {
        Err(io::Error::other("it is not an ordinary file"))
    } else if found.uid() != directory.metadata()?.uid() {
        Err(io::Error::other("it does not belong to the job"))
    } else if found.nlink() > 1 {
        Err(io::Error::other("it has another hard link"))
    } else {
        Ok(file)
    }
}
