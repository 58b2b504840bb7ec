//! What is stored about an entry. A directory without a record is never used.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::protocol::Fetched;
use keddah_model::Millis;
use keddah_store::{Change, StoreError, Writer};

const KIND: &str = "cache";

/// What a file or directory costs beyond its content, roughly.
const BYTES_PER_FILE: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub key: Key,
    /// Where it was fetched from.
    pub url: String,
    pub local_dir: PathBuf,
    /// The name of its directory; never used twice.
    pub number: u64,
    pub content: Fetched,
    pub hits: u64,
    pub last_used: Millis,
    /// The boot in which it was written, until the disk has been flushed. A power cut may leave
    /// such an entry with its names but not its bytes.
    pub unflushed_in: Option<String>,
}

impl Record {
    pub fn directory(&self) -> PathBuf {
        self.key.scope.root(&self.local_dir).join(self.number.to_string())
    }

    pub fn path(&self) -> PathBuf {
        self.directory().join(&self.key.name)
    }

    pub fn footprint(&self) -> u64 {
        self.content.bytes.saturating_add(self.content.files.saturating_mul(BYTES_PER_FILE))
    }

    pub fn saved(&self) -> Change {
        Change::put(KIND, self.number, self)
    }

    pub fn deleted(&self) -> Change {
        Change::delete(KIND, self.number)
    }

    /// The records that can be trusted, oldest first. The others are deleted.
    pub fn load_all(
        writer: &Writer,
        local_dirs: &[PathBuf],
        boot: &str,
    ) -> Result<Vec<Self>, StoreError> {
        let (mut trusted, others): (Vec<Self>, Vec<Self>) =
            writer.store().all(KIND)?.into_iter().partition(|record: &Self| {
                let whole =
                    record.unflushed_in.as_ref().is_none_or(|written_in| written_in == boot);
                whole && local_dirs.contains(&record.local_dir)
            });
        writer.append(others.iter().map(Self::deleted));
        trusted.sort_by_key(|record| record.number);
        Ok(trusted)
    }
}

/// The number of the entry at `path`.
pub fn number_in(path: &Path) -> Option<u64> {
    path.parent()?.file_name()?.to_str()?.parse().ok()
}
