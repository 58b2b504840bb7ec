//! Keeps two nodes out of each other's directories, where each would clear away the other's work.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use keddah_config::keys::node::{LOCAL_DIRS, LOG_DIRS};
use keddah_executor_protocol::NodeFacts;
use keddah_model::now_millis;
use serde::{Deserialize, Serialize};
use tracing::warn;

/// In each local directory.
const OWNER_FILE: &str = "keddah-owner";
/// In the state directory, apart from the database, which an admin may be told to move away.
const NAME_FILE: &str = "keddah-node-name";

/// Shuts out running nodes, for as long as the returned files are open.
pub fn lock_directories(facts: &NodeFacts) -> Result<Vec<File>> {
    let (mut locks, mut seen) = (Vec::new(), BTreeSet::new());
    for (key, directories) in [(&LOCAL_DIRS, &facts.local_dirs), (&LOG_DIRS, &facts.log_dirs)] {
        // One that cannot be opened is for the disk checker to report.
        for (path, directory) in
            directories.iter().filter_map(|it| Some((it, File::open(it).ok()?)))
        {
            let is_new = seen.insert(directory.metadata().map(|it| (it.dev(), it.ino()))?);
            if is_new && matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) {
                bail!(
                    "another NodeManager is using {}; stop it, or give this one directories of its own in {key}",
                    path.display()
                );
            }
            locks.push(directory);
        }
    }
    Ok(locks)
}

/// Whose containers may be running in a local directory, also while their NodeManager is not.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Owner {
    state_dir: PathBuf,
    name: Option<String>,
    boot_id: String,
}

impl Owner {
    pub fn with_state_in(state_dir: PathBuf, boot_id: String) -> Self {
        Self { name: fs::read_to_string(state_dir.join(NAME_FILE)).ok(), state_dir, boot_id }
    }

    fn of(local_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(local_dir.join(OWNER_FILE)).ok()?).ok()
    }

    /// For directories that hold applications.
    pub fn ensure_no_other_in(&self, local_dirs: &[PathBuf]) -> Result<()> {
        let is_other = |other: &Self| other.boot_id == self.boot_id && other.name != self.name;
        let claims = local_dirs.iter().filter_map(|it| Some((it, Self::of(it).filter(is_other)?)));
        let (files, owners): (Vec<_>, Vec<_>) =
            claims.map(|(it, other)| (it.join(OWNER_FILE).display().to_string(), other)).unzip();
        let Some(other) = owners.first() else { return Ok(()) };
        let (whose, remedy) = match other.state_dir == self.state_dir {
            true => ("this node, whose state has since been deleted from", "Restore it"),
            false => ("another node, whose state is in", "Give this one directories of its own"),
        };
        bail!(
            "the local directories hold the work of {whose} {}. Nothing was changed. {remedy}, or to \
             have that work cleared away, remove {}",
            other.state_dir.display(),
            files.join(" and ")
        )
    }

    /// A node with a failed or full disk must still start, so what cannot be written is only logged.
    pub fn mark(mut self, local_dirs: &[PathBuf]) {
        if self.name.is_none() {
            let name = format!("{}-{}\n", now_millis(), std::process::id());
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir);
            match made.and_then(|()| fs::write(self.state_dir.join(NAME_FILE), &name)) {
                Ok(()) => self.name = Some(name),
                Err(error) => {
                    return warn!("cannot write in {}: {error}", self.state_dir.display());
                }
            }
        }
        for directory in local_dirs.iter().filter(|it| Self::of(it).as_ref() != Some(&self)) {
            let text = serde_json::to_vec(&self).map_err(std::io::Error::from);
            if let Err(error) = text.and_then(|text| fs::write(directory.join(OWNER_FILE), text)) {
                warn!("cannot mark {} as this node's: {error}", directory.display());
            }
        }
    }
}
