//! Drives the asynchronous clients from blocking code.

use std::io::{self, Read};
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use futures_util::stream::{BoxStream, Stream, StreamExt};
use tokio::runtime::{Builder, Handle, Runtime};

use super::{Cause, Result};

pub fn runtime() -> Result<Handle> {
    static RUNTIME: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    match &*RUNTIME {
        Ok(runtime) => Ok(runtime.handle().clone()),
        Err(error) => Err(Cause::Passing.with(format!("cannot start a thread: {error}"))),
    }
}

pub struct StreamReader {
    runtime: Handle,
    stream: BoxStream<'static, Result<Bytes>>,
    unread: Bytes,
}

impl StreamReader {
    pub fn new(
        runtime: &Handle,
        stream: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Self {
        Self { runtime: runtime.clone(), stream: stream.fuse().boxed(), unread: Bytes::new() }
    }
}

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.runtime.block_on(self.stream.next()) {
                Some(bytes) => self.unread = bytes?,
                None => return Ok(0),
            }
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
