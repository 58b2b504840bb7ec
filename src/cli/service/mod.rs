//! What both daemons need from their surroundings: logging, signals and systemd.

use std::fmt;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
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

/// EX_SOFTWARE.
const DEFECT: i32 = 70;
/// For the main thread to take notice of a stop signal.
const NOTICE_TIME: Duration = Duration::from_secs(5);
const CONFIGURATION_TIME: Duration = Duration::from_secs(30);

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
    end_at_any_panic();
    let mut stop = watch_for_stop()?;
    block_on(async {
        let mut hangup = signal(SignalKind::hangup())?;
        let daemon = tokio::select! {
            daemon = start(&started_with) => daemon?,
            _ = &mut stop => return Ok(ExitCode::SUCCESS),
        };
        notify(NotifyState::Ready);
        let reloads = async {
            while hangup.recv().await.is_some() {
                match reload(&daemon, options, &started_with, &log).await {
                    Ok(()) => info!("reloaded the configuration"),
                    Err(cause) => error!("keeping the old configuration: {cause:#}"),
                }
            }
        };
        let outcome = tokio::select! {
            _ = &mut stop => Ok(()),
            outcome = daemon.ended() => outcome,
            _ = async { tokio::join!(reloads, feed_watchdog(&daemon)) } => Ok(()),
        };
        drop(stop);
        notify(NotifyState::Stopping);
        daemon.stop().await;
        outcome.map(|()| ExitCode::SUCCESS)
    })
}

/// What a panic leaves in memory cannot be trusted, and the next start recovers from what is stored.
pub fn end_at_any_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        error!("ending because of a defect: thread {} {panic}", thread.name().unwrap_or("unnamed"));
        std::process::exit(DEFECT);
    }));
}

/// Resolves at a stop signal. The signal has a thread of its own, which ends the process unless
/// what it sends is soon dropped, since the main thread may be stuck on a lock or a disk.
fn watch_for_stop() -> Result<oneshot::Receiver<mpsc::Sender<()>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = runtime.block_on(async { StopSignals::listen() })?;
    let (tell, told) = oneshot::channel();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(signals.received());
        let (receipt, noticed) = mpsc::channel();
        drop(tell.send(receipt));
        if noticed.recv_timeout(NOTICE_TIME) == Err(mpsc::RecvTimeoutError::Timeout) {
            error!("ending without an orderly stop: the main thread is stuck");
            std::process::exit(DEFECT);
        }
    })?;
    Ok(told)
}

async fn feed_watchdog(daemon: &impl Daemon) {
    let pause = sd_notify::watchdog_enabled().map_or(Duration::from_secs(3600), |limit| limit / 3);
    loop {
        daemon.prove_alive().await;
        notify(NotifyState::Watchdog);
        tokio::time::sleep(pause).await;
    }
}

async fn reload(
    daemon: &impl Daemon,
    options: &ConfigOptions,
    started_with: &Config,
    log: &Log,
) -> Result<()> {
    let options = options.clone();
    let loaded = tokio::task::spawn_blocking(move || options.load());
    let loaded = tokio::time::timeout(CONFIGURATION_TIME, loaded).await;
    let config = loaded.context("its files could not be read in time")???;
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

#[cfg(test)]
mod tests;
