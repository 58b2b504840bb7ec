use std::process::ExitCode;

use anyhow::Result;
use tracing::warn;

use super::options::ConfigOptions;
use super::service::{Daemon, run_daemon};
use keddah_config::keys::node::EXECUTOR_SOCKET;
use keddah_config::{Config, Role};
use keddah_node::{Executor, Hosting, NodeManager};

/// Run a NodeManager
///
/// SIGHUP reloads its configuration. SIGTERM stops it and leaves its containers running, for the next one to take over.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  keddah nodemanager --conf /etc/hadoop/conf\n  keddah nodemanager -D yarn.resourcemanager.hostname=rm1 -D yarn.nodemanager.hostname=worker1"
)]
pub struct Args {
    #[command(flatten)]
    config: ConfigOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    run_daemon(&args.config, async |config| {
        config.review(Role::NodeManager)?;
        if nix::unistd::geteuid().is_root() {
            warn!("the NodeManager is running as root; the package runs it as a service account");
        }
        let policy = config.directory().map(|directory| directory.join("container-executor.cfg"));
        if let Some(policy) =
            policy.filter(|policy| policy.exists() && !config.is_set(&EXECUTOR_SOCKET))
        {
            warn!(
                "{} is read only by the executor service, and {} names none",
                policy.display(),
                EXECUTOR_SOCKET.name()
            );
        }
        NodeManager::start(
            config,
            Executor::start(config, &Hosting::Service).await?,
            Hosting::Service,
        )
        .await
    })
}

impl Daemon for NodeManager {
    async fn reload(&self, config: &Config) -> Result<()> {
        config.review(Role::NodeManager)?;
        self.reload(config).await
    }

    async fn ended(&self) -> Result<()> {
        self.dismissed().await
    }

    async fn prove_alive(&self) {
        self.prove_alive();
    }

    async fn stop(self) {
        self.stop().await;
    }
}
