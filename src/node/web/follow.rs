//! Streams several of a container's log files as they grow.

use std::fs::File;
use std::io;
use std::path::Path as FilePath;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::future::OptionFuture;
use futures_util::{Stream, TryStreamExt, stream};
use serde::Deserialize;
use tokio::time::timeout;

use super::Site;
use super::access::Viewer;
use super::growth::Subscription;
use super::log_files::{blocking, open_in, read_chunk};
use keddah_http::{Answer, Problem};
use keddah_model::{ContainerId, ContainerState};
use keddah_storage::JobDirectory;
use keddah_wire::LONG_POLL;

const MAX_FILES: usize = 64;
/// For file systems without change events, and for when the kernel's watches have run out.
const RECHECK: Duration = Duration::from_secs(1);

/// New bytes of the file at `index` in the request.
pub struct Piece {
    index: usize,
    offset: u64,
    pub bytes: Vec<u8>,
}

struct Cursor {
    name: String,
    /// Counts from the end when negative.
    start: i64,
    /// Stays open, so that deleting the logs cuts nothing off.
    file: Option<File>,
    offset: u64,
    /// Set once the file is known to be complete, or when not following.
    end: Option<u64>,
}

impl Cursor {
    fn read(&mut self, directory: &FilePath, is_last_look: bool) -> io::Result<(u64, Vec<u8>)> {
        if self.file.is_none() {
            match JobDirectory::of_logs(directory)
                .and_then(|directory| open_in(&directory, &self.name))
            {
                Ok(file) => {
                    let from_end = file.metadata()?.len().saturating_add_signed(self.start);
                    self.offset = u64::try_from(self.start).unwrap_or(from_end);
                    self.file = Some(file);
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    self.start = self.start.max(0)
                }
                // Not to be read, perhaps only until the launch has set its owner.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        let Some(file) = &self.file else { return Ok((0, Vec::new())) };
        let size = file.metadata()?.len();
        if size < self.offset {
            self.offset = 0;
        }
        self.end = self.end.or(is_last_look.then_some(size));
        let (offset, bytes) =
            (self.offset, read_chunk(file, self.offset, self.end.unwrap_or(size))?);
        self.offset += bytes.len() as u64;
        Ok((offset, bytes))
    }
}

struct Follower {
    site: Site,
    container: ContainerId,
    follow: bool,
    cursors: Vec<Cursor>,
    growth: Option<Subscription>,
}

impl Follower {
    /// Waits for bytes; none means that no more will come.
    async fn next(&mut self) -> io::Result<Vec<Piece>> {
        loop {
            let container = self.site.node.container(self.container);
            let phase = container.as_ref().map(|container| container.phase);
            let has_ended =
                container.as_ref().is_none_or(|it| it.status.state == ContainerState::Complete);
            let is_last_look = has_ended || !self.follow;
            let directory = container.and_then(|container| container.log_dir).unwrap_or_default();
            if self.growth.is_none() && !is_last_look {
                self.growth = self.site.growth.subscribe(&directory);
            }
            let mut cursors = std::mem::take(&mut self.cursors);
            let pieces;
            (self.cursors, pieces) = blocking(move || {
                let mut pieces = Vec::new();
                for (index, cursor) in cursors.iter_mut().enumerate() {
                    let (offset, bytes) = cursor.read(&directory, is_last_look)?;
                    pieces.extend((!bytes.is_empty()).then_some(Piece { index, offset, bytes }));
                }
                Ok((cursors, pieces))
            })
            .await?;
            if is_last_look || !pieces.is_empty() {
                return Ok(pieces);
            }
            tokio::select! {
                () = leave_phase(&self.site, self.container, phase) => {}
                Some(()) = OptionFuture::from(self.growth.as_mut().map(|growth| growth.changed())) => {}
                () = tokio::time::sleep(RECHECK) => {}
            }
        }
    }
}

/// `None` is the phase of a container that the node does not have.
async fn leave_phase(site: &Site, container: ContainerId, phase: Option<&str>) {
    let mut changes = site.node.changes();
    while site.node.container(container).map(|container| container.phase) == phase {
        if changes.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// Each file comes with the offset to start at, which counts from the end when negative.
pub fn pieces(
    site: Site,
    container: ContainerId,
    files: Vec<(String, i64)>,
    follow: bool,
) -> impl Stream<Item = io::Result<Piece>> + Send {
    let cursor = |(name, start)| Cursor { name, start, file: None, offset: 0, end: None };
    let cursors = files.into_iter().map(cursor).collect();
    let follower = Follower { site, container, follow, cursors, growth: None };
    let rounds = stream::try_unfold(follower, |mut follower| async {
        let pieces = follower.next().await?;
        let more = !pieces.is_empty();
        io::Result::Ok(more.then(|| (stream::iter(pieces.into_iter().map(Ok)), follower)))
    });
    rounds.try_flatten()
}

#[derive(Deserialize)]
pub struct Options {
    /// Separated by slashes, which no name holds; so are the offsets.
    files: String,
    #[serde(default)]
    offsets: String,
    #[serde(default)]
    follow: bool,
    /// For a container that has been allocated but not yet started.
    #[serde(default)]
    wait: bool,
}

/// Each piece is a line `<file's index> <offset> <length>` and then that many bytes.
pub async fn stream_logs(
    State(site): State<Site>,
    viewer: Viewer,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Answer<Response> {
    let id = id.parse()?;
    let offsets = options.offsets.split_terminator('/').map(str::parse::<i64>);
    let offsets = offsets
        .collect::<Result<Vec<_>, _>>()
        .map_err(|_| Problem::bad_request("offsets are whole numbers"))?;
    let names = options.files.split('/').map(str::to_owned);
    let files: Vec<_> = names.zip(offsets.into_iter().chain(std::iter::repeat(0))).collect();
    if files.len() > MAX_FILES {
        return Err(Problem::bad_request(format!("ask for at most {MAX_FILES} files at once")));
    }
    if options.wait {
        timeout(LONG_POLL, leave_phase(&site, id, None)).await.ok();
    }
    viewer.container(&site, id)?;
    let frames =
        pieces(site, id, files, options.follow).map_ok(|Piece { index, offset, bytes }| {
            [format!("{index} {offset} {}\n", bytes.len()).as_bytes(), &bytes].concat()
        });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(frames)).into_response())
}
