//! A small file beside the database, which says which one it is and how far it got. Without it, a
//! database that is gone would look new, and one that has lost its WAL would look whole.
//!
//! It is written after each commit and not flushed, so a crash leaves it behind and never ahead.
//! Only a power cut can take unflushed commits and spare it, and the boot's id tells of that.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::files::{create_whole, witness_of};
use crate::tally::Tally;
use crate::{Durability, StoreError};

/// Within one sector, which a disk writes whole.
const SIZE: usize = 32;

#[derive(Clone, Copy)]
pub struct Testimony {
    identity: i64,
    commits: i64,
    /// The boot within which the commits are safe, or [`EVERY_BOOT`].
    safe_in: i64,
}

const EVERY_BOOT: i64 = -1;
const UNKNOWN_BOOT: i64 = -2;

fn this_boot() -> Option<i64> {
    fs::read("/proc/sys/kernel/random/boot_id").ok().map(|id| crc32fast::hash(&id).into())
}

impl Testimony {
    fn encode(self) -> Vec<u8> {
        let mut bytes = [self.identity, self.commits, self.safe_in].map(i64::to_le_bytes).concat();
        bytes.extend(i64::from(crc32fast::hash(&bytes)).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = <&[u8; SIZE]>::try_from(bytes).ok()?.as_chunks::<8>().0;
        let [identity, commits, safe_in] = [0, 1, 2].map(|index| i64::from_le_bytes(fields[index]));
        Some(Self { identity, commits, safe_in }).filter(|it| it.encode() == bytes)
    }

    pub fn read(database: &Path) -> Result<Option<Self>, StoreError> {
        let path = witness_of(database);
        match fs::read(&path) {
            Ok(bytes) => Self::decode(&bytes).map(Some).ok_or_else(|| {
                StoreError::damaged(
                    database,
                    format!("{} is not as it was written", path.display()),
                )
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StoreError::unusable(&path, error)),
        }
    }

    /// Why the database with this tally, or with none, is not the one that was last written.
    pub fn objection(&self, tally: Option<Tally>) -> Option<String> {
        let Some(tally) = tally.filter(|tally| tally.identity == self.identity) else {
            return Some(
                "it was replaced by another database, or its -wal file is lost".to_owned(),
            );
        };
        let were_safe = self.safe_in == EVERY_BOOT || Some(self.safe_in) == this_boot();
        (were_safe && tally.commits < self.commits).then(|| {
            format!(
                "it has {} of its {} writes: it is an older copy, or its -wal file is lost or cut short",
                tally.commits, self.commits
            )
        })
    }
}

pub struct Witness {
    file: File,
    safe_in: i64,
}

impl Witness {
    /// `earlier` has had no objection.
    pub fn open(
        database: &Path,
        earlier: Option<Testimony>,
        tally: Tally,
        durability: Durability,
    ) -> io::Result<Self> {
        let path = witness_of(database);
        if earlier.is_none() {
            // What the database holds so far may not have been flushed.
            let first = Testimony { identity: tally.identity, commits: 0, safe_in: EVERY_BOOT };
            create_whole(&path, |partial| fs::write(partial, first.encode()))?;
        }
        let safe_in = match durability {
            Durability::Power => EVERY_BOOT,
            Durability::Process => this_boot().unwrap_or(UNKNOWN_BOOT),
        };
        Ok(Self { file: File::options().write(true).open(path)?, safe_in })
    }

    pub fn note(&self, Tally { identity, commits, .. }: Tally) -> io::Result<()> {
        self.file.write_all_at(&Testimony { identity, commits, safe_in: self.safe_in }.encode(), 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unflushed_writes_of_another_boot_may_be_missing() {
        let behind = Some(Tally { identity: 7, commits: 4, sum: 0 });
        let objects =
            |safe_in| Testimony { identity: 7, commits: 5, safe_in }.objection(behind).is_some();
        let boot = this_boot().unwrap();
        assert_eq!(
            [EVERY_BOOT, boot, boot + 1, UNKNOWN_BOOT].map(objects),
            [true, true, false, false]
        );
    }
}
