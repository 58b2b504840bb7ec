//! Reloading, and users' tokens.

use std::sync::{Arc, PoisonError};

use serde_json::json;

use super::{Manager, Surroundings};
use crate::access::Access;
use crate::acl::Principal;
use crate::hosts::{HostLists, Topology};
use crate::settings::{Policy, load_queues};
use keddah_config::{Config, ConfigError, Origin};
use keddah_model::{Decommission, IssuedToken, NodeId, RefreshNodes, TokenRequest, UserTokenInfo};
use keddah_wire::{AdminProtocol, Caller, ErrorClass, Proof, RpcError, RpcResult, TokenProtocol};

pub fn require_admin(who: &Principal, action: &str) -> RpcResult<()> {
    match who.is_admin {
        true => Ok(()),
        false => Err(ErrorClass::AccessControl
            .with(format!("user {} may not {action}; see yarn.admin.acl", who.name))),
    }
}

fn unchanged(problem: impl std::fmt::Display) -> RpcError {
    ErrorClass::Yarn.with(format!("{problem}; nothing was changed"))
}

/// The same files as they are now, under the same options.
fn read_again(config: &Config) -> Result<Config, ConfigError> {
    let Some(directory) = config.directory() else { return Ok(config.clone()) };
    let options =
        config.pairs().filter(|(name, _)| !matches!(config.origin(name), Origin::File { .. }));
    Ok(options.fold(Config::load(directory)?, |fresh, (name, value)| {
        fresh.with_pairs([(name, value)], config.origin(name))
    }))
}

impl Manager {
    /// Applies all of `config` but the host lists, which it returns; or else applies nothing.
    pub fn reconfigure(&self, config: &Config) -> anyhow::Result<HostLists> {
        let (policy, tree) = (Policy::load(config)?, load_queues(config)?);
        let access = Access::load(config)?.succeeding(&self.surroundings().access);
        let fresh = Arc::new(Surroundings {
            config: config.clone(),
            access,
            topology: Topology::load(config)?,
        });
        let lists = policy.hosts.clone();
        let (outcome, _) = self.driver.step(|cluster| {
            let Policy {
                recovery, web_address, hosts, minimum_allocation, memory_increment, ..
            } = cluster.policy().clone();
            cluster.reconfigure(
                Policy {
                    recovery,
                    web_address,
                    hosts,
                    minimum_allocation,
                    memory_increment,
                    ..policy
                },
                tree,
            )
        });
        outcome.map_err(anyhow::Error::msg)?;
        *self.surroundings.lock().unwrap_or_else(PoisonError::into_inner) = fresh;
        Ok(lists)
    }
}

impl AdminProtocol for Manager {
    async fn refresh_queues(&self, caller: &Caller, (): ()) -> RpcResult<()> {
        let outcome = self.who(caller).await.and_then(|who| {
            require_admin(&who, "reload the queues")?;
            let config = read_again(&self.surroundings().config).map_err(unchanged)?;
            self.reconfigure(&config).map(drop).map_err(unchanged)
        });
        self.audit.record(caller, "refresh-queues", json!({}), &outcome);
        outcome
    }

    async fn refresh_nodes(&self, caller: &Caller, request: RefreshNodes) -> RpcResult<()> {
        let is_admin =
            self.who(caller).await.and_then(|who| require_admin(&who, "reload the host lists"));
        let lists = is_admin.and_then(|()| {
            read_again(&self.surroundings().config)
                .and_then(|config| HostLists::load(&config))
                .map_err(unchanged)
        });
        let timeout = request.timeout_seconds.map(|seconds| i64::from(seconds) * 1000);
        let details = json!({"graceful": request.decommission == Decommission::Graceful});
        self.audited(caller, "refresh-nodes", details, |cluster, _| {
            cluster.apply_host_lists(lists?, request.decommission, timeout);
            Ok(())
        })
        .await
    }

    async fn draining_nodes(&self, caller: &Caller, (): ()) -> RpcResult<Vec<NodeId>> {
        self.who(caller).await?;
        Ok(self.driver.read(|cluster| cluster.draining_nodes()).await)
    }
}

impl TokenProtocol for Manager {
    async fn issue_token(&self, caller: &Caller, request: TokenRequest) -> RpcResult<IssuedToken> {
        // A token that bought others would outlive its expiry and its revocation, and a proxy
        // could buy an administrator's.
        let is_proxy = caller
            .peer
            .local
            .as_ref()
            .is_some_and(|local| local.uid != 0 && local.name != caller.user);
        let outcome = match self.who(caller).await {
            Ok(_) if caller.proof != Proof::Simple || is_proxy => Err(ErrorClass::AccessControl.with(
                "tokens are issued only to an account on the ResourceManager's host, under its own name and without a token",
            )),
            Ok(who) => self.driver.call(|cluster| cluster.issue_token(&who, &request.user, request.lifetime_ms)).await,
            Err(error) => Err(error),
        };
        let id = outcome.as_ref().ok().map(|issued| issued.info.id);
        self.audit.record(
            caller,
            "issue-token",
            json!({"for": request.user, "token_id": id}),
            &outcome,
        );
        outcome
    }

    async fn revoke_token(&self, caller: &Caller, id: u64) -> RpcResult<()> {
        self.audited(caller, "revoke-token", json!({"token_id": id}), |cluster, who| {
            cluster.revoke_token(who, id)
        })
        .await
    }

    async fn list_tokens(&self, caller: &Caller, (): ()) -> RpcResult<Vec<UserTokenInfo>> {
        let who = self.who(caller).await?;
        Ok(self.driver.read(|cluster| cluster.list_tokens(&who)).await)
    }
}
