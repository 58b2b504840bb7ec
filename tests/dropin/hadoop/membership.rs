//! How our node joins, stays in and leaves a stock ResourceManager's cluster.

use std::fs;
use std::path::{Path, PathBuf};

use keddah_model::{Container, ContainerState, ContainerTokenId, ExitCode, SignalCommand};
use keddah_test_support::hadoop::{OurNm, Site, StockRm};
use keddah_test_support::{RunToEnd, Scratch, User, wait_for, wait_until};
use keddah_wire::tokens;

use super::cluster::Rest;
use super::jobs::assert_has;
use super::master::{Master, log_file, shell, wait_for_text};

/// Runs until SIGTERM, and then exits with 7.
pub fn start_waiter(master: &mut Master, node: &OurNm) -> Container {
    let container = master.run(shell("trap 'exit 7' TERM; echo waiting; sleep 600 & wait"));
    wait_for_text(&log_file(&node.log_dir(), &container, "prelaunch.out"), "waiting");
    container
}

/// The old container's own exit code arrives, and new containers start.
fn check_work_is_kept(rm: &StockRm, node: &OurNm, master: &mut Master, kept: &Container) {
    let rest = Rest::of_active(rm);
    wait_until("the container is recovered", || rest.node(&node.id)["numContainers"] == 1);
    let fresh = master.run(shell("exit 3"));
    assert!(fresh.id.epoch() > kept.id.epoch());
    assert_eq!(master.wait_for_end(&fresh).exit_code, ExitCode(3));
    master.signal(kept, SignalCommand::GracefulShutdown);
    assert_eq!(master.wait_for_end(kept).exit_code, ExitCode(7));
}

#[test]
#[ignore = "hadoop stage"]
fn containers_are_kept_when_the_rm_fails_over() {
    let mut rm = StockRm::start_ha(&Site::new());
    let node = Rest::of_active(&rm).add_node(rm.site());
    let mut master = Master::start(rm.site());
    let kept = start_waiter(&mut master, &node);
    rm.fail_over();
    check_work_is_kept(&rm, &node, &mut master, &kept);
}

#[test]
#[ignore = "hadoop stage"]
fn keys_roll_over_and_the_rm_restarts_under_running_containers() {
    // The ResourceManager signs with a new key 1.5 expiry intervals after making it, and insists on
    // a period of more than twice that.
    let settings = Site::new()
        .set("yarn.nm.liveness-monitor.expiry-interval-ms", 3000)
        .set("yarn.resourcemanager.container-tokens.master-key-rolling-interval-secs", 10)
        .set("yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs", 10);
    let mut rm = StockRm::start(&settings);
    let node = Rest::of_active(&rm).add_node(rm.site());
    let mut master = Master::start(rm.site());
    let kept = start_waiter(&mut master, &node);
    let key_of = |container: &Container| {
        let identifier = &container.token.as_ref().unwrap().identifier;
        tokens::parse::<ContainerTokenId>(identifier).unwrap().key_id
    };
    let mut later = Master::start(rm.site());
    wait_until("a container is signed with the next key", || {
        let container = later.run(shell("true"));
        assert_eq!(later.wait_for_end(&container).exit_code, ExitCode::SUCCESS);
        key_of(&container) != key_of(&kept)
    });
    assert_has(&rm.log(), "NMTokenSecretManagerInRM: Activating next master key");
    let container = later.run(shell("exit 4"));
    assert_eq!(later.wait_for_end(&container).exit_code, ExitCode(4));
    later.finish();
    assert_eq!(master.status(&kept).state, ContainerState::Running);

    rm.restart();
    check_work_is_kept(&rm, &node, &mut master, &kept);
}

fn exclude(rm: &StockRm, file: &Path, hosts: &str, options: &[&str]) {
    fs::write(file, hosts).unwrap();
    rm.admin.yarn(&["rmadmin", "-refreshNodes"]).args(options).run().expect_code(0);
}

fn processes_in(directory: PathBuf) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let directories =
        processes.filter_map(|process| fs::read_link(process.path().join("cwd")).ok());
    directories.filter(|found| found.starts_with(&directory)).count()
}

#[test]
#[ignore = "hadoop stage"]
fn the_node_is_decommissioned_gracefully_or_at_once() {
    let scratch = Scratch::of(User::current());
    let file = scratch.write("excluded", "");
    let settings = Site::new()
        .set("yarn.resourcemanager.nodes.exclude-path", file.display())
        .set("yarn.resourcemanager.decommissioning-nodes-watcher.poll-interval-secs", 1);
    let rm = StockRm::start(&settings);
    let rest = Rest::of_active(&rm);

    let mut node = rest.add_node(rm.site());
    let mut master = Master::start(rm.site());
    let container = start_waiter(&mut master, &node);
    exclude(&rm, &file, "127.0.0.1", &["-g", "600", "-server"]);
    rest.wait_for_node(&node.id, "DECOMMISSIONING");
    assert_eq!(master.status(&container).state, ContainerState::Running);
    master.signal(&container, SignalCommand::GracefulShutdown);
    assert_eq!(master.wait_for_end(&container).exit_code, ExitCode(7));
    assert_eq!(
        node.daemon.exit_code(),
        None,
        "it must serve shuffle data until the application ends"
    );
    master.finish();
    assert_eq!(wait_for("the drained node to stop", || node.daemon.exit_code()), 0);
    rest.wait_for_node(&node.id, "DECOMMISSIONED");

    let mut refused = OurNm::start(rm.site());
    assert_ne!(wait_for("the refused node to stop", || refused.daemon.exit_code()), 0);
    assert_has(&refused.daemon.log(), "Disallowed NodeManager");

    exclude(&rm, &file, "", &[]);
    let mut node = rest.add_node(rm.site());
    let mut master = Master::start(rm.site());
    let container = start_waiter(&mut master, &node);
    assert!(processes_in(node.home.scratch.join("local")) > 0);
    exclude(&rm, &file, "127.0.0.1", &[]);
    assert_eq!(master.wait_for_end(&container).exit_code, ExitCode::ABORTED);
    wait_for("the node to obey SHUTDOWN", || node.daemon.exit_code());
    assert_eq!(processes_in(node.home.scratch.join("local")), 0);
}
