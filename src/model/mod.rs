//! YARN's vocabulary as plain values. Depends on nothing else in this crate.

mod exit_status;
mod ids;
mod launch;
mod resource;
mod size;
mod time;

pub use exit_status::{ContainerState, ContainerStatus, ContainerUsage, ExitCode, SubState};
pub use ids::{ApplicationId, AttemptId, ContainerId, InvalidId, NodeId};
pub use launch::{
    LaunchContext, LocalResource, ResourceKind, ResourceUrl, RetryContext, RetryPolicy,
    SignalCommand, Visibility,
};
pub use resource::Resource;
pub use size::{MIB, human_bytes};
pub use time::{Millis, now_millis};
