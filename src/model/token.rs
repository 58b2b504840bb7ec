use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AttemptId, ContainerId, LogAggregationContext, Millis, NodeId, Resource};

/// Hadoop's token: a public identifier, and a password that only a holder of the key can derive.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub identifier: Vec<u8>,
    pub password: Vec<u8>,
    pub kind: String,
    pub service: String,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Token({} for {:?})", self.kind, self.service)
    }
}

/// A signing key. Ids may be negative and are compared only for equality.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterKey {
    pub id: i32,
    pub bytes: Vec<u8>,
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MasterKey({})", self.id)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ContainerType {
    ApplicationMaster,
    #[default]
    Task,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ExecutionType {
    #[default]
    Guaranteed,
    Opportunistic,
}

/// What the ResourceManager granted: a node's only source for a container's id, user and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerTokenId {
    pub container: ContainerId,
    /// The node's id as text.
    pub node_address: String,
    pub user: String,
    pub resource: Resource,
    pub expires_at: Millis,
    pub key_id: i32,
    pub rm_identifier: i64,
    pub priority: i32,
    pub created_at: Millis,
    pub log_aggregation: Option<LogAggregationContext>,
    pub label: String,
    pub container_type: ContainerType,
    pub execution_type: ExecutionType,
    pub version: i32,
    pub allocation_request_id: i64,
    pub allocation_tags: Vec<String>,
}

/// Lets one attempt talk to one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NmTokenId {
    pub attempt: AttemptId,
    pub node: NodeId,
    pub user: String,
    pub key_id: i32,
}

/// Lets one attempt talk to the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AmTokenId {
    pub attempt: AttemptId,
    pub key_id: i32,
}
