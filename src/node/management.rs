//! Serves ApplicationMasters: checks their tokens, and starts, stops, resizes and signals containers.

use std::sync::Arc;

use keddah_executor_protocol::{ContainerName, LinkName, UserName};
use tokio::sync::mpsc;

use super::Node;
use super::container::{Asked, Command, Driver, Life, Record, Samples, Verdict, tidy_link_name};
use super::executor::name;
use super::registry::{APPLICATION, Application, CONTAINER, CONTEXT, Entry, NODE, Registry, Stage};
use keddah_model::*;
use keddah_store::Change;
use keddah_wire::{
    Authenticator, Batch, Caller, ContainerManagement, Credentials, ErrorClass, Peer, Proof,
    RpcResult, Started, TokenBearer, tokens,
};

pub struct Management(pub Arc<Node>);

impl Authenticator for Management {
    fn allow_simple(&self, _: &Peer) -> RpcResult<()> {
        Err(ErrorClass::AccessControl
            .with("SIMPLE authentication is not enabled. Available:[TOKEN]"))
    }

    fn token_bearer(&self, identifier: &[u8]) -> RpcResult<TokenBearer> {
        let attempt = tokens::parse::<NmTokenId>(identifier)?.attempt;
        let registry = self.0.registry();
        let keys = registry.keys.nm.in_force().iter().chain(registry.keys.by_attempt.get(&attempt));
        let (token, password) = tokens::resolve::<NmTokenId>(identifier, keys)?;
        if token.node != self.0.id {
            return Err(ErrorClass::InvalidToken.with(format!(
                "this NMToken is for {}, and this node is {}",
                token.node, self.0.id
            )));
        }
        Ok(TokenBearer { user: attempt.to_string(), proof: Proof::NmToken(token), password })
    }
}

impl ContainerManagement for Management {
    async fn start_containers(
        &self,
        caller: &Caller,
        requests: Vec<StartRequest>,
    ) -> RpcResult<Started> {
        let bearer = caller.nm_token()?;
        // As in Hadoop, a token that is not genuine fails the whole call.
        let tokens = requests
            .iter()
            .map(|request| self.0.verify(&request.token))
            .collect::<RpcResult<Vec<_>>>()?;
        let started = tokens
            .into_iter()
            .zip(requests)
            .map(|(token, request)| (token.container, self.start(bearer, token, request.context)));
        Ok(Started { containers: started.collect(), service_metadata: self.0.services.metadata() })
    }

    async fn stop_containers(
        &self,
        caller: &Caller,
        ids: Vec<ContainerId>,
    ) -> RpcResult<Batch<ContainerId>> {
        let reason =
            Verdict::new(ExitCode::KILLED_BY_AM, "Container killed by the ApplicationMaster.");
        self.each(caller, ids, |entry| {
            entry.send(Command::Stop(reason.clone()));
            entry.record.token.container
        })
    }

    async fn container_statuses(
        &self,
        caller: &Caller,
        ids: Vec<ContainerId>,
    ) -> RpcResult<Batch<ContainerStatus>> {
        self.each(caller, ids, |entry| entry.record.status())
    }

    async fn signal_container(&self, caller: &Caller, request: SignalRequest) -> RpcResult<()> {
        let signalled = self.each(caller, vec![request.container], |entry| {
            entry.send(Command::Signal(request.command))
        })?;
        signalled.failed.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn update_containers(
        &self,
        caller: &Caller,
        tokens: Vec<Token>,
    ) -> RpcResult<Batch<ContainerId>> {
        let bearer = caller.nm_token()?;
        let tokens =
            tokens.iter().map(|token| self.0.verify(token)).collect::<RpcResult<Vec<_>>>()?;
        let update = |token: ContainerTokenId| {
            let id = token.container;
            (id, ensure_owner(bearer, id).and_then(|()| self.0.resize(token)).map(|()| id))
        };
        Ok(tokens.into_iter().map(update).collect())
    }
}

impl Management {
    fn each<T>(
        &self,
        caller: &Caller,
        ids: Vec<ContainerId>,
        action: impl Fn(&Entry) -> T,
    ) -> RpcResult<Batch<T>> {
        let bearer = caller.nm_token()?;
        let registry = self.0.registry();
        Ok(ids
            .into_iter()
            .map(|id| {
                (id, ensure_owner(bearer, id).and_then(|()| find(&registry, id)).map(&action))
            })
            .collect())
    }

    fn start(
        &self,
        bearer: &NmTokenId,
        token: ContainerTokenId,
        mut context: LaunchContext,
    ) -> RpcResult<ContainerId> {
        let (node, id, settings) = (&self.0, token.container, self.0.settings());
        ensure_owner(bearer, id)?;
        ensure_launchable(&token, &context).map_err(|why| {
            ErrorClass::Yarn.with(format!("Container {id} cannot be started: {why}"))
        })?;
        if context.credentials.is_empty() {
            // Hadoop's classes cannot log in with an empty token file.
            context.credentials = Credentials::default().encode();
        }
        context.retry.interval_ms =
            context.retry.interval_ms.max(settings.retry_minimum_interval.as_millis() as Millis);

        // One lock from the checks to the record, so that two copies of a token cannot both pass.
        let mut registry = node.registry();
        ensure_current(&registry, &token)?;
        if registry.containers.contains_key(&id) || registry.spent.contains_key(&id) {
            return Err(ErrorClass::Yarn.with(format!(
                "Container {id} already is running on this node!! Its token cannot be used again."
            )));
        }
        if registry.closing {
            return Err(ErrorClass::Yarn
                .with(format!("Container {id} cannot be started: {} is shutting down", node.id)));
        }
        if registry
            .applications
            .get(&id.application())
            .is_some_and(|application| application.stage != Stage::Running)
        {
            return Err(ErrorClass::Yarn
                .with(format!("Container {id} cannot be started: its application has finished")));
        }
        node.services.admit(&token, &context)?;

        let life = Life::new(context.retry.clone(), now_millis());
        let record = Record::new(token, context.view_acl.clone(), life);
        let earlier = registry.applications.get(&id.application()).map(|it| it.tokens_expire_at);
        let application = Application {
            id: id.application(),
            user: record.token.user.clone(),
            stage: Stage::Running,
            tokens_expire_at: record.token.expires_at.max(earlier.unwrap_or(0)),
        };
        let mut changes =
            vec![Change::put(CONTAINER, id, &record), Change::put(CONTEXT, id, &context)];
        changes.push(Change::put(APPLICATION, application.id, &application));
        if let Some(key) =
            registry.keys.nm.in_force().iter().find(|key| key.id == bearer.key_id).cloned()
            && registry.keys.by_attempt.insert(bearer.attempt, key.clone()) != Some(key)
        {
            changes.push(Change::put(NODE, "keys", &registry.keys));
        }
        node.persist(changes).map_err(|error| {
            ErrorClass::Yarn.with(format!("Container {id} cannot be started: {error}"))
        })?;

        let no_room = registry.allocated_mb().saturating_add(record.token.resource.memory_mb)
            > settings.capacity.memory_mb;
        let displaced = record.token.execution_type == ExecutionType::Opportunistic && no_room;
        registry.applications.insert(application.id, application);
        node.drive(&mut registry, record, context);
        if displaced {
            let reason = Verdict::new(
                ExitCode::KILLED_BY_NODE_SCHEDULER,
                "Opportunistic container queue is full.",
            );
            find(&registry, id)?.send(Command::Stop(reason));
        }
        node.changes.send_replace(());
        Ok(id)
    }
}

impl Node {
    pub(super) fn drive(
        self: &Arc<Self>,
        registry: &mut Registry,
        record: Record,
        context: LaunchContext,
    ) {
        let (sender, commands) = mpsc::unbounded_channel();
        let id = record.token.container;
        registry.reporting.insert(id);
        registry.containers.insert(
            id,
            Entry { record: record.clone(), commands: Some(sender), samples: Samples::default() },
        );
        Driver::spawn(self, record, context, commands);
    }

    pub(super) fn verify(&self, token: &Token) -> RpcResult<ContainerTokenId> {
        let token: ContainerTokenId =
            tokens::verify(token, self.registry().keys.container.in_force())?;
        if token.node_address != self.id.to_string() {
            let message = format!(
                "the token of {} is for {}, and this node is {}",
                token.container, token.node_address, self.id
            );
            return Err(ErrorClass::InvalidToken.with(message));
        }
        Ok(token)
    }

    pub(super) fn resize(&self, token: ContainerTokenId) -> RpcResult<()> {
        let mut registry = self.registry();
        ensure_current(&registry, &token)?;
        let (id, entry) = (token.container, find(&registry, token.container)?);
        let held = &entry.record.token;
        if entry.record.is_done() || token.version <= held.version {
            let state = if entry.record.is_done() {
                "has finished".to_owned()
            } else {
                format!("is at version {}", held.version)
            };
            return Err(ErrorClass::Yarn.with(format!(
                "Container {id} {state}, and cannot be updated to version {}",
                token.version
            )));
        }
        let grows = token.resource.memory_mb > held.resource.memory_mb
            || token.resource.vcores > held.resource.vcores;
        entry.send(Command::Resize(Box::new(token)));
        if grows {
            registry.increased.insert(id);
        }
        Ok(())
    }
}

fn find(registry: &Registry, id: ContainerId) -> RpcResult<&Entry> {
    // A ResourceManager looks for these words.
    registry.containers.get(&id).ok_or_else(|| {
        ErrorClass::Yarn.with(format!("Container {id} is not handled by this NodeManager"))
    })
}

fn ensure_owner(bearer: &NmTokenId, id: ContainerId) -> RpcResult<()> {
    if bearer.attempt.application == id.application() {
        return Ok(());
    }
    Err(ErrorClass::Yarn.with(format!(
        "Unauthorized request: {id} does not belong to {}",
        bearer.attempt.application
    )))
}

fn ensure_current(registry: &Registry, token: &ContainerTokenId) -> RpcResult<()> {
    let (id, now) = (token.container, now_millis());
    if token.expires_at < now {
        return Err(ErrorClass::Yarn.with(format!(
            "Unauthorized request for {id}. This token is expired. current time is {now} found {}. \
             If it was only just issued, check the clocks of this node and the ResourceManager.",
            token.expires_at
        )));
    }
    if token.rm_identifier != registry.keys.rm_identifier {
        return Err(ErrorClass::InvalidContainer
            .with(format!("Container {id} rejected as it is allocated by a previous RM")));
    }
    Ok(())
}

/// Refuses at once what the executor would refuse after a download.
fn ensure_launchable(token: &ContainerTokenId, context: &LaunchContext) -> anyhow::Result<()> {
    name::<ContainerName>(token.container)?;
    name::<UserName>(&token.user)?;
    context
        .resources
        .keys()
        .try_for_each(|link| name::<LinkName>(tidy_link_name(link)).map(drop))?;
    Asked::by(context).map(drop).map_err(anyhow::Error::msg)
}
