//! Cgroups of either version: finding ours, limiting, counting and emptying.

mod discover;
mod entrance;
mod files;
mod group;
mod limits;
mod oom;
mod usage;

pub use discover::Subtree;
pub use entrance::Entrance;
pub use group::{Branch, Cgroup};
pub use oom::{Oom, OomWatch};
