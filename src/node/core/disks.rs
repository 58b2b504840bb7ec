//! The condition of the local or the log directories.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keddah_model::Moment;

/// For this long a full disk counts as good for the node's health, if room is being made on it.
const RELIEF_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Good,
    /// Takes no new work, but keeps what it has.
    Full {
        why: String,
        shortage: Shortage,
    },
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortage {
    /// What must go for the disk to be good again.
    pub excess_bytes: u64,
    /// What must go for half of the space that should stay free to be free.
    pub dire_bytes: u64,
}

impl Condition {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Good => None,
            Self::Full { why, .. } | Self::Failed(why) => Some(why),
        }
    }

    pub fn shortage(&self) -> Option<Shortage> {
        match self {
            Self::Full { shortage, .. } => Some(*shortage),
            _ => None,
        }
    }
}

pub struct Disk {
    pub path: PathBuf,
    pub condition: Condition,
    full_since: Moment,
    /// When nothing more could be done for it, and what it lacked then.
    pub given_up: Option<(Moment, Shortage)>,
}

impl Disk {
    pub fn update(&mut self, condition: &Condition, now: Moment) {
        if self.condition.shortage().is_none() {
            (self.full_since, self.given_up) = (now, None);
        }
        self.condition.clone_from(condition);
    }

    fn is_being_relieved(&self, now: Moment) -> bool {
        self.condition.shortage().is_some()
            && self.given_up.is_none()
            && now - self.full_since < RELIEF_TIME
    }

    fn problem(&self, now: Moment) -> Option<&str> {
        self.condition.problem().filter(|_| !self.is_being_relieved(now))
    }
}

pub struct Disks {
    kind: &'static str,
    pub all: Vec<Disk>,
}

impl Disks {
    pub fn new(kind: &'static str, directories: Vec<PathBuf>) -> Self {
        let disk = |path| Disk {
            path,
            condition: Condition::Good,
            full_since: Moment::default(),
            given_up: None,
        };
        Self { kind, all: directories.into_iter().map(disk).collect() }
    }

    pub fn good(&self) -> Vec<&Path> {
        self.all.iter().filter(|it| it.condition == Condition::Good).map(|it| &*it.path).collect()
    }

    /// The good ones, and those that should soon be.
    pub fn hopeful(&self, now: Moment) -> Vec<&Path> {
        self.all.iter().filter(|disk| disk.problem(now).is_none()).map(|disk| &*disk.path).collect()
    }

    pub fn suffice(&self, count: usize, fraction: f64) -> bool {
        count > 0 && count as f64 >= fraction * self.all.len() as f64
    }

    /// In Hadoop's words, which monitoring looks for.
    pub fn problems(&self, now: Moment) -> impl Iterator<Item = String> {
        let full = "usable space is below configured utilization percentage/no more usable space";
        [(true, "have errors"), (false, full)].into_iter().filter_map(move |(failed, heading)| {
            let of_kind =
                self.all.iter().filter(|it| matches!(it.condition, Condition::Failed(_)) == failed);
            let line =
                |disk: &Disk| Some(format!("{}: {}", disk.path.display(), disk.problem(now)?));
            let lines = Vec::from_iter(of_kind.filter_map(line));
            let (count, total) = (lines.len(), self.all.len());
            (count > 0)
                .then(|| format!("{count}/{total} {} {heading}: {}", self.kind, lines.join(", ")))
        })
    }
}
