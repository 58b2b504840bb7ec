//! The NodeManager's end of the connection to one worker.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::failure::Failure;
use super::key::Scope;
use super::protocol::{MAX_REPLY, Reply, Request};
use crate::worker::{SpawnWorker, WorkerTask};

/// The worker lives until both halves are dropped.
pub async fn start_worker(
    workers: &dyn SpawnWorker,
    scope: &Scope,
    request: &Request,
) -> Result<(Replies, OwnedWriteHalf), Failure> {
    let started = async {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        let (reader, mut writer) =
            workers.spawn(WorkerTask::Cache, scope.worker()).await?.into_split();
        writer.write_all(&line).await?;
        Ok((Replies { reader: BufReader::new(reader), line: Vec::new() }, writer))
    };
    started.await.map_err(|error: io::Error| {
        Failure::passing(format!("the node cannot start a worker: {error}"))
    })
}

pub struct Replies {
    reader: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
}

impl Replies {
    /// Safe to cancel: a partial line is kept for the next call.
    pub async fn next(&mut self) -> Result<Reply, Failure> {
        let room = MAX_REPLY.saturating_sub(self.line.len() as u64);
        let read = (&mut self.reader).take(room).read_until(b'\n', &mut self.line).await;
        let line = std::mem::take(&mut self.line);
        if read.is_err() || !line.ends_with(b"\n") {
            return Err(Failure::passing("the node's worker was killed or crashed"));
        }
        match serde_json::from_slice(&line) {
            Ok(Reply::Failed(failure)) => Err(failure),
            Ok(reply) => Ok(reply),
            Err(error) => Err(Failure::lasting(format!(
                "the node's worker gave an answer that is not understood ({error}). An admin \
                 should restart the NodeManager and its executor, so that their versions match."
            ))),
        }
    }
}
