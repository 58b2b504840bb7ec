use std::process::ExitCode;

/// The built-in ApplicationMaster, which `keddah run` starts in a container
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(keddah_client::run_master());
    // A lookup of a name may still hang.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}
