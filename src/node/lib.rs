//! The NodeManager.
#![forbid(unsafe_code)]

mod aggregation;
mod applications;
pub mod cache;
mod container;
mod executor;
mod health;
mod heartbeat;
mod keys;
mod management;
mod manager;
mod metrics;
mod recovery;
mod registry;
mod script;
mod services;
mod settings;
mod shared;
mod shuffle;
mod survey;
mod utilization;
mod view;
mod web;
mod worker;

pub use executor::{Executor, Hosting, configured_dirs, describe_executor};
pub use manager::NodeManager;
use manager::state_dir;
pub use settings::configured_capacity;
use shared::Node;
pub use survey::Survey;
pub use view::describe_enforcement;
pub use worker::{SpawnWorker, WorkerScope};

/// Serves one task on standard input and output, as the process that [`SpawnWorker`] starts.
pub fn run_worker(task: keddah_executor_protocol::WorkerTask) -> anyhow::Result<()> {
    match task {
        worker::WorkerTask::Cache => cache::run_worker(),
        worker::WorkerTask::Logs => aggregation::run_worker(),
    }
}
