//! The files of `keddah run`: shipped by digest, or named by URL.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::Cluster;
use crate::model::*;
use crate::storage;

/// Hears what is being done to a file, the bytes done and their total.
pub type Transfer = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub struct JobFile {
    pub link: String,
    kind: ResourceKind,
    source: Source,
}

enum Source {
    Local(Arc<LocalFile>),
    Url(String),
}

struct LocalFile {
    path: PathBuf,
    /// The source's own name, whose ending tells the node how to unpack it.
    name: String,
    file: File,
    size: u64,
}

impl JobFile {
    /// `argument` is `SOURCE[#LINK]`. Opens a local source at once.
    pub fn open(argument: &str, kind: ResourceKind) -> anyhow::Result<Self> {
        let split = argument.rsplit_once('#').filter(|_| !Path::new(argument).exists());
        let (source, link) = split.map_or((argument, None), |(source, link)| (source, Some(link)));
        let name = source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let is_url = source.starts_with("file:/") || source.contains("://");
        let name = if is_url { name.split('?').next().unwrap_or(name) } else { name };
        let link = link.unwrap_or(name).to_owned();
        let source = match is_url {
            true => Source::Url(source.to_owned()),
            false => Source::Local(Arc::new(LocalFile::open(Path::new(source), name)?)),
        };
        ensure!(
            link.split('/').all(|part| !["", ".", ".."].contains(&part)),
            "{link:?} cannot be a name in the work directory; give a relative one, as SOURCE#NAME"
        );
        Ok(Self { link, kind, source })
    }

    /// Makes the file reachable by the nodes.
    pub async fn publish(
        &self,
        cluster: &Cluster,
        application: ApplicationId,
        is_stock: bool,
        transfer: &Transfer,
    ) -> anyhow::Result<LocalResource> {
        let (config, user) = (cluster.config.clone(), cluster.user.clone());
        let (url, size, timestamp) = match &self.source {
            Source::Url(text) => {
                let url = storage::Settings::from_config(&config)?.locate(text)?;
                let located = url.clone();
                let status =
                    spawn_blocking(move || storage::describe(&config, &user, &located)).await??;
                (url, status.size.unwrap_or_default(), status.modified.unwrap_or_default())
            }
            Source::Local(local) => {
                let (file, report) = (local.clone(), transfer.clone());
                let digest = spawn_blocking(move || file.digest(&report)).await??;
                let (url, timestamp) = if is_stock {
                    let (settings, file, report) =
                        (storage::Settings::from_config(&config)?, local.clone(), transfer.clone());
                    let progress =
                        move |done| report(&format!("uploading {}", file.name), done, file.size);
                    let (path, name) = (local.path.clone(), local.name.clone());
                    spawn_blocking(move || {
                        storage::upload(&settings, &user, &path, &digest, &name, &progress)
                    })
                    .await??
                } else {
                    let staged = local.stage(cluster, application, &digest, transfer).await;
                    staged.with_context(|| format!("cannot ship {}", local.path.display()))?;
                    (ResourceUrl::staged(&digest, &local.name), 0)
                };
                (url, local.size, timestamp)
            }
        };
        let size = i64::try_from(size).unwrap_or(i64::MAX);
        Ok(LocalResource {
            url,
            size,
            timestamp,
            kind: self.kind,
            visibility: Visibility::Private,
            pattern: None,
        })
    }
}

impl LocalFile {
    fn open(path: &Path, name: &str) -> anyhow::Result<Self> {
        // Without NONBLOCK, opening a FIFO would wait for a writer.
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            bail!("{} is a directory; pack it with tar and give that to --archive", path.display());
        }
        ensure!(
            metadata.is_file(),
            "{} is not a regular file; save it as one first",
            path.display()
        );
        Ok(Self { path: path.to_owned(), name: name.to_owned(), file, size: metadata.len() })
    }

    fn digest(&self, transfer: &Transfer) -> anyhow::Result<String> {
        let (mut digest, mut done) = (Sha256::new(), 0);
        let (mut buffer, activity) = (vec![0; STAGING_CHUNK], format!("reading {}", self.name));
        let failed = || format!("cannot read {}", self.path.display());
        while let count @ 1.. = (&self.file).read(&mut buffer).with_context(failed)? {
            digest.update(&buffer[..count]);
            done += count as u64;
            transfer(&activity, done, self.size);
        }
        ensure!(done == self.size, "{} changed while it was being read", self.path.display());
        Ok(hex::encode(digest.finalize()))
    }

    async fn stage(
        &self,
        cluster: &Cluster,
        application: ApplicationId,
        digest: &str,
        transfer: &Transfer,
    ) -> anyhow::Result<()> {
        let mut chunk = StageChunk {
            application,
            digest: digest.to_owned(),
            size: self.size,
            offset: 0,
            bytes: Vec::new(),
        };
        let activity = format!("uploading {}", self.name);
        loop {
            let progress = cluster.extension.stage(&chunk).await.map_err(Cluster::explain)?;
            if progress.complete {
                return Ok(());
            }
            ensure!(
                progress.received < self.size,
                "the ResourceManager has every byte but not the file"
            );
            transfer(&activity, progress.received, self.size);
            chunk.offset = progress.received;
            chunk.bytes.resize((self.size - chunk.offset).min(STAGING_CHUNK as u64) as usize, 0);
            self.file
                .read_exact_at(&mut chunk.bytes, chunk.offset)
                .context("it changed meanwhile")?;
        }
    }
}
