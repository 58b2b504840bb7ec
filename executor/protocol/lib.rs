//! What the NodeManager may ask of the executor, and what it hears back.
//!
//! A connection carries one [`Request`]. After `Launch` or `Attach` it leads to the container's monitor,
//! which takes [`Control`] messages until it sends [`Reply::Exited`]. A monitor may be older than the
//! NodeManager that talks to it, so messages only ever gain fields that have defaults.

mod frame;
mod names;
mod policy;
mod record;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use frame::{
    MAX_FRAME_BYTES, descriptor_path, encode, encode_bytes, receive, receive_bytes, send,
};
pub use names::{ApplicationName, ContainerName, LinkName, UserName};
pub use policy::Policy;
pub use record::{Cause, End, ExitRecord, Process, Usage};

/// For the environment of a `keddah` whose address space is limited: its allocator would reserve 1 GB.
pub const SMALL_ARENAS: (&str, &str) = ("MIMALLOC_ARENA_RESERVE", "32MiB");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Describe,
    /// Caps all containers together.
    Cap {
        memory_bytes: u64,
        millicores: Option<u64>,
    },
    /// Followed by two raw frames, the script and the credentials. Attaches if the container was launched before.
    Launch(Box<Launch>),
    Attach(ContainerName),
    /// The containers that run or have an exit record, and the applications that have directories.
    List,
    /// Drops a finished container's exit record, which lets it be launched again.
    Forget(ContainerName),
    Remove(Removal),
    /// After [`Reply::Started`], the connection is the worker's standard input and output.
    Worker {
        task: WorkerTask,
        scope: WorkerScope,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub container: ContainerName,
    pub user: UserName,
    /// Indexes into the policy's local directories. The first holds the work directory.
    pub local_dirs: Vec<usize>,
    /// An index into the policy's log directories.
    pub log_dir: usize,
    /// Links to make in the work directory, as the job's user.
    pub links: Vec<(LinkName, PathBuf)>,
    /// Raised to the policy's floor.
    pub profile: Profile,
    pub host_network: bool,
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    pub swap_bytes: u64,
    pub address_space_bytes: Option<u64>,
    /// Sets the CPU and I/O weights.
    pub vcores: u32,
    /// A hard cap on CPU time.
    pub millicores: Option<u64>,
    pub processes: u64,
    pub open_files: u64,
    pub core_bytes: u64,
    pub log_bytes: Option<u64>,
    pub scratch_bytes: Option<u64>,
    /// From SIGTERM to SIGKILL.
    pub grace_ms: u64,
    /// From SIGKILL to giving up on the survivors.
    pub kill_wait_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    Basic,
    Standard,
    Strict,
}

/// How limits are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    V2,
    V1,
    Poll,
}

/// Gives an enum the names that configuration files use for it.
macro_rules! named {
    ($type:ident, $($variant:ident = $name:literal),+) => {
        impl std::str::FromStr for $type {
            type Err = anyhow::Error;

            fn from_str(text: &str) -> anyhow::Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)+
                    _ => anyhow::bail!("{text:?} is not one of {}", [$($name),+].join(", ")),
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $name,)+ })
            }
        }
    };
}

named!(Profile, Basic = "basic", Standard = "standard", Strict = "strict");
named!(Enforcement, V2 = "v2", V1 = "v1", Poll = "poll");
named!(WorkerTask, Cache = "cache", Logs = "logs");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Removal {
    /// The work directory and the private temporary directories.
    Container(UserName, ContainerName),
    Application(UserName, ApplicationName),
    Logs(ApplicationName),
}

/// The argument of `keddah worker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerTask {
    Cache,
    Logs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum WorkerScope {
    Public,
    User(UserName),
    Application(UserName, ApplicationName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// To the job's process group.
    Signal(JobSignal),
    /// SIGTERM, the grace period, then SIGKILL to everything.
    Stop,
    /// Answered by `Done` or `Refused`.
    Resize(Limits),
    /// Answered by `Usage`.
    Measure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobSignal {
    Quit,
    Terminate,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Refused(String),
    Node(NodeFacts),
    Inventory(Inventory),
    /// The container was never launched here, or has been forgotten.
    Unknown,
    Started,
    Usage(Usage),
    Exited(Box<ExitRecord>),
}

/// What this executor can enforce, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub enforcement: Enforcement,
    /// Why the better kinds of enforcement were passed over.
    pub passed_over: Vec<String>,
    /// Why `standard` and `strict` cannot be applied, if they cannot.
    pub namespace_fault: Option<String>,
    pub profile_floor: Profile,
    pub max_open_files: u64,
    pub node_uid: u32,
    /// The account that runs every container, if one does.
    pub sole_user: Option<String>,
    /// Why it cannot, if it cannot.
    pub account_fault: Option<String>,
    /// Host paths that containers see even under `/tmp`.
    pub shared_paths: Vec<PathBuf>,
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub containers: Vec<ContainerName>,
    pub applications: Vec<(UserName, ApplicationName)>,
    pub logs: Vec<ApplicationName>,
}

/// The first frame on the standard input of an executor that its NodeManager starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedding {
    pub policy: Policy,
    pub on_hangup: Hangup,
}

/// What an embedded executor does when its standard input closes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hangup {
    /// Leaves running containers for the next executor.
    KeepContainers,
    /// Ends every container, and then removes these directories.
    EndContainers { remove: Vec<PathBuf> },
}
