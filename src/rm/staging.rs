//! The files that clients ship to nodes: by owner and digest, and bounded. All methods but
//! [`Staging::bytes`] block.

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use keddah_model::{ApplicationId, Moment, STAGING_CHUNK, StageChunk, StageProgress, human_bytes};
use keddah_store::make_private_directory;
use keddah_wire::{ErrorClass, RpcError, RpcResult};

const MOST_FILES: usize = 100_000;
const MOST_FILES_PER_USER: usize = 20_000;
const MOST_USES: usize = 20_000;
/// How long an upload may pause, and a file wait for its application to be submitted.
const PATIENCE: Duration = Duration::from_mins(10);
const PARTIAL: &str = "partial";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Unsubmitted,
    Active,
    Over,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub total: u64,
    pub per_user: u64,
}

/// Differs once anyone has written to the file or replaced it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_at: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        Self { inode: file.ino(), size: file.len(), changed_at: (file.ctime(), file.ctime_nsec()) }
    }
}

#[derive(Default)]
struct Upload {
    /// After our last write.
    stamp: Option<Stamp>,
    received: u64,
    digest: Sha256,
}

struct Entry {
    size: u64,
    used_at: Moment,
    /// The applications that it was staged for, and when.
    uses: BTreeMap<ApplicationId, Moment>,
    /// `None` once it is complete.
    upload: Option<Arc<Mutex<Upload>>>,
    /// When the complete file last matched its digest in this run.
    verified: Arc<Mutex<Option<Stamp>>>,
}

impl Entry {
    fn is_needed(&mut self, now: Moment, standing: &impl Fn(ApplicationId) -> Standing) -> bool {
        self.uses.retain(|id, at| match standing(*id) {
            Standing::Unsubmitted => now - (*at).max(self.used_at) < PATIENCE,
            standing => standing == Standing::Active,
        });
        !self.uses.is_empty()
    }
}

pub struct Staging {
    directory: PathBuf,
    /// Set when nothing is to outlive the process.
    temporary: Option<TempDir>,
    limits: Limits,
    /// By file name: the owner's tag, a dash and the digest.
    entries: Mutex<HashMap<String, Entry>>,
    /// Of all entries, for those who must not wait for their lock.
    bytes: AtomicU64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Any user name becomes a safe part of a file name.
fn owner_tag(user: &str) -> String {
    hex::encode(&Sha256::digest(user)[..16])
}

fn file_name(user: &str, digest: &str) -> RpcResult<String> {
    match is_hex(digest, 64) {
        true => Ok(format!("{}-{digest}", owner_tag(user))),
        false => Err(ErrorClass::Yarn.with("a staged file's digest is 64 lower-case hex digits")),
    }
}

fn failed(error: std::io::Error) -> RpcError {
    ErrorClass::Yarn.with(format!("the ResourceManager's staging store failed: {error}"))
}

impl Staging {
    /// Files from an earlier run are kept for their owners' `active` applications.
    pub fn open(
        directory: Option<PathBuf>,
        limits: Limits,
        active: &[(ApplicationId, &str)],
        now: Moment,
    ) -> std::io::Result<Self> {
        let (directory, temporary) = match directory {
            Some(directory) => (directory, None),
            None => {
                let temporary = tempfile::Builder::new().prefix("keddah-staging-").tempdir()?;
                (temporary.path().join("files"), Some(temporary))
            }
        };
        make_private_directory(&directory)?;
        let mut uses: HashMap<String, BTreeMap<ApplicationId, Moment>> = HashMap::new();
        for (id, user) in active {
            uses.entry(owner_tag(user)).or_default().insert(*id, now);
        }
        let mut entries = HashMap::<_, Entry>::new();
        for file in std::fs::read_dir(&directory)? {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            let Some((tag, rest)) = name.split_once('-').filter(|(tag, _)| is_hex(tag, 32)) else {
                continue;
            };
            match rest.split_once('.') {
                Some((digest, PARTIAL)) if is_hex(digest, 64) => std::fs::remove_file(file.path())?,
                None if is_hex(rest, 64) => {
                    let uses = uses.get(tag).cloned().unwrap_or_default();
                    entries.insert(
                        name,
                        Entry {
                            size: file.metadata()?.len(),
                            used_at: now,
                            uses,
                            upload: None,
                            verified: Arc::default(),
                        },
                    );
                }
                _ => (),
            }
        }
        let bytes = AtomicU64::new(entries.values().map(|entry| entry.size).sum());
        Ok(Self { directory, temporary, limits, entries: Mutex::new(entries), bytes })
    }

    pub fn limit_of_one_user(&self) -> u64 {
        self.limits.per_user.min(self.limits.total)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn partial_path(&self, name: &str) -> PathBuf {
        self.directory.join(name).with_extension(PARTIAL)
    }

    fn remove(&self, entries: &mut HashMap<String, Entry>, name: &str) {
        let Some(entry) = entries.remove(name) else { return };
        self.bytes.fetch_sub(entry.size, Ordering::Relaxed);
        let path = if entry.upload.is_some() {
            self.partial_path(name)
        } else {
            self.directory.join(name)
        };
        if let Err(error) = std::fs::remove_file(&path)
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }

    /// Evicts, least recently used first, until the files whose names start with `prefix` leave room.
    fn make_room(
        &self,
        entries: &mut HashMap<String, Entry>,
        prefix: &str,
        size: u64,
        mut is_needed: impl FnMut(&mut Entry) -> bool,
    ) -> RpcResult<()> {
        let (limit, most_files, whose, key) = match prefix {
            "" => (self.limits.total, MOST_FILES, "all users'", "staging-limit"),
            _ => (self.limits.per_user, MOST_FILES_PER_USER, "one user's", "staging-user-limit"),
        };
        let sizes = entries
            .iter()
            .filter(|(name, _)| name.starts_with(prefix))
            .map(|(_, entry)| entry.size);
        let (mut files, mut bytes) =
            sizes.fold((0, 0_u64), |(files, bytes), size| (files + 1, bytes + size));
        let fits =
            |files: usize, bytes: u64| files < most_files && bytes.saturating_add(size) <= limit;
        if fits(files, bytes) {
            return Ok(());
        }
        let mut spare: Vec<_> = (entries.iter_mut().filter(|(name, _)| name.starts_with(prefix)))
            .filter_map(|(name, entry)| {
                (!is_needed(entry)).then(|| (entry.used_at, entry.size, name.clone()))
            })
            .collect();
        let needed = bytes - spare.iter().map(|(_, size, _)| size).sum::<u64>();
        if !fits(files - spare.len(), needed) {
            return Err(ErrorClass::Yarn.with(format!(
                "no room to stage {}: {whose} files may take {} in {most_files} files \
                 (keddah.resourcemanager.{key}), and unfinished applications hold {} in {}",
                human_bytes(size),
                human_bytes(limit),
                human_bytes(needed),
                files - spare.len()
            )));
        }
        spare.sort();
        for (_, size, name) in spare {
            if fits(files, bytes) {
                break;
            }
            self.remove(entries, &name);
            (files, bytes) = (files - 1, bytes - size);
        }
        Ok(())
    }

    /// Finds or makes the entry, and returns its upload unless it is complete.
    fn enter(
        &self,
        name: &str,
        chunk: &StageChunk,
        now: Moment,
        standing: &impl Fn(ApplicationId) -> Standing,
    ) -> RpcResult<Option<Arc<Mutex<Upload>>>> {
        let mut entries = lock(&self.entries);
        if entries.get(name).is_some_and(|entry| entry.size != chunk.size && entry.upload.is_some())
        {
            self.remove(&mut entries, name);
        }
        if !entries.contains_key(name) {
            for prefix in [name.split('-').next().unwrap_or(name), ""] {
                self.make_room(&mut entries, prefix, chunk.size, |entry| {
                    entry.is_needed(now, standing)
                })?;
            }
            self.bytes.fetch_add(chunk.size, Ordering::Relaxed);
        }
        let fresh = || Entry {
            size: chunk.size,
            used_at: now,
            uses: BTreeMap::new(),
            upload: Some(Arc::default()),
            verified: Arc::default(),
        };
        let entry = entries.entry(name.to_owned()).or_insert_with(fresh);
        if entry.size != chunk.size {
            return Err(ErrorClass::Yarn.with(format!(
                "the file with this digest has {} bytes, not {}",
                entry.size, chunk.size
            )));
        }
        if !entry.uses.contains_key(&chunk.application)
            && entry.is_needed(now, standing)
            && entry.uses.len() >= MOST_USES
        {
            return Err(ErrorClass::Yarn
                .with(format!("a file may be staged for {MOST_USES} applications at once")));
        }
        entry.uses.insert(chunk.application, now);
        entry.used_at = now;
        Ok(entry.upload.clone())
    }

    /// A piece that is not the next one is ignored, and the reply says which is.
    pub fn stage(
        &self,
        user: &str,
        chunk: &StageChunk,
        now: Moment,
        standing: impl Fn(ApplicationId) -> Standing,
    ) -> RpcResult<StageProgress> {
        let (name, length) = (file_name(user, &chunk.digest)?, chunk.bytes.len() as u64);
        if chunk.bytes.len() > STAGING_CHUNK || chunk.offset.saturating_add(length) > chunk.size {
            return Err(ErrorClass::Yarn.with(format!(
                "a piece has at most {STAGING_CHUNK} bytes, and lies within its file"
            )));
        }
        self.open_verified(&name, &chunk.digest)?;
        let Some(shared) = self.enter(&name, chunk, now, &standing)? else {
            return Ok(StageProgress { received: chunk.size, complete: true });
        };
        let mut upload = lock(&shared);
        let is_current = |entries: &HashMap<String, Entry>| {
            entries
                .get(&name)
                .and_then(|entry| entry.upload.as_ref())
                .is_some_and(|it| Arc::ptr_eq(it, &shared))
        };
        let entries = lock(&self.entries);
        // Another upload of the same file has finished it or dropped it meanwhile.
        if !is_current(&entries) {
            let complete = entries.get(&name).is_some_and(|entry| entry.upload.is_none());
            return Ok(StageProgress { received: if complete { chunk.size } else { 0 }, complete });
        }
        make_private_directory(&self.directory).map_err(failed)?;
        let mut options = File::options();
        let file = options.write(true).create(true).mode(0o600).open(self.partial_path(&name));
        let file = file.map_err(failed)?;
        drop(entries);
        let stamp = || file.metadata().map(Stamp::from).map_err(failed);
        // It is new, a write to it failed, or it was changed beneath us.
        if upload.stamp.take() != Some(stamp()?) {
            *upload = Upload::default();
            file.set_len(0).map_err(failed)?;
        }
        if chunk.offset == upload.received {
            file.write_all_at(&chunk.bytes, chunk.offset).map_err(failed)?;
            upload.digest.update(&chunk.bytes);
            upload.received += length;
        }
        if upload.received < chunk.size {
            upload.stamp = Some(stamp()?);
            return Ok(StageProgress { received: upload.received, complete: false });
        }
        if self.temporary.is_none() {
            file.sync_data().map_err(failed)?;
        }
        let mut entries = lock(&self.entries);
        if !is_current(&entries) {
            return Ok(StageProgress::default());
        }
        if hex::encode(upload.digest.clone().finalize()) != chunk.digest {
            self.remove(&mut entries, &name);
            return Err(ErrorClass::Yarn.with(
                "the file does not match its digest; it may have changed while it was sent",
            ));
        }
        std::fs::rename(self.partial_path(&name), self.directory.join(&name)).map_err(failed)?;
        let verified = Arc::new(Mutex::new(stamp().ok()));
        entries.entry(name.clone()).and_modify(|it| (it.upload, it.verified) = (None, verified));
        if self.temporary.is_none() {
            let flushed = File::open(&self.directory).and_then(|directory| directory.sync_all());
            flushed.inspect_err(|_| self.remove(&mut entries, &name)).map_err(failed)?;
        }
        Ok(StageProgress { received: chunk.size, complete: true })
    }

    /// The complete file, if there is one. One that is not as it was staged is dropped.
    fn open_verified(&self, name: &str, digest: &str) -> RpcResult<Option<File>> {
        let complete = |entries: &HashMap<String, Entry>| {
            entries.get(name).filter(|it| it.upload.is_none()).map(|it| it.verified.clone())
        };
        let Some(shared) = complete(&lock(&self.entries)) else { return Ok(None) };
        let (mut verified, path) = (lock(&shared), self.directory.join(name));
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => (),
            opened => {
                let file = opened.map_err(failed)?;
                let stamp = Some(file.metadata().map_err(failed)?.into());
                if *verified == stamp || digest_of(&file).map_err(failed)? == digest {
                    *verified = stamp;
                    return Ok(Some(file));
                }
            }
        }
        let mut entries = lock(&self.entries);
        if complete(&entries).is_some_and(|current| Arc::ptr_eq(&current, &shared)) {
            tracing::error!("{} was changed or deleted, and must be staged again", path.display());
            self.remove(&mut entries, name);
        }
        Ok(None)
    }

    pub fn read(&self, user: &str, digest: &str, offset: u64) -> RpcResult<Vec<u8>> {
        let mut file = self.open_verified(&file_name(user, digest)?, digest)?.ok_or_else(|| {
            ErrorClass::Yarn.with(format!(
                "user {user} has staged no file with digest {digest}, or it was changed or deleted on the ResourceManager's disk"
            ))
        })?;
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(STAGING_CHUNK as u64).read_to_end(&mut bytes))
            .map_err(failed)?;
        Ok(bytes)
    }
}

fn digest_of(file: &File) -> std::io::Result<String> {
    let (mut file, mut digest) = (BufReader::with_capacity(STAGING_CHUNK, file), Sha256::new());
    while let piece @ [_, ..] = file.fill_buf()? {
        let length = piece.len();
        digest.update(piece);
        file.consume(length);
    }
    Ok(hex::encode(digest.finalize()))
}
