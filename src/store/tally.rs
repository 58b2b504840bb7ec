//! One row that vouches for all the others, since SQLite has no checksum for what a page holds.

use rusqlite::{Connection, Params};

/// The three parts of each row that its checksum covers.
pub const RECORDS: &str = "SELECT kind, key, record FROM records";
pub const PAGES: &str = "SELECT '', CAST(position AS TEXT), page FROM log";

#[derive(Clone, Copy)]
pub struct Tally {
    /// Chosen at random for each new database.
    pub identity: i64,
    pub commits: i64,
    /// Of every row's checksum.
    pub sum: i64,
}

pub fn checksum(parts: [&[u8]; 3]) -> i64 {
    let mut hasher = crc32fast::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

pub fn sum_of(connection: &Connection, rows: &str, values: impl Params) -> rusqlite::Result<i64> {
    let mut statement = connection.prepare_cached(rows)?;
    let checksums = statement.query_map(values, |row| {
        let part = |index: usize| -> rusqlite::Result<_> { Ok(row.get_ref(index)?.as_bytes()?) };
        Ok(checksum([part(0)?, part(1)?, part(2)?]))
    })?;
    checksums.sum()
}

pub fn sum_of_all(connection: &Connection) -> rusqlite::Result<i64> {
    Ok(sum_of(connection, RECORDS, [])? + sum_of(connection, PAGES, [])?)
}

impl Tally {
    /// Vouches for the rows as they are.
    pub fn create(connection: &Connection) -> rusqlite::Result<()> {
        connection.execute_batch(&format!(
            "CREATE TABLE tally (identity INTEGER NOT NULL, commits INTEGER NOT NULL, sum INTEGER NOT NULL);
             INSERT INTO tally VALUES (random(), 0, {})",
            sum_of_all(connection)?
        ))
    }

    pub fn read(connection: &Connection) -> rusqlite::Result<Self> {
        let mut statement =
            connection.prepare_cached("SELECT identity, commits, sum FROM tally")?;
        let (identity, commits, sum) = statement.query_row([], |row| row.try_into())?;
        Ok(Self { identity, commits, sum })
    }

    /// Within the transaction that it counts.
    pub fn count_commit(connection: &Connection, growth: i64) -> rusqlite::Result<Self> {
        let update = "UPDATE tally SET commits = commits + 1, sum = sum + ?";
        connection.prepare_cached(update)?.execute([growth])?;
        Self::read(connection)
    }
}
