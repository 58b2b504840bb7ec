//! The container state machine. The phase says which step is due, so recovery only has to resume it.

use serde::{Deserialize, Serialize};

use keddah_model::{ContainerUsage, ExitCode, Millis, RetryContext, RetryPolicy};

/// Bounds the stored state of a container that may be retried without end.
const FAILURES_REMEMBERED: usize = 10_000;

const UNCONFIRMED: &str = "The node's executor or one of its disks does not answer. The container \
    will not be started, and whatever is left of it is ended as soon as they do.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Localizing,
    /// The executor may or may not have started it.
    Launching,
    Running,
    AwaitingRetry {
        until: Millis,
    },
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub code: ExitCode,
    pub diagnostics: String,
}

impl Verdict {
    pub fn new(code: ExitCode, diagnostics: impl Into<String>) -> Self {
        Self { code, diagnostics: diagnostics.into() }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    Localized,
    Started,
    /// The job ran. `usage` is that of this run.
    Exited(Verdict, ContainerUsage),
    /// The job did not run, and trying again would not help.
    Failed(Verdict),
    /// The job did not run because its disk had failed, and another can take it.
    Misplaced,
    RetryDue,
    /// The verdict that the container gets if this is what ends it.
    StopAsked(Verdict),
    /// The executor has not said in time what came of the stop.
    StopOverdue,
    /// The executor confirms that it never launched the container.
    NeverLaunched,
    HostRestarted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Life {
    pub phase: Phase,
    pub stop: Option<Verdict>,
    /// Of the latest run; final once the phase is `Done`.
    pub verdict: Option<Verdict>,
    pub usage: ContainerUsage,
    retry: RetryContext,
    failures: Vec<Millis>,
    pub accepted_at: Millis,
    pub started_at: Option<Millis>,
    pub finished_at: Option<Millis>,
}

impl Life {
    pub fn new(retry: RetryContext, now: Millis) -> Self {
        Self {
            phase: Phase::Localizing,
            stop: None,
            verdict: None,
            usage: ContainerUsage::default(),
            retry,
            failures: Vec::new(),
            accepted_at: now,
            started_at: None,
            finished_at: None,
        }
    }

    /// Events that make no sense in the current phase change nothing.
    pub fn handle(&mut self, event: Event, now: Millis) {
        use Phase::*;
        match (self.phase, event) {
            (Done, _) => {}
            (Localizing, Event::Localized) => self.phase = Launching,
            (Launching | Running, Event::Started) => {
                self.phase = Running;
                self.started_at.get_or_insert(now);
            }
            (Launching | Running, Event::Exited(verdict, usage)) => {
                self.usage = usage;
                if self.stop.is_none() && self.may_retry(verdict.code, now) {
                    self.verdict = Some(verdict);
                    self.phase =
                        AwaitingRetry { until: now.saturating_add(self.retry.interval_ms) };
                } else {
                    self.finish(verdict, now);
                }
            }
            (_, Event::Failed(verdict)) => self.finish(verdict, now),
            (Launching, Event::Misplaced) if self.stop.is_none() => {
                self.phase = AwaitingRetry { until: now }
            }
            (AwaitingRetry { .. }, Event::RetryDue) => self.phase = Localizing,
            (Launching | Running, Event::StopAsked(reason)) => _ = self.stop.get_or_insert(reason),
            (_, Event::StopAsked(reason)) => self.stop_unlaunched(reason, now),
            (Launching, Event::NeverLaunched | Event::Misplaced) => {
                if let Some(reason) = self.stop.clone() {
                    self.stop_unlaunched(reason, now);
                }
            }
            (Launching | Running, Event::StopOverdue) => {
                if let Some(Verdict { code, diagnostics }) = self.stop.clone() {
                    self.finish(Verdict::new(code, format!("{diagnostics}\n{UNCONFIRMED}")), now);
                }
            }
            (Running, Event::NeverLaunched) => {
                self.finish(lost("the executor has no record of it"), now)
            }
            // After a power cut the executor may have lost its note of a launch, so never launch again.
            (Launching | Running, Event::HostRestarted) => self.phase = Running,
            (_, Event::HostRestarted) => self.finish(lost("the host restarted"), now),
            _ => {}
        }
    }

    pub fn has_retries(&self) -> bool {
        self.retry.policy != RetryPolicy::Never
    }

    fn stop_unlaunched(&mut self, reason: Verdict, now: Millis) {
        let diagnostics =
            format!("{}\nContainer is killed before being launched.", reason.diagnostics);
        self.finish(Verdict::new(reason.code, diagnostics), now);
    }

    fn finish(&mut self, verdict: Verdict, now: Millis) {
        (self.phase, self.verdict, self.finished_at) = (Phase::Done, Some(verdict), Some(now));
    }

    fn may_retry(&mut self, code: ExitCode, now: Millis) -> bool {
        // As in Hadoop, success, kills by the node, SIGKILL and SIGTERM are final.
        let eligible = code.0 > 0 && ![137, 143].contains(&code.0);
        let wanted = match &self.retry.policy {
            RetryPolicy::Never => false,
            RetryPolicy::AllErrors => true,
            RetryPolicy::Codes(codes) => codes.contains(&code.0),
        };
        if !(eligible && wanted) {
            return false;
        }
        let Some(allowed) = self.retry.max_retries else { return true };
        self.failures
            .retain(|at| self.retry.validity_ms.is_none_or(|validity| now - at <= validity));
        self.failures.push(now);
        self.failures.len() <= FAILURES_REMEMBERED.min(allowed as usize)
    }
}

pub fn lost(why: &str) -> Verdict {
    let text = format!(
        "Container exited with a non-zero exit code 154. It was lost, and how it ended is not known: {why}."
    );
    Verdict::new(ExitCode::LOST, text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn exited(code: i32) -> Event {
        Event::Exited(Verdict::new(ExitCode(code), ""), ContainerUsage::default())
    }

    fn stop() -> Event {
        Event::StopAsked(Verdict::new(ExitCode::KILLED_BY_AM, "asked"))
    }

    fn after(retry: RetryContext, events: impl IntoIterator<Item = (Millis, Event)>) -> Life {
        let mut life = Life::new(retry, 0);
        events.into_iter().for_each(|(now, event)| life.handle(event, now));
        life
    }

    fn runs(at: Millis, code: i32) -> [(Millis, Event); 4] {
        [Event::RetryDue, Event::Localized, Event::Started, exited(code)].map(|event| (at, event))
    }

    #[test]
    fn a_stop_before_the_launch_ends_it_with_the_stops_code() {
        let life = after(RetryContext::default(), [(1, stop())]);
        assert_eq!(
            life.verdict,
            Some(Verdict::new(
                ExitCode::KILLED_BY_AM,
                "asked\nContainer is killed before being launched."
            ))
        );
    }

    #[test]
    fn a_stop_during_the_launch_waits_for_the_executors_word() {
        let mut life = after(RetryContext::default(), [(1, Event::Localized), (2, stop())]);
        assert_eq!(life.phase, Phase::Launching);
        life.handle(Event::NeverLaunched, 3);
        assert_eq!(life.verdict.unwrap().code, ExitCode::KILLED_BY_AM);
    }

    #[test]
    fn retries_follow_the_policy_and_its_window() {
        let retry = RetryContext {
            policy: RetryPolicy::Codes(vec![7, 137]),
            max_retries: Some(1),
            interval_ms: 5,
            validity_ms: Some(100),
        };
        assert_eq!(after(retry.clone(), runs(10, 7)).phase, Phase::AwaitingRetry { until: 15 });
        assert_eq!(after(retry.clone(), runs(10, 8)).phase, Phase::Done);
        assert_eq!(after(retry.clone(), runs(10, 137)).phase, Phase::Done);
        assert_eq!(after(retry.clone(), [runs(10, 7), runs(50, 7)].concat()).phase, Phase::Done);
        assert_eq!(
            after(retry, [runs(10, 7), runs(500, 7)].concat()).phase,
            Phase::AwaitingRetry { until: 505 }
        );
    }

    fn any_event() -> impl Strategy<Value = Event> {
        let failed = Event::Failed(Verdict::new(ExitCode::LAUNCH_FAILED, ""));
        use Event::*;
        prop::sample::select(vec![
            Localized,
            Started,
            exited(0),
            exited(1),
            failed,
            Misplaced,
            RetryDue,
            stop(),
            StopOverdue,
            NeverLaunched,
            HostRestarted,
        ])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn an_end_is_final_and_nothing_launches_after_a_stop_or_a_reboot(events in prop::collection::vec(any_event(), 0..12)) {
            let mut life = Life::new(RetryContext { policy: RetryPolicy::AllErrors, ..RetryContext::default() }, 0);
            let mut stopped = false;
            for event in events {
                let before = life.clone();
                stopped |= matches!(event, Event::StopAsked(_));
                let rebooted = matches!(event, Event::HostRestarted);
                life.handle(event, 1);
                prop_assert!(before.phase != Phase::Done || life == before);
                prop_assert!(life.phase != Phase::Done || life.verdict.is_some());
                let could_launch = life.phase != Phase::Done && life.phase != Phase::Running && life.stop.is_none();
                prop_assert!(!(could_launch && (stopped || rebooted)));
            }
        }
    }
}
