//! An executor that is there, and answers nothing.

use keddah_model::*;
use keddah_test_support::wait_until;
use nix::sys::signal::{Signal, kill};

use crate::rig::{HOLD, Rig, promptly};

/// Returns once its launch lies unread in the executor's socket.
fn launch_unheard(rig: &Rig, script: &str) -> ContainerId {
    let id = rig.launch(rig.context(script));
    wait_until("it is being launched", || {
        rig.web(&format!("ws/v1/node/containers/{id}")).contains("SCHEDULED")
    });
    rig.await_heartbeats(2);
    id
}

#[test]
fn a_launch_that_is_killed_meanwhile_never_starts() {
    let rig = Rig::start(&[]);
    let executor = rig.executor();
    kill(executor, Signal::SIGSTOP).unwrap();
    let id = launch_unheard(&rig, "exit 6");
    promptly(|| {
        rig.stop(id);
        rig.expect_end(id, -105, "does not answer");
    });
    let sooner = launch_unheard(&rig, "exit 6");
    rig.stop(sooner);
    rig.await_heartbeats(2);
    kill(executor, Signal::SIGCONT).unwrap();
    rig.expect_end(sooner, -105, "before being launched");
    rig.expect_end(rig.launch(rig.context("true")), 0, "");
    [id, sooner].into_iter().for_each(|id| rig.await_clean_up(id));
    assert_eq!([id, sooner].map(|id| rig.runs(id)), [0, 0]);
}

#[test]
fn heartbeats_go_on_and_sigterm_stops_the_node() {
    let mut rig = Rig::start(&[]);
    let running = rig.run(&format!("{HOLD}; exit 5"));
    kill(rig.executor(), Signal::SIGSTOP).unwrap();
    // Both of these ask the executor for a new cap.
    rig.order(HeartbeatReply { resource: Some(Resource::new(777, 3)), ..Default::default() });
    rig.daemon.signal(Signal::SIGHUP);
    let waiting = launch_unheard(&rig, "exit 6");
    promptly(|| assert_eq!(rig.daemon.stop(Signal::SIGTERM), 0));
    rig.restart();
    rig.release();
    rig.expect_end(running, 5, "");
    rig.expect_end(waiting, 6, "");
    assert_eq!(rig.runs(waiting), 1);
}
