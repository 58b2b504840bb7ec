//! A one-host cluster with the misbehaving job's tools in its shared directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use keddah_test_support::{
    Cluster, Daemon, Finished, RunToEnd, Scratch, User, cgroups_under, processes_in, wait_for,
};
use serde_json::Value;

pub const ACTS: &str = include_str!("acts.py");

pub struct Arena {
    pub cluster: Cluster,
    /// `v2`, `v1` or `poll`.
    pub enforcement: String,
}

/// A finished `keddah run --json` of one task.
#[derive(Debug)]
pub struct Outcome {
    pub application: String,
    pub container: Value,
    pub output: String,
}

impl Outcome {
    pub fn of(run: Finished) -> Self {
        let status = run.json();
        let application = status["application_id"].as_str().unwrap().to_owned();
        Self { application, container: status["containers"][0].clone(), output: run.stderr }
    }

    pub fn code(&self) -> i64 {
        self.container["exit_code"].as_i64().unwrap_or_else(|| panic!("{self:#?}"))
    }

    pub fn says(&self, text: &str) -> bool {
        self.output.contains(text)
            || self.container["diagnostics"]
                .as_str()
                .is_some_and(|diagnostics| diagnostics.contains(text))
    }

    #[track_caller]
    pub fn expect(self, code: i64, texts: &[&str]) -> Self {
        assert!(
            self.code() == code && texts.iter().all(|text| self.says(text)),
            "expected {code} and {texts:?}: {self:#?}"
        );
        self
    }
}

pub fn as_arguments(settings: &[&str]) -> Vec<String> {
    settings.iter().map(|setting| format!("-D{setting}")).collect()
}

impl Arena {
    pub fn start(user: User, settings: &[&str]) -> Self {
        Self::start_in(Scratch::of(user), settings)
    }

    pub fn start_in(scratch: Scratch, settings: &[&str]) -> Self {
        let arguments = as_arguments(settings);
        let cluster =
            Cluster::start_in(scratch, &arguments.iter().map(String::as_str).collect::<Vec<_>>());
        cluster.scratch.write("cluster/shared/acts.py", ACTS);
        let log = cluster.daemon.log();
        let in_force = [("cgroup v2;", "v2"), ("cgroup v1;", "v1"), ("by polling;", "poll")];
        let enforcement = in_force
            .into_iter()
            .find(|(said, _)| log.contains(said))
            .expect("the log says what is in force")
            .1;
        Self { cluster, enforcement: enforcement.to_owned() }
    }

    pub fn shared(&self, name: &str) -> PathBuf {
        self.cluster.shared_dir().join(name)
    }

    pub fn node_dir(&self) -> PathBuf {
        self.cluster.dir().join("nodes/1")
    }

    pub fn application_dir(&self, application: &str) -> PathBuf {
        self.node_dir()
            .join("local/usercache")
            .join(&self.cluster.scratch.user.name)
            .join("appcache")
            .join(application)
    }

    /// The account that containers run as.
    pub fn job_account(&self) -> User {
        let owner = &self.cluster.scratch.user;
        if owner.uid == 0 { User::named("nobody") } else { owner.clone() }
    }

    /// In `script`, `act VERB` runs one of `acts.py`.
    pub fn with_prelude(&self, script: &str) -> String {
        format!(
            "SHARED='{}'; act() {{ /usr/bin/python3 -IS \"$SHARED/acts.py\" \"$@\"; }}\n{script}",
            self.cluster.shared_dir().display()
        )
    }

    pub fn command(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.cluster.keddah(&["run", "--json"]);
        command.args(flags).args(["--", "bash", "-c", &self.with_prelude(script)]);
        command
    }

    pub fn run(&self, flags: &[&str], script: &str) -> Outcome {
        Outcome::of(self.command(flags, script).run())
    }

    /// Starts a job that prints "ready", and returns once it has.
    pub fn start_job(&self, name: &str, flags: &[&str], script: &str) -> Job {
        let script = format!("echo \"container $CONTAINER_ID\"; {script}");
        let mut client = Daemon::start(
            &mut self.command(flags, &script),
            &self.cluster.scratch.join(format!("{name}.log")),
        );
        client.wait_until("the job is ready", |client| client.log().contains("ready\n"));
        let container = client
            .log()
            .lines()
            .find_map(|line| line.strip_prefix("container ").map(String::from))
            .unwrap();
        let numbers: Vec<&str> = container.split('_').collect();
        let application = format!("application_{}_{}", numbers[1], numbers[2]);
        Job {
            work_dir: self.application_dir(&application).join(&container),
            client,
            application,
            container,
        }
    }
}

pub struct Job {
    pub client: Daemon,
    pub application: String,
    pub container: String,
    pub work_dir: PathBuf,
}

impl Job {
    /// The newest of its processes, by the host's numbering.
    pub fn pid(&self) -> i32 {
        wait_for("the job's process", || processes_in(&self.work_dir).into_iter().max())
    }

    pub fn cgroup_file(&self, name: &str) -> Option<PathBuf> {
        let cgroups = cgroups_under(Path::new("/sys/fs/cgroup"), &self.container);
        cgroups.into_iter().map(|cgroup| cgroup.join(name)).find(|file| file.exists())
    }

    pub fn outcome(mut self) -> Outcome {
        let code = wait_for("the job to end", || self.client.exit_code());
        let log = self.client.log();
        let start = log.rfind("{\n  \"").unwrap_or_else(|| panic!("no status in {log}"));
        Outcome::of(Finished {
            code,
            stdout: log[start..].to_owned(),
            stderr: log[..start].to_owned(),
        })
    }
}
