//! Where aggregated logs lie, and reading them back.

use std::collections::BTreeMap;
use std::io;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::format::{VisitLog, read_logs};
use crate::{Cause, Content, Settings, Source};
use keddah_config::keys::services::*;
use keddah_config::{Config, ConfigError};
use keddah_model::{ApplicationId, NodeId, ResourceUrl};

pub const PARTIAL_SUFFIX: &str = ".tmp";
const BUCKETS: i32 = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Remote {
    pub settings: Settings,
    pub root: ResourceUrl,
    /// `logs-tfile`, unless configured.
    suffix: String,
    /// `logs`, as Hadoop had it before there were several formats.
    older_suffix: String,
}

impl Remote {
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let settings = Settings::from_config(config)?;
        let (key, root) = match config.get(&TFILE_LOG_DIR)? {
            Some(root) => (TFILE_LOG_DIR.name(), root),
            None => (REMOTE_LOG_DIR.name(), config.get(&REMOTE_LOG_DIR)?),
        };
        let root = settings.locate(root.trim()).map_err(|error| config.invalid(key, error))?;
        if !matches!(root.scheme.as_str(), "file" | "hdfs") {
            return Err(config.invalid(key, format!("logs go to hdfs: or file:, not to {root}")));
        }
        let older_suffix = config.get(&REMOTE_LOG_SUFFIX)?.trim().to_owned();
        let suffix = config.get(&TFILE_LOG_SUFFIX)?.unwrap_or(format!("{older_suffix}-tfile"));
        Ok(Self { settings, root, suffix, older_suffix })
    }

    pub fn application_dir(&self, user: &str, application: ApplicationId) -> String {
        let (user_dir, bucket) = (self.user_dir(user), application.id % BUCKETS);
        format!("{user_dir}/bucket-{}/{bucket:04}/{application}", self.suffix)
    }

    fn user_dir(&self, user: &str) -> String {
        format!("{}/{user}", self.root.path.trim_end_matches('/'))
    }
}

/// What the names of a node's files start with.
pub fn node_file_name(node: &NodeId) -> String {
    node.to_string().replace(':', "_")
}

/// Visits every aggregated log of `owner`'s application, read as `reader`. A node's rolling uploads
/// come oldest first. Returns whether there was any file.
pub fn read_application(
    config: &Config,
    reader: &str,
    owner: &str,
    application: ApplicationId,
    visit: &mut VisitLog,
) -> anyhow::Result<bool> {
    let remote = Remote::from_config(config)?;
    let files = Source::private(config, &remote.root, reader, &BTreeMap::new())?.connect()?;
    let unbucketed = |suffix| format!("{}/{suffix}/{application}", remote.user_dir(owner));
    let mut directories = vec![
        remote.application_dir(owner, application),
        unbucketed(&remote.suffix),
        unbucketed(&remote.older_suffix),
    ];
    directories.dedup();
    let mut found = false;
    for directory in directories {
        let mut names = match files.open(&directory) {
            Ok((_, Content::Directory(names))) => names,
            Err(error) if error.cause != Cause::NotFound => return Err(error.at(directory).into()),
            _ => continue,
        };
        names.sort();
        for name in names.iter().filter(|name| !name.ends_with(PARTIAL_SUFFIX)) {
            let path = format!("{directory}/{name}");
            // Hadoop's local file system keeps checksums in hidden files.
            if !name.starts_with('.')
                && let (_, Content::File(mut bytes)) = files.open(&path).context(path.clone())?
            {
                // The index is at the end, and sources cannot seek.
                let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
                io::copy(&mut bytes, &mut copy)
                    .and_then(|_| read_logs(copy, visit))
                    .context(path)?;
                found = true;
            }
        }
    }
    Ok(found)
}
