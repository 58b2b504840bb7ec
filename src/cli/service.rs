//! What both daemons need from their surroundings: logging, signals and systemd.

use std::fmt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber, error, info, warn};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, reload};

use super::options::ConfigOptions;
use keddah_config::Config;
use keddah_config::keys::node::LOG_LEVEL;

pub trait Daemon {
    /// Applies all of `config` that can change while running, or fails and changes nothing.
    async fn reload(&self, config: &Config) -> Result<()>;

    /// Resolves if the daemon ends by itself.
    async fn ended(&self) -> Result<()> {
        std::future::pending().await
    }

    /// Returns only if the daemon is not stuck, which feeds systemd's watchdog.
    async fn prove_alive(&self) {}

    async fn stop(self);
}

/// Runs a daemon until SIGTERM or SIGINT. SIGHUP reloads its configuration.
pub fn run_daemon<D: Daemon>(
    options: &ConfigOptions,
    start: impl AsyncFnOnce(&Config) -> Result<D>,
) -> Result<ExitCode> {
    let started_with = options.load()?;
    let log = Log::start(started_with.get(&LOG_LEVEL)?);
    block_on(async {
        let (mut stop, mut hangup) = (StopSignals::listen()?, signal(SignalKind::hangup())?);
        let daemon = tokio::select! {
            daemon = start(&started_with) => daemon?,
            () = stop.received() => return Ok(ExitCode::SUCCESS),
        };
        notify(NotifyState::Ready);
        let mut watchdog = tokio::time::interval(
            sd_notify::watchdog_enabled().map_or(Duration::from_secs(3600), |limit| limit / 3),
        );
        let outcome = loop {
            tokio::select! {
                () = stop.received() => break Ok(()),
                outcome = daemon.ended() => break outcome,
                _ = hangup.recv() => match reload(&daemon, options, &started_with, &log).await {
                    Ok(()) => info!("reloaded the configuration"),
                    Err(cause) => error!("keeping the old configuration: {cause:#}"),
                },
                _ = watchdog.tick() => {
                    daemon.prove_alive().await;
                    notify(NotifyState::Watchdog);
                }
            }
        };
        notify(NotifyState::Stopping);
        daemon.stop().await;
        outcome.map(|()| ExitCode::SUCCESS)
    })
}

async fn reload(
    daemon: &impl Daemon,
    options: &ConfigOptions,
    started_with: &Config,
    log: &Log,
) -> Result<()> {
    let config = options.load()?;
    config.validate()?;
    daemon.reload(&config).await?;
    log.level.reload(config.get(&LOG_LEVEL)?)?;
    let pending = started_with.changes_needing_restart(&config);
    if !pending.is_empty() {
        warn!("these keys changed, but need a restart to take effect: {}", pending.join(", "));
    }
    Ok(())
}

/// Runs `work` on a new runtime, without waiting at the end for threads stuck on a bad disk.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    raise_open_files_limit();
    let workers = std::thread::available_parallelism().map_or(2, |cpus| cpus.get().min(8));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Each container and each peer holds a descriptor, and the usual soft limit is 1024.
fn raise_open_files_limit() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

fn notify(state: NotifyState) {
    if let Err(cause) = sd_notify::notify(&[state]) {
        warn!("cannot notify systemd: {cause}");
    }
}

pub struct Log {
    level: reload::Handle<LevelFilter, Registry>,
}

impl Log {
    /// Logs to standard error.
    pub fn start(level: LevelFilter) -> Self {
        let (filter, level) = reload::Layer::new(level);
        let format = Lines { to_journal: stderr_is_journal() };
        let lines = tracing_subscriber::fmt::layer()
            .event_format(format)
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let _ = tracing_subscriber::registry().with(filter).with(lines).try_init();
        Self { level }
    }
}

fn stderr_is_journal() -> bool {
    let stream = rustix::fs::fstat(std::io::stderr())
        .map(|status| format!("{}:{}", status.st_dev, status.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// One line per event, so that a job's text cannot pose as an entry of its own.
struct Lines {
    to_journal: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Lines
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut line: Writer,
        event: &Event,
    ) -> fmt::Result {
        let level = *event.metadata().level();
        if self.to_journal {
            let priority = match level {
                Level::ERROR => 3,
                Level::WARN => 4,
                Level::INFO => 6,
                _ => 7,
            };
            write!(line, "<{priority}>")?;
        } else {
            write!(line, "{:.3} {level:5} ", jiff::Timestamp::now())?;
        }
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        writeln!(line, "{}", text.replace(char::is_control, " "))
    }
}
