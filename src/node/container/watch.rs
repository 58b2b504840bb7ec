//! The driver's talk with a container's monitor, across restarts of either side.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use keddah_executor_protocol::{
    Cause, Control, End, ExitRecord, JobSignal, MAX_FRAME_BYTES, Reply, Request, Usage,
};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::diagnosis::{diagnose, error_tails, may_be_misplaced, usage_of};
use super::driver::{Command, Driver};
use super::life::{Event, Phase, Verdict};
use crate::cache::hidden_staging_advice;
use crate::executor::{Connection, name};
use crate::web::Sample;
use keddah_model::{ExitCode, SignalCommand, now_millis};

const FIRST_SAMPLE: Duration = Duration::from_millis(250);
/// An idle container is sampled this many times less often than a busy one.
const IDLE_SLOWDOWN: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Driver {
    /// Returns once the phase is neither `Launching` nor `Running`.
    pub(super) async fn launch_and_watch(&mut self) {
        let mut pause = Duration::from_millis(5);
        while let Err(error) = self.talk().await {
            if pause * 2 >= LONGEST_PAUSE && pause < LONGEST_PAUSE {
                warn!("{}: {error:#}; still trying", self.id());
            }
            debug!("{}: {error:#}", self.id());
            self.unless_stopped(sleep(pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn launch_request(&mut self) -> Result<(Request, String)> {
        let (launch, script) = self.prepare_launch()?;
        self.node.executor.facts.abilities.check_launch(&launch)?;
        let request = Request::Launch(Box::new(launch));
        let frames =
            [serde_json::to_vec(&request)?.len(), script.len(), self.context.credentials.len()];
        ensure!(
            frames.iter().all(|bytes| *bytes <= MAX_FRAME_BYTES),
            "its launch context is over the limit of {MAX_FRAME_BYTES} bytes"
        );
        Ok((request, script))
    }

    async fn talk(&mut self) -> Result<()> {
        let asked_at = Instant::now();
        let launching =
            self.record.life.phase == Phase::Launching && self.record.life.stop.is_none();
        let mut connection = match launching.then(|| self.launch_request()) {
            None => self.node.executor.open(&Request::Attach(name(self.id())?)).await?,
            Some(Err(error)) => {
                self.fail_launch(format!("{error:#}")).await;
                return Ok(());
            }
            Some(Ok((request, script))) => {
                let mut connection = self.node.executor.open(&request).await?;
                connection.send_bytes(script.as_bytes()).await?;
                connection.send_bytes(&self.context.credentials).await?;
                connection
            }
        };
        match connection.receive().await? {
            Reply::Started => {
                if self.record.life.phase == Phase::Launching {
                    info!(
                        "{} started for {} with {}",
                        self.id(),
                        self.record.token.user,
                        self.record.token.resource
                    );
                    self.node.metrics.launched(asked_at.elapsed());
                    self.advance(Event::Started);
                }
                let record = self.follow(&mut connection).await?;
                self.conclude(&record).await;
                self.monitor = self.record.is_done().then_some(connection);
            }
            Reply::Exited(record) => self.conclude(&record).await,
            Reply::Unknown => self.advance(Event::NeverLaunched),
            Reply::Refused(why) if launching => self.fail_launch(why).await,
            other => bail!("the executor answered {other:?}"),
        }
        Ok(())
    }

    async fn follow(&mut self, monitor: &mut Connection) -> Result<ExitRecord> {
        // What was asked while nobody was listening. A monitor that has gone says so on the next read.
        let mut controls: Vec<Control> =
            (self.record.token.version > 0).then(|| self.resize()).into_iter().collect();
        controls.extend(self.record.life.stop.is_some().then_some(Control::Stop));
        let (mut interval, mut last_cpu) =
            (FIRST_SAMPLE.min(self.node.settings().sample_interval), None);
        let mut next_sample = Instant::now() + interval;
        loop {
            for control in controls.drain(..) {
                let _ = monitor.control(&control).await;
            }
            tokio::select! {
                reply = monitor.receive() => match reply? {
                    Reply::Exited(record) => return Ok(*record),
                    Reply::Usage(usage) => {
                        let busy = last_cpu.replace(usage.cpu_micros) != Some(usage.cpu_micros) || usage.cpu_micros.is_none();
                        let usual = self.node.settings().sample_interval;
                        interval = if busy { usual.min(interval * 3 / 2) } else { (usual * IDLE_SLOWDOWN).min(interval * 2) };
                        next_sample = Instant::now() + interval;
                        self.note_usage(&usage);
                    }
                    Reply::Refused(why) => {
                        let text = format!("The container could not be resized to {}: {why}", self.record.token.resource);
                        self.advance(Event::StopAsked(Verdict::new(ExitCode::EXCEEDED_PMEM, text)));
                        controls.push(Control::Stop);
                    }
                    _ => {}
                },
                Some(command) = self.commands.recv() => {
                    self.note(&command);
                    controls.push(match command {
                        Command::Stop(_) => Control::Stop,
                        Command::Resize(_) => self.resize(),
                        Command::Signal(SignalCommand::ThreadDump) => Control::Signal(JobSignal::Quit),
                        Command::Signal(SignalCommand::GracefulShutdown) => Control::Signal(JobSignal::Terminate),
                        Command::Signal(SignalCommand::ForcefulShutdown) => Control::Signal(JobSignal::Kill),
                    });
                }
                () = sleep_until(next_sample) => {
                    next_sample = Instant::now() + interval * IDLE_SLOWDOWN;
                    controls.push(Control::Measure);
                }
            }
        }
    }

    fn resize(&self) -> Control {
        Control::Resize(self.node.settings().limits_for(&self.record.token.resource))
    }

    fn note_usage(&mut self, usage: &Usage) {
        self.record.life.usage = usage_of(usage, None);
        let cpu_seconds = self.record.life.usage.cpu_seconds.unwrap_or_default();
        let sample = Sample { at: now_millis(), memory_bytes: usage.memory_bytes, cpu_seconds };
        self.node.add_sample(self.id(), sample, &self.record.life.usage);
    }

    async fn fail_launch(&mut self, why: String) {
        self.conclude(&End::SetupFailed(why).into()).await;
    }

    async fn conclude(&mut self, record: &ExitRecord) {
        let mut verdict = diagnose(self.id(), record, self.record.life.stop.as_ref());
        if let End::SetupFailed(_) = record.end {
            debug!("{}: its launch failed: {:?}", self.id(), record.failure);
            if !may_be_misplaced(record) {
                return self.advance(Event::Failed(verdict));
            }
            let health = &self.node.health;
            health.check_disks(&self.node).await;
            let good = health.good_local_dirs();
            let misplaced = self.disks.iter().any(|disk| !good.contains(disk))
                || self.record.site.as_ref().is_some_and(|site| !health.is_good(site));
            return self.advance(if misplaced { Event::Misplaced } else { Event::Failed(verdict) });
        }
        if let Some(Cause::Memory { used, .. } | Cause::MemoryAndSwap { used, .. }) = record.cause {
            self.note_usage(&Usage { memory_bytes: used, ..record.usage.clone() });
        }
        if verdict.code != ExitCode::SUCCESS && record.cause.is_none() {
            verdict.diagnostics += &self.explain_failure().await;
        }
        self.advance(Event::Exited(verdict, usage_of(&record.usage, record.cause)));
    }

    async fn explain_failure(&self) -> String {
        let is_hidden = |path: &std::path::Path| self.node.hides_from_containers(path);
        let advice = hidden_staging_advice(&self.context.resources, is_hidden)
            .map(|advice| format!("\n{advice}"));
        let (log_dir, bytes) =
            (self.record.log_dir().unwrap_or_default(), self.node.settings().stderr_tail_bytes);
        // A hung disk must not hold back the exit code.
        let tails = tokio::time::timeout(
            Duration::from_secs(5),
            tokio::task::spawn_blocking(move || error_tails(&log_dir, bytes)),
        );
        let tails = tails.await.ok().and_then(|joined| joined.ok()?.ok());
        advice.unwrap_or_default() + &tails.unwrap_or_default()
    }
}
