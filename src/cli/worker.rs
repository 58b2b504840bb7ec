use std::process::ExitCode;

/// Serves one task for the NodeManager on standard input and output
#[derive(clap::Args)]
pub struct Args {
    task: Task,
}

#[derive(Clone, clap::ValueEnum)]
enum Task {
    Cache,
    Logs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.task {
        Task::Cache => crate::node::cache::run_worker(),
        Task::Logs => crate::node::aggregation::run_worker(),
    }
    .map(|()| ExitCode::SUCCESS)
}
