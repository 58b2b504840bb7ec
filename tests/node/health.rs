//! Disks and health scripts.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use keddah_model::*;
use keddah_test_support::{Scratch, User, wait_until};

use crate::rig::{HOLD, Rig};

fn with_two_disks(check_interval: &str) -> Rig {
    let scratch = Scratch::of(User::current());
    let disks = format!("{0}/local,{0}/second", scratch.path().display());
    Rig::start_in(
        scratch,
        &[
            ("yarn.nodemanager.local-dirs", &disks),
            ("yarn.nodemanager.disk-health-checker.interval-ms", check_interval),
        ],
    )
}

fn fail_disk(rig: &Rig, name: &str) {
    fs::rename(rig.scratch.join(name), rig.scratch.join(format!("{name}.gone"))).unwrap();
}

#[test]
fn one_bad_disk_costs_only_what_was_on_it() {
    let rig = with_two_disks("50");
    let (on_first, on_second) = (rig.run(HOLD), rig.run(HOLD));
    assert!(rig.work_dir(on_first).exists() && !rig.work_dir(on_second).exists());
    fail_disk(&rig, "second");
    rig.expect_end(on_second, -101, "second");
    let health = rig.await_health(|health| !health.report.is_empty());
    assert!(
        health.healthy
            && health.report.contains("1/2 local-dirs have errors")
            && health.report.contains("second: No such file"),
        "{health:?}"
    );
    rig.expect_end(rig.launch(rig.context("[[ $LOCAL_DIRS != *second* ]]")), 0, "");
    rig.release();
    rig.expect_end(on_first, 0, "");

    fail_disk(&rig, "local");
    rig.await_health(|health| !health.healthy);
    rig.expect_end(
        rig.launch(rig.context("true")),
        -101,
        "Most of the disks failed. 2/2 local-dirs",
    );
    fs::rename(rig.scratch.join("second.gone"), rig.scratch.join("second")).unwrap();
    rig.await_health(|health| health.healthy);
}

#[test]
fn a_launch_that_finds_a_bad_disk_moves_to_another() {
    let rig = with_two_disks("1h");
    fail_disk(&rig, "second");
    for _ in 0..2 {
        let id = rig.launch(rig.context("true"));
        rig.expect_end(id, 0, "");
        assert_eq!(rig.runs(id), 1);
    }
}

#[test]
fn a_full_disk_is_evicted_from_and_keeps_its_containers() {
    let mut rig = Rig::start(&[]);
    let resource = rig.small_resource();
    let id = rig.launch(LaunchContext {
        resources: [("file".into(), resource)].into(),
        ..rig.context("readlink file >$SHARED/entry")
    });
    rig.expect_end(id, 0, "");
    rig.await_clean_up(id);
    let entry = std::path::PathBuf::from(fs::read_to_string(rig.shared("entry")).unwrap().trim());
    let running = rig.run(HOLD);
    assert!(entry.exists());

    rig.reload(
        &[("yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb", "1000000000")],
        "reloaded",
    );
    let health = rig.await_health(|health| !health.healthy);
    assert!(health.report.contains("local: free space below limit of 1000000000MB"), "{health:?}");
    assert!(!entry.exists());
    rig.release();
    rig.expect_end(running, 0, "");
}

#[test]
fn a_health_script_is_named_with_its_reason() {
    let scratch = Scratch::of(User::current());
    let script = scratch.write("check", "#!/bin/sh\n. \"$1\"\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let body = scratch.write("body", "exit 1");
    let settings = [
        ("yarn.nodemanager.health-checker.scripts", "raid"),
        ("yarn.nodemanager.health-checker.raid.path", script.to_str().unwrap()),
        ("yarn.nodemanager.health-checker.raid.opts", body.to_str().unwrap()),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
    ];
    let mut rig = Rig::start_in(scratch, &settings);
    rig.daemon.wait_until("the exit code is warned of", |daemon| {
        daemon.log().contains("only a line that starts with ERROR")
    });
    fs::write(&body, "echo fine; echo ERROR md0 is degraded").unwrap();
    rig.await_health(|health| {
        !health.healthy
            && health.report.contains("health script raid")
            && health.report.ends_with("ERROR md0 is degraded")
    });
    fs::write(&body, "exit 1").unwrap();
    rig.await_health(|health| health.healthy);

    fs::write(&body, "sleep 3600").unwrap();
    rig.reload(&[("yarn.nodemanager.health-checker.raid.timeout-ms", "100")], "reloaded");
    rig.await_health(|health| !health.healthy && health.report.ends_with("timed out"));
    fs::remove_file(script).unwrap();
    rig.await_health(|health| !health.healthy && health.report.contains("cannot run it"));
    wait_until("the scripts that timed out are gone", || {
        let is_sleep = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
        };
        !keddah_test_support::processes_in(rig.scratch.path()).iter().any(is_sleep)
    });
}
