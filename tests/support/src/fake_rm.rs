//! Speaks only Hadoop's resource tracker protocol, records what it hears and answers as told.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use keddah_model::*;
use keddah_wire::*;
use tokio::sync::Notify;

pub const RM_IDENTIFIER: i64 = 1_700_000_000_000;

#[derive(Default)]
pub struct Heard {
    pub registrations: Vec<RegisterNode>,
    pub first_registered_at: Option<Instant>,
    pub heartbeats: Vec<Heartbeat>,
    pub unregistered: bool,
    /// Goes out with the next answer.
    pub orders: HeartbeatReply,
    /// While set, heartbeats are recorded but fail.
    pub failing: bool,
}

pub struct FakeRm {
    pub container_key: MasterKey,
    pub nm_key: MasterKey,
    pub heartbeat_arrived: Notify,
    interval_ms: Millis,
    heard: Mutex<Heard>,
}

impl FakeRm {
    pub fn start(runtime: &tokio::runtime::Runtime, interval_ms: Millis) -> (Arc<Self>, String) {
        let rm = Arc::new(Self {
            container_key: tokens::generate_key(1),
            nm_key: tokens::generate_key(2),
            heartbeat_arrived: Notify::new(),
            interval_ms,
            heard: Mutex::default(),
        });
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(
            Server::new(rm.clone())
                .with(Service::resource_tracker(rm.clone()))
                .serve(listener, Default::default()),
        );
        (rm, address)
    }

    pub fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap()
    }

    /// A container of ann's, valid for ten minutes.
    pub fn grant(&self, container: ContainerId, node: &NodeId, memory_mb: u64) -> ContainerTokenId {
        ContainerTokenId {
            container,
            node_address: node.to_string(),
            user: "ann".to_owned(),
            resource: Resource::new(memory_mb, 1),
            expires_at: now_millis() + 600_000,
            key_id: self.container_key.id,
            rm_identifier: RM_IDENTIFIER,
            priority: 0,
            created_at: now_millis(),
            log_aggregation: None,
            label: String::new(),
            container_type: ContainerType::Task,
            execution_type: ExecutionType::Guaranteed,
            version: 0,
            allocation_request_id: 0,
            allocation_tags: Vec::new(),
        }
    }

    pub fn nm_token(&self, attempt: AttemptId, node: &NodeId) -> NmTokenId {
        NmTokenId { attempt, node: node.clone(), user: "ann".to_owned(), key_id: self.nm_key.id }
    }
}

impl Authenticator for FakeRm {
    fn allow_simple(&self, _: &Peer) -> RpcResult<()> {
        Ok(())
    }

    fn allow_claim(&self, _: &Peer, _: &str) -> RpcResult<()> {
        Ok(())
    }

    fn token_bearer(&self, _: &[u8]) -> RpcResult<TokenBearer> {
        Err(ErrorClass::InvalidToken.with("nodes bring no token here"))
    }
}

impl ResourceTracker for FakeRm {
    async fn register_node(
        &self,
        _: &Caller,
        request: RegisterNode,
    ) -> RpcResult<NodeRegistration> {
        self.heard().first_registered_at.get_or_insert_with(Instant::now);
        self.heard().registrations.push(request);
        Ok(NodeRegistration {
            container_key: Some(self.container_key.clone()),
            nm_key: Some(self.nm_key.clone()),
            rm_identifier: RM_IDENTIFIER,
            labels_accepted: true,
            ..Default::default()
        })
    }

    async fn heartbeat(&self, _: &Caller, request: Heartbeat) -> RpcResult<HeartbeatReply> {
        let mut heard = self.heard();
        let response_id = request.status.response_id + 1;
        heard.heartbeats.push(request);
        self.heartbeat_arrived.notify_one();
        if heard.failing {
            return Err(ErrorClass::Retriable.with("failing on purpose"));
        }
        let orders = std::mem::take(&mut heard.orders);
        let next_interval_ms =
            if orders.next_interval_ms > 0 { orders.next_interval_ms } else { self.interval_ms };
        Ok(HeartbeatReply { response_id, next_interval_ms, ..orders })
    }

    async fn unregister_node(&self, _: &Caller, _: NodeId) -> RpcResult<()> {
        self.heard().unregistered = true;
        Ok(())
    }
}
