use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// An account to run a test's processes as.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub fn current() -> Self {
        Self::from(nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap())
    }

    /// Whoever runs the tests, or for root an existing unprivileged account.
    pub fn ordinary() -> Self {
        if is_root() { Self::named("daemon") } else { Self::current() }
    }

    pub fn named(name: &str) -> Self {
        Self::from(nix::unistd::User::from_name(name).unwrap().unwrap())
    }
}

impl From<nix::unistd::User> for User {
    fn from(user: nix::unistd::User) -> Self {
        Self { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw() }
    }
}

/// A temporary directory of one user, with a `keddah` binary that every user can reach.
pub struct Scratch {
    directory: TempDir,
    pub user: User,
}

impl Scratch {
    pub fn of(user: User) -> Self {
        Self::within(&std::env::temp_dir(), user)
    }

    pub fn within(parent: &Path, user: User) -> Self {
        let directory = tempfile::Builder::new().prefix("kt").tempdir_in(parent).unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        chown(&directory, Some(user.uid), Some(user.gid)).unwrap();
        let scratch = Self { directory, user };
        let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("keddah");
        if fs::hard_link(&built, scratch.join("keddah")).is_err() {
            // A copy by another process: a descriptor of ours could leak into a fork and make the file busy.
            assert!(Command::new("cp").arg(built).arg(scratch.path()).status().unwrap().success());
        }
        scratch
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file that belongs to the directory's user.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        chown(&path, Some(self.user.uid), Some(self.user.gid)).unwrap();
        path
    }

    /// A command that starts here, as `user`, and sees no cluster of the host's.
    pub fn command_as(&self, user: &User, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).env_clear();
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin").env("LANG", "C.UTF-8");
        command
            .env("HOME", self.path())
            .env("TMPDIR", self.path())
            .env("HADOOP_CONF_DIR", self.path());
        command.envs(std::env::var_os("JAVA_HOME").map(|home| ("JAVA_HOME", home)));
        if is_root() {
            command.uid(user.uid).gid(user.gid);
        }
        command
    }

    pub fn keddah_as(&self, user: &User, arguments: &[&str]) -> Command {
        let mut command = self.command_as(user, self.join("keddah"));
        command.args(arguments);
        command
    }

    pub fn keddah(&self, arguments: &[&str]) -> Command {
        self.keddah_as(&self.user, arguments)
    }
}
