//! The built-in AM's decisions: which task runs in which container, and when to try again.

use std::collections::{BTreeMap, BTreeSet};

use super::Job;
use super::shell::NO_SUCH_COMMAND;
use keddah_model::*;

/// So that a node that loses every container cannot keep a job going for ever.
const MAX_UNCOUNTED_TRIES: u32 = 100;
const MAX_CAUSE_CHARACTERS: usize = 2000;

#[derive(Clone, Copy, Default)]
struct Tries {
    counted: u32,
    uncounted: u32,
}

pub struct Tasks {
    job: Job,
    tries: Vec<Tries>,
    /// A try's request id is its task's index plus the task count times the tries before it.
    wanted: BTreeSet<i64>,
    unsent: Vec<i64>,
    releases: Vec<ContainerId>,
    running: BTreeMap<ContainerId, (u32, ContainerReport)>,
    pub finished: Vec<ContainerReport>,
    failures: Vec<String>,
    cannot_start: bool,
}

impl Tasks {
    pub fn new(job: Job) -> Self {
        let requests = 0..i64::from(job.count);
        Self {
            tries: vec![Tries::default(); job.count as usize],
            wanted: requests.clone().collect(),
            unsent: requests.collect(),
            releases: Vec::new(),
            running: BTreeMap::new(),
            finished: Vec::new(),
            failures: Vec::new(),
            cannot_start: false,
            job,
        }
    }

    /// What has changed since the last request.
    pub fn take_request(&mut self, response_id: i32) -> AllocateRequest {
        let ask = |allocation_request_id| ResourceRequest {
            allocation_request_id,
            ..ResourceRequest::anywhere(self.job.resource.clone(), 1)
        };
        AllocateRequest {
            asks: self.unsent.drain(..).map(ask).collect(),
            releases: std::mem::take(&mut self.releases),
            response_id,
            progress: 1.0 - (self.wanted.len() + self.running.len()) as f32 / self.job.count as f32,
            ..AllocateRequest::default()
        }
    }

    pub fn has_news(&self) -> bool {
        !self.unsent.is_empty() || !self.releases.is_empty()
    }

    /// After the ResourceManager has forgotten the requests, among them those of `lost`.
    pub fn ask_again(&mut self, lost: AllocateRequest) {
        self.unsent = self.wanted.iter().copied().collect();
        self.releases.extend(lost.releases);
    }

    /// What to start in `container`, unless it is one too many.
    pub fn on_allocated(&mut self, container: &Container, now: Millis) -> Option<LaunchContext> {
        if self.running.contains_key(&container.id) {
            return None;
        }
        if !self.wanted.remove(&container.allocation_request_id) {
            self.releases.push(container.id);
            return None;
        }
        let index = (container.allocation_request_id % i64::from(self.job.count)) as u32;
        let report = ContainerReport {
            id: container.id,
            resource: container.resource.clone(),
            node: container.node.clone(),
            priority: container.priority,
            created_at: now,
            finished_at: 0,
            diagnostics: String::new(),
            log_url: String::new(),
            exit_code: ExitCode::INVALID,
            state: ContainerState::Running,
            node_http_url: format!("http://{}", container.node_http_address),
        };
        self.running.insert(container.id, (index, report));
        let mut context = self.job.task.clone();
        let place = [("KEDDAH_TASK_INDEX", index), ("KEDDAH_TASK_COUNT", self.job.count)];
        context
            .environment
            .extend(place.map(|(name, number)| (name.to_owned(), number.to_string())));
        Some(context)
    }

    /// The node refused the container, or could not be reached.
    pub fn on_not_started(&mut self, container: ContainerId, reason: &str, now: Millis) {
        if self.running.contains_key(&container) {
            self.releases.push(container);
            self.on_completed(container, ExitCode::LAUNCH_FAILED, reason, now);
        }
    }

    pub fn on_completed(
        &mut self,
        id: ContainerId,
        exit_code: ExitCode,
        diagnostics: &str,
        now: Millis,
    ) {
        let Some((index, report)) = self.running.remove(&id) else { return };
        let (state, diagnostics) = (ContainerState::Complete, diagnostics.trim().to_owned());
        let report = ContainerReport { state, exit_code, diagnostics, finished_at: now, ..report };
        if exit_code != ExitCode::SUCCESS && !self.try_again(index, exit_code) {
            self.cannot_start |= lacks_command(&report)
                || [ExitCode::INVALID, ExitCode::LAUNCH_FAILED].contains(&exit_code);
            self.failures.push(format!("task {index} ({id}) {}", self.describe(&report)));
        }
        self.finished.push(report);
    }

    fn try_again(&mut self, index: u32, exit_code: ExitCode) -> bool {
        let tries = &mut self.tries[index as usize];
        // A node that shuts down stops its containers with this code.
        let is_innocent =
            exit_code.is_cluster_fault() || exit_code == ExitCode::KILLED_AFTER_APPLICATION;
        if self.job.retries > 0 && is_innocent && tries.uncounted < MAX_UNCOUNTED_TRIES {
            tries.uncounted += 1;
        } else if tries.counted < self.job.retries {
            tries.counted += 1;
        } else {
            return false;
        }
        let earlier = i64::from(tries.counted) + i64::from(tries.uncounted);
        let request = i64::from(index) + i64::from(self.job.count) * earlier;
        self.wanted.insert(request);
        self.unsent.push(request);
        true
    }

    fn describe(&self, report: &ContainerReport) -> String {
        let meaning = report.exit_code.meaning();
        match report.exit_code {
            _ if lacks_command(report) => format!(
                "could not start: the command {:?} was not found on {}, or is not executable. To run a \
                 file of your own, ship it with --file and name it as ./NAME",
                self.job.program_name, report.node.host
            ),
            // The task's own stderr has said why.
            ExitCode(1..=128) => meaning,
            ExitCode(129..) => {
                format!("{meaning}: {}", report.diagnostics.lines().next().unwrap_or_default())
            }
            _ => format!("{meaning}: {}", shorten(&report.diagnostics, MAX_CAUSE_CHARACTERS)),
        }
    }

    /// A failed task leaves the others running, unless it could not even start.
    pub fn outcome(&self) -> Option<(FinalStatus, String)> {
        let is_over = self.cannot_start || self.wanted.is_empty() && self.running.is_empty();
        is_over.then(|| match self.failures.as_slice() {
            [] => (FinalStatus::Succeeded, String::new()),
            [first, _, ..] if !self.cannot_start => (
                FinalStatus::Failed,
                format!(
                    "{} of {} tasks failed; first, {first}",
                    self.failures.len(),
                    self.job.count
                ),
            ),
            [first, ..] => (FinalStatus::Failed, first.clone()),
        })
    }
}

fn lacks_command(report: &ContainerReport) -> bool {
    report.exit_code == ExitCode(127) && report.diagnostics.contains(NO_SUCH_COMMAND)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(count: u32, retries: u32) -> Tasks {
        Tasks::new(Job {
            task: LaunchContext::default(),
            program_name: "true".to_owned(),
            count,
            resource: Resource::new(64, 1),
            retries,
            scheduler_addresses: Vec::new(),
        })
    }

    fn container(sequence: i64, allocation_request_id: i64) -> Container {
        Container {
            id: ContainerId::new("appattempt_1_0001_000001".parse().unwrap(), 0, sequence),
            node: "node:1".parse().unwrap(),
            node_http_address: "node:2".to_owned(),
            resource: Resource::new(64, 1),
            priority: 0,
            token: None,
            execution_type: ExecutionType::Guaranteed,
            allocation_request_id,
            version: 0,
        }
    }

    /// Runs the one task that is asked for, and returns its index.
    fn run_next(tasks: &mut Tasks, exit_code: ExitCode) -> String {
        let [ask] = tasks.take_request(0).asks.try_into().unwrap();
        let container = container(2 + tasks.finished.len() as i64, ask.allocation_request_id);
        let mut context = tasks.on_allocated(&container, 0).unwrap();
        tasks.on_completed(container.id, exit_code, "", 1);
        context.environment.remove("KEDDAH_TASK_INDEX").unwrap()
    }

    #[test]
    fn preemption_and_lost_nodes_use_up_no_retry() {
        let mut tasks = tasks(1, 1);
        for exit_code in [ExitCode::PREEMPTED, ExitCode(3), ExitCode::ABORTED, ExitCode::PREEMPTED]
        {
            assert_eq!(run_next(&mut tasks, exit_code), "0");
            assert_eq!(tasks.outcome(), None);
        }
        run_next(&mut tasks, ExitCode(4));
        let message = "task 0 (container_1_0001_01_000006) exited with code 4";
        assert_eq!(tasks.outcome(), Some((FinalStatus::Failed, message.to_owned())));
    }

    #[test]
    fn nothing_is_retried_unless_asked() {
        let mut tasks = tasks(1, 0);
        run_next(&mut tasks, ExitCode::PREEMPTED);
        assert_eq!(tasks.outcome().unwrap().0, FinalStatus::Failed);
    }

    #[test]
    fn a_resync_asks_only_for_what_is_missing_and_a_surplus_is_released() {
        let mut tasks = tasks(2, 0);
        let lost = tasks.take_request(0);
        tasks.on_allocated(&container(2, 0), 0).unwrap();
        tasks.ask_again(lost);
        assert_eq!(tasks.on_allocated(&container(3, 0), 0), None);
        let request = tasks.take_request(0);
        assert_eq!(
            request.asks.iter().map(|ask| ask.allocation_request_id).collect::<Vec<_>>(),
            [1]
        );
        assert_eq!(request.releases, [container(3, 0).id]);
    }
}
