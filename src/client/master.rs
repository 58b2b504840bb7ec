//! The built-in AM: carries out what [`Tasks`] decides.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::cluster::credentials_from_environment;
use super::tasks::Tasks;
use super::{Job, ledger};
use keddah_model::*;
use keddah_wire::tokens::TokenId;
use keddah_wire::*;

const RM_OUTAGE: Duration = Duration::from_secs(900);
const NODE_OUTAGE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A stock ResourceManager cannot tell us when it has something.
const STOCK_POLL: Duration = Duration::from_millis(250);

async fn persist<T, F: Future<Output = RpcResult<T>>>(
    patience: Duration,
    call: impl Fn() -> F,
) -> RpcResult<T> {
    let started = Instant::now();
    loop {
        match call().await {
            Err(error) if error.is_passing() && started.elapsed() < patience => {
                sleep(RETRY_PAUSE).await
            }
            answer => return answer,
        }
    }
}

struct Master {
    scheduler: Channel,
    nodes: BTreeMap<NodeId, Channel>,
    tasks: Tasks,
    starts: JoinSet<(ContainerId, RpcResult<()>)>,
    response_id: i32,
    is_stock: bool,
}

pub async fn run_master() -> anyhow::Result<()> {
    let credentials = credentials_from_environment()?;
    let job = Job::from_credentials(&credentials)?;
    let token = credentials.token_of_kind(AmTokenId::KIND).context("there is no AM-RM token")?;
    let mut master = Master {
        scheduler: Channel::new(job.scheduler_addresses.clone(), Login::with_token(token.clone())),
        nodes: BTreeMap::new(),
        tasks: Tasks::new(job),
        starts: JoinSet::new(),
        response_id: 0,
        is_stock: false,
    };
    // A wrong address should fail the job now, not after the patience due to a restart.
    master
        .register(NODE_OUTAGE)
        .await
        .context("cannot register at yarn.resourcemanager.scheduler.address")?;
    let (final_status, mut diagnostics) = match master.run().await {
        Err(error)
            if [ErrorClass::InvalidResourceRequest, ErrorClass::InvalidLabelRequest]
                .contains(&error.class) =>
        {
            (FinalStatus::Failed, format!("the scheduler refused the tasks: {error}"))
        }
        outcome => outcome?,
    };
    if master.is_stock {
        ledger::append(&mut diagnostics, &master.tasks.finished);
    }
    Ok(master
        .finish(FinishMaster { diagnostics, tracking_url: String::new(), final_status })
        .await?)
}

impl Master {
    async fn register(&mut self, patience: Duration) -> RpcResult<()> {
        let host = std::env::var("NM_HOST").unwrap_or_default();
        let request = RegisterMaster { host, rpc_port: -1, ..RegisterMaster::default() };
        let client = MasterClient(self.scheduler.clone());
        self.response_id = 0;
        match persist(patience, || client.register_master(&request)).await {
            // The answer to an earlier try was lost.
            Err(error) if error.class == ErrorClass::InvalidMasterRequest => Ok(()),
            answer => answer.map(drop),
        }
    }

    async fn run(&mut self) -> RpcResult<(FinalStatus, String)> {
        loop {
            self.allocate().await?;
            while !self.tasks.has_news() && self.tasks.outcome().is_none() {
                if self.wait().await {
                    break;
                }
            }
            if let Some(outcome) = self.tasks.outcome() {
                return Ok(outcome);
            }
        }
    }

    async fn allocate(&mut self) -> RpcResult<()> {
        let request = self.tasks.take_request(self.response_id);
        let client = MasterClient(self.scheduler.clone());
        let allocation = match persist(RM_OUTAGE, || client.allocate(&request)).await {
            Err(error) if error.class == ErrorClass::MasterNotRegistered => {
                self.tasks.ask_again(request);
                return self.register(RM_OUTAGE).await;
            }
            answer => answer?,
        };
        self.response_id = allocation.response_id;
        if let Some(token) = allocation.am_token {
            self.scheduler.set_token(token);
        }
        for (node, token) in allocation.nm_tokens {
            let channel = Channel::new(vec![node.to_string()], Login::with_token(token));
            self.nodes.insert(node, channel);
        }
        for container in allocation.allocated {
            if let Some(context) = self.tasks.on_allocated(&container, now_millis()) {
                let (id, node) = (container.id, self.nodes.get(&container.node).cloned());
                self.starts.spawn(async move { (id, start(node, container.token, context).await) });
            }
        }
        for status in allocation.completed {
            self.tasks.on_completed(status.id, status.exit_code, &status.diagnostics, now_millis());
        }
        Ok(())
    }

    /// True when it is time to call `allocate`; false after a container failed to start.
    async fn wait(&mut self) -> bool {
        let Self { scheduler, is_stock, starts, tasks, .. } = self;
        let scheduler_has_news = async {
            if !*is_stock {
                match MasterExtensionClient(scheduler.clone()).wait_for_allocation(&()).await {
                    Ok(()) => return,
                    Err(error) => *is_stock = error.is_unsupported(),
                }
            }
            sleep(STOCK_POLL).await;
        };
        let start_fails = async {
            while let Some(joined) = starts.join_next().await {
                if let Ok((container, Err(error))) = joined {
                    return tasks.on_not_started(container, &error.message, now_millis());
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            () = scheduler_has_news => true,
            () = start_fails => false,
        }
    }

    async fn finish(&mut self, request: FinishMaster) -> RpcResult<()> {
        let client = MasterClient(self.scheduler.clone());
        loop {
            match persist(RM_OUTAGE, || client.finish_master(&request)).await {
                Ok(true) => return Ok(()),
                Ok(false) => sleep(Duration::from_millis(20)).await,
                Err(error) if error.class == ErrorClass::MasterNotRegistered => {
                    self.register(RM_OUTAGE).await?
                }
                Err(error) => return Err(error),
            }
        }
    }
}

async fn start(
    node: Option<Channel>,
    token: Option<Token>,
    context: LaunchContext,
) -> RpcResult<()> {
    let (node, token) = node
        .zip(token)
        .ok_or_else(|| ErrorClass::Yarn.with("the allocation came without its tokens"))?;
    let (client, requests) =
        (ContainerManagementClient(node), vec![StartRequest { context, token }]);
    let started = persist(NODE_OUTAGE, || client.start_containers(&requests)).await?;
    let Some((container, refusal)) = started.containers.failed.into_iter().next() else {
        return Ok(());
    };
    // The refusal may be of a repeat, after the answer to a start that worked was lost.
    let known = client.container_statuses(&vec![container]).await;
    if known.is_ok_and(|statuses| !statuses.succeeded.is_empty()) { Ok(()) } else { Err(refusal) }
}
