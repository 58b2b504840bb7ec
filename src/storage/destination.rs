//! Writing, to `file:` and `hdfs:`.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::file_system::{Upload, Writer};
use super::hdfs::Hdfs;
use super::local::Local;
use super::policy::scheme_named;
use super::{Cause, Content, Result, Settings, Status, StorageError};
use keddah_config::Scheme;
use keddah_model::{Millis, ResourceUrl};

/// A file system to write to. Modes are exact: no umask applies.
pub struct Destination(Box<dyn Writer>);

impl Destination {
    /// On `hdfs:` this acts as `user`; on `file:`, with the rights of the calling process.
    pub fn connect(settings: &Settings, user: &str, url: &ResourceUrl) -> Result<Self> {
        let url = settings.qualify(url);
        match scheme_named(&url.scheme) {
            Ok(Scheme::File) => Ok(Self(Box::new(Local { public_only: false }))),
            Ok(Scheme::Hdfs) => Ok(Self(Box::new(Hdfs::connect(settings, user, &url, false)?))),
            _ => Err(Cause::Other.with(format!("cannot write to {url}; use file: or hdfs:"))),
        }
    }

    /// Makes the directory and its missing parents. Those that exist are left as they are.
    pub fn make_dirs(&self, path: &str, mode: u32) -> Result<()> {
        if self.exists(path)? {
            return Ok(());
        }
        if let Some(parent) = Path::new(path).parent().and_then(Path::to_str) {
            self.make_dirs(parent, mode)?;
        }
        self.0.make_dir(path, mode).map_err(at(path))
    }

    pub fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.status(path)?.is_some())
    }

    /// Replaces a file of that name.
    pub fn create(&self, path: &str, mode: u32) -> Result<Box<dyn Upload>> {
        self.0.create(path, mode).map_err(at(path))
    }

    /// Replaces a file at `to`.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.0.rename(from, to).map_err(at(to))
    }

    /// Removes a file or a whole directory, if it exists.
    pub fn remove(&self, path: &str) -> Result<()> {
        self.0.remove(path).map_err(at(path))
    }

    pub fn set_group(&self, path: &str, group: &str) -> Result<()> {
        self.0.set_group(path, group).map_err(at(path))
    }

    pub fn list(&self, path: &str) -> Result<Vec<String>> {
        self.0.list(path).map_err(at(path))
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let (_, Content::File(mut file)) = self.0.open(path).map_err(at(path))? else {
            return Err(Cause::Other.with("it is a directory").at(path));
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|error| StorageError::from(error).at(path))?;
        Ok(bytes)
    }

    fn status(&self, path: &str) -> Result<Option<Status>> {
        match self.0.status(path) {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            other => other.map(Some).map_err(at(path)),
        }
    }
}

fn at(path: impl std::fmt::Display) -> impl Fn(StorageError) -> StorageError {
    move |error| error.at(&path)
}

const DIGEST_DIRECTORY: &str = "keddah-sha256-";

/// The SHA-256 that a file's path promises, if the path was made by [`upload`].
pub fn digest_in_path(path: &str) -> Option<&str> {
    let digest = path.rsplit('/').nth(1)?.strip_prefix(DIGEST_DIRECTORY)?;
    let is_hex = digest.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (is_hex && digest.len() == 64).then_some(digest)
}

/// Puts a file under its digest in `user`'s home on the default file system, unless it is there.
/// Returns its URL and timestamp. `progress` hears the count of bytes written so far.
pub fn upload(
    settings: &Settings,
    user: &str,
    local: &Path,
    sha256: &str,
    name: &str,
    progress: &dyn Fn(u64),
) -> Result<(ResourceUrl, Millis)> {
    let root = settings.locate("/")?;
    let home = match root.scheme.as_str() {
        "file" => std::env::home_dir().and_then(|home| home.into_os_string().into_string().ok()),
        _ => Some(format!("/user/{user}")),
    };
    let home =
        home.ok_or_else(|| Cause::Other.with("there is no home directory to stage in; set HOME"))?;
    let directory = format!("{}/.keddah/{DIGEST_DIRECTORY}{sha256}", home.trim_end_matches('/'));
    let path = format!("{directory}/{name}");

    let destination = Destination::connect(settings, user, &root)?;
    if !destination.exists(&path)? {
        destination.make_dirs(&directory, 0o700)?;
        let unique = getrandom::u64().map_err(|error| Cause::Other.with(error))?;
        let partial = format!("{directory}/.{unique:x}.tmp");
        let written = write_verified(local, sha256, destination.create(&partial, 0o600)?, progress);
        if let Err(error) = written.and_then(|()| destination.rename(&partial, &path)) {
            // The first error is the one to report.
            let _ = destination.remove(&partial);
            return Err(error);
        }
    }
    let modified = destination.0.status(&path).map_err(at(&path))?.modified;
    Ok((ResourceUrl { path, ..root }, modified.unwrap_or_default()))
}

/// Wrong bytes under a digest would fail every later run, so they never get there.
fn write_verified(
    local: &Path,
    sha256: &str,
    mut upload: Box<dyn Upload>,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let unreadable = |error| StorageError::from(error).at(local.display());
    let mut file = File::open(local).map_err(unreadable)?;
    let (mut buffer, mut digest, mut written) = (vec![0; 1 << 20], Sha256::new(), 0);
    while let count @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
        digest.update(&buffer[..count]);
        upload.write_all(&buffer[..count])?;
        written += count as u64;
        progress(written);
    }
    upload.finish()?;
    match hex::encode(digest.finalize()) == sha256 {
        true => Ok(()),
        false => Err(Cause::Other
            .with("it changed while it was being sent; run again")
            .at(local.display())),
    }
}
