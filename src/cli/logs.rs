use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::{bail, ensure};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::options::ConfigOptions;
use super::output::{notice, one_line, run_client};
use keddah_client::{Cluster, LogError, LogPiece, NodeClient, Watcher, last_lines};
use keddah_executor_protocol::layout::{LAUNCH_SCRIPT, PRELAUNCH_ERR, PRELAUNCH_OUT};
use keddah_model::{ApplicationId, ContainerId, ContainerReport, ContainerState};

const EXAMPLES: &str = "\
Examples:
  keddah logs application_1700000000000_0001
  keddah logs application_1700000000000_0001 --container 2 --file stderr --tail 50
  keddah logs container_1700000000000_0001_01_000002 --follow";

/// Written by the node, and shown only when asked for.
const NODE_FILES: [&str; 3] = ["directory.info", LAUNCH_SCRIPT, PRELAUNCH_OUT];
const MAX_FOLLOWED_FILES: usize = 64;

/// Print the logs of an application or a container: running, finished or aggregated
///
/// Each file comes under a heading, unless one container and one file were asked for.
#[derive(Clone, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An application's id, or a container's
    #[arg(value_parser = parse_target)]
    id: (ApplicationId, Option<ContainerId>),

    /// Only this container: its id, its number (the AM is 1), or ATTEMPT.NUMBER
    #[arg(long, short)]
    container: Vec<String>,

    /// Only this file, such as stderr or launch_container.sh
    #[arg(long, value_name = "NAME")]
    file: Vec<String>,

    /// Only the last N lines of each file
    #[arg(long, value_name = "N")]
    tail: Option<usize>,

    /// Go on printing as the files grow, until the application or container ends
    #[arg(long, short)]
    follow: bool,

    #[command(flatten)]
    config: ConfigOptions,
}

fn parse_target(text: &str) -> anyhow::Result<(ApplicationId, Option<ContainerId>)> {
    if text.starts_with("container") {
        let container: ContainerId = text.parse()?;
        return Ok((container.application(), Some(container)));
    }
    Ok((text.parse()?, None))
}

impl Args {
    fn wants_container(&self, id: ContainerId) -> bool {
        let names = [
            id.to_string(),
            id.sequence().to_string(),
            format!("{}.{}", id.attempt.attempt, id.sequence()),
        ];
        self.id.1.is_none_or(|only| only == id)
            && (self.container.is_empty() || self.container.iter().any(|name| names.contains(name)))
    }

    fn wants_file(&self, name: &str) -> bool {
        if self.file.is_empty() {
            !NODE_FILES.contains(&name)
        } else {
            self.file.iter().any(|file| file == name)
        }
    }

    fn names_one_container(&self) -> bool {
        self.id.1.is_some() || self.container.len() == 1
    }
}

/// Writes a heading whenever the source changes, as `tail` does.
struct Printer {
    args: Args,
    last: Mutex<Option<(ContainerId, String, bool)>>,
    /// Set when stdout takes no more.
    failure: watch::Sender<Option<io::ErrorKind>>,
}

impl Printer {
    fn print(&self, container: ContainerId, name: &str, bytes: &[u8]) {
        let mut last = self.last.lock().expect("no holder panics");
        let has_headings = !(self.args.names_one_container() && self.args.file.len() == 1);
        let gap = match &*last {
            _ if bytes.is_empty() => return,
            Some((id, file, _)) if (*id, file.as_str()) == (container, name) => None,
            Some((.., ended_line)) => Some(if *ended_line { "\n" } else { "\n\n" }),
            None => Some(""),
        };
        let heading = gap
            .filter(|_| has_headings)
            .map(|gap| format!("{gap}==> {container}/{} <==\n", one_line(name)));
        *last = Some((container, name.to_owned(), bytes.ends_with(b"\n")));
        let mut stdout = io::stdout().lock();
        let written = stdout
            .write_all(heading.unwrap_or_default().as_bytes())
            .and_then(|()| stdout.write_all(bytes));
        if let Err(error) = written.and_then(|()| stdout.flush()) {
            self.failure.send_replace(Some(error.kind()));
        }
    }

    /// Prints what the files hold now. Returns their sizes.
    async fn print_existing(
        &self,
        id: ContainerId,
        node: &NodeClient,
    ) -> Result<BTreeMap<String, u64>, LogError> {
        let listed = node.list().await?;
        if listed.is_empty() {
            return Err(LogError::NotOnNode(format!("{id} has no logs on its node")));
        }
        let mut sizes = BTreeMap::new();
        for (name, size) in listed.into_iter().filter(|(name, _)| self.args.wants_file(name)) {
            let size = match self.args.tail {
                _ if size == 0 => 0,
                None => {
                    node.read(&name, None, |_, bytes| {
                        self.print(id, &name, &bytes);
                        std::future::ready(())
                    })
                    .await?
                }
                Some(count) => {
                    let (lines, size) = node.tail(&name, count).await?;
                    self.print(id, &name, &lines);
                    size
                }
            };
            sizes.insert(name, size);
        }
        Ok(sizes)
    }

    async fn follow(
        &self,
        id: ContainerId,
        node: &NodeClient,
        ended: CancellationToken,
    ) -> Result<BTreeMap<String, u64>, LogError> {
        let mut sizes = match self.print_existing(id, node).await {
            Err(LogError::NotOnNode(_)) => BTreeMap::new(),
            printed => printed?,
        };
        let expected = self.args.file.iter().map(String::as_str).chain([
            "stdout",
            "stderr",
            "syslog",
            PRELAUNCH_ERR,
        ]);
        for name in expected.filter(|name| self.args.wants_file(name)) {
            sizes.entry(name.to_owned()).or_default();
        }
        let files: Vec<_> = sizes.clone().into_iter().take(MAX_FOLLOWED_FILES).collect();
        let (sender, mut pieces) = mpsc::channel::<LogPiece>(1);
        let print = async {
            while let Some(piece) = pieces.recv().await {
                self.print(id, &files[piece.file].0, &piece.bytes);
            }
        };
        tokio::join!(node.follow(files.clone(), ended, sender), print).0.map(|()| sizes)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    run_client(async {
        let cluster = Cluster::connect(args.config.load()?)?;
        let (failure, mut failed) = watch::channel(None);
        let printer = Arc::new(Printer { args, last: Mutex::default(), failure });
        tokio::select! {
            biased;
            Ok(kind) = failed.wait_for(Option::is_some) => match *kind {
                Some(kind) if kind != io::ErrorKind::BrokenPipe => bail!("cannot write the logs: {kind}"),
                _ => Ok(ExitCode::SUCCESS),
            },
            printed = print_logs(&cluster, &printer) => printed,
        }
    })
}

type Outcome = (ContainerId, Result<BTreeMap<String, u64>, LogError>);

async fn print_logs(cluster: &Cluster, printer: &Arc<Printer>) -> anyhow::Result<ExitCode> {
    let args = &printer.args;
    let mut watcher = Watcher::new(cluster.clone(), args.id.0);
    let (log_token, _) = watch::channel(None);
    let (mut outcomes, mut followers) = (Vec::<Outcome>::new(), JoinSet::new());
    let mut endings = BTreeMap::<ContainerId, CancellationToken>::new();
    let report = loop {
        let application = watcher
            .next(|error| notice(format_args!("waiting for the ResourceManager at {error}")))
            .await?;
        log_token.send_replace(application.log_token);
        let mut wanted: Vec<&ContainerReport> = application
            .containers
            .iter()
            .map(|it| &it.report)
            .filter(|it| args.wants_container(it.id))
            .collect();
        wanted.sort_by_key(|container| container.id);
        for container in wanted {
            let (id, has_ended) = (container.id, container.state == ContainerState::Complete);
            let is_new = !endings.contains_key(&id);
            let ending = endings.entry(id).or_default();
            let node = NodeClient::new(container, log_token.subscribe());
            if is_new && args.follow && !has_ended {
                let (printer, ending) = (printer.clone(), ending.clone());
                followers.spawn(async move { (id, printer.follow(id, &node, ending).await) });
            } else if is_new {
                outcomes.push((id, printer.print_existing(id, &node).await));
            }
            if has_ended {
                ending.cancel();
            }
        }
        let only_one_ended =
            args.names_one_container() && endings.values().any(CancellationToken::is_cancelled);
        if !args.follow || only_one_ended || application.report.state.is_final() {
            break application.report;
        }
    };
    endings.values().for_each(CancellationToken::cancel);
    outcomes.extend(followers.join_all().await);

    let on_nodes = outcomes.iter().filter_map(|(id, sizes)| Some((*id, sizes.as_ref().ok()?)));
    let mut found: BTreeMap<_, _> = on_nodes.map(|(id, sizes)| (id, !sizes.is_empty())).collect();
    if report.log_aggregation != keddah_model::LogAggregationStatus::Disabled {
        let printed = found.keys().copied().collect();
        found.extend(print_aggregated(cluster, printer.clone(), report.user, printed).await?);
    }
    let mut is_whole = true;
    for (id, outcome) in outcomes.iter().filter(|(id, _)| !found.contains_key(id)) {
        if let Err(error) = outcome {
            is_whole &= matches!(error, LogError::NotOnNode(_));
            notice(format_args!("no logs from {id}: {error}"));
        }
    }
    let id = args.id.0;
    ensure!(
        !found.is_empty() || !outcomes.is_empty(),
        "{id} has no such container, or none yet; `keddah app status {id}` lists them"
    );
    ensure!(
        found.is_empty() || found.values().any(|has_file| *has_file),
        "no container has a log file named {}",
        args.file.join(" or ")
    );
    Ok(if is_whole && !found.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the containers that it found, and whether each had a wanted file.
async fn print_aggregated(
    cluster: &Cluster,
    printer: Arc<Printer>,
    owner: String,
    printed: BTreeSet<ContainerId>,
) -> anyhow::Result<BTreeMap<ContainerId, bool>> {
    let (config, user) = (cluster.config.clone(), cluster.user.clone());
    let read = move || {
        let (args, mut found) = (&printer.args, BTreeMap::new());
        let mut visit = |id, name: &str, _: u64, contents: &mut dyn io::Read| {
            if printed.contains(&id) || !args.wants_container(id) {
                return io::Result::Ok(());
            }
            *found.entry(id).or_default() |= args.wants_file(name);
            let (mut buffer, mut tail) = (vec![0; 64 << 10], Vec::new());
            while args.wants_file(name)
                && let length @ 1.. = contents.read(&mut buffer)?
            {
                match args.tail {
                    None => printer.print(id, name, &buffer[..length]),
                    Some(count) => {
                        tail.extend_from_slice(&buffer[..length]);
                        tail.drain(..tail.len() - last_lines(&tail, count).len());
                    }
                }
            }
            printer.print(id, name, &tail);
            Ok(())
        };
        keddah_storage::logs::read_application(&config, &user, &owner, args.id.0, &mut visit)?;
        Ok(found)
    };
    tokio::task::spawn_blocking(read).await?
}
