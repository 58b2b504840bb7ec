//! The protocols, served from the core.

mod admin;
mod clients;
mod gates;
mod masters;
mod nodes;

use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::Semaphore;

pub use gates::{ClientGate, MasterGate, NodeGate};

use super::access::Access;
use super::acl::Principal;
use super::audit::Audit;
use super::driver::Driver;
use super::hosts::Topology;
use super::staging::Staging;
use keddah_config::Config;
use keddah_model::now_millis;
use keddah_wire::{Caller, ClusterSecret, Proof, RpcResult};

/// What a reload replaces, outside the core.
pub struct Surroundings {
    pub config: Config,
    pub access: Access,
    pub topology: Topology,
}

pub struct Manager {
    pub driver: Arc<Driver>,
    pub staging: Arc<Staging>,
    pub audit: Audit,
    /// Bounds the replies to `allocate` that wait for the journal, each full of tokens.
    pub allocations: Semaphore,
    pub secret: Option<ClusterSecret>,
    pub surroundings: Mutex<Arc<Surroundings>>,
}

impl Manager {
    fn surroundings(&self) -> Arc<Surroundings> {
        self.surroundings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Checks a token on every call, so that a revocation also ends connections that are open.
    async fn who(&self, caller: &Caller) -> RpcResult<Principal> {
        if let Proof::Token(identifier) = &caller.proof {
            self.driver.peek(|cluster| cluster.token_holder(identifier, now_millis()).map(drop))?;
        }
        self.surroundings().access.principal(caller).await
    }

    /// Makes a call for a user, and enters it in the audit log whatever comes of it.
    async fn audited<T>(
        &self,
        caller: &Caller,
        action: &str,
        details: serde_json::Value,
        call: impl FnOnce(&mut super::cluster::Cluster, &Principal) -> RpcResult<T>,
    ) -> RpcResult<T> {
        let outcome = match self.who(caller).await {
            Ok(who) => self.driver.call(|cluster| call(cluster, &who)).await,
            Err(error) => Err(error),
        };
        self.audit.record(caller, action, details, &outcome);
        outcome
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> RpcResult<T> + Send + 'static,
) -> RpcResult<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| Err(keddah_wire::ErrorClass::Server.with(error.to_string())))
}
