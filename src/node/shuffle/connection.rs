//! One reducer's connection. Requests are read on the runtime; each reply has a thread, because
//! `sendfile` waits for the disk.

use std::io::{self, ErrorKind, Write};
use std::net;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt::set_tcp_cork;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::slots::Slot;
use super::{Job, Service};
use keddah_storage::map_output::{Outputs, Segment};
use keddah_wire::shuffle::{PROTOCOL_HEADERS, Refusal, Request};

/// Also bounds the maps in one request, to some hundreds. Reducers ask for 20 at most.
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// As long as a reducer waits for us.
const WRITE_TIMEOUT: Duration = Duration::from_secs(180);
const THREAD_STACK_BYTES: usize = 256 << 10;
const MAX_SEND_BYTES: u64 = 1 << 30;

pub async fn serve(service: Arc<Service>, mut stream: TcpStream) {
    // Only a signed request earns one, or idle connections would take them all.
    let mut slot = None;
    let (mut received, mut patience) = (Vec::new(), HEAD_TIMEOUT);
    loop {
        let reading = timeout(patience, read_request(&mut stream, &mut received));
        let Ok(Some(request)) = reading.await else { return };
        let admitted = request.and_then(|request| Reply::to(request, &service, slot.take()));
        let reply = match admitted {
            Ok(reply) => reply,
            Err(refusal) => {
                let _ = timeout(HEAD_TIMEOUT, stream.write_all(&refusal_bytes(&refusal))).await;
                return;
            }
        };
        let application = reply.job.application;
        slot = Some(reply.slot.clone());
        match reply.send_from_thread(stream).await {
            Ok(Some(kept)) => (stream, patience) = (kept, service.keep_alive_timeout),
            Ok(None) => return,
            // Reducers hang up when their memory is full, and come back.
            Err(error) => return tracing::debug!("a fetch for {application} broke off: {error}"),
        }
    }
}

/// `None` when the peer has gone.
async fn read_request(
    stream: &mut TcpStream,
    received: &mut Vec<u8>,
) -> Option<Result<Request, Refusal>> {
    loop {
        match Request::parse(received) {
            Ok(Some((request, length))) => {
                received.drain(..length);
                return Some(Ok(request));
            }
            Ok(None) if received.len() >= MAX_HEAD_BYTES => {
                return Some(Err(Refusal::Malformed("the request is too long")));
            }
            Ok(None) => {}
            Err(refusal) => return Some(Err(refusal)),
        }
        received.reserve(2048);
        let room = (MAX_HEAD_BYTES - received.len()) as u64;
        (&mut *stream).take(room).read_buf(received).await.ok().filter(|count| *count > 0)?;
    }
}

fn head(status: &str, length: u128, more_headers: &str) -> String {
    let protocol = PROTOCOL_HEADERS.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    format!("HTTP/1.1 {status}\r\n{protocol}Content-Length: {length}\r\n{more_headers}\r\n")
}

pub fn refusal_bytes(refusal: &Refusal) -> Vec<u8> {
    let (status, text) = refusal.status_and_text();
    // Reducers read this header as milliseconds.
    let retry = if *refusal == Refusal::Busy { "Retry-After: 1000\r\n" } else { "" };
    let headers =
        format!("Content-Type: text/plain; charset=UTF-8\r\nConnection: close\r\n{retry}");
    (head(status, text.len() as u128, &headers) + text).into_bytes()
}

struct Reply {
    service: Arc<Service>,
    request: Request,
    job: Job,
    hash: String,
    /// Held by the thread too, which outlives a connection that is displaced.
    slot: Arc<Slot>,
}

impl Reply {
    fn to(
        request: Request,
        service: &Arc<Service>,
        slot: Option<Arc<Slot>>,
    ) -> Result<Self, Refusal> {
        let job = service.jobs().get(&request.application).cloned().ok_or(Refusal::Unauthorized)?;
        let hash = request.authenticate(&job.key, service.port)?;
        let slot = slot.or_else(|| service.slots.take(&job.user)).ok_or(Refusal::Busy)?;
        Ok(Self { service: service.clone(), request, job, hash, slot })
    }

    /// Gives the stream back if it stays open for another request.
    async fn send_from_thread(self, stream: TcpStream) -> io::Result<Option<TcpStream>> {
        let stream = stream.into_std()?;
        let (done, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().name("shuffle".into());
        thread.stack_size(THREAD_STACK_BYTES).spawn(move || {
            let sent = self.send(stream);
            drop(self);
            done.send(sent).ok()
        })?;
        outcome.await.map_err(io::Error::other)??.map(TcpStream::from_std).transpose()
    }

    fn send(&self, mut stream: net::TcpStream) -> io::Result<Option<net::TcpStream>> {
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let outputs = Outputs::of(&self.job.user, self.job.application, &self.service.local_dirs);
        let segments = match self.locate(&outputs) {
            Ok(segments) => segments,
            Err(why) => {
                tracing::warn!("shuffle of {}: {why}", self.job.application);
                return stream.write_all(&refusal_bytes(&Refusal::Unreadable(why))).map(|()| None);
            }
        };
        let keep_alive = self.request.keep_alive || self.service.always_keep_alive;
        // Or else each small header would travel alone.
        set_tcp_cork(&stream, true)?;
        stream.write_all(self.head(&segments, keep_alive).as_bytes())?;
        for (map, (header, segment)) in self.request.maps.iter().zip(&segments) {
            // Opened again, so that a connection holds one file at a time.
            let file = outputs.open_data(map)?;
            stream.write_all(header)?;
            send_range(&stream, &file, segment)?;
        }
        set_tcp_cork(&stream, false)?;
        stream.set_nonblocking(true)?;
        Ok(keep_alive.then_some(stream))
    }

    /// Each map's segment, after the header that precedes it in the reply.
    fn locate(&self, outputs: &Outputs) -> Result<Vec<(Vec<u8>, Segment)>, String> {
        let locate = |map: &String| {
            let segment = outputs.locate(map, self.request.reduce);
            let segment =
                segment.map_err(|error| format!("cannot serve the output of {map}: {error}"))?;
            Ok((self.request.segment_header(map, segment.length, segment.raw_length), segment))
        };
        self.request.maps.iter().map(locate).collect()
    }

    fn head(&self, segments: &[(Vec<u8>, Segment)], keep_alive: bool) -> String {
        let size = |(header, segment): &(Vec<u8>, Segment)| {
            header.len() as u128 + u128::from(segment.length)
        };
        let seconds = self.service.keep_alive_timeout.as_secs();
        let connection = match keep_alive {
            true => format!("keep-alive\r\nKeep-Alive: timeout={seconds}"),
            false => "close".to_owned(),
        };
        let headers = format!("ReplyHash: {}\r\nConnection: {connection}\r\n", self.hash);
        head("200 OK", segments.iter().map(size).sum(), &headers)
    }
}

fn send_range(stream: &net::TcpStream, file: &std::fs::File, segment: &Segment) -> io::Result<()> {
    let (mut position, end) = (segment.offset, segment.offset + segment.length);
    while position < end {
        let count = (end - position).min(MAX_SEND_BYTES) as usize;
        let send = || rustix::fs::sendfile(stream, file, Some(&mut position), count);
        if rustix::io::retry_on_intr(send)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}
