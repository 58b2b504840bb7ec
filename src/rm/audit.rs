//! Who did what: one JSON object a line. Entries are built from names and sizes, never from launch
//! contexts or tokens.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

use super::cluster::abridge;
use keddah_model::{hadoop_timestamp, now_millis};
use keddah_wire::{Caller, RpcResult};

/// At this size the file becomes `.1`, which replaces the one before.
const ROTATION_BYTES: u64 = 64 << 20;
const LONGEST_VALUE: usize = 1024;

pub struct Audit {
    path: Option<PathBuf>,
    turn: Mutex<()>,
}

impl Audit {
    pub fn open(path: Option<PathBuf>) -> std::io::Result<Self> {
        let audit = Self { path, turn: Mutex::new(()) };
        audit.append("").map(|()| audit)
    }

    pub fn record<T>(
        &self,
        caller: &Caller,
        action: &str,
        mut details: Value,
        outcome: &RpcResult<T>,
    ) {
        let Some(fields) = details.as_object_mut() else { return };
        let account = caller
            .peer
            .local
            .as_ref()
            .map(|local| &local.name)
            .filter(|name| **name != caller.user);
        fields.extend(account.map(|name| ("account".to_owned(), json!(name))));
        fields.extend(
            outcome.as_ref().err().map(|error| ("reason".to_owned(), json!(error.message))),
        );
        for (name, value) in [
            ("time", &*hadoop_timestamp(now_millis())),
            ("user", &caller.user),
            ("from", &caller.peer.address.ip().to_string()),
            ("action", action),
            ("result", if outcome.is_ok() { "done" } else { "refused" }),
        ] {
            fields.insert(name.to_owned(), json!(value));
        }
        for value in fields.values_mut() {
            if let Value::String(text) = value {
                *text = abridge(text, LONGEST_VALUE);
            }
        }
        if self.path.is_none() {
            tracing::info!(target: "audit", "{details}");
        } else if let Err(error) = self.append(&format!("{details}\n")) {
            tracing::error!("cannot write the audit log: {error}; the entry is {details}");
        }
    }

    /// Opens the file each time, so that an outside rotation needs no signal.
    fn append(&self, line: &str) -> std::io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
        file.write_all(line.as_bytes())?;
        if file.metadata()?.len() >= ROTATION_BYTES {
            std::fs::rename(path, path.with_added_extension("1"))?;
        }
        Ok(())
    }
}
