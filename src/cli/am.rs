use std::process::ExitCode;

/// The built-in ApplicationMaster, which `keddah run` starts in a container
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(keddah_client::run_master())?;
    Ok(ExitCode::SUCCESS)
}
