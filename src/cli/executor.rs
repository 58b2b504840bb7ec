use std::path::PathBuf;
use std::process::ExitCode;

/// Runs the executor: for the keddah that started it, or as a service with a policy file
#[derive(clap::Args)]
pub struct Args {
    policy: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.policy {
        Some(file) => keddah_executor::serve_policy_file(&file),
        None => keddah_executor::serve_embedded(),
    }
    .map(|()| ExitCode::SUCCESS)
}
