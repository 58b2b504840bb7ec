use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::Shell;

/// Writes man pages and shell completions, laid out as under /usr/share
#[derive(clap::Args)]
pub struct Args {
    directory: PathBuf,
}

pub fn run(args: Args, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    let completions = [
        (Shell::Bash, "bash-completion/completions", "keddah"),
        (Shell::Zsh, "zsh/vendor-completions", "_keddah"),
        (Shell::Fish, "fish/vendor_completions.d", "keddah.fish"),
    ];
    for (shell, directory, name) in completions {
        let directory = args.directory.join(directory);
        fs::create_dir_all(&directory)?;
        clap_complete::generate(
            shell,
            &mut command.clone(),
            "keddah",
            &mut File::create(directory.join(name))?,
        );
    }
    let pages = args.directory.join("man/man1");
    fs::create_dir_all(&pages)?;
    command = command.disable_help_subcommand(true);
    clap_mangen::generate_to(command, pages)?;
    Ok(ExitCode::SUCCESS)
}
