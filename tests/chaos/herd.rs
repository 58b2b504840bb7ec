//! A ResourceManager and a node with two disks, of which the second can fill.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keddah_model::ApplicationId;
use keddah_test_support::hadoop::Site;
use keddah_test_support::{
    Daemon, Scratch, SmallDisk, User, cgroups_under, executor_of, free_port, processes_in, wait_for,
};
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;

use crate::relay::Relay;

const TRACKER: &str = "yarn.resourcemanager.resource-tracker.address";

pub struct Herd {
    nodemanager: Daemon,
    resourcemanager: Daemon,
    pub relay: Arc<Relay>,
    relay_address: String,
    pub site: Site,
    descriptors_at_rest: [usize; 2],
    mounts: String,
    small_disk: Option<SmallDisk>,
    pub scratch: Scratch,
}

fn start(scratch: &Scratch, arguments: &[&str], ready: &str) -> Daemon {
    let log = scratch.join(format!("{}.log", arguments[0]));
    let earlier = fs::read_to_string(&log).unwrap_or_default().len();
    let mut daemon = Daemon::start(&mut scratch.keddah(arguments), &log);
    daemon.wait_until(ready, |daemon| daemon.log()[earlier..].contains(ready));
    daemon
}

fn start_resourcemanager(scratch: &Scratch) -> Daemon {
    start(scratch, &["resourcemanager"], "(yarn.resourcemanager.admin.address)")
}

fn start_nodemanager(scratch: &Scratch, relay_address: &str) -> Daemon {
    start(scratch, &["nodemanager", "-D", &format!("{TRACKER}={relay_address}")], "registered as")
}

fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn descriptors(daemon: &Daemon) -> usize {
    entries(format!("/proc/{}/fd", daemon.pid())).len()
}

fn own_mounts(scratch: &Scratch) -> String {
    let all = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    all.lines().filter(|mount| mount.contains(scratch.path().to_str().unwrap())).collect()
}

impl Herd {
    pub fn start(runtime: &Runtime) -> Self {
        let scratch = Scratch::of(User::current());
        let runs = scratch.write("shared/runs", "");
        fs::set_permissions(runs, fs::Permissions::from_mode(0o666)).unwrap();
        fs::create_dir(scratch.join("disk2")).unwrap();
        let small_disk = SmallDisk::at(&scratch.join("disk2"), 16);
        let ports = ["", "scheduler.", "resource-tracker.", "admin.", "webapp."].into_iter();
        let with_port = |site: Site, port| {
            site.set(
                format!("yarn.resourcemanager.{port}address"),
                format!("127.0.0.1:{}", free_port()),
            )
        };
        let home = scratch.path().display();
        let site = ports
            .fold(Site::new(), with_port)
            .set("keddah.resourcemanager.state-dir", format!("{home}/rm"))
            .set("yarn.nodemanager.address", format!("127.0.0.1:{}", free_port()))
            .set("yarn.nodemanager.webapp.address", format!("127.0.0.1:{}", free_port()))
            .set("yarn.nodemanager.local-dirs", format!("{home}/disk1,{home}/disk2"))
            .set("yarn.nodemanager.log-dirs", format!("{home}/logs"))
            .set("yarn.nodemanager.recovery.dir", format!("{home}/state"))
            .set("yarn.nodemanager.recovery.supervised", false)
            .set("yarn.nodemanager.resource.memory-mb", 4096)
            .set("yarn.nodemanager.disk-health-checker.interval-ms", 1000)
            .set(
                "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage",
                100,
            )
            .set("yarn.nodemanager.log.retain-seconds", 0)
            .set("keddah.localizer.idle-timeout", "1s")
            .set("keddah.localizer.attempts", 2)
            .set("keddah.localizer.retry-delay", 50)
            .set("keddah.isolation.shared-paths", format!("{home}/shared"))
            .set(
                "keddah.isolation.profile",
                if scratch.can_isolate() { "standard" } else { "basic" },
            )
            .set("keddah.cgroups.mode", if scratch.enforcement() == "v1" { "v1" } else { "poll" });
        site.write(scratch.path());
        let (relay, relay_address) = Relay::to(site.get(TRACKER).to_owned(), runtime);
        let resourcemanager = start_resourcemanager(&scratch);
        let nodemanager = start_nodemanager(&scratch, &relay_address);
        let descriptors_at_rest = [&nodemanager, &resourcemanager].map(descriptors);
        let mounts = own_mounts(&scratch);
        Self {
            nodemanager,
            resourcemanager,
            relay,
            relay_address,
            site,
            descriptors_at_rest,
            mounts,
            small_disk,
            scratch,
        }
    }

    pub fn kill_nodemanager(&mut self) {
        assert_eq!(self.nodemanager.stop(Signal::SIGKILL), 137, "it had ended by itself");
        self.nodemanager = start_nodemanager(&self.scratch, &self.relay_address);
    }

    pub fn kill_resourcemanager(&mut self) {
        assert_eq!(self.resourcemanager.stop(Signal::SIGKILL), 137, "it had ended by itself");
        self.resourcemanager = start_resourcemanager(&self.scratch);
    }

    pub fn executor(&self) -> Option<i32> {
        executor_of(&self.nodemanager).map(|pid| pid.as_raw())
    }

    pub fn fill_or_free_disk(&self) {
        self.small_disk.iter().filter(|disk| !disk.free()).for_each(SmallDisk::fill);
    }

    fn leaks(&self, application: ApplicationId) -> Vec<String> {
        let daemons = [&self.nodemanager, &self.resourcemanager];
        let is_daemon = |pid: &i32| {
            Some(*pid) == self.executor() || daemons.iter().any(|it| it.pid() == *pid as u32)
        };
        let processes = processes_in(self.scratch.path()).into_iter().filter(|pid| !is_daemon(pid));
        let users = ["disk1", "disk2"]
            .into_iter()
            .flat_map(|disk| entries(self.scratch.join(disk).join("usercache")));
        let users: Vec<_> = users.collect();
        let in_homes =
            |name: &'static str| users.iter().flat_map(move |user| entries(user.join(name)));
        let is_whole = |entry: &PathBuf| {
            let file = entries(entry).pop().and_then(|file| fs::read_to_string(file).ok());
            file.is_some_and(|text| text.contains("whole-"))
        };
        let number = application.to_string().replace("application", "");
        let paths = (cgroups_under(Path::new("/sys/fs/cgroup"), &number).into_iter())
            .chain(in_homes("appcache").chain(in_homes("private")))
            .chain(in_homes("filecache").filter(|entry| !is_whole(entry)))
            .chain(entries(self.scratch.join("logs")))
            .chain(
                entries(self.scratch.join("state/executor"))
                    .into_iter()
                    .filter(|path| path.is_dir()),
            );
        // The test's own connections are still open.
        let hoards = daemons
            .iter()
            .zip(self.descriptors_at_rest)
            .filter(|(it, at_rest)| descriptors(it) > at_rest + 3);
        (processes.map(|pid| format!("process {pid}")))
            .chain(paths.map(|path| path.display().to_string()))
            .chain(
                hoards.map(|(it, at_rest)| {
                    format!("{} descriptors, from {at_rest}", descriptors(it))
                }),
            )
            .chain(Some(own_mounts(&self.scratch)).filter(|mounts| *mounts != self.mounts))
            .collect()
    }

    pub fn assert_nothing_leaks(&self, application: ApplicationId) {
        let mut last_seen = Vec::new();
        wait_for("nothing to be left", || {
            let leaks = self.leaks(application);
            if leaks != last_seen {
                println!("still there: {:?}", &leaks[..leaks.len().min(10)]);
            }
            last_seen = leaks;
            last_seen.is_empty().then_some(())
        });
    }
}
