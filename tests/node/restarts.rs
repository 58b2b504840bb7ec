//! One restart for each state that a container can be in.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use keddah_model::*;
use keddah_test_support::{RunToEnd, processes_in, wait_for, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::rig::{HOLD, Rig, parent_of, served_file};

/// The job's ancestor that is the executor's child.
fn monitor_of(rig: &Rig, id: ContainerId) -> Pid {
    let executor = rig.executor().as_raw();
    let job = *processes_in(&rig.work_dir(id)).first().unwrap();
    let mut ancestors = std::iter::successors(Some(job), |pid| parent_of(*pid));
    Pid::from_raw(ancestors.find(|pid| parent_of(*pid) == Some(executor)).unwrap())
}

fn await_record(rig: &Rig, id: ContainerId) {
    wait_until("the exit record", || {
        rig.scratch.join(format!("state/executor/{id}/exit")).exists()
    });
}

/// Leaves the file without a tally or a witness, so that the node takes it as it is.
fn edit_state(rig: &Rig, statement: &str) {
    harm_state(rig, &format!("{statement}; DROP TABLE tally; PRAGMA user_version = 1"));
    fs::remove_file(rig.scratch.join("state/keddah-node.witness")).unwrap();
}

fn harm_state(rig: &Rig, statement: &str) {
    let state = rusqlite::Connection::open(rig.scratch.join("state/keddah-node.db")).unwrap();
    state.execute_batch(statement).unwrap();
}

#[test]
fn localizing() {
    let mut rig = Rig::start(&[]);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let resource = served_file(&server);
    let id = rig.launch(LaunchContext {
        resources: [("file".into(), resource)].into(),
        ..rig.context("[ $(cat file) = data ] && exit 6")
    });
    let _unanswered = server.accept().unwrap();
    assert_eq!(rig.status(id).sub_state, SubState::Scheduled);
    rig.daemon.stop(Signal::SIGKILL);
    std::thread::spawn(move || {
        for mut connection in server.incoming().flatten() {
            let _ = connection.read(&mut [0; 4096]);
            let _ = connection.write_all(
                b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\ndata",
            );
        }
    });
    rig.restart();
    rig.expect_end(id, 6, "");
    assert_eq!(rig.runs(id), 1);
}

#[test]
fn launching() {
    let mut rig = Rig::start(&[]);
    let executor = rig.executor();
    kill(executor, Signal::SIGSTOP).unwrap();
    let id = rig.launch(rig.context("exit 6"));
    let stored = || {
        rig.scratch
            .command_as(&rig.scratch.user, "grep")
            .args(["-rq", "\"launching\"", "state"])
            .run()
            .code
            == 0
    };
    wait_until("the launch is under way", stored);
    rig.daemon.stop(Signal::SIGKILL);
    let _ = kill(executor, Signal::SIGKILL);
    rig.restart();
    rig.expect_end(id, 6, "");
    assert_eq!(rig.runs(id), 1);
}

#[test]
fn launched_but_not_known_to_be() {
    let mut rig = Rig::start(&[]);
    let id = rig.run(&format!("{HOLD}; exit 6"));
    rig.daemon.stop(Signal::SIGKILL);
    edit_state(
        &rig,
        r#"UPDATE records SET record = replace(record, '"phase":"running"', '"phase":"launching"')"#,
    );
    rig.restart();
    wait_until("it is adopted", || rig.status(id).sub_state == SubState::Running);
    rig.release();
    rig.expect_end(id, 6, "");
    assert_eq!(rig.runs(id), 1);
}

#[test]
fn running_keeps_its_limits_through_every_kind_of_restart() {
    let mut rig = Rig::start(&[]);
    let id = rig.run(&format!("{HOLD}; /usr/bin/python3 -IS -c 'import time; hog = b\"x\" * (200 << 20); time.sleep(3600)'"));
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        rig.daemon.stop(signal);
        rig.restart();
        let registration = rig.rm.heard().registrations.last().unwrap().clone();
        assert_eq!(
            (registration.node, registration.containers[0].state),
            (rig.node.clone(), ContainerState::Running)
        );
    }
    kill(rig.executor(), Signal::SIGKILL).unwrap();
    rig.expect_end(rig.launch(rig.context("exit 2")), 2, "");
    rig.release();
    rig.expect_end(id, -104, "of 128 MB physical memory used");
    assert_eq!(rig.runs(id), 1);
    assert!(!rig.rm.heard().unregistered);
    rig.await_clean_up(id);
}

#[test]
fn ending_while_both_daemons_are_down() {
    let mut rig = Rig::start(&[]);
    let exits = rig.run(&format!("{HOLD}; exit 6"));
    let hogs = rig.run(&format!("{HOLD}; /usr/bin/python3 -IS -c 'import time; hog = b\"x\" * (200 << 20); time.sleep(3600)'"));
    let executor = rig.executor();
    rig.daemon.stop(Signal::SIGKILL);
    let _ = kill(executor, Signal::SIGKILL);
    rig.release();
    [exits, hogs].into_iter().for_each(|id| await_record(&rig, id));
    rig.restart();
    rig.expect_end(exits, 6, "");
    rig.expect_end(hogs, -104, "python3");
    [exits, hogs].into_iter().for_each(|id| rig.await_clean_up(id));
}

#[test]
fn being_stopped() {
    let mut rig = Rig::start(&[("yarn.nodemanager.sleep-delay-before-sigkill.ms", "1h")]);
    let id = rig.run(&format!("trap 'touch $SHARED/told; {HOLD}; exit 0' TERM; touch $SHARED/set; while :; do sleep 0.02; done"));
    rig.await_file("set");
    rig.stop(id);
    rig.await_file("told");
    rig.daemon.stop(Signal::SIGKILL);
    rig.restart();
    rig.release();
    rig.expect_end(id, -105, "killed by the ApplicationMaster");
}

#[test]
fn awaiting_a_relaunch() {
    let mut rig = Rig::start(&[]);
    let retry = RetryContext {
        policy: RetryPolicy::AllErrors,
        max_retries: Some(1),
        interval_ms: 2000,
        validity_ms: None,
    };
    let id = rig.launch(LaunchContext { retry, ..rig.context("exit 7") });
    await_record(&rig, id);
    wait_until("it waits", || rig.status(id).sub_state == SubState::Scheduled);
    rig.daemon.stop(Signal::SIGKILL);
    rig.restart();
    rig.expect_end(id, 7, "");
    assert_eq!(rig.runs(id), 2);
}

#[test]
fn finished_but_not_reported() {
    let mut rig = Rig::start(&[]);
    rig.rm.heard().failing = true;
    let id = rig.launch(rig.context("exit 6"));
    rig.expect_end(id, 6, "");
    rig.daemon.stop(Signal::SIGKILL);
    *rig.rm.heard() = Default::default();
    rig.restart();
    rig.expect_end(id, 6, "");
    assert_eq!(rig.runs(id), 1);
}

#[test]
fn a_killed_monitor_means_lost_and_leaves_nothing() {
    let rig = Rig::start(&[]);
    let id = rig.run(HOLD);
    kill(monitor_of(&rig, id), Signal::SIGKILL).unwrap();
    rig.expect_end(id, 154, "its monitor was killed");
    rig.await_clean_up(id);
}

#[test]
fn after_a_reboot_containers_are_lost_and_their_remains_removed() {
    let mut rig = Rig::start(&[]);
    let id = rig.run(HOLD);
    let monitor = monitor_of(&rig, id);
    rig.daemon.stop(Signal::SIGKILL);
    kill(monitor, Signal::SIGKILL).unwrap();
    // What the files would say after a boot: another boot's id.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    edit_state(
        &rig,
        &format!("UPDATE records SET record = replace(record, '{}', 'earlier')", boot.trim()),
    );
    let started = rig.scratch.join(format!("state/executor/{id}/started"));
    fs::write(&started, fs::read_to_string(&started).unwrap().replace(boot.trim(), "earlier"))
        .unwrap();
    rig.restart();
    rig.expect_end(id, 154, "the host restarted");
    rig.await_clean_up(id);
    assert_eq!(rig.runs(id), 1);
}

#[test]
fn a_container_that_the_state_does_not_know_is_killed() {
    let mut rig = Rig::start(&[]);
    let id = rig.run(HOLD);
    rig.daemon.stop(Signal::SIGTERM);
    edit_state(&rig, "DELETE FROM records");
    rig.restart();
    rig.await_clean_up(id);
    assert!(rig.scratch.join(format!("logs/{}/{id}", id.application())).exists());
}

#[test]
fn newer_or_damaged_state_is_refused_and_left_as_it_is() {
    let mut rig = Rig::start(&[]);
    let id = rig.run(&format!("{HOLD}; exit 6"));
    rig.daemon.stop(Signal::SIGTERM);
    let file = rig.scratch.join("state/keddah-node.db");
    harm_state(&rig, "PRAGMA wal_checkpoint(TRUNCATE)");
    let whole = fs::read(&file).unwrap();
    let dump = || rig.scratch.command_as(&rig.scratch.user, "cat").arg(&file).run().stdout;
    for (harm, message) in [
        ("PRAGMA user_version = 99", "from a newer keddah"),
        ("UPDATE records SET record = '{' WHERE kind = 'container'", "is damaged"),
    ] {
        harm_state(&rig, harm);
        let before = dump();
        let refusal = rig.scratch.keddah(&["nodemanager"]).run().expect_code(1).stderr;
        assert!(refusal.contains(message) && refusal.contains("left untouched"), "{refusal}");
        assert!(dump() == before, "the state changed");
        for leftover in ["-wal", "-shm"] {
            let _ = fs::remove_file(format!("{}{leftover}", file.display()));
        }
        fs::write(&file, &whole).unwrap();
    }
    rig.restart();
    rig.release();
    assert_eq!(wait_for("the completion", || rig.completions(id).pop()).exit_code, ExitCode(6));
}
