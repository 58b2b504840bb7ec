//! Whether a directory can be written, and whether its disk has room.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use keddah_model::MIB;

use crate::core::{Condition, Shortage};
use crate::settings::DiskSettings;

/// What can be learnt without writing, which even a frozen disk answers.
#[derive(Clone, Copy)]
pub struct Space {
    pub device: u64,
    total_bytes: u64,
    free_bytes: u64,
}

impl Space {
    pub fn of(directory: &Path, own_uid: u32) -> io::Result<Self> {
        let metadata = directory.metadata()?;
        let owner = metadata.uid();
        if owner != own_uid {
            let text = format!("it belongs to uid {owner}, not to the NodeManager's, {own_uid}");
            return Err(io::Error::other(text));
        }
        let space = rustix::fs::statvfs(directory)?;
        let [total_bytes, free_bytes] =
            [space.f_blocks, space.f_bavail].map(|it| it * space.f_frsize);
        Ok(Self { device: metadata.dev(), total_bytes, free_bytes })
    }

    fn by_percentage(self, settings: DiskSettings) -> u64 {
        (self.total_bytes as f64 * (100.0 - settings.max_percentage) / 100.0) as u64
    }

    fn reserve(self, settings: DiskSettings) -> u64 {
        self.by_percentage(settings).max(settings.min_free_bytes)
    }

    /// What can be written before the disk counts as full.
    pub fn headroom(self, settings: DiskSettings) -> u64 {
        self.free_bytes.saturating_sub(self.reserve(settings))
    }

    pub fn judge(self, settings: DiskSettings) -> Condition {
        // A few blocks take the probe, and no launch.
        let why = if self.free_bytes < MIB && self.total_bytes > 0 {
            return no_space(self.reserve(settings));
        } else if self.free_bytes < self.by_percentage(settings) {
            format!("used space above threshold of {:.1}%", settings.max_percentage)
        } else if self.free_bytes < settings.min_free_bytes {
            format!("free space below limit of {}MB", settings.min_free_bytes / MIB)
        } else {
            return Condition::Good;
        };
        let missing = |wanted: u64| wanted.saturating_sub(self.free_bytes);
        let reserve = self.reserve(settings);
        let shortage =
            Shortage { excess_bytes: missing(reserve).max(MIB), dire_bytes: missing(reserve / 2) };
        Condition::Full { why, shortage }
    }
}

fn no_space(reserve: u64) -> Condition {
    let shortage = Shortage { excess_bytes: reserve.max(MIB), dire_bytes: (reserve / 2).max(MIB) };
    Condition::Full { why: "no space is left".to_owned(), shortage }
}

pub fn try_writing(directory: &Path) -> io::Result<()> {
    tempfile::tempfile_in(directory)?.write_all(b"probe")
}

/// A quota, or a lack of inodes, does not show as a lack of space.
pub fn judge_write(written: io::Result<()>) -> Condition {
    match written {
        Ok(()) => Condition::Good,
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            no_space(0)
        }
        Err(error) => Condition::Failed(error.to_string()),
    }
}

/// Both checks, in this process.
pub fn probe(directory: &Path, own_uid: u32, settings: DiskSettings) -> Condition {
    let space = Space::of(directory, own_uid);
    match space.map(|space| (judge_write(try_writing(directory)), space)) {
        Ok((Condition::Good, space)) => space.judge(settings),
        Ok((condition, _)) => condition,
        Err(error) => Condition::Failed(error.to_string()),
    }
}
