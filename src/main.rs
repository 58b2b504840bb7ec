//! keddah: a NodeManager for Hadoop YARN that isolates what it runs, and a ResourceManager to pair with.
#![forbid(unsafe_code)]

mod cli;

/// With glibc's allocator a busy ResourceManager serves two thirds as much.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Packagers stamp their own version here, which takes only a relink.
const VERSION: Option<&str> = option_env!("KEDDAH_VERSION");

fn main() -> std::process::ExitCode {
    cli::main(VERSION.unwrap_or(env!("CARGO_PKG_VERSION")))
}
