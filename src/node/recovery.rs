//! Picks up where the last NodeManager left off, and clears away what nobody accounts for.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use keddah_executor_protocol::{ContainerName, Control, Inventory, Removal, Reply, Request};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::Node;
use super::container::{Event, Record, Samples};
use super::executor::name;
use super::registry::{APPLICATION, Application, CONTAINER, CONTEXT, Entry, NODE, SPENT, Stage};
use keddah_model::{ApplicationId, ContainerId, LaunchContext, now_millis};
use keddah_store::{Change, Store};

/// What makes this the same node, on the same boot, as last time.
#[derive(Default, Serialize, Deserialize)]
pub struct Identity {
    pub port: u16,
    pub http_port: u16,
    boot_id: String,
}

impl Identity {
    pub fn stored(store: &Store) -> Result<Self> {
        Ok(store.get(NODE, "identity")?.unwrap_or_default())
    }
}

/// Reads everything before it changes anything, so that damaged state is refused untouched.
pub async fn recover(node: &Arc<Node>, previous: &Identity) -> Result<()> {
    let store = &node.store;
    let keys = store.get(NODE, "keys")?.unwrap_or_default();
    let applications: Vec<Application> = store.all(APPLICATION)?;
    let spent = store.all(SPENT)?.into_iter().collect();
    let mut containers = Vec::new();
    for record in store.all::<Record>(CONTAINER)? {
        let context: Option<LaunchContext> =
            store.get(CONTEXT, &record.token.container.to_string())?;
        containers.push((record, context.unwrap_or_default()));
    }
    let Reply::Inventory(inventory) = node.executor.ask(&Request::List).await? else {
        bail!("the executor did not list its containers")
    };

    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .context("cannot read the boot id")?;
    let mut changes = Vec::new();
    for (record, _) in
        containers.iter_mut().filter(|(record, _)| !record.is_done() && boot_id != previous.boot_id)
    {
        record.life.handle(Event::HostRestarted, now_millis());
        changes.push(Change::put(CONTAINER, record.token.container, record));
        changes.extend(record.is_done().then(|| Change::delete(CONTEXT, record.token.container)));
    }
    changes.push(Change::put(
        NODE,
        "identity",
        &Identity { port: node.id.port, http_port: node.http_port, boot_id },
    ));
    node.persist(changes)?;

    {
        let mut registry = node.registry();
        (registry.keys, registry.spent) = (keys, spent);
    }
    resume(node, applications, containers);
    clear_strays(node, inventory).await;
    Ok(())
}

fn resume(
    node: &Arc<Node>,
    applications: Vec<Application>,
    mut containers: Vec<(Record, LaunchContext)>,
) {
    let mut registry = node.registry();
    containers.sort_by_key(|(record, _)| record.life.finished_at);
    registry.applications =
        applications.into_iter().map(|application| (application.id, application)).collect();
    for (record, context) in containers {
        let id = record.token.container;
        if record.is_done() {
            match record.acknowledged {
                true => registry.history.push_back(id),
                false => _ = registry.reporting.insert(id),
            }
            registry
                .containers
                .insert(id, Entry { record, commands: None, samples: Samples::default() });
        } else {
            info!("recovered {id}");
            node.drive(&mut registry, record, context);
        }
    }
    for application in
        registry.applications.values().filter(|application| application.stage == Stage::Ending)
    {
        node.spawn(node.clone().finish_ending(application.id));
    }
}

async fn clear_strays(node: &Arc<Node>, inventory: Inventory) {
    let is_driven = |id: ContainerId| {
        node.registry().containers.get(&id).is_some_and(|entry| entry.commands.is_some())
    };
    let strays =
        inventory.containers.iter().filter(|container| !container.parse().is_ok_and(is_driven));
    for outcome in
        futures_util::future::join_all(strays.map(|container| end_stray(node, container))).await
    {
        outcome.unwrap_or_else(|error| warn!("cannot clear away a container: {error:#}"));
    }
    // Directories that the state does not know get the usual end, so their logs stay for the retention time.
    let with_users = inventory.applications.iter().map(|(user, id)| (user.to_string(), id));
    let mut registry = node.registry();
    for (user, id) in with_users.chain(inventory.logs.iter().map(|id| (String::new(), id))) {
        let Ok(id) = id.parse::<ApplicationId>() else { continue };
        let stage =
            Stage::Ended { at: now_millis(), has_directories: !user.is_empty(), has_logs: true };
        registry.applications.entry(id).or_insert(Application {
            id,
            user,
            stage,
            tokens_expire_at: 0,
        });
    }
}

async fn end_stray(node: &Node, container: &ContainerName) -> Result<()> {
    let mut connection = node.executor.open(&Request::Attach(container.clone())).await?;
    if let Ok(Reply::Started) = connection.receive().await {
        warn!("stopping {container}, which this NodeManager has no record of");
        connection.send(&Control::Stop).await?;
        connection.receive().await?;
    }
    let user = container
        .parse()
        .ok()
        .and_then(|id| Some(node.registry().containers.get(&id)?.record.token.user.clone()));
    if let Some(user) =
        user.filter(|_| node.settings().delete_delay.is_some_and(|delay| delay.is_zero()))
    {
        node.executor
            .ask(&Request::Remove(Removal::Container(name(user)?, container.clone())))
            .await?;
    }
    node.executor.ask(&Request::Forget(container.clone())).await.map(drop)
}
