//! What a launch leaves behind, how it fails, and what its monitor says to NodeManagers of any age.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keddah_executor_protocol::{Abilities, encode_bytes, layout, receive, send};
use keddah_test_support::{RunToEnd, cgroups_under, processes_in, wait_for, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{Service, assert_says, write_policy};

const KILL_MONITOR: &str = include_str!("kill_monitor.py");
const HOLD: &str = "echo kept >/tmp/note; setsid sleep 600 & touch ready; sleep 600";

/// One container of a service, and the places where it could leave something.
struct Launched<'a> {
    service: &'a Service,
    request: Value,
    id: String,
    application: String,
}

impl<'a> Launched<'a> {
    fn planned(service: &'a Service, changes: Value) -> Self {
        let request = service.launch_request(changes);
        let id = request["launch"]["container"].as_str().unwrap().to_owned();
        let application = format!("application_1_{}", id.split('_').nth(2).unwrap());
        Self { service, request, id, application }
    }

    fn connect(&self, requests: &[&Value]) -> UnixStream {
        let stream = UnixStream::connect(self.service.scratch.join("run/socket")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        requests.iter().for_each(|request| send(&stream, request).unwrap());
        stream
    }

    fn start(&self, first: &[&Value], script: &str) -> UnixStream {
        let mut stream = self.connect(&[first, &[&self.request]].concat());
        for frame in [script, ""] {
            stream.write_all(&encode_bytes(frame.as_bytes()).unwrap()).unwrap();
        }
        stream
    }

    /// Asks again if the executor hangs up, as it does while a monitor starts or ends.
    fn attach(&self, first: &[&Value]) -> (UnixStream, Value) {
        wait_for("the executor answers", || {
            let stream = self.connect(&[first, &[&json!({"attach": self.id})]].concat());
            receive(&stream).ok().map(|reply| (stream, reply))
        })
    }

    fn work(&self) -> PathBuf {
        let application = layout::application_dir("games", &self.application);
        self.service.scratch.join("local").join(application).join(&self.id)
    }

    fn private(&self) -> PathBuf {
        let home = self.service.scratch.join("local").join(layout::user_dir("games"));
        home.join(layout::PRIVATE).join(&self.id)
    }

    fn logs(&self) -> PathBuf {
        self.service.scratch.join("logs").join(&self.application).join(&self.id)
    }

    fn slot(&self) -> PathBuf {
        self.service.scratch.join("state").join(&self.id)
    }

    /// Its cgroups and its monitor's socket.
    fn held(&self, subtrees: &[PathBuf]) -> Vec<PathBuf> {
        let cgroups = subtrees.iter().map(|top| top.join(layout::CONTAINERS_CGROUP).join(&self.id));
        cgroups.chain([self.slot().join("mailbox")]).filter(|path| path.exists()).collect()
    }

    /// The process that has its slot open.
    fn monitor(&self) -> Pid {
        let has_slot = |pid: &i32| {
            let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            open.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == self.slot()))
        };
        Pid::from_raw(processes_in(self.service.scratch.path()).into_iter().find(has_slot).unwrap())
    }
}

/// A service with the cgroups that this host gives, and its subtree in each hierarchy.
fn start() -> Option<(Service, Vec<PathBuf>)> {
    let service = Service::start_with("auto")?;
    let state = service.scratch.join("state").metadata().unwrap();
    let name = format!("keddah-{}-{}", state.dev(), state.ino());
    Some((service, cgroups_under(Path::new("/sys/fs/cgroup"), &name)))
}

fn stop(mut service: Service, subtrees: &[PathBuf]) {
    assert_eq!(service.daemon.stop(Signal::SIGTERM), 0);
    wait_until("no process is left", || processes_in(service.scratch.path()).is_empty());
    assert!(!subtrees.iter().any(|subtree| subtree.exists()));
}

fn hear(stream: &UnixStream) -> Value {
    receive(stream).unwrap()
}

const NOTHING: [PathBuf; 0] = [];

#[test]
fn a_monitor_killed_at_any_point_leaves_nothing_once_it_is_asked_after() {
    const CALLS_BETWEEN_KILLS: usize = 5;
    let Some((service, subtrees)) = start() else { return };
    let killer = service.scratch.write("kill_monitor.py", KILL_MONITOR);
    let mut seen = BTreeSet::new();
    for calls in (1..).step_by(CALLS_BETWEEN_KILLS) {
        let container = Launched::planned(&service, json!({}));
        let mut command = service.scratch.command_as(&service.scratch.user, "/usr/bin/python3");
        command.arg("-IS").arg(&killer).arg(service.scratch.join("run/socket"));
        command.args([
            &calls.to_string(),
            &container.request.to_string(),
            "sleep 600 & exit 42",
            "",
        ]);
        if command.run().expect_code(0).stdout.trim() == "finished" {
            break;
        }
        let left = (!container.held(&subtrees).is_empty(), container.private().exists());
        let reply = container.attach(&[]).1;
        let end = reply.pointer("/exited/end").unwrap_or(&reply).to_string();
        assert_eq!(container.held(&subtrees), NOTHING, "after {calls} calls");
        if !container.work().join(layout::LAUNCH_SCRIPT).exists() {
            assert!(!container.private().exists(), "after {calls} calls");
        }
        wait_until("its processes are gone", || processes_in(&container.work()).is_empty());
        let removal = json!({"remove": {"application": ["games", container.application]}});
        assert_eq!(hear(&container.connect(&[&removal])), "done", "after {calls} calls");
        assert!(!container.work().exists() && !container.private().exists(), "after {calls} calls");
        seen.insert((end, left));
    }
    // The kills fell before, between and after the acquisitions, and between the record and the undoing.
    let lost = r#"{"lost":"its monitor was killed"}"#;
    for (end, left) in [
        (r#""unknown""#, (false, false)),
        (lost, (false, false)),
        (lost, (false, true)),
        (lost, (true, true)),
        (r#"{"exited":42}"#, (true, true)),
    ] {
        assert!(seen.remove(&(end.to_owned(), left)), "no {end} with {left:?} in {seen:?}");
    }
    assert!(seen.iter().all(|(end, _)| end == r#"{"exited":42}"#), "{seen:?}");
    stop(service, &subtrees);
}

#[test]
fn a_new_executor_undoes_what_a_dead_monitor_held_and_keeps_the_jobs_files() {
    let Some((mut service, subtrees)) = start() else { return };
    let container = Launched::planned(&service, json!({}));
    assert_eq!(hear(&container.start(&[], HOLD)), "started");
    wait_until("it runs", || container.work().join("ready").exists());
    assert_eq!(container.held(&subtrees).len(), subtrees.len() + 1);
    let (monitor, Launched { request, id, application, .. }) = (container.monitor(), container);
    service.daemon.stop(Signal::SIGKILL);
    kill(monitor, Signal::SIGKILL).unwrap();
    let lock = fs::File::open(service.scratch.join("state").join(&id)).unwrap();
    wait_until("the monitor is dead", || lock.try_lock().is_ok());
    drop(lock);

    service.daemon = Service::serve(&service.scratch, "second.log");
    let container = Launched { service: &service, request, id, application };
    assert_eq!(container.held(&subtrees), NOTHING);
    assert_eq!(processes_in(&container.work()), [0; 0]);
    assert_says(container.attach(&[]).1.to_string(), "its monitor was killed");
    assert_says(service.ask(json!({"forget": container.id})), "done");
    assert!(
        container.private().join("tmp/note").exists() && container.work().join("ready").exists()
    );
    assert!(container.logs().join(layout::PRELAUNCH_ERR).exists());
    stop(service, &subtrees);
}

#[test]
fn an_ended_launch_is_undone_and_a_failed_retry_keeps_the_files_of_the_run_before() {
    let Some((service, subtrees)) = start() else { return };
    let mut container = Launched::planned(&service, json!({}));
    let monitor = container.start(&[], "echo kept >/tmp/note; exit 3");
    assert_eq!(hear(&monitor), "started");
    assert_eq!(hear(&monitor)["exited"]["end"], json!({"exited": 3}));
    wait_until("it is undone", || container.held(&subtrees).is_empty());
    send(&monitor, &json!({"forget": container.id})).unwrap();
    assert_eq!(hear(&monitor), "done");
    drop(monitor);

    container.request["launch"]["links"] = json!([["tmp", "/"]]);
    assert_eq!(
        hear(&container.start(&[], "exit 4"))["exited"]["failure"]["step"],
        "link_resources"
    );
    assert!(container.private().join("tmp/note").exists());
    stop(service, &subtrees);
}

#[test]
fn a_failure_in_any_process_says_its_step_and_whose_fault_it_is_and_is_undone() {
    let Some((mut service, subtrees)) = start() else { return };
    let fails = |container: Launched, text: &str, expected: Value| {
        let reply = hear(&container.start(&[], "exit 42"));
        assert_eq!(reply["exited"]["failure"], expected);
        assert_says(reply["exited"]["end"]["setup_failed"].to_string(), text);
        assert_eq!(container.held(&subtrees), NOTHING);
        assert!(!container.private().exists());
        assert_eq!(container.logs().exists(), expected["step"] != "plan");
        assert_eq!(container.attach(&[]).1, reply);
    };
    let failure = |step: &str, fault: &str, path: Option<&Path>, errno: Option<i32>| json!({"step": step, "fault": fault, "path": path, "errno": errno});

    let banned = Launched::planned(&service, json!({"user": "bin"}));
    fails(banned, "is banned", failure("plan", "job", None, None));

    let clash = Launched::planned(&service, json!({"links": [["tmp", "/"]]}));
    let expected = failure("link_resources", "job", Some(&clash.work().join("tmp")), Some(17));
    fails(clash, "in the work directory: File exists", expected);

    let mut greedy = Launched::planned(&service, json!({}));
    greedy.request["launch"]["limits"]["open_files"] = json!(1u64 << 40);
    fails(
        greedy,
        "lower keddah.container.open-files-max",
        failure("set_rlimits", "node", None, Some(1)),
    );

    let missing = service.scratch.join("missing");
    let shared = format!("keddah.isolation.shared-paths={}", missing.display());
    write_policy(&service.scratch, "auto", &shared);
    service.daemon.signal(Signal::SIGHUP);
    service.daemon.wait_until("it has reloaded", |daemon| daemon.log().contains("reloaded"));
    let unmountable = Launched::planned(&service, json!({}));
    fails(unmountable, "it does not exist", failure("mount", "node", Some(&missing), None));
    stop(service, &subtrees);
}

#[test]
fn a_monitor_states_its_abilities_only_to_who_negotiates_and_refuses_an_unknown_limit() {
    let Some((service, subtrees)) = start() else { return };
    let (negotiate, abilities) = (json!("negotiate"), json!(Abilities::of_this_version()));
    let container = Launched::planned(&service, json!({}));
    assert_eq!(hear(&container.connect(&[&json!("describe")]))["node"]["abilities"], abilities);
    assert_eq!(hear(&container.start(&[&negotiate], HOLD)), json!({"watching": abilities}));
    assert_eq!(container.attach(&[]).1, "started");
    let (monitor, greeting) = container.attach(&[&negotiate]);
    assert_eq!(greeting, json!({"watching": abilities}));

    let mut limits = container.request["launch"]["limits"].clone();
    send(&monitor, &json!({"resize": limits})).unwrap();
    assert_eq!(hear(&monitor), "done");
    limits["gpus"] = json!(1);
    send(&monitor, &json!({"resize": limits})).unwrap();
    assert_says(hear(&monitor)["refused"].to_string(), "unknown field `gpus`");
    assert_says(service.launch(json!({"limits": limits}), "exit 42"), "unknown field `gpus`");
    send(&monitor, &json!("stop")).unwrap();
    assert_eq!(hear(&monitor)["exited"]["cause"], "stopped");
    drop(monitor);
    wait_until("it is undone", || container.held(&subtrees).is_empty());
    stop(service, &subtrees);
}
