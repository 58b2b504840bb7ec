//! A daemon's durable state: JSON records by kind and key, and a log of JSON pages, in one SQLite
//! file with a format version.
#![forbid(unsafe_code)]

mod writer;

use std::borrow::Borrow;
use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use writer::{Progress, Writer};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{path} has format {found}, from a newer keddah; this one reads up to {known}. It was left \
         untouched: run the newer version, or move the file away to start with no state"
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{path} has format {found}, which no release of keddah wrote; this one reads {known}. It \
         was left untouched: move the file away to start with no state"
    )]
    Older { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{path} is damaged ({detail}). It was left untouched: restore it, or move it away to \
         start with no state"
    )]
    Damaged { path: PathBuf, detail: String },
    #[error("cannot use the state in {path}: {detail}")]
    Unusable { path: PathBuf, detail: String },
}

/// What a committed write survives.
#[derive(Clone, Copy)]
pub enum Durability {
    /// A crash of the daemon. A power cut may lose the last writes, but damages nothing.
    Process,
    /// A power cut too, at the price of a disk flush per write.
    Power,
}

/// One change within [`Store::apply`].
pub struct Change(Action);

enum Action {
    Put { kind: &'static str, key: String, record: serde_json::Result<String> },
    Delete { kind: &'static str, key: String },
    Append { position: i64, page: Vec<u8> },
    Truncate { before: i64 },
}

impl Change {
    pub fn put(kind: &'static str, key: impl ToString, record: &impl Serialize) -> Self {
        Self(Action::Put { kind, key: key.to_string(), record: serde_json::to_string(record) })
    }

    pub fn delete(kind: &'static str, key: impl ToString) -> Self {
        Self(Action::Delete { kind, key: key.to_string() })
    }

    /// Adds a page of JSON to the log.
    pub fn append(position: i64, page: Vec<u8>) -> Self {
        Self(Action::Append { position, page })
    }

    pub fn truncate_before(position: i64) -> Self {
        Self(Action::Truncate { before: position })
    }

    /// Of two changes with one subject, the later makes the earlier needless.
    fn subject(&self) -> (&'static str, String) {
        match &self.0 {
            Action::Put { kind, key, .. } | Action::Delete { kind, key } => (kind, key.clone()),
            Action::Append { position, .. } => ("log page", position.to_string()),
            Action::Truncate { .. } => ("log start", String::new()),
        }
    }

    fn make(&self, connection: &Connection) -> rusqlite::Result<usize> {
        let statement = |text| connection.prepare_cached(text);
        match &self.0 {
            Action::Put { record: Err(error), .. } => {
                Err(rusqlite::Error::ToSqlConversionFailure(error.to_string().into()))
            }
            Action::Put { kind, key, record: Ok(record) } => {
                statement("INSERT OR REPLACE INTO records VALUES (?, ?, ?)")?
                    .execute((kind, key, record))
            }
            Action::Delete { kind, key } => {
                statement("DELETE FROM records WHERE kind = ? AND key = ?")?.execute((kind, key))
            }
            Action::Append { position, page } => {
                statement("INSERT OR REPLACE INTO log VALUES (?, ?)")?.execute((position, page))
            }
            Action::Truncate { before } => {
                statement("DELETE FROM log WHERE position < ?")?.execute([before])
            }
        }
    }
}

#[derive(Clone)]
pub struct Store {
    path: Arc<Path>,
    connection: Arc<Mutex<Connection>>,
}

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS records (
    kind TEXT NOT NULL, key TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (kind, key)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS log (position INTEGER PRIMARY KEY, page BLOB NOT NULL)";

impl Store {
    /// Opens or creates the file, readable by its owner alone.
    pub fn open(path: &Path, format: u32, durability: Durability) -> Result<Self, StoreError> {
        create_private(path).map_err(|error| StoreError::Unusable {
            path: path.to_owned(),
            detail: error.to_string(),
        })?;
        let found = inspect(path, format)?;
        let synchronous = match durability {
            Durability::Process => "NORMAL",
            Durability::Power => "FULL",
        };
        let mut setup = format!("PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous};");
        if found == 0 {
            setup += &format!("BEGIN; {SCHEMA}; PRAGMA user_version = {format}; COMMIT");
        }
        Self::prepare(path, Connection::open(path), &setup)
    }

    /// A store that lasts as long as the process, for a daemon whose recovery is off.
    pub fn in_memory() -> Result<Self, StoreError> {
        Self::prepare(Path::new("memory"), Connection::open_in_memory(), SCHEMA)
    }

    fn prepare(
        path: &Path,
        opened: rusqlite::Result<Connection>,
        setup: &str,
    ) -> Result<Self, StoreError> {
        let connection = opened
            .and_then(|connection| connection.execute_batch(setup).map(|()| connection))
            .map_err(|error| classify(path, error))?;
        Ok(Self { path: path.into(), connection: Arc::new(Mutex::new(connection)) })
    }

    /// Makes all of the changes or none.
    pub fn apply(
        &self,
        changes: impl IntoIterator<Item = impl Borrow<Change>>,
    ) -> Result<(), StoreError> {
        self.with_connection(|connection| {
            let transaction = connection.transaction()?;
            for change in changes {
                change.borrow().make(&transaction)?;
            }
            transaction.commit()
        })
    }

    pub fn get<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>, StoreError> {
        let record: Option<String> = self.with_connection(|connection| {
            let query = "SELECT record FROM records WHERE kind = ? AND key = ?";
            connection.query_row(query, (kind, key), |row| row.get(0)).optional()
        })?;
        record.map(|record| self.decode(kind, key, record.as_bytes())).transpose()
    }

    /// Every record of one kind, in key order.
    pub fn all<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>, StoreError> {
        Ok(self.all_by_key(kind)?.into_iter().map(|(_, record)| record).collect())
    }

    /// For records that each read well, and do not fit together.
    pub fn damaged(&self, detail: String) -> StoreError {
        StoreError::Damaged { path: self.path.to_path_buf(), detail }
    }

    pub fn all_by_key<T: DeserializeOwned>(
        &self,
        kind: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let rows: Vec<(String, String)> = self.with_connection(|connection| {
            connection
                .prepare("SELECT key, record FROM records WHERE kind = ? ORDER BY key")?
                .query_map([kind], |row| row.try_into())?
                .collect()
        })?;
        rows.iter()
            .map(|(key, record)| Ok((key.clone(), self.decode(kind, key, record.as_bytes())?)))
            .collect()
    }

    /// Goes through the log in order, and returns the position after its end.
    pub fn replay<T: DeserializeOwned>(&self, mut take: impl FnMut(T)) -> Result<i64, StoreError> {
        let mut next = 0;
        loop {
            let found: Option<(i64, Vec<u8>)> = self.with_connection(|connection| {
                let query = "SELECT * FROM log WHERE position >= ? ORDER BY position LIMIT 1";
                connection.prepare_cached(query)?.query_row([next], |row| row.try_into()).optional()
            })?;
            let Some((position, page)) = found else { return Ok(next) };
            take(self.decode("page", &position.to_string(), &page)?);
            next = position + 1;
        }
    }

    fn decode<T: DeserializeOwned>(
        &self,
        kind: &str,
        key: &str,
        record: &[u8],
    ) -> Result<T, StoreError> {
        serde_json::from_slice(record).map_err(|error| StoreError::Damaged {
            path: self.path.to_path_buf(),
            detail: format!("{kind} {key}: {error}"),
        })
    }

    fn with_connection<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|error| classify(&self.path, error))
    }
}

fn create_private(path: &Path) -> std::io::Result<()> {
    if let Some(parent) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    }
    OpenOptions::new().append(true).create(true).mode(0o600).open(path).map(drop)
}

/// The file's format, or 0 for a new one. Looks through a read-only connection, so that a refused file stays as it was.
fn inspect(path: &Path, known: u32) -> Result<u32, StoreError> {
    let (found, verdict): (u32, String) =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|connection| {
                let query = "SELECT * FROM pragma_user_version, pragma_quick_check";
                connection.query_row(query, [], |row| row.try_into())
            })
            .map_err(|error| classify(path, error))?;
    let path = path.to_owned();
    if found > known {
        Err(StoreError::Newer { path, found, known })
    } else if (1..known).contains(&found) {
        Err(StoreError::Older { path, found, known })
    } else if verdict != "ok" {
        Err(StoreError::Damaged { path, detail: verdict })
    } else {
        Ok(found)
    }
}

fn classify(path: &Path, error: rusqlite::Error) -> StoreError {
    let (path, detail) = (path.to_owned(), error.to_string());
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            StoreError::Damaged { path, detail }
        }
        _ => StoreError::Unusable { path, detail },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_outlive_the_store() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state/node.db");
        let store = Store::open(&path, 1, Durability::Process).unwrap();
        let changes =
            [Change::put("n", "b", &2), Change::put("n", "a", &1), Change::put("n", "c", &3)];
        store.apply(changes).unwrap();
        store.apply([Change::delete("n", "c")]).unwrap();
        drop(store);
        let store = Store::open(&path, 1, Durability::Power).unwrap();
        assert_eq!(store.all::<u32>("n").unwrap(), [1, 2]);
        assert_eq!(store.get::<u32>("n", "c").unwrap(), None);
        assert!(matches!(store.get::<String>("n", "a"), Err(StoreError::Damaged { .. })));
    }

    #[test]
    fn newer_older_and_damaged_files_are_refused_untouched() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("node.db");
        drop(Store::open(&path, 2, Durability::Process).unwrap());
        let newer = std::fs::read(&path).unwrap();
        let refusal = Store::open(&path, 1, Durability::Process).err();
        assert!(matches!(refusal, Some(StoreError::Newer { found: 2, .. })), "{refusal:?}");
        let refusal = Store::open(&path, 3, Durability::Process).err();
        assert!(matches!(refusal, Some(StoreError::Older { found: 2, .. })), "{refusal:?}");
        assert_eq!(std::fs::read(&path).unwrap(), newer);

        let damaged = vec![b'x'; newer.len()];
        std::fs::write(&path, &damaged).unwrap();
        let refusal = Store::open(&path, 2, Durability::Process).err();
        assert!(matches!(refusal, Some(StoreError::Damaged { .. })), "{refusal:?}");
        assert_eq!(std::fs::read(&path).unwrap(), damaged);
    }
}
