//! Starts real keddah processes, and their peers, for the test stages.

mod cluster;
pub mod hadoop;
mod leaks;
mod process;
mod scratch;

pub use cluster::Cluster;
pub use leaks::{cgroups_under, processes_in};
pub use process::{Daemon, Finished, RunToEnd, free_port, wait_for, wait_until};
pub use scratch::{Scratch, User, is_root};
