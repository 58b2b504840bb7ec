//! Where [`Progress`] is kept: with our ResourceManager, or under a stock one in files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::task::spawn_blocking;

use super::progress::Progress;
use super::{RETRY_PAUSE, RM_OUTAGE, persist};
use crate::job::{Job, SharedDirectory};
use keddah_config::Config;
use keddah_model::AttemptId;
use keddah_storage::{self as storage, Destination, Settings};
use keddah_wire::*;

/// Less than a ResourceManager waits for a silent AM.
const FILE_SYSTEM_OUTAGE: Duration = Duration::from_secs(300);

pub enum Keeper {
    ResourceManager(MasterExtensionClient),
    Shared(Shelf),
    /// In the application's directory, for a later attempt on the same node.
    Node(Shelf),
}

/// A directory with a file for each attempt, so that one that was given up overwrites nothing.
#[derive(Clone)]
pub struct Shelf {
    files: Arc<Destination>,
    directory: String,
    attempt: i32,
}

pub struct Opened {
    pub keeper: Keeper,
    pub bequest: Option<Vec<u8>>,
    pub is_stock: bool,
}

impl Keeper {
    pub async fn open(
        job: &Job,
        credentials: &Credentials,
        attempt: AttemptId,
        scheduler: Channel,
    ) -> anyhow::Result<Opened> {
        let (client, bequest) =
            (MasterExtensionClient(scheduler), credentials.secrets.get(BEQUEST));
        let unchanged = bequest.cloned().unwrap_or_default();
        let is_stock = match persist(RM_OUTAGE, || client.bequeath(&unchanged)).await {
            Ok(()) => {
                let keeper = Self::ResourceManager(client);
                return Ok(Opened { keeper, bequest: bequest.cloned(), is_stock: false });
            }
            Err(error) if error.is_unsupported() => error.class != ErrorClass::NoSuchMethod,
            Err(error) => return Err(error.into()),
        };
        if let Some(SharedDirectory { settings, user, url }) = &job.progress_directory {
            let files = Arc::new(Destination::connect(settings, user, url)?);
            let shelf = Shelf { files, directory: url.path.clone(), attempt: attempt.attempt };
            let bequest = shelf.patiently(Shelf::read_latest).await?;
            return Ok(Opened { keeper: Self::Shared(shelf), bequest, is_stock });
        }
        let settings = Settings::from_config(&Config::default())?;
        let files = Arc::new(Destination::connect(&settings, "", &settings.locate("file:/")?)?);
        let local_dirs = std::env::var("LOCAL_DIRS").context("the node gave no LOCAL_DIRS")?;
        let shelf_in = |directory: &str| Shelf {
            files: files.clone(),
            directory: format!("{directory}/keddah-progress"),
            attempt: attempt.attempt,
        };
        let mut shelves = local_dirs.split(',').map(shelf_in);
        let found = shelves.clone().find_map(|it| Some((it.read_latest().ok()??, it)));
        let (bequest, shelf) = found.unzip();
        let shelf = shelf.or_else(|| shelves.next()).context("LOCAL_DIRS is empty")?;
        Ok(Opened { keeper: Self::Node(shelf), bequest, is_stock })
    }

    /// Whether every later attempt finds what was saved.
    pub fn is_everywhere(&self) -> bool {
        !matches!(self, Self::Node(_))
    }

    /// Whether a save fails once another attempt has begun.
    pub fn is_fenced(&self) -> bool {
        matches!(self, Self::ResourceManager(_))
    }

    pub async fn save(&self, progress: &Progress) -> anyhow::Result<()> {
        let bytes = progress.encode()?;
        match self {
            Self::ResourceManager(client) => {
                Ok(persist(RM_OUTAGE, || client.bequeath(&bytes)).await?)
            }
            Self::Shared(shelf) | Self::Node(shelf) => {
                shelf.patiently(move |shelf| shelf.write(&bytes)).await
            }
        }
    }

    /// Once the application has ended. The others' storage goes with it.
    pub async fn discard(self) -> anyhow::Result<()> {
        let Self::Shared(shelf) = self else { return Ok(()) };
        Ok(spawn_blocking(move || shelf.files.remove(&shelf.directory)).await??)
    }
}

impl Shelf {
    async fn patiently<T: Send + 'static>(
        &self,
        step: impl Fn(&Self) -> storage::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (shelf, began) = (self.clone(), Instant::now());
        let outcome = spawn_blocking(move || {
            loop {
                match step(&shelf) {
                    Err(error) if error.is_passing() && began.elapsed() < FILE_SYSTEM_OUTAGE => {
                        std::thread::sleep(RETRY_PAUSE)
                    }
                    outcome => return outcome,
                }
            }
        });
        outcome
            .await?
            .with_context(|| format!("cannot keep the job's progress in {}", self.directory))
    }

    fn read_latest(&self) -> storage::Result<Option<Vec<u8>>> {
        if !self.files.exists(&self.directory)? {
            return Ok(None);
        }
        let names = self.files.list(&self.directory)?;
        let latest = names.iter().filter_map(|name| name.parse::<i32>().ok()).max();
        latest.map(|attempt| self.files.read(&format!("{}/{attempt}", self.directory))).transpose()
    }

    fn write(&self, bytes: &[u8]) -> storage::Result<()> {
        let path = format!("{}/{}", self.directory, self.attempt);
        let partial = format!("{path}.tmp");
        self.files.make_dirs(&self.directory, 0o700)?;
        let mut file = self.files.create(&partial, 0o600)?;
        file.write_all(bytes)?;
        file.finish()?;
        self.files.rename(&partial, &path)
    }
}
