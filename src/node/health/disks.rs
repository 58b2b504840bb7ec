//! Whether a directory can be written, and whether its disk has room.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::JoinHandle;

use crate::settings::DiskSettings;
use keddah_model::MIB;

/// A disk that takes longer than this to make a file is as good as failed.
const PROBE_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Good,
    /// Takes no new work, but keeps what it has.
    Full {
        why: String,
        excess_bytes: u64,
    },
    Failed(String),
}

impl Condition {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Good => None,
            Self::Full { why, .. } | Self::Failed(why) => Some(why),
        }
    }
}

pub struct Disks {
    kind: &'static str,
    conditions: Vec<(PathBuf, Condition)>,
}

impl Disks {
    pub fn new(kind: &'static str, directories: &[PathBuf]) -> Self {
        Self {
            kind,
            conditions: directories
                .iter()
                .map(|directory| (directory.clone(), Condition::Good))
                .collect(),
        }
    }

    pub fn update(&mut self, found: &BTreeMap<PathBuf, Condition>) {
        for (directory, condition) in &mut self.conditions {
            found.get(directory).unwrap_or(&Condition::Good).clone_into(condition);
        }
    }

    pub fn good(&self) -> Vec<PathBuf> {
        self.conditions
            .iter()
            .filter(|(_, condition)| *condition == Condition::Good)
            .map(|(directory, _)| directory.clone())
            .collect()
    }

    pub fn has_enough(&self, fraction: f64) -> bool {
        let good = self.good().len();
        good > 0 && good as f64 >= fraction * self.conditions.len() as f64
    }

    /// In Hadoop's words, which monitoring looks for.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let full = "usable space is below configured utilization percentage/no more usable space";
        [(true, "have errors"), (false, full)].into_iter().filter_map(|(failed, heading)| {
            let of_kind = self
                .conditions
                .iter()
                .filter(|(_, condition)| matches!(condition, Condition::Failed(_)) == failed);
            let lines: Vec<_> = of_kind
                .filter_map(|(directory, condition)| {
                    Some(format!("{}: {}", directory.display(), condition.problem()?))
                })
                .collect();
            (!lines.is_empty()).then(|| {
                format!(
                    "{}/{} {} {heading}: {}",
                    lines.len(),
                    self.conditions.len(),
                    self.kind,
                    lines.join(", ")
                )
            })
        })
    }
}

/// The probes that have not come back.
#[derive(Default)]
pub struct Probes(BTreeMap<PathBuf, JoinHandle<Condition>>);

impl Probes {
    pub async fn run(&mut self, directory: &Path, settings: DiskSettings) -> Condition {
        let hung = Condition::Failed(format!("no answer within {} s", PROBE_DEADLINE.as_secs()));
        if self.0.get(directory).is_some_and(|earlier| !earlier.is_finished()) {
            return hung;
        }
        let path = directory.to_owned();
        let mut running = tokio::task::spawn_blocking(move || {
            probe(&path, nix::unistd::geteuid().as_raw(), settings)
        });
        match tokio::time::timeout(PROBE_DEADLINE, &mut running).await {
            Ok(joined) => joined.unwrap_or(hung),
            Err(_) => {
                self.0.insert(directory.to_owned(), running);
                hung
            }
        }
    }
}

pub fn probe(directory: &Path, own: u32, settings: DiskSettings) -> Condition {
    let measured = || -> std::io::Result<_> {
        let owner = directory.metadata()?.uid();
        if owner != own {
            return Err(std::io::Error::other(format!(
                "it belongs to uid {owner}, not to the NodeManager's, {own}"
            )));
        }
        let space = rustix::fs::statvfs(directory)?;
        let written =
            tempfile::tempfile_in(directory).and_then(|mut file| file.write_all(b"probe"));
        match written {
            Err(error)
                if matches!(
                    error.kind(),
                    std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded
                ) =>
            {
                Ok((1, 0))
            }
            written => {
                written.map(|()| (space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize))
            }
        }
    };
    measured().map_or_else(
        |error| Condition::Failed(error.to_string()),
        |(total, free)| judge(total, free, settings),
    )
}

fn judge(total_bytes: u64, free_bytes: u64, settings: DiskSettings) -> Condition {
    let by_percentage = (total_bytes as f64 * (100.0 - settings.max_percentage) / 100.0) as u64;
    let why = if free_bytes == 0 && total_bytes > 0 {
        "no space is left".to_owned()
    } else if free_bytes < by_percentage {
        format!("used space above threshold of {:.1}%", settings.max_percentage)
    } else if free_bytes < settings.min_free_bytes {
        format!("free space below limit of {}MB", settings.min_free_bytes / MIB)
    } else {
        return Condition::Good;
    };
    Condition::Full {
        why,
        excess_bytes: by_percentage
            .max(settings.min_free_bytes)
            .saturating_sub(free_bytes)
            .max(MIB),
    }
}
