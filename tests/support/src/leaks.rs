use std::fs;
use std::path::{Path, PathBuf};

/// Every cgroup below `top` whose name contains `name`.
pub fn cgroups_under(top: &Path, name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let with_descendants = |entry: fs::DirEntry| {
        let own = entry.file_name().to_string_lossy().contains(name).then(|| entry.path());
        own.into_iter().chain(cgroups_under(&entry.path(), name))
    };
    directories.flat_map(with_descendants).collect()
}

/// The ids of processes whose program, working directory or arguments name something in `directory`.
pub fn processes_in(directory: &Path) -> Vec<i32> {
    let wanted = directory.to_string_lossy();
    let is_inside = |pid: &i32| {
        let links = ["exe", "cwd"]
            .map(|link| fs::read_link(format!("/proc/{pid}/{link}")).unwrap_or_default());
        let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        links.iter().any(|target| target.starts_with(directory))
            || String::from_utf8_lossy(&arguments).contains(&*wanted)
    };
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(is_inside).collect()
}

fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let listed =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let listed = listed.collect::<Vec<_>>().join(" ");
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Children, their children and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    children(pid)
        .into_iter()
        .flat_map(|child| [child].into_iter().chain(descendants(child)))
        .collect()
}

/// The one that a NodeManager has started for itself. Its monitors have the same command line.
pub fn executor_of(nodemanager: &crate::Daemon) -> Option<nix::unistd::Pid> {
    let is_executor = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"keddah\0executor\0")
    };
    let found = children(nodemanager.pid()).into_iter().find(is_executor)?;
    Some(nix::unistd::Pid::from_raw(found as i32))
}
