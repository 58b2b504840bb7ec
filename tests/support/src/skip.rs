use std::fmt::Display;
use std::fs::File;
use std::io::Write;

/// Says that the calling test, or a part of it, cannot run here. With `CI=true` that fails it;
/// otherwise it goes in the file that `scripts/test` counts.
#[track_caller]
pub fn skip(why: impl Display) {
    let line = format!("{}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "CI may skip nothing; {line}");
    eprint!("skipped {line}");
    if let Some(path) = std::env::var_os("KEDDAH_TEST_SKIPS") {
        let mut skips = File::options().create(true).append(true).open(path).unwrap();
        skips.write_all(line.as_bytes()).unwrap();
    }
}
