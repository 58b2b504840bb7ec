//! Drives the asynchronous clients from blocking code.

use std::io::{self, Read};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::stream::{BoxStream, Stream, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Handle, Runtime};

use super::{Cause, Result, StorageError};
use keddah_config::keys::cache::IDLE_TIMEOUT;
use keddah_config::{Config, ConfigError};

/// How long a server may be silent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Patience(Duration);

impl Patience {
    pub fn from_config(config: &Config) -> std::result::Result<Self, ConfigError> {
        config.get(&IDLE_TIMEOUT).map(Self)
    }
}

/// For a worker whose daemon, of an earlier version, names none.
impl Default for Patience {
    fn default() -> Self {
        Self::from_config(&Config::default()).expect("a key's default is valid")
    }
}

/// The only way to the runtime, so that no wait is without a deadline.
#[derive(Clone)]
pub struct Waiter {
    runtime: Handle,
    patience: Duration,
}

impl Waiter {
    pub fn new(Patience(patience): Patience) -> Result<Self> {
        static RUNTIME: LazyLock<io::Result<Runtime>> =
            LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
        match &*RUNTIME {
            Ok(runtime) => Ok(Self { runtime: runtime.handle().clone(), patience }),
            Err(error) => Err(Cause::Passing.with(format!("cannot start a thread: {error}"))),
        }
    }

    /// For a library's own background tasks.
    pub fn runtime(&self) -> Handle {
        self.runtime.clone()
    }

    /// For a step in which a library tries this many servers by itself.
    pub fn times(&self, servers: u32) -> Self {
        Self { patience: self.patience.saturating_mul(servers), ..self.clone() }
    }

    pub fn wait<T>(&self, step: impl Future<Output = T>) -> Result<T> {
        let Self { runtime, patience } = self;
        let silent = |_| -> StorageError {
            Cause::Passing.with(format!("nothing arrived for {patience:?} ({IDLE_TIMEOUT})"))
        };
        runtime.block_on(async { tokio::time::timeout(*patience, step).await }).map_err(silent)
    }
}

pub struct StreamReader {
    waiter: Waiter,
    stream: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
}

impl StreamReader {
    pub fn new(
        waiter: &Waiter,
        stream: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Self {
        Self { waiter: waiter.clone(), stream: stream.fuse().boxed(), unread: Bytes::new() }
    }
}

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.waiter.wait(self.stream.next())? {
                Some(bytes) => self.unread = bytes?,
                None => return Ok(0),
            }
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
