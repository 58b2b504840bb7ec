//! The cache's work in the background: removing, saving and flushing.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keddah_executor_protocol::layout::USER_CACHE;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Cache;
use super::failure::{Failure, Retry};
use super::key::Scope;
use super::ledger::EntryId;
use super::link::start_worker;
use super::protocol::Request;
use super::record::Record;

pub const MAX_REMOVERS: usize = 4;

const REMOVAL_ATTEMPTS: u32 = 5;
const REMOVAL_PAUSE: Duration = Duration::from_millis(500);
const DELETION_PATIENCE: Duration = Duration::from_secs(1);
/// Hits and times of use are saved in batches; a crash loses no more than these.
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// By then the kernel has written most of a new entry unasked, so that flushing costs little.
const FLUSH_DELAY: Duration = Duration::from_secs(60);

impl Cache {
    pub(super) async fn remove_entries(self, records: Vec<Record>) {
        self.0.writer.append(records.iter().map(Record::deleted));
        // The disk may be full, which is when the files must go most. A record whose directory is
        // missing is dropped at the next start.
        timeout(DELETION_PATIENCE, self.0.writer.flush()).await.ok();
        let mut by_scope = HashMap::<&Scope, Vec<PathBuf>>::new();
        // An application's entries go with its directories.
        for record in records.iter().filter(|record| record.key.scope.application().is_none()) {
            by_scope.entry(&record.key.scope).or_default().push(record.directory());
        }
        for (scope, directories) in by_scope {
            self.remove_directories(scope, Request::Remove(directories)).await;
        }
    }

    /// What cannot be removed now is tried again at the next start.
    pub(super) async fn remove_directories(&self, scope: &Scope, request: Request) {
        let _turn = self.0.removers.acquire().await;
        let attempt = || async {
            let (mut replies, _to_worker) = start_worker(&*self.0.workers, scope, &request).await?;
            replies.next().await
        };
        let removal = async {
            // The executor may just be restarting.
            for _ in 1..REMOVAL_ATTEMPTS {
                match attempt().await {
                    Err(failure) if failure.retry == Retry::Later => sleep(REMOVAL_PAUSE).await,
                    outcome => return outcome,
                }
            }
            attempt().await
        };
        let removed = timeout(self.limits().timeout, removal).await;
        if let Err(failure) = removed.unwrap_or_else(|_| Err(Failure::lasting("it took too long")))
        {
            let owner = scope.user().unwrap_or("everyone");
            tracing::warn!("cannot clear part of the cache of {owner}: {}", failure.message);
        }
    }

    /// Brings records and disks into agreement after a restart.
    pub(super) async fn clear_remains(self) {
        let first_of_this_run = self.0.first_number;
        let restored = self.records_where(|record| record.number < first_of_this_run);
        let keep: BTreeSet<u64> = restored.iter().map(|(_, record)| record.number).collect();
        let local_dirs = self.0.local_dirs.clone();
        let survey = spawn_blocking(move || {
            let is_gone = |record: &Record| {
                record
                    .path()
                    .symlink_metadata()
                    .is_err_and(|error| error.kind() == ErrorKind::NotFound)
            };
            let gone = restored.into_iter().filter(|(_, record)| is_gone(record));
            (gone.map(|(id, _)| id).collect::<Vec<_>>(), scopes_on_disk(&local_dirs))
        });
        let Ok((gone, scopes)) = survey.await else { return };
        self.update(|state| gone.into_iter().for_each(|id| state.ledger.lost(id)));
        for scope in scopes {
            let roots = self.0.local_dirs.iter().map(|dir| scope.root(dir)).collect();
            let request = Request::Sweep { roots, keep: keep.clone(), first_of_this_run };
            self.remove_directories(&scope, request).await;
        }
    }

    pub(super) async fn save_changes(self) {
        loop {
            self.0.unsaved.notified().await;
            sleep(SAVE_DELAY).await;
            self.save();
        }
    }

    /// Holds the lock while it queues them, so that it cannot bring back a record just deleted.
    pub(super) fn save(&self) {
        self.update(|state| self.0.writer.append(state.ledger.take_unsaved().map(Record::saved)));
    }

    /// Makes new entries fit to outlive a reboot, without making their containers wait for it.
    pub(super) async fn flush_disks(self) {
        loop {
            sleep(FLUSH_DELAY).await;
            for local_dir in &self.0.local_dirs {
                let is_new = |record: &Record| {
                    record.unflushed_in.is_some() && record.local_dir == *local_dir
                };
                let new = self.records_where(is_new);
                if !new.is_empty() && flush(local_dir).await {
                    self.update(|state| new.iter().for_each(|(id, _)| state.ledger.flushed(*id)));
                }
            }
            self.0.unflushed.notified().await;
        }
    }

    fn records_where(&self, wanted: impl Fn(&Record) -> bool) -> Vec<(EntryId, Record)> {
        self.update(|state| {
            let records =
                state.ledger.entries().filter_map(|(id, entry)| Some((id, entry.record()?)));
            records
                .filter(|(_, record)| wanted(record))
                .map(|(id, record)| (id, record.clone()))
                .collect()
        })
    }
}

async fn flush(local_dir: &Path) -> bool {
    let path = local_dir.to_owned();
    let flushed = spawn_blocking(move || Ok(rustix::fs::syncfs(File::open(path)?)?)).await;
    let flushed = flushed.unwrap_or_else(|error| Err(std::io::Error::other(error)));
    flushed
        .inspect_err(|error| tracing::warn!("cannot flush {}: {error}", local_dir.display()))
        .is_ok()
}

/// The PUBLIC and PRIVATE caches that may hold something.
fn scopes_on_disk(local_dirs: &[PathBuf]) -> Vec<Scope> {
    let names_in = |directory: PathBuf| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    };
    let has_public =
        local_dirs.iter().any(|dir| names_in(Scope::Public.root(dir)).next().is_some());
    let users: BTreeSet<String> =
        local_dirs.iter().flat_map(|dir| names_in(dir.join(USER_CACHE))).collect();
    let private = users.into_iter().map(|user| Scope::Private { user });
    has_public.then_some(Scope::Public).into_iter().chain(private).collect()
}
