//! keddah: a NodeManager for Hadoop YARN that isolates what it runs, and a ResourceManager to pair with.
#![forbid(unsafe_code)]

mod cli;
mod version;

/// With glibc's allocator a busy ResourceManager serves two thirds as much.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main(version::version())
}
