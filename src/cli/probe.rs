use std::path::PathBuf;
use std::process::ExitCode;

/// Tries a write in a directory for the NodeManager, and exits with the errno
#[derive(clap::Args)]
pub struct Args {
    directory: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let errno = |error: std::io::Error| error.raw_os_error().unwrap_or(nix::libc::EIO) as u8;
    Ok(keddah_node::try_writing(&args.directory).map_or_else(errno, |()| 0).into())
}
