//! The cause of death is true, under each kind of enforcement that this host has.

use std::fs;
use std::path::Path;

use keddah_test_support::{
    RunToEnd, Scratch, User, cgroups_under, is_root, processes_in, skip, wait_until,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::arena::{ACTS, Arena, Outcome, as_arguments};

const SMALL: &[&str] = &["--memory", "64m"];

#[test]
fn causes_are_true_under_the_hosts_best_enforcement() {
    check_causes(&[]);
}

#[test]
fn causes_are_true_by_polling() {
    assert_eq!(check_causes(&["keddah.cgroups.mode=poll"]), "poll");
}

#[test]
fn causes_are_true_without_namespaces() {
    check_causes(&["keddah.isolation.profile=basic"]);
}

/// Returns how limits were enforced.
pub fn check_causes(settings: &[&str]) -> String {
    let arena = Arena::start(User::current(), settings);
    let hog = arena.run(SMALL, "LINGER=120 act hog 200");
    // cgroup v1 kills the hog alone, and its shell may reap it before anyone has seen its name.
    let is_nameless = arena.enforcement == "v1" && hog.says("Largest processes: a child of bash (");
    let name = if is_nameless { "a child of bash (" } else { "python3 (" };
    let hog = hog
        .expect(-104, &["of 64 MB physical memory used", "Largest processes: ", name, "--memory"])
        .container;
    assert!(
        hog["peak_memory_bytes"].as_u64().unwrap() >= 60 << 20
            && hog["cpu_seconds"].as_f64().unwrap() > 0.0,
        "{hog}"
    );
    assert_eq!(hog["limits_hit"][0], "memory");

    arena.run(SMALL, "LINGER=0.5 act reserve 4096").expect(0, &[]);
    arena.run(SMALL, "LINGER=0.5 act share-by-fork 30 4").expect(0, &[]);
    arena
        .run(SMALL, "head -c 160M /dev/zero >cached && LINGER=0.3 act map-file cached")
        .expect(0, &[]);
    arena.run(&[], "kill -9 $$").expect(137, &["SIGKILL"]);
    arena.run(&[], "kill -SEGV $$").expect(139, &["SIGSEGV"]);
    arena.run(&[], "kill -RTMIN+1 $$").expect(163, &["signal 35"]);
    assert!(!arena.run(&[], "exit 137").expect(137, &[]).says("SIGKILL"));
    arena.run(&[], "echo last words >&2; exit 24").expect(24, &["Last 4096 bytes of stderr"]);
    let nodes = arena.cluster.keddah(&["node", "list", "--json"]).run().stdout;
    assert!(nodes.contains("RUNNING") && !nodes.contains("UNHEALTHY"), "{nodes}");

    let job = arena.start_job("killed", &[], "echo ready; exec sleep 3600");
    kill(Pid::from_raw(job.pid()), Signal::SIGKILL).unwrap();
    job.outcome().expect(137, &["Killed by external signal"]);

    let checked = [settings, &["yarn.nodemanager.vmem-check-enabled=true"]].concat();
    let scratch = Scratch::of(User::current());
    scratch.write("acts.py", ACTS);
    let mut run = scratch.keddah(&[
        "run",
        "--json",
        "--memory",
        "64m",
        "--file",
        "acts.py",
        "--env",
        "LINGER=120",
    ]);
    run.args(as_arguments(&checked)).args(["--", "/usr/bin/python3", "acts.py", "reserve", "4096"]);
    Outcome::of(run.run()).expect(-103, &["GB of 134.4 MB virtual memory used"]);
    arena.enforcement.clone()
}

#[test]
fn a_killed_cluster_leaves_nothing() {
    let mut arena = Arena::start(User::current(), &[]);
    let mut job =
        arena.start_job("job", &[], "trap '' TERM; setsid -f sleep 3600; echo ready; sleep 3600");
    let cgroups = cgroups_under(Path::new("/sys/fs/cgroup"), &job.container);
    job.client.stop(Signal::SIGKILL);
    arena.cluster.daemon.stop(Signal::SIGKILL);
    wait_until("every process is gone", || processes_in(arena.cluster.scratch.path()).is_empty());
    assert!(
        cgroups.iter().all(|cgroup| !cgroup.ancestors().nth(2).unwrap().exists()),
        "{cgroups:?}"
    );
    assert!(!arena.node_dir().join("local").exists());
}

#[test]
fn a_job_cannot_end_its_init() {
    let scratch = Scratch::of(User::current());
    if scratch.can_isolate() {
        Arena::start_in(scratch, &[])
            .run(&[], "kill -9 1; kill -STOP 1; kill -USR1 1; kill -TERM 1; sleep 0.1; exit 7")
            .expect(7, &[]);
    }
}

#[test]
fn admins_can_share_hide_and_allow() {
    let (scratch, host) = (Scratch::of(User::current()), Scratch::of(User::current()));
    if !scratch.can_isolate() {
        return skip("this host has no namespaces for us");
    }
    let (open, closed) =
        (host.write("open/file", "seen"), host.write("open/closed/file", "unseen"));
    let settings = [
        format!("keddah.isolation.read-only-paths={}", open.parent().unwrap().display()),
        format!("keddah.isolation.hidden-paths={},/etc/passwd", closed.parent().unwrap().display()),
        "keddah.isolation.shared-paths=/dev/kmsg".to_owned(),
        "keddah.isolation.extra-system-calls=keyctl".to_owned(),
    ];
    let arena = Arena::start_in(scratch, &settings.each_ref().map(String::as_str));
    let (open, closed) = (open.display(), closed.display());
    let script = format!(
        "set -ex; cat {open}; [ ! -w {open} ]; [ ! -e {closed} ]; [ ! -s /etc/passwd ]; [ -c /dev/kmsg ]; act keyctl; act add-key"
    );
    arena.run(&[], &script).expect(1, &["seen", "+ act add-key", "refused: EPERM"]);
}

/// Namespaces are refused inside one of our own containers, which makes it a host without them.
#[test]
fn isolation_that_cannot_be_applied_fails_only_when_asked_for() {
    let scratch = Scratch::of(User::current());
    if !scratch.can_isolate() {
        return skip("this host has no namespaces for us");
    }
    let arena = Arena::start_in(scratch, &[]);
    arena.cluster.scratch.install("keddah", &arena.cluster.shared_dir());
    let nested = |flags: &str| {
        arena.run(
            &["--memory", "2g"],
            &format!("TMPDIR=$PWD \"$SHARED/keddah\" run --local {flags} -- echo ran"),
        )
    };
    nested("").expect(
        0,
        &["isolation is basic, not standard", "limits are enforced by polling", "ran\n"],
    );
    for flags in [
        "--isolation strict",
        "-D keddah.isolation.profile=standard",
        "--env KEDDAH_ISOLATION=strict",
    ] {
        assert!(!nested(flags).expect(125, &["cannot be applied on this host"]).says("ran\n"));
    }
    nested("--network none").expect(125, &["cannot start a process in new namespaces"]);
    nested("-D keddah.cgroups.mode=v2").expect(125, &["cannot enforce limits"]);
    nested("-D keddah.memory.swap=true").expect(125, &["this needs cgroups"]);
}

#[test]
fn a_run_works_from_a_closed_home_directory() {
    for user in [User::current(), User::ordinary()] {
        let scratch = Scratch::of(user);
        let home = scratch.join("home");
        scratch
            .command_as(&scratch.user, "sh")
            .args(["-c", "umask 077; mkdir home; cp keddah home"])
            .run()
            .expect_code(0);
        let mut run = scratch.command_as(&scratch.user, "sh");
        run.args([
            "-c",
            "umask 077; ./keddah run -n 2 --memory 256m -- sh -c 'echo hello from $CONTAINER_ID'",
        ]);
        let printed = run
            .current_dir(&home)
            .env("HOME", &home)
            .env("TMPDIR", &home)
            .run()
            .expect_code(0)
            .stdout;
        assert_eq!(printed.matches("hello from container_").count(), 2, "{printed}");
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
    }
}

#[test]
fn an_oom_kill_above_the_container_is_not_its_own() {
    if is_root() && Scratch::of(User::current()).enforcement() != "poll" {
        check_oom_above();
    } else {
        skip("needs kernel limits");
    }
}

/// With its own limit lifted, a container runs into the cap on all of them.
pub fn check_oom_above() {
    let arena = Arena::start(
        User::current(),
        &["yarn.nodemanager.pmem-check-enabled=false", "yarn.nodemanager.resource.memory-mb=400"],
    );
    assert!(arena.cluster.daemon.log().contains("pmem-check-enabled is false"));
    arena.run(SMALL, "act hog 128").expect(0, &[]);
    arena
        .run(SMALL, "LINGER=120 act hog 600; sleep 120")
        .expect(137, &["OOM killer, but not at its own limit"]);
}
