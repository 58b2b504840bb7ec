//! Reloading, metrics and `keddah doctor`.

use keddah_model::*;
use keddah_test_support::{RunToEnd, Scratch, User, skip, wait_for};

use crate::rig::{HOLD, Rig};

#[test]
fn a_reload_applies_to_new_containers_and_ends_none() {
    let mut rig = Rig::start(&[("keddah.container.open-files-max", "300")]);
    let old = rig.run(&format!(
        "{HOLD}; /usr/bin/python3 -IS -c 'b\"x\" * (80 << 20)' && exit $(($(ulimit -n) / 10))"
    ));
    let changes = [
        ("yarn.nodemanager.resource.memory-mb", "64"),
        ("yarn.nodemanager.resource-type.yarn.io/gpu", "2"),
        ("yarn.nodemanager.node-labels.provider.configured-node-partition", "gpu"),
        ("keddah.container.open-files-max", "200"),
        ("keddah.log.level", "warn"),
        ("yarn.nodemanager.webapp.address", "127.0.0.1:1"),
    ];
    rig.reload(&changes, "need a restart to take effect: yarn.nodemanager.webapp.address");
    let registration =
        wait_for("a new registration", || rig.rm.heard().registrations.get(1).cloned());
    assert_eq!(
        (registration.resource.memory_mb, registration.resource.custom["yarn.io/gpu"]),
        (64, 2)
    );
    assert_eq!(
        (registration.labels, registration.containers[0].id),
        (Some(vec!["gpu".to_owned()]), old)
    );

    rig.reload(&[("keddah.container.open-files-max", "many")], "keeping the old configuration");
    let new = rig.launch(rig.context("exit $(($(ulimit -n) / 10))"));
    rig.expect_end(new, 20, "");
    rig.release();
    rig.expect_end(old, 30, "");
    assert!(!rig.daemon.log().contains(&format!("{new} started")));
}

#[test]
fn a_reload_keeps_the_capacity_that_the_resourcemanager_set() {
    let mut rig = Rig::start(&[("yarn.nodemanager.resource.memory-mb", "1024")]);
    rig.order(HeartbeatReply { resource: Some(Resource::new(2, 1)), ..Default::default() });
    rig.reload(&[("keddah.container.open-files-max", "200")], "reloaded");
    assert!(rig.metrics().contains("memory_capacity_bytes 2097152.0\n"));
    rig.reload(&[("yarn.nodemanager.resource.memory-mb", "1")], "registered as");
    assert!(rig.metrics().contains("memory_capacity_bytes 1048576.0\n"));
}

#[test]
fn a_reload_can_raise_the_isolation() {
    let scratch = Scratch::of(User::current());
    if !scratch.can_isolate() {
        return skip("this host has no namespaces for us");
    }
    let mut rig = Rig::start_in(scratch, &[]);
    let root_is_writable = "grep -q '^[^ ]* [^ ]* [^ ]* [^ ]* / rw' /proc/self/mountinfo";
    rig.expect_end(rig.launch(rig.context(root_is_writable)), 0, "");
    rig.reload(&[("keddah.isolation.profile", "strict")], "reloaded");
    let asks_for_less = LaunchContext {
        environment: [("KEDDAH_ISOLATION".into(), "basic".into())].into(),
        ..rig.context(root_is_writable)
    };
    rig.expect_end(rig.launch(asks_for_less), 1, "");
}

#[test]
fn metrics_count_what_happened() {
    let rig = Rig::start(&[("yarn.nodemanager.resource.memory-mb", "1024")]);
    rig.expect_end(rig.launch(rig.context("exit 1")), 1, "");
    rig.run(HOLD);
    rig.await_heartbeats(2);
    let metrics = rig.metrics();
    for line in [
        "keddah_node_containers_completed_total{reason=\"job_failed\"} 1\n",
        "keddah_node_localization_seconds_count 2\n",
        "keddah_node_launch_seconds_count ",
        "keddah_node_memory_allocated_bytes 134217728.0\n",
        "keddah_node_memory_capacity_bytes 1073741824.0\n",
        "keddah_node_heartbeats_total{result=\"answered\"} ",
    ] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
}

#[test]
fn doctor_prints_a_fix_for_each_failure() {
    let scratch = Scratch::of(User::current());
    let doctor = |settings: &[&str]| {
        scratch
            .keddah(&["doctor"])
            .args(settings.iter().map(|setting| format!("-D{setting}")))
            .run()
    };
    assert!(doctor(&[]).expect_code(0).stdout.contains("memory 1 GB, swap 0B"));
    let local_dirs = format!("yarn.nodemanager.local-dirs={}", scratch.path().display());
    for (settings, failing) in [
        (&["keddah.executor.socket=/nowhere/socket"][..], "executor"),
        (&["yarn.resourcemanager.address=127.0.0.1:1"], "resourcemanager"),
        (&["keddah.container.pids-max=many"], "configuration"),
        (&["keddah.cgroups.mode=poll", "keddah.container.open-files-max=9999999999"], "limits"),
        (
            &[
                &local_dirs,
                "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb=1000000000",
            ],
            "directory",
        ),
    ] {
        let report = doctor(settings).expect_code(1).stdout;
        let mut lines =
            report.lines().skip_while(|line| !line.starts_with(&format!("FAILED   {failing}")));
        assert!(lines.nth(1).is_some_and(|line| line.trim().starts_with("fix: ")), "{report}");
    }
}
