use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

use crate::files::companions;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{path} has format {found}, from a newer keddah; this one reads up to {known}. It was left \
         untouched: run the newer version, or to start with no state, run `{}`",
        setting_aside(path)
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{path} has format {found}, which no release of keddah wrote; this one reads {known}. It \
         was left untouched. To start with no state, run `{}`",
        setting_aside(path)
    )]
    Older { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{path} is damaged ({detail}). It was left untouched. To start with no state, run `{}`. To \
         go back to a backup, run that and then copy the backup into place",
        setting_aside(path)
    )]
    Damaged { path: PathBuf, detail: String },
    #[error("cannot use the state in {path}: {detail}")]
    Unusable { path: PathBuf, detail: String },
}

/// A shell command that moves the database and all that belongs to it into a new directory.
fn setting_aside(path: &Path) -> String {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let files = [path.clone()].into_iter().chain(companions(&path));
    let files = Vec::from_iter(files.filter(|file| file.exists()).map(|file| quoted(&file)));
    format!(
        "mv {} \"$(mktemp -d {})\"",
        files.join(" "),
        quoted(&path.with_file_name("set-aside.XXXXXX"))
    )
}

impl StoreError {
    pub(crate) fn damaged(path: &Path, detail: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.to_string() }
    }

    pub(crate) fn unusable(path: &Path, detail: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), detail: detail.to_string() }
    }

    pub(crate) fn of_sqlite(path: &Path, error: rusqlite::Error) -> Self {
        use rusqlite::Error::*;
        let is_damage = match error.sqlite_error_code() {
            // Our statements are fixed, so a plain error means that the tables are not ours.
            Some(code) => matches!(
                code,
                ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::Unknown
            ),
            None => !matches!(error, ToSqlConversionFailure(_)),
        };
        if is_damage { Self::damaged(path, error) } else { Self::unusable(path, error) }
    }
}
