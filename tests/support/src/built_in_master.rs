use std::path::Path;

use nix::unistd::Pid;

use crate::processes_in;

/// The processes of `keddah am` on the node whose directories are in `directory`.
pub fn built_in_masters(directory: &Path) -> Vec<Pid> {
    let is_master = |pid: &i32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| words == b"./keddah\0am\0")
    };
    processes_in(directory).into_iter().filter(is_master).map(Pid::from_raw).collect()
}
