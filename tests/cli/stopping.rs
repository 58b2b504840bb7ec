//! However a run ends, its private cluster leaves nothing.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

use super::*;

struct Run {
    scratch: Scratch,
    child: Child,
    cgroups: Vec<PathBuf>,
}

/// Those that run the directory's binary, or work or were started in it.
fn processes_of(scratch: &Scratch) -> Vec<Process> {
    let name = scratch.path().to_str().unwrap();
    let belongs = |process: &Process| {
        let mut values =
            process.environ().into_iter().flat_map(|variables| variables.into_values());
        process.exe().is_ok_and(|exe| exe.starts_with(name))
            || values.any(|value| value.to_string_lossy().contains(name))
    };
    all_processes().unwrap().flatten().filter(belongs).collect()
}

fn cgroup_directories(process: &Process) -> Vec<PathBuf> {
    let mounts = Process::myself().unwrap().mountinfo().unwrap();
    let roots: Vec<_> =
        mounts.into_iter().filter(|mount| mount.fs_type.starts_with("cgroup")).collect();
    let ours = Process::myself().unwrap().cgroups().unwrap().0;
    let theirs = process.cgroups().map(|cgroups| cgroups.0).unwrap_or_default();
    let new = theirs.iter().filter(|cgroup| {
        cgroup.pathname.contains("keddah") && ours.iter().all(|own| own.pathname != cgroup.pathname)
    });
    new.flat_map(|cgroup| roots.iter().map(|root| root.mount_point.join(&cgroup.pathname[1..])))
        .filter(|path| path.exists())
        .collect()
}

impl Run {
    /// Returns once the task, and a child of it that left its session, are running.
    fn start(user: User, options: &str, rest: &str) -> Self {
        let scratch = Scratch::of(user);
        let body = format!("setsid sleep 600 & echo started; {rest}");
        let mut command = scratch.keddah(&script(options, &body));
        let mut child = command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "started\n");
        let cgroups = processes_of(&scratch).iter().flat_map(cgroup_directories).collect();
        Self { scratch, child, cgroups }
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    #[track_caller]
    fn expect_clean_end(mut self, code: i32, message: &str) {
        let status = self.child.wait().unwrap();
        let left: Vec<_> =
            processes_of(&self.scratch).iter().map(|process| process.cmdline().ok()).collect();
        let stderr = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        assert_eq!(status.code(), Some(code), "{stderr}");
        assert_has(&stderr, &[message]);
        assert!(left.is_empty(), "{left:?}");
        assert!(self.cgroups.iter().all(|cgroup| !cgroup.exists()), "{:?}", self.cgroups);
        let names: Vec<_> = self
            .scratch
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect();
        assert_eq!(names, ["keddah"]);
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(self.scratch.path().to_str().unwrap()));
    }
}

#[test]
fn ctrl_c() {
    for user in [User::current(), User::ordinary()] {
        let run = Run::start(user, "", "sleep 600");
        let is_sleep =
            |process: &Process| process.cmdline().is_ok_and(|words| words == ["sleep", "600"]);
        keddah_test_support::wait_until("the job is seen", || {
            processes_of(&run.scratch).iter().any(is_sleep)
        });
        killpg(run.pid(), Signal::SIGINT).unwrap();
        run.expect_clean_end(130, "interrupted; killed application_");
    }
}

#[test]
fn sigterm_to_a_job_that_ignores_it() {
    let run = Run::start(User::current(), "", "trap '' TERM; sleep 600");
    kill(run.pid(), Signal::SIGTERM).unwrap();
    run.expect_clean_end(143, "stopped by signal 15; killed application_");
}

#[test]
fn a_closed_stdout() {
    let mut run = Run::start(User::current(), "", "while sleep 0.05; do echo more; done");
    run.child.stdout = None;
    run.expect_clean_end(141, "Broken pipe");
}

#[test]
fn a_timeout() {
    Run::start(User::current(), "--timeout 8s", "sleep 600")
        .expect_clean_end(137, "timed out after 8.0 s; killed application_");
}

#[test]
fn a_failure() {
    Run::start(User::current(), "", "sleep 0.3; exit 3").expect_clean_end(3, "exited with code 3");
}

#[test]
fn on_a_shared_cluster_the_application_is_killed() {
    let cluster = Cluster::start(&[]);
    let mut child = cluster
        .keddah(&script("--json", "echo started; sleep 600"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    let result: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(result["state"], "KILLED");
    assert_has(result["diagnostics"].as_str().unwrap(), &["interrupted"]);

    let detached = detach(&cluster, "--timeout 1s", "sleep 600");
    status_when(&cluster, &detached, |status| status["state"] == "KILLED");
}
