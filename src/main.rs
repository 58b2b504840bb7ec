/// With glibc's allocator a busy ResourceManager serves two thirds as much.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Packagers stamp their own version here, which takes only a relink.
const VERSION: Option<&str> = option_env!("KEDDAH_VERSION");

fn main() -> std::process::ExitCode {
    keddah::main(VERSION.unwrap_or(env!("CARGO_PKG_VERSION")))
}
