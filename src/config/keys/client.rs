//! Keys of the commands that talk to a cluster.

use crate::config::kinds::{Megabytes, Positive};

keys! {
    /// The size of the container for the built-in ApplicationMaster of `keddah run`.
    RUN_MASTER_MEMORY: Positive<Megabytes> = "keddah.run.master-memory", "64m";
}
