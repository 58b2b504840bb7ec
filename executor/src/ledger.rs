//! A file that lists what is held, written ahead of the holding, so that any process can let go of it.

use std::fs::{self, File};
use std::io::Write;
use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<T> {
    Held(T),
    /// Undone, or now somebody else's to undo.
    Closed(T),
}

pub struct Ledger<T> {
    path: PathBuf,
    entries: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned + PartialEq> Ledger<T> {
    pub fn at(path: PathBuf) -> Self {
        Self { path, entries: PhantomData }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Records `entry` and only then runs `acquire`, so undoing must cope with what was never done.
    pub fn acquire<R>(&self, entry: &T, acquire: impl FnOnce() -> Result<R>) -> Result<R> {
        self.append(&Line::Held(entry))?;
        acquire()
    }

    /// From here on `entry` is not undone.
    pub fn close(&self, entry: &T) -> Result<()> {
        self.append(&Line::Closed(entry))
    }

    /// Undoes the latest first. It stops at one that fails, which may still be using those before it.
    pub fn unwind(&self, mut undo: impl FnMut(&T) -> Result<()>) -> Result<()> {
        for entry in self.held()?.iter().rev() {
            undo(entry)?;
            // A full disk must not stop the undoing. An entry that stays open is only undone again.
            let _ = self.close(entry);
        }
        Ok(())
    }

    /// The newline leads, so that a line which was cut short does not spoil the next.
    fn append(&self, line: &Line<&T>) -> Result<()> {
        let bytes = [b"\n", &serde_json::to_vec(line)?[..]].concat();
        let file = File::options().append(true).create(true).open(&self.path);
        file.and_then(|mut file| file.write_all(&bytes)).context("cannot record the launch")
    }

    fn held(&self) -> Result<Vec<T>> {
        let mut held = Vec::new();
        for line in fs::read(&self.path)?.split(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(Line::Held(entry)) => held.push(entry),
                Ok(Line::Closed(entry)) => held.retain(|open| *open != entry),
                Err(error) if error.is_data() => {
                    return Err(error)
                        .context("its launch holds what only a later keddah can release");
                }
                // Cut short, so nothing was acquired after it.
                Err(_) => {}
            }
        }
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{bail, ensure};

    use super::*;

    fn holding(home: &tempfile::TempDir, entries: &[u8]) -> Ledger<u8> {
        let ledger = Ledger::at(home.path().join("ledger"));
        entries.iter().for_each(|entry| ledger.acquire(entry, || Ok(())).unwrap());
        ledger
    }

    /// What was tried, and whether all of it was undone.
    fn unwind(ledger: &Ledger<u8>, stuck: Option<u8>) -> (Vec<u8>, bool) {
        let mut tried = Vec::new();
        let outcome = ledger.unwind(|entry| {
            tried.push(*entry);
            ensure!(Some(*entry) != stuck);
            Ok(())
        });
        (tried, outcome.is_ok())
    }

    #[test]
    fn entries_are_undone_in_reverse_and_once_and_a_stuck_one_keeps_those_before_it() {
        let home = tempfile::tempdir().unwrap();
        let ledger = holding(&home, &[1, 2, 3, 4]);
        ledger.close(&2).unwrap();
        assert_eq!(unwind(&ledger, Some(3)), (vec![4, 3], false));
        assert_eq!(unwind(&ledger, None), (vec![3, 1], true));
        assert_eq!(unwind(&ledger, None), (vec![], true));
    }

    #[test]
    fn what_was_half_acquired_is_undone_and_what_cannot_be_recorded_is_not_acquired() {
        let home = tempfile::tempdir().unwrap();
        let ledger = holding(&home, &[1]);
        assert!(ledger.acquire::<()>(&2, || bail!("half done")).is_err());
        assert_eq!(unwind(&ledger, None), (vec![2, 1], true));
        let unwritable = Ledger::at(home.path().join("missing/ledger"));
        assert!(unwritable.acquire::<()>(&1, || panic!("acquired unrecorded")).is_err());
    }

    #[test]
    fn a_line_cut_short_is_passed_over_and_an_unknown_entry_is_not() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("ledger"), "\n{\"held\":1}\n{\"he").unwrap();
        assert_eq!(unwind(&holding(&home, &[2]), None), (vec![2, 1], true));
        fs::write(home.path().join("ledger"), "\n{\"held\":{\"gpu\":0}}").unwrap();
        assert_eq!(unwind(&holding(&home, &[2]), None), (vec![], false));
    }
}
