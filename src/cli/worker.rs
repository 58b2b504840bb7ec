use std::process::ExitCode;

/// Serves one task for the NodeManager on standard input and output
#[derive(clap::Args)]
pub struct Args {
    task: keddah_executor_protocol::WorkerTask,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    keddah_node::run_worker(args.task).map(|()| ExitCode::SUCCESS)
}
