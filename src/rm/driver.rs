//! Runs the pure core against the clock, the disk and the network.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::cluster::{Cluster, Launch, Topic};
use super::journal::{Journal, Progress};
use keddah_model::{Millis, now_millis};
use keddah_wire::{Channel, ContainerManagementClient, ErrorClass, LONG_POLL, Login, RpcResult};

/// How long a node may be unreachable or not ready before a master's launch has failed.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(30);
/// The longest sleep, so that a step of the wall clock is noticed.
const LONGEST_SLEEP: Millis = 10_000;
/// Why an application waits changes without news of its own.
const REASON_REFRESH: Duration = Duration::from_secs(1);

struct State {
    cluster: Cluster,
    journal: Option<Journal>,
    /// Dropping a sender wakes those who wait.
    waiters: HashMap<Topic, watch::Sender<()>>,
    /// When the timekeeper will next wake by itself.
    alarm_at: Millis,
}

pub struct Driver {
    state: Mutex<State>,
    progress: Option<watch::Receiver<Progress>>,
    alarm: Notify,
    shutdown: CancellationToken,
}

impl Driver {
    pub fn new(
        cluster: Cluster,
        journal: Option<Journal>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let progress = journal.as_ref().map(|journal| journal.progress.clone());
        let state = State { cluster, journal, waiters: HashMap::new(), alarm_at: Millis::MAX };
        Arc::new(Self { state: Mutex::new(state), progress, alarm: Notify::new(), shutdown })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For what needs neither the present time nor to be stored first.
    pub fn peek<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&self.lock().cluster)
    }

    /// Returns the reply, and how far the journal must get before it may leave.
    pub fn step<T>(self: &Arc<Self>, call: impl FnOnce(&mut Cluster) -> T) -> (T, u64) {
        let mut state = self.lock();
        let (reply, effects) = state.cluster.step(now_millis(), call);
        let mark = state.journal.as_mut().map_or(0, |journal| journal.append(effects.writes));
        for topic in &effects.news {
            state.waiters.remove(topic);
        }
        if let Some(deadline) =
            state.cluster.next_deadline().filter(|deadline| *deadline < state.alarm_at)
        {
            state.alarm_at = deadline;
            self.alarm.notify_one();
        }
        drop(state);
        for launch in effects.launches {
            tokio::spawn(
                self.shutdown.clone().run_until_cancelled_owned(self.clone().launch(launch, mark)),
            );
        }
        (reply, mark)
    }

    /// Makes a call, and answers once all that the answer rests on would survive a crash.
    pub async fn call<T>(
        self: &Arc<Self>,
        call: impl FnOnce(&mut Cluster) -> RpcResult<T>,
    ) -> RpcResult<T> {
        let (reply, mark) = self.step(call);
        self.stored(mark).await.and(reply)
    }

    /// Like [`Self::call`], but it still answers while the disk is failing.
    pub async fn read<T>(self: &Arc<Self>, look: impl FnOnce(&Cluster) -> T) -> T {
        let (reply, mark) = self.step(|cluster| look(cluster));
        self.stored(mark).await.ok();
        reply
    }

    async fn stored(&self, mark: u64) -> RpcResult<()> {
        let Some(mut progress) = self.progress.clone() else { return Ok(()) };
        let settled = progress
            .wait_for(|progress| progress.stored >= mark || progress.failure.is_some())
            .await;
        match settled.as_deref() {
            Ok(Progress { stored, .. }) if *stored >= mark && !self.shutdown.is_cancelled() => {
                Ok(())
            }
            Ok(Progress { failure: Some(failure), .. }) => {
                Err(ErrorClass::Retriable.with(format!("the ResourceManager {failure}")))
            }
            _ => Err(ErrorClass::Retriable.with("the ResourceManager is stopping")),
        }
    }

    /// A long poll. False if `is_ready` did not come to hold in time.
    pub async fn wait(&self, topic: Topic, is_ready: impl Fn(&Cluster) -> bool) -> bool {
        let deadline = Instant::now() + LONG_POLL;
        let refresh =
            if matches!(topic, Topic::Application(_)) { REASON_REFRESH } else { LONG_POLL };
        loop {
            let mut news = {
                let mut state = self.lock();
                if is_ready(&state.cluster) {
                    return true;
                }
                state.waiters.entry(topic.clone()).or_default().subscribe()
            };
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::timeout_at(deadline.min(Instant::now() + refresh), news.changed())
                .await
                .ok();
        }
    }

    /// Steps the core at its deadlines, for ever.
    pub async fn keep_time(self: Arc<Self>) {
        let mut tidied_at = Instant::now();
        loop {
            self.step(|_| ());
            let pause = {
                let (mut state, now) = (self.lock(), now_millis());
                if tidied_at.elapsed() > LONG_POLL {
                    state.waiters.retain(|_, waiters| !waiters.is_closed());
                    tidied_at = Instant::now();
                }
                state.alarm_at =
                    state.cluster.next_deadline().unwrap_or(Millis::MAX).min(now + LONGEST_SLEEP);
                Duration::from_millis((state.alarm_at - now).max(1) as u64)
            };
            tokio::time::timeout(pause, self.alarm.notified()).await.ok();
        }
    }

    async fn launch(self: Arc<Self>, launch: Launch, mark: u64) {
        // A master that started before its launch was stored could be started twice.
        if let Some(mut progress) = self.progress.clone()
            && progress.wait_for(|progress| progress.stored >= mark).await.is_err()
        {
            return;
        }
        let channel =
            Channel::new(vec![launch.node.to_string()], Login::with_token(launch.node_token));
        let node = ContainerManagementClient(channel.with_timeout(LAUNCH_PATIENCE));
        let (requests, began, mut pause) =
            (vec![launch.request], Instant::now(), Duration::from_millis(5));
        while self.peek(|cluster| cluster.awaits_launch(launch.container)) {
            let refusal = node
                .start_containers(&requests)
                .await
                .map(|started| started.containers.failed.into_iter().next());
            let error = match refusal {
                Ok(None) => return,
                Ok(Some((_, error))) | Err(error) => error,
            };
            // A node that has only just registered may not have taken in the keys and our identifier yet.
            let is_early =
                matches!(error.class, ErrorClass::InvalidToken | ErrorClass::InvalidContainer)
                    && began.elapsed() < Duration::from_secs(2);
            if !is_early && (!error.is_passing() || began.elapsed() > LAUNCH_PATIENCE) {
                self.step(|cluster| cluster.launch_failed(launch.container, &error.message));
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Stores what is pending, and lets go of the state directory.
    pub async fn close(&self) {
        drop(self.lock().journal.take());
        if let Some(mut progress) = self.progress.clone() {
            progress.wait_for(|_| false).await.ok();
        }
    }
}
