//! Reads and writes the kernel's cgroup files.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::failure::cannot;

pub fn open_for_writing(file: &Path) -> Result<File> {
    File::options().write(true).open(file).with_context(|| cannot("open", file))
}

pub fn write(file: &Path, value: &str) -> Result<()> {
    let written = open_for_writing(file)?.write_all(value.as_bytes());
    written.with_context(|| cannot(&format!("write {value:?} to"), file))
}

pub fn read(file: &Path) -> Result<String> {
    Ok(fs::read_to_string(file).with_context(|| cannot("read", file))?.trim().to_owned())
}
