use std::path::PathBuf;
use std::process::Command;

use crate::{Daemon, Scratch, User};

/// A running `keddah local`.
pub struct Cluster {
    // Declared first, so that it stops before its directory goes.
    pub daemon: Daemon,
    pub scratch: Scratch,
}

impl Cluster {
    /// `arguments` are added to `keddah local --dir DIR`.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_in(Scratch::of(User::current()), arguments)
    }

    pub fn start_in(scratch: Scratch, arguments: &[&str]) -> Self {
        let mut command = scratch.keddah(&["local", "--dir", "cluster"]);
        let mut daemon = Daemon::start(command.args(arguments), &scratch.join("local.log"));
        let site = scratch.join("cluster/conf/yarn-site.xml");
        daemon.wait_until("the cluster is ready", |_| site.exists());
        Self { daemon, scratch }
    }

    pub fn dir(&self) -> PathBuf {
        self.scratch.join("cluster")
    }

    pub fn conf_dir(&self) -> PathBuf {
        self.dir().join("conf")
    }

    pub fn shared_dir(&self) -> PathBuf {
        self.dir().join("shared")
    }

    /// A value from the `yarn-site.xml` that the cluster wrote, such as an address.
    pub fn setting(&self, key: &str) -> String {
        let site = std::fs::read_to_string(self.conf_dir().join("yarn-site.xml")).unwrap();
        let (_, after_name) = site.split_once(&format!("<name>{key}</name>")).expect(key);
        let (_, value) = after_name.split_once("<value>").unwrap();
        value.split_once("</value>").unwrap().0.to_owned()
    }

    /// A `keddah` command that talks to this cluster.
    pub fn keddah(&self, arguments: &[&str]) -> Command {
        self.keddah_as(&self.scratch.user, arguments)
    }

    pub fn keddah_as(&self, user: &User, arguments: &[&str]) -> Command {
        let mut command = self.scratch.keddah_as(user, arguments);
        command.env("HADOOP_CONF_DIR", self.conf_dir());
        command
    }
}
