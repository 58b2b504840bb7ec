//! Readers between a source and the disk.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};

use sha2::{Digest, Sha256};

use keddah_storage::{Cause, StorageError};

pub const BUFFER_BYTES: usize = 256 << 10;
const BUFFERS_AHEAD: usize = 8;

/// Counts and hashes a source's bytes, and remembers how it failed: a decoder that reads from it
/// would make a broken connection look like a broken archive.
pub struct Intake {
    source: Box<dyn Read + Send>,
    digest: Sha256,
    pub bytes: u64,
    max_bytes: u64,
    pub error: Option<StorageError>,
}

impl Intake {
    pub fn new(source: Box<dyn Read + Send>, max_bytes: u64) -> Self {
        Self { source, digest: Sha256::new(), bytes: 0, max_bytes, error: None }
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes > self.max_bytes
    }

    pub fn sha256(self) -> String {
        hex::encode(self.digest.finalize())
    }
}

impl Read for Intake {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.source.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => return Err(self.error.get_or_insert(error.into()).clone().into()),
            Ok(count) => count,
        };
        self.digest.update(&buffer[..count]);
        self.bytes += count as u64;
        super::note_received(count);
        if self.is_over_limit() { Err(ErrorKind::FileTooLarge.into()) } else { Ok(count) }
    }
}

/// The frames in which the NodeManager sends a staged file.
#[derive(Default)]
pub struct StagedFrames {
    left_in_frame: usize,
    ended: bool,
}

impl Read for StagedFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let cut_short = || io::Error::from(Cause::Passing.with("the NodeManager stopped sending"));
        if self.left_in_frame == 0 && !self.ended {
            let mut length = [0; 4];
            io::stdin().read_exact(&mut length).map_err(|_| cut_short())?;
            self.left_in_frame = u32::from_be_bytes(length) as usize;
            self.ended = self.left_in_frame == 0;
        }
        let count = buffer.len().min(self.left_in_frame);
        io::stdin().read_exact(&mut buffer[..count]).map_err(|_| cut_short())?;
        self.left_in_frame -= count;
        Ok(count)
    }
}

/// Lets `consume` read `source` while another thread reads ahead, so that fetching, hashing and
/// decompressing overlap with writing.
pub fn read_ahead<T>(mut source: impl Read + Send, consume: impl FnOnce(&mut dyn Read) -> T) -> T {
    let (to_consumer, full) = sync_channel(BUFFERS_AHEAD);
    let (empty, from_consumer) = channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                let mut buffer: Vec<u8> = from_consumer.try_recv().unwrap_or_default();
                buffer.resize(BUFFER_BYTES, 0);
                let filled = fill(&mut source, &mut buffer).map(|()| buffer);
                let is_last = !filled.as_ref().is_ok_and(|buffer| buffer.len() == BUFFER_BYTES);
                if to_consumer.send(filled).is_err() || is_last {
                    return;
                }
            }
        });
        consume(&mut ReadAhead { full, empty, buffer: Vec::new(), position: 0, ended: false })
    })
}

/// Leaves `buffer` shorter only at the end of `source`.
fn fill(source: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<()> {
    let mut length = 0;
    while length < buffer.len() {
        match source.read(&mut buffer[length..]) {
            Ok(0) => buffer.truncate(length),
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct ReadAhead {
    full: Receiver<io::Result<Vec<u8>>>,
    empty: Sender<Vec<u8>>,
    buffer: Vec<u8>,
    position: usize,
    ended: bool,
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position == self.buffer.len() && !self.ended {
            // Only a short buffer is the end; a reader that just stopped has failed.
            let next = self.full.recv().map_err(io::Error::other)??;
            (self.position, self.ended) = (0, next.len() < BUFFER_BYTES);
            let _ = self.empty.send(std::mem::replace(&mut self.buffer, next));
            super::note_activity();
        }
        let count = (&self.buffer[self.position..]).read(buffer)?;
        self.position += count;
        Ok(count)
    }
}
