//! Follows a submitted job and relays its output.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Args;
use super::console::{Console, Stream, transfer_text};
use keddah_client::{Cluster, LogError, LogPiece, NodeClient, Watcher};
use keddah_model::*;

const FILES: [(&str, Stream); 2] = [("stdout", Stream::Stdout), ("stderr", Stream::Stderr)];
/// A longer line is broken, so that a prefix can go before the rest.
const MAX_LINE: usize = 1 << 20;
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(3);

/// Returns the application with all its containers, once it has ended and its output is out.
pub async fn until_end(
    args: &Args,
    cluster: &Cluster,
    id: ApplicationId,
    console: &Console,
) -> anyhow::Result<ApplicationDetail> {
    let mut watcher = Watcher::new(cluster.clone(), id);
    let (log_token, _) = watch::channel(None);
    let mut relays = JoinSet::new();
    let mut endings = BTreeMap::new();
    let mut waiting = WaitNotice::default();
    let (mut progress, mut downloader) = (String::new(), None);
    let mut application = loop {
        let on_outage = |error: &_| {
            console.notice_at_once(&format!("waiting for the ResourceManager at {error}"))
        };
        let application = tokio::select! {
            application = watcher.next(on_outage) => application.map_err(Cluster::explain)?,
            () = waiting.explain(console) => continue,
            never = show_downloads(id, downloader.as_ref(), &progress, console) => match never {},
        };
        log_token.send_replace(application.log_token.clone());
        for container in application.containers.iter().filter(|container| !container.is_master) {
            let ending: &watch::Sender<Option<ExitCode>> =
                endings.entry(container.report.id).or_insert_with(|| {
                    let (ending, ended) = watch::channel(None);
                    let relay = Relay::new(args, container, console.clone());
                    relays.spawn(
                        relay.run(NodeClient::new(&container.report, log_token.subscribe()), ended),
                    );
                    ending
                });
            if container.report.state == ContainerState::Complete {
                ending.send_replace(Some(container.report.exit_code));
            }
        }
        if application.report.state.is_final() {
            break application;
        }
        progress = progress_text(args, &application, &watcher);
        console.set_progress(&progress);
        let newest = watcher.containers.values().rfind(|container| is_running(container));
        downloader =
            newest.map(|container| NodeClient::new(&container.report, log_token.subscribe()));
        waiting.update(application.waiting.filter(|_| count_tasks(&watcher, is_running) == 0));
    };
    drop(endings);
    application.containers = watcher.containers.into_values().collect();
    let missed: Vec<Relay> = relays.join_all().await.into_iter().flatten().collect();
    for relay in missed {
        let message = format!(
            "the output of {0} has left its node; `keddah logs {0}` shows it",
            relay.container
        );
        console.notice(&message).await;
    }
    console.flush().await;
    Ok(application)
}

fn is_running(container: &ContainerDetail) -> bool {
    container.report.state != ContainerState::Complete
}

fn count_tasks(watcher: &Watcher, test: impl Fn(&ContainerDetail) -> bool) -> usize {
    watcher.containers.values().filter(|container| !container.is_master && test(container)).count()
}

fn progress_text(args: &Args, application: &ApplicationDetail, watcher: &Watcher) -> String {
    let succeeded =
        count_tasks(watcher, |container| !is_running(container) && !container.has_failed());
    let mut text =
        format!("{} running, {succeeded} of {} done", count_tasks(watcher, is_running), args.count);
    if let failed @ 1.. = count_tasks(watcher, ContainerDetail::has_failed) {
        text += &format!(", {failed} failed");
    }
    match &application.waiting {
        Some(reason) => format!("{text}; waiting: {reason}"),
        None => format!("{text} ({})", application.report.id),
    }
}

/// Puts a node's downloads for the application on the progress line, while that is on show.
async fn show_downloads(
    id: ApplicationId,
    node: Option<&NodeClient>,
    usual: &str,
    console: &Console,
) -> Infallible {
    let mut pause = Duration::from_millis(400);
    while let Some(node) = node {
        tokio::time::sleep(pause).await;
        let entries: Vec<CacheEntry> = match console.shows_progress() {
            true => node.ask_node("/ws/v1/keddah/cache").await.unwrap_or_default(),
            false => Vec::new(),
        };
        let is_awaited = |entry: &&CacheEntry| {
            entry.state == CacheEntryState::Downloading && entry.applications.contains(&id)
        };
        match entries.iter().filter(is_awaited).max_by_key(|entry| entry.declared_bytes) {
            Some(entry) => {
                let activity = format!(
                    "the node is fetching {}",
                    entry.url.rsplit('/').next().unwrap_or_default()
                );
                console.set_progress(&transfer_text(
                    &activity,
                    entry.bytes,
                    entry.declared_bytes.unwrap_or(0),
                ));
            }
            None => {
                console.set_progress(usual);
                pause = (pause * 3 / 2).min(Duration::from_secs(60));
            }
        }
    }
    std::future::pending().await
}

/// Says once why a job has had nothing running for a while.
#[derive(Default)]
struct WaitNotice {
    reason: Option<(String, Instant)>,
    was_given: bool,
}

impl WaitNotice {
    fn update(&mut self, reason: Option<String>) {
        let since = self.reason.as_ref().map_or_else(Instant::now, |(_, since)| *since);
        self.reason = reason.map(|reason| (reason, since));
    }

    async fn explain(&mut self, console: &Console) {
        let Some((reason, since)) = self.reason.as_ref().filter(|_| !self.was_given) else {
            return std::future::pending().await;
        };
        tokio::time::sleep_until(*since + EXPLAIN_WAIT_AFTER).await;
        console.notice_at_once(&format!("waiting: {reason}"));
        self.was_given = true;
    }
}

/// Copies one container's output to the console.
struct Relay {
    container: ContainerId,
    /// The task's index, or under a stock ResourceManager `c` and the container's number.
    label: String,
    is_prefixed: bool,
    /// Whether others may go on after it, so that the last word would come too late.
    announces_failure: bool,
    unfinished_lines: [Vec<u8>; 2],
    console: Console,
}

impl Relay {
    fn new(args: &Args, container: &ContainerDetail, console: Console) -> Self {
        let (id, request) = (container.report.id, container.allocation_request_id);
        Self {
            container: id,
            label: if request < 0 {
                format!("c{}", id.sequence())
            } else {
                (request % i64::from(args.count)).to_string()
            },
            is_prefixed: args.count > 1,
            announces_failure: args.count > 1 || args.retries > 0,
            unfinished_lines: Default::default(),
            console,
        }
    }

    /// `ended` gets the exit code, or closes. Returns itself if the node no longer had the logs.
    async fn run(
        mut self,
        logs: NodeClient,
        mut ended: watch::Receiver<Option<ExitCode>>,
    ) -> Option<Self> {
        let (sender, mut pieces) = mpsc::channel::<LogPiece>(1);
        let has_ended = CancellationToken::new();
        let files = FILES.iter().map(|(name, _)| ((*name).to_owned(), 0)).collect();
        let (outcome, (), exit_code) = tokio::join!(
            logs.follow(files, has_ended.clone(), sender),
            async {
                while let Some(piece) = pieces.recv().await {
                    self.write(piece.file, piece.bytes).await;
                }
                self.end_lines().await;
            },
            async {
                let exit_code = ended.wait_for(Option::is_some).await.ok().and_then(|code| *code);
                has_ended.cancel();
                exit_code
            },
        );
        // Those that never started, or were swept away with the application, are for the last word.
        let ran = exit_code.filter(|code| {
            code.0 >= 0 && code.0 != 127
                || [
                    ExitCode::EXCEEDED_PMEM,
                    ExitCode::EXCEEDED_VMEM,
                    ExitCode::PREEMPTED,
                    ExitCode::EXCESS_LOGS,
                ]
                .contains(code)
        });
        if let Some(code) = ran.filter(|code| *code != ExitCode::SUCCESS && self.announces_failure)
        {
            self.console.notice(&format!("task {} {}", self.label, code.meaning())).await;
        }
        match outcome {
            Ok(()) => None,
            Err(LogError::NotOnNode(_)) => ran.map(|_| self),
            Err(error) => {
                self.console
                    .notice(&format!("cannot show the output of {}: {error}", self.container))
                    .await;
                None
            }
        }
    }

    async fn write(&mut self, file: usize, bytes: Vec<u8>) {
        let stream = FILES[file].1;
        if !self.is_prefixed {
            return self.console.write(stream, bytes).await;
        }
        let (unfinished, prefix) = (&mut self.unfinished_lines[file], format!("[{}] ", self.label));
        let mut whole_lines = Vec::new();
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            unfinished.extend_from_slice(part);
            if unfinished.len() >= MAX_LINE && !part.ends_with(b"\n") {
                unfinished.push(b'\n');
            }
            if unfinished.ends_with(b"\n") {
                whole_lines.extend_from_slice(prefix.as_bytes());
                whole_lines.append(unfinished);
            }
        }
        if !whole_lines.is_empty() {
            self.console.write(stream, whole_lines).await;
        }
    }

    async fn end_lines(&mut self) {
        for file in 0..FILES.len() {
            if !self.unfinished_lines[file].is_empty() {
                self.write(file, b"\n".to_vec()).await;
            }
        }
    }
}
