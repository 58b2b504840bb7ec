//! A ResourceManager and a node with two disks, each daemon with a state disk and a clock of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use keddah_model::ApplicationId;
use keddah_test_support::hadoop::Site;
use keddah_test_support::{
    Daemon, Scratch, SmallDisk, User, WallClock, cgroups_under, executor_of, free_port,
    processes_in, wait_for,
};
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;

use crate::relay::Relay;

const TRACKER: &str = "yarn.resourcemanager.resource-tracker.address";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    NodeManager,
    ResourceManager,
}

/// What a daemon stands on, where this host lets a test break it.
struct Ground {
    state_disk: Option<Rc<SmallDisk>>,
    clock: Option<WallClock>,
}

/// The arrays are by role.
pub struct Herd {
    daemons: [Daemon; 2],
    pub relay: Arc<Relay>,
    relay_address: String,
    pub site: Site,
    descriptors_at_rest: [usize; 2],
    mounts: String,
    small_disk: Option<SmallDisk>,
    _executors_disk: Option<SmallDisk>,
    grounds: [Ground; 2],
    pub scratch: Scratch,
}

fn start(scratch: &Scratch, role: Role, ground: &Ground, relay_address: &str) -> Daemon {
    let tracker = format!("{TRACKER}={relay_address}");
    let (arguments, ready) = match role {
        Role::NodeManager => (&["nodemanager", "-D", &tracker][..], "registered as"),
        Role::ResourceManager => (&["resourcemanager"][..], "(yarn.resourcemanager.admin.address)"),
    };
    let (log, mut command) =
        (scratch.join(format!("{}.log", arguments[0])), scratch.keddah(arguments));
    ground.clock.iter().for_each(|clock| _ = clock.govern(&mut command));
    let earlier = fs::read_to_string(&log).unwrap_or_default().len();
    let mut daemon = Daemon::start(&mut command, &log);
    daemon.wait_until(ready, |daemon| daemon.log()[earlier..].contains(ready));
    daemon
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
        let grounds = ["state", "rm"].map(|name| Ground {
            state_disk: SmallDisk::at(&scratch.join(name), 64).map(Rc::new),
            clock: WallClock::new(&scratch, &format!("{name}.clock")),
        });
        // With no room for exit records, an end that no NodeManager hears is lost.
        let executors_disk = SmallDisk::at(&scratch.join("state/executor"), 16);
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
            // More than the containers hold, so that none is ended for the filler's sake.
            .set("yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb", 8)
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
        let [resourcemanager, nodemanager] = [Role::ResourceManager, Role::NodeManager]
            .map(|role| start(&scratch, role, &grounds[role as usize], &relay_address));
        let daemons = [nodemanager, resourcemanager];
        Self {
            descriptors_at_rest: daemons.each_ref().map(descriptors),
            mounts: own_mounts(&scratch),
            daemons,
            relay,
            relay_address,
            site,
            small_disk,
            _executors_disk: executors_disk,
            grounds,
            scratch,
        }
    }

    /// `meanwhile` comes before the daemon is gone, which a frozen disk would not let it be.
    pub fn kill(&mut self, role: Role, meanwhile: impl FnOnce()) {
        let daemon = &mut self.daemons[role as usize];
        daemon.signal(Signal::SIGKILL);
        meanwhile();
        assert_eq!(daemon.stop(Signal::SIGKILL), 137, "it had ended by itself:\n{}", daemon.log());
        *daemon = start(&self.scratch, role, &self.grounds[role as usize], &self.relay_address);
    }

    pub fn state_disk(&self, role: Role) -> Option<Rc<SmallDisk>> {
        self.grounds[role as usize].state_disk.clone()
    }

    pub fn set_clock(&self, role: Role, seconds_ahead: i64) {
        self.grounds[role as usize].clock.iter().for_each(|clock| clock.set_offset(seconds_ahead));
    }

    pub fn executor(&self) -> Option<i32> {
        executor_of(&self.daemons[Role::NodeManager as usize]).map(|pid| pid.as_raw())
    }

    pub fn fill_or_free_disk(&self) {
        self.small_disk.iter().filter(|disk| !disk.free()).for_each(SmallDisk::fill);
    }

    fn leaks(&self, application: ApplicationId) -> Vec<String> {
        let daemons = &self.daemons;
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
