//! The NodeManager.

pub mod aggregation;
mod applications;
pub mod cache;
mod container;
pub mod executor;
pub mod health;
mod heartbeat;
mod keys;
mod management;
mod manager;
mod metrics;
mod recovery;
mod registry;
mod script;
mod services;
pub mod settings;
mod shared;
pub mod shuffle;
mod utilization;
mod view;
pub mod worker;

pub use manager::{NodeManager, state_dir};
use shared::Node;
pub use view::describe_enforcement;
