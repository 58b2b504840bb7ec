use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::*;

#[test]
fn records_outlive_the_store() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("state/node.db");
    let store = Store::open(&path, 1, Durability::Process).unwrap();
    let changes = [Change::put("n", "b", &2), Change::put("n", "a", &1), Change::put("n", "c", &3)];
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

const DATABASE: &str = "node.db";
const WAL: &str = "node.db-wal";
const WITNESS: &str = "node.witness";

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::Builder::new().prefix("it's a name").tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self) -> Result<Store, StoreError> {
        Store::open(&self.path(DATABASE), 1, Durability::Process)
    }

    /// Every kind of change: one lot in the database, and one that is only in the WAL.
    fn written() -> (Self, Store) {
        let files = Self::new();
        let first = [put("a", "old"), put("b", "gone"), put("c", "in the database")];
        let long = Change::put("long", "", &"-".repeat(20_000));
        files.open().unwrap().apply(first.iter().chain([&long])).unwrap();
        let store = files.open().unwrap();
        let pages = [(0, "dropped"), (1, "replaced"), (1, "a page")];
        let pages =
            pages.map(|(position, text)| Change::append(position, format!("{text:?}").into()));
        store.apply(pages).unwrap();
        store
            .apply([put("a", "new"), Change::delete("n", "b"), Change::truncate_before(1)])
            .unwrap();
        (files, store)
    }

    /// What a crash would leave now.
    fn copy(&self) -> Self {
        let copy = Self::new();
        let mut command = Command::new("cp");
        assert!(
            command.arg("-rT").args([self.0.path(), copy.0.path()]).status().unwrap().success()
        );
        copy
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        edit(&mut bytes);
        fs::write(self.path(name), bytes).unwrap();
    }

    fn flip(&self, name: &str, text: &str) {
        self.edit(name, |bytes| {
            let at = bytes.windows(text.len()).rposition(|it| it == text.as_bytes()).unwrap();
            bytes[at] ^= 1;
        });
    }

    fn replace_database(&self) {
        let other = Self::new();
        other.open().unwrap().apply([put("x", "another's")]).unwrap();
        fs::rename(other.path(DATABASE), self.path(DATABASE)).unwrap();
    }

    fn contents(&self) -> [Vec<u8>; 3] {
        [DATABASE, WAL, WITNESS].map(|name| fs::read(self.path(name)).unwrap_or_default())
    }

    /// It must be refused untouched, and again. Then runs the command that the refusal gives.
    fn set_aside(&self, case: &str) {
        let before = self.contents();
        let [refusal, _] = [(); 2].map(|()| self.open().err().expect(case).to_string());
        assert!(refusal.contains("is damaged"), "{case}: {refusal}");
        assert!(self.contents() == before, "{case}");
        let command = refusal.split('`').nth(1).unwrap();
        assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
    }
}

fn put(key: &str, text: &str) -> Change {
    Change::put("n", key, &text)
}

fn texts(store: &Store) -> Vec<String> {
    let mut texts = store.all("n").unwrap();
    store.replay(|page| texts.push(page)).unwrap();
    texts
}

const WRITTEN: [&str; 3] = ["new", "in the database", "a page"];

type Harm = (&'static str, fn(&Files));

const HARMS_TO_THE_FILES: [Harm; 7] = [
    ("emptied", |files| files.edit(DATABASE, Vec::clear)),
    ("cut short", |files| files.edit(DATABASE, |bytes| bytes.truncate(4096))),
    ("deleted", |files| files.remove(DATABASE)),
    ("replaced", Files::replace_database),
    ("WAL deleted", |files| files.remove(WAL)),
    ("WAL emptied", |files| files.edit(WAL, Vec::clear)),
    ("WAL cut short", |files| files.edit(WAL, |bytes| _ = bytes.pop())),
];

#[test]
fn harm_after_a_crash_is_refused_and_the_advice_works() {
    let (files, _store) = Files::written();
    assert_eq!(texts(&files.copy().open().unwrap()), WRITTEN);
    let further: [Harm; 4] = [
        ("WAL changed", |files| files.flip(WAL, "a page")),
        ("witness emptied", |files| files.edit(WITNESS, Vec::clear)),
        ("only the witness left", |files| {
            [DATABASE, WAL].into_iter().for_each(|it| files.remove(it))
        }),
        ("only the WAL left", |files| {
            [DATABASE, WITNESS].into_iter().for_each(|it| files.remove(it))
        }),
    ];
    for (case, harm) in HARMS_TO_THE_FILES.into_iter().chain(further) {
        let crashed = files.copy();
        harm(&crashed);
        crashed.set_aside(case);
        assert_eq!(texts(&crashed.open().unwrap()), [""; 0], "{case}");
    }
}

#[test]
fn harm_after_a_stop_is_refused_and_a_backup_can_be_restored() {
    let (files, store) = Files::written();
    drop(store);
    let backup = fs::read(files.path(DATABASE)).unwrap();
    let further: [Harm; 4] = [
        ("record changed", |files| files.flip(DATABASE, "in the database")),
        ("page changed", |files| files.flip(DATABASE, "a page")),
        ("table changed", |files| files.flip(DATABASE, "page BLOB")),
        ("older copy", |files| {
            let older = fs::read(files.path(DATABASE)).unwrap();
            files.open().unwrap().apply([put("d", "later")]).unwrap();
            files.edit(DATABASE, |bytes| *bytes = older);
        }),
    ];
    let harms = HARMS_TO_THE_FILES.into_iter().filter(|(case, _)| !case.contains("WAL"));
    for (case, harm) in harms.chain(further) {
        let stopped = files.copy();
        harm(&stopped);
        stopped.set_aside(case);
        fs::write(stopped.path(DATABASE), &backup).unwrap();
        assert_eq!(texts(&stopped.open().unwrap()), WRITTEN, "{case}");
    }
}

#[test]
fn harm_while_it_is_open_fails_every_write() {
    for (case, harm) in HARMS_TO_THE_FILES {
        let (files, store) = Files::written();
        harm(&files);
        for _ in 0..2 {
            let failure = store.apply([put("d", "later")]).expect_err(case).to_string();
            assert!(failure.contains("while in use"), "{case}: {failure}");
        }
    }
}

#[test]
fn checkpoints_are_not_taken_for_harm() {
    let (files, store) = Files::written();
    let large = "x".repeat(1 << 20);
    (0..10).for_each(|key| store.apply([put(&key.to_string(), &large)]).unwrap());
    assert!(fs::metadata(files.path(DATABASE)).unwrap().len() > 4 << 20);
    assert_eq!(texts(&files.copy().open().unwrap()).len(), 13);
}

#[test]
fn a_crash_within_creation_or_a_write_is_no_damage() {
    let files = Files::new();
    for partial in ["node.db.new", "node.witness.new"] {
        fs::write(files.path(partial), "half").unwrap();
    }
    drop(files.open().unwrap());
    files.remove(WITNESS);
    let store = files.open().unwrap();
    store.apply([put("a", "first")]).unwrap();
    let [_, wal, witness] = files.contents();
    store.apply([put("a", "second")]).unwrap();
    let whole = files.contents()[1].len();
    for length in (wal.len()..whole).step_by(1000).chain([whole]) {
        let crashed = files.copy();
        crashed.edit(WITNESS, |bytes| bytes.clone_from(&witness));
        crashed.edit(WAL, |bytes| bytes.truncate(length));
        let expected = if length == whole { "second" } else { "first" };
        assert_eq!(texts(&crashed.open().unwrap()), [expected]);
    }
}

#[test]
fn a_file_without_a_tally_gets_one_and_keeps_its_records() {
    let files = Files::new();
    let earlier = Connection::open(files.path(DATABASE)).unwrap();
    let as_released = r#"PRAGMA journal_mode = WAL; PRAGMA user_version = 1;
        CREATE TABLE IF NOT EXISTS records (
            kind TEXT NOT NULL, key TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (kind, key)
        ) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS log (position INTEGER PRIMARY KEY, page BLOB NOT NULL);
        INSERT INTO records VALUES ('n', 'a', '"new"'), ('n', 'c', '"in the database"');
        INSERT INTO log VALUES (3, CAST('"a page"' AS BLOB))"#;
    earlier.execute_batch(as_released).unwrap();
    let crashed = files.copy();
    for _ in 0..2 {
        assert_eq!(texts(&crashed.open().unwrap()), WRITTEN);
    }
    crashed.flip(DATABASE, "in the database");
    crashed.set_aside("changed since");
}
