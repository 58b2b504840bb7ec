//! Reads a container's logs from its node, ours or a stock one.

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Response, StatusCode, header};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use super::http;
use keddah_model::{ContainerId, ContainerReport};

const MAX_PIECE: u64 = 1 << 20;
const READ_SIZE: u64 = 64 << 10;
const STOPPED: &str = "the node stopped sending";
const MAX_LINE: u64 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// After the container has ended: for a node that is restarting, or has fallen silent.
const LAST_TRIES: u32 = 6;
const LAST_SILENCE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// It never started, or its logs were aggregated or have expired.
    #[error("{0}")]
    NotOnNode(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0:#}")]
    Unreachable(#[from] anyhow::Error),
}

pub struct LogPiece {
    /// An index into the files asked for.
    pub file: usize,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct NodeClient {
    address: String,
    container: ContainerId,
    token: watch::Receiver<Option<String>>,
}

fn body_reader(response: Response<Incoming>) -> impl AsyncBufRead + Unpin {
    StreamReader::new(response.into_body().into_data_stream().map_err(std::io::Error::other))
}

async fn in_time<T>(read: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(http::ANSWER_TIME, read).await.map_err(anyhow::Error::from).flatten().context(STOPPED)
}

/// Empty at the end of the body.
async fn read_line(body: &mut (impl AsyncBufRead + Unpin)) -> anyhow::Result<String> {
    let mut line = String::new();
    body.take(MAX_LINE).read_line(&mut line).await?;
    Ok(line)
}

async fn read_piece(body: &mut (impl AsyncBufRead + Unpin)) -> anyhow::Result<Option<LogPiece>> {
    let line = read_line(body).await?;
    let numbers: Vec<u64> = line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    match numbers[..] {
        [] => Ok(None),
        [file, offset, length @ ..=MAX_PIECE] => {
            let mut bytes = vec![0; length as usize];
            body.read_exact(&mut bytes).await?;
            Ok(Some(LogPiece { file: file as usize, offset, bytes }))
        }
        _ => Err(anyhow!("a malformed log stream")),
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl NodeClient {
    /// `token` is the application's latest log token.
    pub fn new(container: &ContainerReport, token: watch::Receiver<Option<String>>) -> Self {
        let address = container.node_http_url.trim_start_matches("http://").to_owned();
        Self { address, container: container.id, token }
    }

    pub fn with_fixed_token(container: &ContainerReport, token: Option<String>) -> Self {
        Self::new(container, watch::channel(token).1)
    }

    async fn get(&self, target: &str) -> anyhow::Result<Response<Incoming>> {
        let token = self.token.borrow().clone();
        let response = http::get(&self.address, target, token.as_deref()).await;
        response.with_context(|| format!("cannot reach the node at {}", self.address))
    }

    async fn accept(response: Response<Incoming>) -> Result<Response<Incoming>, LogError> {
        match response.status() {
            StatusCode::OK => Ok(response),
            // A stock node redirects to the log server.
            StatusCode::NOT_FOUND | StatusCode::TEMPORARY_REDIRECT => {
                Err(LogError::NotOnNode(http::complaint(response).await))
            }
            _ => Err(LogError::Refused(http::complaint(response).await)),
        }
    }

    /// Another of the node's routes, with the same token.
    pub async fn ask_node<T: serde::de::DeserializeOwned>(
        &self,
        route: &str,
    ) -> Result<T, LogError> {
        Ok(http::read_json(Self::accept(self.get(route).await?).await?).await?)
    }

    /// Names and sizes.
    pub async fn list(&self) -> Result<Vec<(String, u64)>, LogError> {
        let reply: Value =
            self.ask_node(&format!("/ws/v1/node/containers/{}/logs", self.container)).await?;
        let sets = one_or_many(reply.get("containerLogsInfo").unwrap_or(&reply)).iter();
        let local = sets.filter(|set| set["logAggregationType"] == "LOCAL");
        let entry = |file: &Value| {
            Some((file["fileName"].as_str()?.to_owned(), file["fileSize"].as_str()?.parse().ok()?))
        };
        let mut files: Vec<_> =
            local.flat_map(|set| one_or_many(&set["containerLogInfo"])).filter_map(entry).collect();
        files.sort();
        Ok(files)
    }

    /// Sends the last `length` bytes of a file, or all of it, by Hadoop's route. Returns its size.
    pub async fn read<F: Future>(
        &self,
        name: &str,
        length: Option<u64>,
        mut take: impl FnMut(u64, Vec<u8>) -> F,
    ) -> Result<u64, LogError> {
        let size = length
            .map(|length| format!("?size=-{}", length.min(i64::MAX as u64)))
            .unwrap_or_default();
        let target =
            format!("/ws/v1/node/containers/{}/logs/{}{size}", self.container, http::escape(name));
        let mut body = body_reader(Self::accept(self.get(&target).await?).await?);
        let mut size = 0;
        loop {
            match in_time(read_line(&mut body)).await?.as_str() {
                "" => return Err(LogError::NotOnNode(format!("there is no log file {name:?}"))),
                "LogContents:\n" => break,
                line => {
                    size = line
                        .strip_prefix("LogLength:")
                        .and_then(|size| size.trim().parse().ok())
                        .unwrap_or(size)
                }
            }
        }
        let mut offset = size - length.unwrap_or(size).min(size);
        while offset < size {
            let mut bytes = vec![0; (size - offset).min(READ_SIZE) as usize];
            let count = in_time(async { Ok(body.read(&mut bytes).await?) }).await?;
            if count == 0 {
                return Err(anyhow!(STOPPED).into());
            }
            bytes.truncate(count);
            let start = offset;
            offset += bytes.len() as u64;
            take(start, bytes).await;
        }
        Ok(size)
    }

    /// The last `count` lines of a file, as far as 64 MB hold them, and its size.
    pub async fn tail(&self, name: &str, count: usize) -> Result<(Vec<u8>, u64), LogError> {
        let mut length = 16 << 10;
        loop {
            let mut end = Vec::new();
            let size = self
                .read(name, Some(length), |_, bytes| {
                    end.extend(bytes);
                    std::future::ready(())
                })
                .await?;
            let lines = last_lines(&end, count);
            if lines.len() < end.len() || length >= size.min(64 << 20) {
                return Ok((lines.to_vec(), size));
            }
            length *= 8;
        }
    }

    /// Sends each file from its offset until the container ends, going on after a broken connection.
    /// `ended` says that the ResourceManager has seen it end, perhaps without its ever starting.
    pub async fn follow(
        &self,
        mut files: Vec<(String, u64)>,
        ended: CancellationToken,
        pieces: mpsc::Sender<LogPiece>,
    ) -> Result<(), LogError> {
        let mut tries_left = LAST_TRIES;
        loop {
            let had_ended = ended.is_cancelled();
            match self.follow_once(&mut files, &ended, &pieces).await {
                Err(LogError::NotOnNode(_)) if !had_ended => {}
                Err(LogError::Unreachable(_)) if tries_left > 0 => {
                    tries_left -= u32::from(had_ended);
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn follow_once(
        &self,
        files: &mut [(String, u64)],
        ended: &CancellationToken,
        pieces: &mpsc::Sender<LogPiece>,
    ) -> Result<(), LogError> {
        let (names, offsets): (Vec<_>, Vec<_>) =
            files.iter().map(|(name, offset)| (http::escape(name), offset.to_string())).unzip();
        let (container, names, offsets) = (self.container, names.join("/"), offsets.join("/"));
        let target = |wait| {
            format!(
                "/ws/v1/keddah/containers/{container}/logs?files={names}&offsets={offsets}&follow=true&wait={wait}"
            )
        };
        let response = match ended.run_until_cancelled(self.get(&target(true))).await {
            Some(response) => response?,
            None => self.get(&target(false)).await?,
        };
        if response.headers().get(header::SERVER).is_none_or(|server| server != "keddah") {
            ended.cancelled().await;
            return self.read_rest_from_stock_node(files, pieces).await;
        }
        let mut body = body_reader(Self::accept(response).await?);
        loop {
            let silence = async {
                ended.cancelled().await;
                sleep(LAST_SILENCE).await;
            };
            let piece = tokio::select! {
                piece = read_piece(&mut body) => piece?,
                () = silence => return Err(LogError::Refused(format!("the node at {} stopped sending", self.address))),
            };
            let Some(piece) = piece else { return Ok(()) };
            let (_, offset) = files.get_mut(piece.file).context("a malformed log stream")?;
            *offset = piece.offset.saturating_add(piece.bytes.len() as u64);
            pieces.send(piece).await.ok();
        }
    }

    async fn read_rest_from_stock_node(
        &self,
        files: &mut [(String, u64)],
        pieces: &mpsc::Sender<LogPiece>,
    ) -> Result<(), LogError> {
        let listed = self.list().await?;
        if listed.is_empty() {
            return Err(LogError::NotOnNode("the node no longer has its logs".to_owned()));
        }
        for (file, (name, sent)) in files.iter_mut().enumerate() {
            let size =
                listed.iter().find(|(listed, _)| listed == name).map_or(0, |(_, size)| *size);
            if size > *sent {
                let send = |offset, bytes| pieces.send(LogPiece { file, offset, bytes });
                *sent = self.read(name, Some(size - *sent), send).await?;
            }
        }
        Ok(())
    }
}

pub fn last_lines(text: &[u8], count: usize) -> &[u8] {
    let lines = text.split_inclusive(|byte| *byte == b'\n').rev().take(count);
    &text[text.len() - lines.map(<[u8]>::len).sum::<usize>()..]
}
