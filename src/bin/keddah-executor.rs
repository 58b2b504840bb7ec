//! The executor as a small program of its own, for packages.

use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "usage: keddah-executor POLICY-FILE\n\n\
    Starts containers for keddah's NodeManager, as root. The policy is usually /etc/keddah/container-executor.cfg.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match arguments.as_slice() {
        [flag] if flag == "--help" || flag == "-h" => println!("{USAGE}"),
        [flag] if flag == "--version" || flag == "-V" => {
            println!("keddah-executor {}", env!("CARGO_PKG_VERSION"))
        }
        [policy] => {
            if let Err(error) = keddah_executor::serve_policy_file(Path::new(policy)) {
                eprintln!("keddah-executor: {error:#}");
                return ExitCode::FAILURE;
            }
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
