use std::process::ExitCode;

use anyhow::Result;

use super::options::ConfigOptions;
use super::service::{Daemon, run_daemon};
use keddah_config::{Config, Role};
use keddah_rm::ResourceManager;

/// Run the ResourceManager, which shares the nodes among applications
///
/// SIGHUP reloads queues, limits and host lists. SIGTERM stops it and leaves containers running.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keddah resourcemanager
  keddah resourcemanager --conf /etc/keddah -D keddah.resourcemanager.state-dir=/var/lib/keddah/rm")]
pub struct Args {
    #[command(flatten)]
    config: ConfigOptions,
}

impl Daemon for ResourceManager {
    async fn reload(&self, config: &Config) -> Result<()> {
        config.review(Role::ResourceManager)?;
        ResourceManager::reload(self, config).await
    }

    async fn ended(&self) -> Result<()> {
        Err(self.failed().await)
    }

    async fn prove_alive(&self) {
        ResourceManager::prove_alive(self).await;
    }

    async fn stop(self) {
        ResourceManager::stop(self).await;
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    run_daemon(&args.config, async |config| {
        config.review(Role::ResourceManager)?;
        let manager = ResourceManager::start(config).await?;
        for (key, address) in manager.addresses() {
            tracing::info!("listening on {address} ({key})");
        }
        Ok(manager)
    })
}
