//! The executor as a small program of its own, for packages.

#[path = "../version.rs"]
mod version;

use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "usage: keddah-executor [--check] POLICY-FILE\n\n\
    Starts containers for keddah's NodeManager, as root. The policy is usually /etc/keddah/container-executor.cfg.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match arguments.as_slice() {
        [flag] if flag == "--help" || flag == "-h" => println!("{USAGE}"),
        [flag] if flag == "--version" || flag == "-V" => {
            println!("keddah-executor {}", version::version())
        }
        [flag, policy] if flag == "--check" => {
            return report(keddah_executor::check_policy_file(Path::new(policy)));
        }
        [policy] => return report(keddah_executor::serve_policy_file(Path::new(policy))),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

fn report(outcome: anyhow::Result<()>) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("keddah-executor: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
