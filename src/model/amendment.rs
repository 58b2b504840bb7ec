//! Changes to an application that has been submitted.

use super::{ApplicationId, Millis};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MoveRequest {
    pub application: ApplicationId,
    pub queue: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PriorityRequest {
    pub application: ApplicationId,
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LifetimeRequest {
    pub application: ApplicationId,
    pub end: LifetimeEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LifetimeEnd(pub Millis);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrantedPriority {
    pub priority: i32,
}
