use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Scratch, skip};

/// A wall clock for the processes that are put on it, through libfaketime. The host's stays as it is.
pub struct WallClock {
    library: PathBuf,
    offset_file: PathBuf,
}

impl WallClock {
    pub fn new(scratch: &Scratch, name: &str) -> Option<Self> {
        let architecture = std::env::consts::ARCH;
        let library = format!("/usr/lib/{architecture}-linux-gnu/faketime/libfaketimeMT.so.1");
        if !fs::exists(&library).unwrap() {
            skip("stepping a clock needs libfaketime");
            return None;
        }
        let clock = Self { library: library.into(), offset_file: scratch.join(name) };
        clock.set_offset(0);
        Some(clock)
    }

    pub fn govern<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", &self.library).env("FAKETIME_TIMESTAMP_FILE", &self.offset_file);
        let flags = ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"];
        command.envs(flags.map(|flag| (flag, "1")))
    }

    /// Seconds ahead of the host's clock.
    pub fn set_offset(&self, seconds: i64) {
        let partial = self.offset_file.with_extension("new");
        fs::write(&partial, format!("{seconds:+}\n")).unwrap();
        fs::rename(partial, &self.offset_file).unwrap();
    }
}
