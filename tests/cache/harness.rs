//! A node's cache with real workers, started here and not by an executor.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use keddah_config::Config;
use keddah_executor_protocol::SMALL_ARENAS;
use keddah_executor_protocol::WorkerTask;
use keddah_model::*;
use keddah_node::cache::*;
use keddah_node::{SpawnWorker, WorkerScope};
use keddah_storage::Settings;
use keddah_store::{Durability, Store, Writer};
use keddah_test_support::{RunToEnd, Scratch, User};
use keddah_wire::{ErrorClass, RpcResult};
use sha2::{Digest, Sha256};

pub const fn application(id: i32) -> ApplicationId {
    ApplicationId { cluster_timestamp: 1, id }
}

pub struct Node {
    pub cache: Cache,
    pub host: Arc<Host>,
}

/// What outlives a restart.
pub struct Host {
    pub scratch: Scratch,
    pub local_dirs: Vec<PathBuf>,
    pub workers: Mutex<Vec<Child>>,
    /// By the application that may read it, and the digest that it is held under.
    pub staged: Mutex<HashMap<(ApplicationId, String), Vec<u8>>>,
    /// A staged file's later chunks wait while this is held.
    pub staging_gate: tokio::sync::RwLock<()>,
}

impl Host {
    pub fn new(disks: usize) -> Arc<Self> {
        let scratch = Scratch::of(User::ordinary());
        let local_dirs: Vec<PathBuf> =
            (0..disks).map(|disk| scratch.join(format!("disk{disk}"))).collect();
        local_dirs.iter().for_each(|dir| fs::create_dir(dir).unwrap());
        Arc::new(Self {
            scratch,
            local_dirs,
            workers: Mutex::default(),
            staged: Mutex::default(),
            staging_gate: Default::default(),
        })
    }

    pub fn store(&self) -> Store {
        Store::open(&self.scratch.join("state/node.db"), 1, Durability::Process).unwrap()
    }

    /// Recovery is still under way: nothing is evicted yet.
    pub fn open(self: &Arc<Self>, settings: &[(&str, &str)]) -> Node {
        let config = config(settings);
        let writer = Writer::start(self.store()).unwrap();
        let cache =
            Cache::open(&config, self.local_dirs.clone(), writer, self.clone(), self.clone());
        Node { cache: cache.unwrap(), host: self.clone() }
    }

    pub fn start(self: &Arc<Self>, settings: &[(&str, &str)]) -> Node {
        let node = self.open(settings);
        node.cache.start();
        node
    }

    /// The directories in every cache, finished or not.
    pub fn directories(&self) -> Vec<PathBuf> {
        fn collect(directory: &Path, found: &mut Vec<PathBuf>) {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                if directory.ends_with("filecache") {
                    found.push(entry.path())
                } else {
                    collect(&entry.path(), found)
                }
            }
        }
        let mut found = Vec::new();
        self.local_dirs.iter().for_each(|dir| collect(dir, &mut found));
        found
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        for worker in self.workers.get_mut().unwrap() {
            worker.kill().and_then(|()| worker.wait()).unwrap();
        }
    }
}

impl SpawnWorker for Host {
    fn spawn(
        &self,
        _: WorkerTask,
        scope: WorkerScope,
    ) -> BoxFuture<'_, io::Result<tokio::net::UnixStream>> {
        Box::pin(async move {
            let root = match scope {
                WorkerScope::Public => "filecache".to_owned(),
                WorkerScope::User { user } => format!("usercache/{user}/filecache"),
                WorkerScope::Application { user, application } => {
                    format!("usercache/{user}/appcache/{application}/filecache")
                }
            };
            for dir in &self.local_dirs {
                fs::create_dir_all(dir.join(&root))?;
                chown(dir.join(&root), Some(self.scratch.user.uid), None)?;
            }
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            let mut command = self.scratch.keddah(&["worker", "cache"]);
            command
                .env_clear()
                .envs([SMALL_ARENAS])
                .stdin(OwnedFd::from(theirs.try_clone()?))
                .stdout(OwnedFd::from(theirs));
            self.workers.lock().unwrap().push(command.spawn()?);
            ours.set_nonblocking(true)?;
            tokio::net::UnixStream::from_std(ours)
        })
    }
}

impl StagedFiles for Host {
    fn read(&self, request: StagedRead) -> BoxFuture<'_, RpcResult<Vec<u8>>> {
        Box::pin(async move {
            if request.offset > 0 {
                drop(self.staging_gate.read().await);
            }
            let staged = self.staged.lock().unwrap();
            let file = staged.get(&(request.application, request.digest));
            let rest = &file.ok_or_else(|| ErrorClass::Yarn.with("not staged"))?
                [request.offset as usize..];
            Ok(rest[..rest.len().min(STAGING_CHUNK)].to_vec())
        })
    }
}

pub fn config(settings: &[(&str, &str)]) -> Config {
    let quick = [("keddah.localizer.retry-delay", "10ms")];
    Config::from_pairs(quick.iter().chain(settings).copied())
}

impl Node {
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Host::new(1).start(settings)
    }

    /// For alice's first application.
    pub async fn get(&self, resource: &LocalResource) -> Lease {
        self.get_as("alice", 1, resource).await.unwrap_or_else(|error| panic!("{error}"))
    }

    pub async fn get_as(
        &self,
        user: &str,
        id: i32,
        resource: &LocalResource,
    ) -> Result<Lease, String> {
        self.cache
            .acquire(user, application(id), resource, &[])
            .await
            .map_err(|error| error.to_string())
    }

    /// Asserts that the request fails with a message that holds each of `parts`.
    pub async fn refuses(&self, resource: &LocalResource, parts: &[&str]) {
        let Err(message) = self.get_as("alice", 1, resource).await else {
            panic!("{} was localized", resource.url);
        };
        assert_says(&message, parts);
        assert_says(&message, &[&resource.url.to_string()]);
    }

    /// A PRIVATE file in the scratch directory.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> LocalResource {
        local(&self.host.scratch.write(name, contents))
    }

    pub fn stage(&self, id: i32, name: &str, contents: &[u8]) -> LocalResource {
        let digest = sha256(contents);
        self.host
            .staged
            .lock()
            .unwrap()
            .insert((application(id), digest.clone()), contents.to_vec());
        resource(ResourceUrl::staged(&digest, name), 0)
    }

    /// Runs Python in the scratch directory; it makes the archives that tar would refuse to.
    pub fn python(&self, script: &str) {
        let scratch = &self.host.scratch;
        scratch
            .command_as(&scratch.user, "/usr/bin/python3")
            .args(["-c", script])
            .run()
            .expect_code(0);
    }

    pub async fn wait_for_directories(&self, count: usize) {
        eventually("the cache holds the expected directories", || {
            self.host.directories().len() == count
        })
        .await;
    }
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn resource(url: ResourceUrl, timestamp: Millis) -> LocalResource {
    LocalResource {
        url,
        size: 0,
        timestamp,
        kind: ResourceKind::File,
        visibility: Visibility::Private,
        pattern: None,
    }
}

/// A PRIVATE file.
pub fn at(url: &str, timestamp: Millis) -> LocalResource {
    resource(Settings::from_config(&Config::default()).unwrap().locate(url).unwrap(), timestamp)
}

/// A PRIVATE file, as it is now.
pub fn local(path: &Path) -> LocalResource {
    let file = fs::metadata(path).unwrap();
    at(path.to_str().unwrap(), file.mtime() * 1000 + file.mtime_nsec() / 1_000_000)
}

pub fn archive(resource: LocalResource) -> LocalResource {
    LocalResource { kind: ResourceKind::Archive, ..resource }
}

pub fn scoped(resource: &LocalResource, visibility: Visibility) -> LocalResource {
    LocalResource { visibility, ..resource.clone() }
}

pub fn set_time(path: &Path, time: Millis) {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time as u64);
    fs::File::open(path).unwrap().set_modified(time).unwrap();
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    fs::symlink_metadata(path).unwrap().mode() & 0o7777
}

pub fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Bytes that do not repeat with any buffer's length.
pub fn noise(length: usize) -> Vec<u8> {
    let block: Vec<u8> =
        (0..1009_u32).flat_map(|index| Sha256::digest(index.to_le_bytes())).collect();
    let mut bytes = block.repeat(length / block.len() + 1);
    bytes.truncate(length);
    bytes
}
