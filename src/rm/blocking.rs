//! Work that may wait for a disk or a name service, kept off the async threads.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use keddah_wire::{ErrorClass, RpcResult};

const THREADS: usize = 16;
/// Peers give up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(50);

/// A share of the runtime's threads for one kind of work, so that when it is stuck others go on.
#[derive(Clone)]
pub struct Lane {
    waits_for: &'static str,
    threads: Arc<Semaphore>,
}

impl Lane {
    pub fn new(waits_for: &'static str) -> Self {
        Self { waits_for, threads: Arc::new(Semaphore::new(THREADS)) }
    }

    /// Work that has begun goes on after an error.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> RpcResult<T> {
        let done = async {
            let thread = self.threads.clone().acquire_owned().await;
            tokio::task::spawn_blocking(move || (work(), thread).0).await
        };
        match tokio::time::timeout(PATIENCE, done).await {
            Ok(done) => done.map_err(|error| ErrorClass::Server.with(error.to_string())),
            Err(_) => Err(ErrorClass::Retriable.with(format!(
                "the ResourceManager has waited {} s for {}",
                PATIENCE.as_secs(),
                self.waits_for
            ))),
        }
    }
}
