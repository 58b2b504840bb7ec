use keddah_model::{ApplicationId, ContainerId, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The node has been silent, or has been gone long enough to be forgotten.
    Node(NodeId),
    Drain(NodeId),
    Master(ApplicationId),
    Lifetime(ApplicationId),
    /// One of its containers may not have been started in time.
    Starts(ApplicationId),
    /// The container has had its time after SIGTERM.
    Grace(ContainerId),
    Preemption,
    Keys,
}

pub type Timers = keddah_model::Timers<Timer>;
