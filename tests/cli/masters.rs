//! The built-in ApplicationMaster survives what the cluster survives.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use keddah_test_support::hadoop::{Client, OurNm, OurRm, Site};
use keddah_test_support::{Daemon, built_in_masters, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// Nodes with room for four tasks each, of one job after another. A task ends when it is told to.
pub struct Rig {
    job: Option<Daemon>,
    pub nodes: Vec<OurNm>,
    site: Site,
    client: Client,
}

impl Rig {
    pub fn new(cluster: &Site, nodes: usize) -> Self {
        let client = Client::new(User::current(), cluster);
        fs::create_dir(client.scratch.join("shared")).unwrap();
        let site = (cluster.clone())
            .set("yarn.nodemanager.resource.memory-mb", 1200)
            .set("keddah.isolation.shared-paths", client.scratch.join("shared").display());
        let mut rig = Self { job: None, nodes: Vec::new(), site, client };
        (0..nodes).for_each(|_| rig.add_node(&Site::new()));
        rig
    }

    pub fn add_node(&mut self, settings: &Site) {
        let node = OurNm::start(&self.site.clone().and(settings));
        wait_until("the node is listed", || {
            self.keddah(&["node", "list"]).run().stdout.contains(&node.id)
        });
        self.nodes.push(node);
    }

    fn keddah(&self, arguments: &[&str]) -> Command {
        let mut command = self.client.scratch.keddah(arguments);
        command.env("HADOOP_CONF_DIR", self.client.conf_dir());
        command
    }

    pub fn submit(&mut self, options: &str) {
        wait_until("the last job's master is gone", || self.masters().is_empty());
        let shared = self.client.scratch.join("shared");
        shared
            .read_dir()
            .unwrap()
            .for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
        let runs = self.client.scratch.write("shared/runs", "");
        fs::set_permissions(runs, fs::Permissions::from_mode(0o666)).unwrap();
        let body = format!(
            "cd {}; i=$KEDDAH_TASK_INDEX; echo $i $NM_PORT >>runs; echo began $i; \
             until [ -e end-$i ]; do sleep 0.2; done; echo ended $i",
            shared.display()
        );
        let log = self.client.scratch.write("job.log", "");
        self.job = Some(Daemon::start(&mut self.keddah(&script(options, &body)), &log));
    }

    /// Each run's task, and its node's port.
    fn runs(&self) -> Vec<(usize, String)> {
        let runs = fs::read_to_string(self.client.scratch.join("shared/runs")).unwrap();
        let runs = runs.lines().filter_map(|line| line.split_once(' '));
        runs.map(|(task, port)| (task.parse().unwrap(), port.to_owned())).collect()
    }

    /// The index of its node, and its process.
    pub fn master(&self) -> (usize, Pid) {
        let of_node = |(index, node): (usize, &OurNm)| {
            Some((index, built_in_masters(node.home.scratch.path()).pop()?))
        };
        wait_for("a master", || self.nodes.iter().enumerate().find_map(of_node))
    }

    fn masters(&self) -> Vec<Pid> {
        self.nodes.iter().flat_map(|node| built_in_masters(node.home.scratch.path())).collect()
    }

    fn containers(&self) -> Vec<Value> {
        let list = self.keddah(&["app", "list", "--json"]).run().json();
        let id = list[0]["application_id"].as_str().unwrap();
        self.keddah(&["app", "status", id, "--json"]).run().json()["containers"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn end(&self, task: usize) {
        self.client.scratch.write(&format!("shared/end-{task}"), "");
    }

    /// Ends all tasks in turn but one, which does not share the master's node.
    pub fn end_all_but_one(&mut self, count: usize) {
        wait_until("both nodes have tasks", || self.runs().len() >= count.min(8));
        let node = &self.nodes[self.master().0].id;
        let (survivor, _) =
            self.runs().into_iter().find(|(_, port)| !node.ends_with(&format!(":{port}"))).unwrap();
        for turn in 0..count {
            let (task, _) = wait_for("a task to start", || self.runs().into_iter().nth(turn));
            if task != survivor {
                self.end(task);
                let job = self.job.as_mut().unwrap();
                wait_until("the task's last line", || {
                    assert_eq!(job.exit_code(), None);
                    job.log().contains(&format!("ended {task}\n"))
                });
            }
        }
        let is_running = |container: &&Value| container["exit_code"].is_null();
        wait_until("one task is left", || self.containers().iter().filter(is_running).count() == 1);
    }

    /// Once another master has replaced `earlier`, lets every task end.
    #[track_caller]
    pub fn expect_takeover(&mut self, earlier: Pid, count: usize) {
        wait_until("another master", || {
            assert_eq!(self.job.as_mut().unwrap().exit_code(), None);
            self.masters().iter().any(|pid| *pid != earlier)
        });
        self.expect_success(count);
    }

    #[track_caller]
    fn expect_success(&mut self, count: usize) {
        (0..count).for_each(|task| self.end(task));
        let mut job = self.job.take().unwrap();
        assert_eq!(wait_for("the job", || job.exit_code()), 0);
        let mut tasks = Vec::from_iter(self.runs().into_iter().map(|(task, _)| task));
        tasks.sort_unstable();
        assert_eq!(tasks, Vec::from_iter(0..count));
        for line in
            (0..count).flat_map(|task| [format!("began {task}\n"), format!("ended {task}\n")])
        {
            assert_eq!(job.log().matches(&line).count(), 1, "{line}");
        }
    }
}

fn survives(settings: &Site, harm: impl FnOnce(&mut Rig, usize, Pid)) {
    let rm = OurRm::start(settings);
    let mut rig = Rig::new(rm.site(), 2);
    rig.submit("-n 6");
    rig.end_all_but_one(6);
    let (node, master) = rig.master();
    harm(&mut rig, node, master);
    rig.expect_takeover(master, 6);
    assert_eq!(rig.containers().len(), 6);
}

#[test]
fn it_is_killed() {
    survives(&Site::new(), |_, _, master| kill(master, Signal::SIGKILL).unwrap());
}

#[test]
fn its_node_is_drained() {
    survives(&Site::new(), |rig, node, _| {
        stdout_of(&mut rig.keddah(&["node", "drain", &rig.nodes[node].id, "--timeout", "1s"]));
    });
}

/// The master itself lives on, as it does behind a broken switch.
#[test]
fn its_node_is_lost() {
    let expiry = Site::new().set("yarn.nm.liveness-monitor.expiry-interval-ms", 10_000);
    survives(&expiry, |rig, node, _| rig.nodes[node].daemon.signal(Signal::SIGSTOP));
}

fn start_again(home: &Client, arguments: &[&str]) -> Daemon {
    let mut command = home.scratch.keddah(arguments);
    Daemon::start(command.env("HADOOP_CONF_DIR", home.conf_dir()), &home.scratch.join("daemon.log"))
}

#[test]
fn grants_that_a_restart_leaves_unused_cost_no_retry() {
    restart_with_unused_grants(Signal::SIGCONT);
}

#[test]
fn its_record_outlasts_a_restart_and_tells_the_next_of_unused_grants() {
    restart_with_unused_grants(Signal::SIGKILL);
}

/// The master is stopped during the restart, and then gets `signal`.
fn restart_with_unused_grants(signal: Signal) {
    const SUPERVISED: &str = "yarn.nodemanager.recovery.supervised";
    let state = scratch();
    let mut rm = OurRm::start(
        &Site::new().set("keddah.resourcemanager.state-dir", state.join("rm").display()),
    );
    let mut rig = Rig::new(rm.site(), 1);
    rig.submit("-n 9");
    wait_until("the first node is full", || rig.runs().len() == 4);
    let (_, master) = rig.master();

    kill(master, Signal::SIGSTOP).unwrap();
    rig.add_node(&Site::new().set(SUPERVISED, true));
    assert_eq!(rig.nodes[1].daemon.stop(Signal::SIGTERM), 0);
    kill(master, Signal::SIGCONT).unwrap();
    wait_until("it has grants on the stopped node", || rig.containers().len() == 8);

    kill(master, Signal::SIGSTOP).unwrap();
    assert_eq!(rm.daemon.stop(Signal::SIGTERM), 0);
    rm.daemon = start_again(&rm.home, &["resourcemanager"]);
    rig.nodes[1].daemon =
        start_again(&rig.nodes[1].home, &["nodemanager", &format!("-D{SUPERVISED}=false")]);
    wait_until("the ResourceManager is back", || rig.keddah(&["app", "list"]).run().code == 0);
    wait_until("the grants are void", || {
        rig.containers().iter().filter(|container| container["exit_code"] == -100).count() == 4
    });
    kill(master, signal).unwrap();
    rig.expect_success(9);
}
