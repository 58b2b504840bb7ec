//! Each test runs this program again, as a daemon with one fault.

use std::process::Command;

use keddah_test_support::{self as support, wait_for};
use nix::sys::signal::Signal;

use super::*;

const FAULT: &str = "KEDDAH_TEST_FAULT";

struct Faulty(String);

impl Daemon for Faulty {
    async fn reload(&self, _: &Config) -> Result<()> {
        info!("reloading");
        std::future::pending().await
    }

    async fn prove_alive(&self) {
        info!("checking");
        match self.0.as_str() {
            "task" => drop(tokio::spawn(async { panic!("in a task") })),
            "thread" => drop(std::thread::spawn(|| panic!("in a thread"))),
            "blocked" => std::thread::sleep(Duration::MAX),
            _ => std::future::pending().await,
        }
    }

    async fn stop(self) {
        info!("stopped in order");
    }
}

/// In the program that is run again, it does not return.
fn start(fault: &str) -> (support::Daemon, tempfile::TempDir) {
    if let Ok(fault) = std::env::var(FAULT) {
        run_daemon(&ConfigOptions::default(), async |_| Ok(Faulty(fault))).unwrap();
        std::process::exit(0);
    }
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command.env(FAULT, fault).env("HADOOP_CONF_DIR", directory.path());
    let mut daemon = support::Daemon::start(&mut command, &directory.path().join("log"));
    daemon.wait_until("the watchdog's check", |daemon| daemon.log().contains("checking"));
    (daemon, directory)
}

#[test]
fn a_panic_anywhere_ends_the_daemon() {
    for place in ["task", "thread"] {
        let (mut daemon, _directory) = start(place);
        assert_eq!(wait_for("its end", || daemon.exit_code()), DEFECT);
        let log = daemon.log();
        assert!(log.contains("ERROR ending") && log.contains(&format!("in a {place}")), "{log}");
    }
}

#[test]
fn sigterm_stops_a_daemon_whose_reload_and_check_wait() {
    let (mut daemon, _directory) = start("waiting");
    daemon.signal(Signal::SIGHUP);
    daemon.wait_until("the reload", |daemon| daemon.log().contains("reloading"));
    assert_eq!(daemon.stop(Signal::SIGTERM), 0);
    assert!(daemon.log().contains("stopped in order"));
}

#[test]
fn sigterm_ends_a_daemon_whose_main_thread_is_stuck() {
    let (mut daemon, _directory) = start("blocked");
    assert_eq!(daemon.stop(Signal::SIGTERM), DEFECT);
    assert!(daemon.log().contains("the main thread is stuck"));
}
